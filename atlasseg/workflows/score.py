"""Scores one set of contours against another, each in any format and on any grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from atlasseg.anatomy.naming import Naming, name_structures, organ_masks, organ_named
from atlasseg.anatomy.organs import Dictionary
from atlasseg.formats.cases import check_choices
from atlasseg.formats.contours import Contours, filled_contours, open_side
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.site import Site
from atlasseg.formats.sources import Source
from atlasseg.imaging.resample import with_unions
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import SURFACE_TOLERANCE_MM, Scores, score
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.same_subject import subject_differences


@dataclass(frozen=True)
class Comparison:
    """Each organ of the reference. `unscored` are those that only the automatic set has."""

    organs: dict[str, Scores]
    unscored: tuple[str, ...]
    auto_namings: tuple[Naming, ...]
    reference_namings: tuple[Naming, ...]
    notices: tuple[str, ...]


def compare(
    auto: Path,
    reference: Path,
    organs: Sequence[str] = (),
    site: Site | None = None,
    choices: Choices | None = None,
    tolerance_mm: float = SURFACE_TOLERANCE_MM,
) -> Comparison:
    """Each path is a case, an output folder of `segment`, an RTSTRUCT or a mask file.

    Raises `InputError` if the two are known to be of different patients, frames or scans.
    """
    if not 0 <= tolerance_mm < float("inf"):
        raise InputError(f"the tolerance must be 0 mm or more, got {tolerance_mm}")
    dictionary, choices = (site or Site()).dictionary, choices or Choices()
    asked = {dictionary.require(name).name for name in organs}
    check_choices(choices, [Source(path.name, path) for path in (auto, reference)])
    wanted = partial(organ_named, dictionary=dictionary)
    first, second = (open_side(path, choices, wanted) for path in (auto, reference))
    if differences := subject_differences(first.subject, second.subject):
        raise InputError(
            f"{auto} and {reference} are not contours of one scan: {'; '.join(differences)}"
        )
    ours, theirs = filled_contours(first, second, choices, wanted)
    (drawn, auto_namings), (true, true_namings) = (_organs(c, dictionary) for c in (ours, theirs))
    if missing := asked - true.keys():
        raise InputError(f"{reference}: has no contour of {', '.join(sorted(missing))}")
    if not true:
        names = ", ".join(repr(structure.name) for structure in theirs.structures) or "nothing"
        raise InputError(
            f"{reference}: has no contour of a known organ, only {names}. A site file can add it"
        )
    scored = [organ.name for organ in dictionary if organ.name in (asked or true)]
    return Comparison(
        {name: score(drawn.get(name), true[name], tolerance_mm) for name in scored},
        unscored=tuple(name for name in drawn if name not in true and not asked),
        auto_namings=auto_namings,
        reference_namings=true_namings,
        notices=(*ours.notices, *theirs.notices, *_swaps(auto, drawn), *_swaps(reference, true)),
    )


def _organs(
    contours: Contours, dictionary: Dictionary
) -> tuple[dict[str, Mask], tuple[Naming, ...]]:
    namings = name_structures(contours.structures, dictionary)
    masks = organ_masks(namings, contours.structures)
    return with_unions(masks, {organ.name: organ.parts for organ in dictionary}), tuple(namings)


def _swaps(path: Path, masks: dict[str, Mask]) -> list[str]:
    """Contours are scored under the names that they have, so a swap is only pointed out."""
    pairs = [(name, f"{name[:-1]}R") for name in masks if name.endswith("_L")]
    return [
        f"{path}: {left} lies to the right of {right}; the sides may be swapped"
        for left, right in pairs
        if right in masks and masks[left].centre_mm()[0] < masks[right].centre_mm()[0]
    ]
