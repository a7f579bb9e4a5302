"""Which ROIs of the earlier case are carried, and under what name, colour and type."""

from collections.abc import Sequence

from atlasseg.anatomy.naming import names_body, organ_named
from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.anatomy.other_structures import is_file_name, other_colour, safe_name
from atlasseg.contouring.replanning.rois import EarlierRoi
from atlasseg.formats.cases import Case
from atlasseg.imaging.cases import Structure
from atlasseg.runtime.errors import InputError

_MAX_ROI_NAME = 64


def chosen_rois(prior: Case, asked: Sequence[str], dictionary: Dictionary) -> list[EarlierRoi]:
    """With none `asked` for, all. Raises `InputError` if that leaves no volume to carry."""
    rois: list[EarlierRoi] = []
    for number, structure in enumerate(prior.structures):
        anatomy = organ_named(structure.name, dictionary)
        taken = {roi.label.name.casefold() for roi in rois}
        name = _file_name(structure, anatomy, prior.structures, taken, dictionary)
        rois.append(EarlierRoi(structure, _label(name, structure, anatomy, number), anatomy))
    for name in asked:
        if not any(_is_named(roi, name, dictionary) for roi in rois):
            names = ", ".join(repr(each.name) for each in prior.structures) or "none"
            raise InputError(f"{prior.source.path}: has no ROI {name!r}. It has {names}")
    rois = [r for r in rois if not asked or any(_is_named(r, name, dictionary) for name in asked)]
    if not any(roi.structure.mask for roi in rois):
        raise InputError(
            f"{prior.source.path}: has no contours to carry. "
            "Give --prior the earlier CT together with its structure set or masks"
        )
    return rois


def _is_named(roi: EarlierRoi, name: str, dictionary: Dictionary) -> bool:
    if name.strip().casefold() == roi.structure.name.casefold():
        return True
    return roi.anatomy is not None and roi.anatomy == organ_named(name, dictionary)


def _file_name(
    structure: Structure,
    anatomy: Organ | None,
    all_of_them: Sequence[Structure],
    taken: set[str],
    dictionary: Dictionary,
) -> str:
    """Its own name if a file can have that, and else one that is no other ROI's own."""
    if is_file_name(structure.name) and structure.name.casefold() not in taken:
        return structure.name
    taken = taken | {each.name.casefold() for each in all_of_them}
    if anatomy and anatomy.name.casefold() not in taken:
        return anatomy.name
    return safe_name(structure.name, dictionary, taken)


def _label(name: str, structure: Structure, anatomy: Organ | None, number: int) -> Organ:
    """What a mask file does not say is taken from the organ that it is."""
    usual_type = anatomy.roi_type if anatomy else "EXTERNAL" if names_body(structure.name) else ""
    return Organ(
        name,
        structure.name.replace("\\", "/")[:_MAX_ROI_NAME],
        structure.colour or (anatomy.colour if anatomy else other_colour(number)),
        structure.fma,
        roi_type=usual_type if structure.roi_type is None else structure.roi_type,
    )
