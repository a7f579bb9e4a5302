"""Scores one set of contours against another, each in any format and on any grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from atlasseg.anatomy.naming import Naming, name_structures, organ_masks, organ_named
from atlasseg.anatomy.organs import Dictionary
from atlasseg.anatomy.suffixes import automatic_side, plain_name
from atlasseg.formats.cases import Contours
from atlasseg.formats.contours import Side, contours_of, open_side
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.doses import as_outlined, outlined, read_dose
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import with_unions
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.dose.comparison import OrganDose, compare_dose
from atlasseg.metrics.dose.distribution import Dose
from atlasseg.metrics.scores import SURFACE_TOLERANCE_MM, Scores, check_tolerance, score
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.paths import AnyPath
from atlasseg.workflows.same_subject import subject_differences


@dataclass(frozen=True)
class Comparison:
    """Each organ of the reference. `unscored` are those that only the automatic set has.

    `doses` has the same organs as `organs`, if a dose was given.
    """

    organs: dict[str, Scores]
    unscored: tuple[str, ...]
    auto_namings: tuple[Naming, ...]
    reference_namings: tuple[Naming, ...]
    notices: tuple[str, ...]
    doses: dict[str, OrganDose] = field(default_factory=dict)
    dose: Dose | None = None


def compare(
    auto: AnyPath,
    reference: AnyPath,
    organs: Sequence[str] = (),
    site: Site | None = None,
    choices: Choices | None = None,
    tolerance_mm: float = SURFACE_TOLERANCE_MM,
    dose: AnyPath | None = None,
) -> Comparison:
    """Each path is a case, an output folder of `segment`, an RTSTRUCT or a mask file.

    `dose` is an RT Dose file, on which each organ's two contours are then measured.
    Raises `InputError` if any two are known to be of different patients, frames or scans.
    """
    check_tolerance(tolerance_mm)
    auto, reference = Path(auto), Path(reference)
    site, choices = site or Site(), choices or Choices()
    dictionary = site.dictionary
    asked = {dictionary.require(name).name for name in organs}
    check_choices(choices, [Source(path.name, path) for path in (auto, reference)])
    wanted = partial(organ_named, dictionary=dictionary)
    first, second = (open_side(path, choices) for path in (auto, reference))
    if differences := subject_differences(first.subject, second.subject):
        raise InputError(
            f"{auto} and {reference} are not contours of one scan: {'; '.join(differences)}"
        )
    plan = None if dose is None else read_dose(Path(dose), first.subject, second.subject)
    on_grids = _on_the_grids(first, second, auto, reference)
    ours = contours_of(first, second, choices, lambda n: wanted(plain_name(n, dictionary)), site)
    ours = replace(ours, structures=tuple(automatic_side(ours.structures, dictionary)))
    theirs = contours_of(second, first, choices, wanted, site)
    (drawn, auto_namings), (true, true_namings) = (_organs(c, dictionary) for c in (ours, theirs))
    if missing := asked - true.keys():
        raise InputError(f"{reference}: has no contour of {', '.join(sorted(missing))}")
    if not true:
        names = ", ".join(repr(structure.name) for structure in theirs.structures) or "nothing"
        raise InputError(
            f"{reference}: has no contour of a known organ, only {names}. A site file can add it"
        )
    scored = [organ.name for organ in dictionary if organ.name in (asked or true)]
    scores = {name: score(drawn.get(name), true[name], tolerance_mm) for name in scored}
    doses = {}
    if plan:
        fine = outlined(ours, auto_namings), outlined(theirs, true_namings)
        for name, each in scores.items():
            masks, outlines = (drawn.get(name), true[name]), [side.get(name) for side in fine]
            pair = _alike(masks, outlines, ours.stack or theirs.stack, is_same=each.dice == 1)
            doses[name] = compare_dose(plan, *pair, site.constraints_on(name))
    return Comparison(
        scores,
        unscored=tuple(name for name in drawn if name not in true and not asked),
        auto_namings=auto_namings,
        reference_namings=true_namings,
        notices=(
            *on_grids,
            *(f"{auto}: {notice}" for notice in (*ours.notices, *_swaps(drawn))),
            *(f"{reference}: {notice}" for notice in (*theirs.notices, *_swaps(true))),
            *(f"{dose}: {notice}" for notice in (plan.notices if plan else ())),
            *(_unjudged(site, scored) if plan and not asked else ()),
        ),
        doses=doses,
        dose=plan,
    )


def _alike(
    masks: Sequence[Mask | None],
    outlines: Sequence[Mask | None],
    stack: Stack | None,
    *,
    is_same: bool,
) -> tuple[Mask | None, Mask | None]:
    """Both within outlines, if either has any: a voxel's corner reaches further into the dose.

    A mask that `is_same` as the other side's outlines, filled, takes those very ones.
    """
    auto, reference = outlines
    if not (stack and (auto or reference)):
        return masks[0], masks[1]
    if is_same:
        return auto or reference, reference or auto
    return (
        auto or (masks[0] and as_outlined(masks[0], stack)),
        reference or (masks[1] and as_outlined(masks[1], stack)),
    )


def _unjudged(site: Site, scored: Sequence[str]) -> list[str]:
    organs = ", ".join(dict.fromkeys(c.organ for c in site.constraints if c.organ not in scored))
    return [f"not in the reference, so their constraints are not judged: {organs}"] * bool(organs)


def _on_the_grids(first: Side, second: Side, auto: Path, reference: Path) -> list[str]:
    """A notice if the two are on different voxels. Raises if one has lost its geometry."""
    ours, theirs = first.grid, second.grid
    if not (ours and theirs) or ours.shares_voxels(theirs):
        return []
    for path, grid, other in (auto, ours, theirs), (reference, theirs, ours):
        if grid.is_bare_copy_of(other):
            raise InputError(
                f"{path}: its masks have the other side's array but not its geometry: their grid "
                "has 1 mm voxels and no origin. Save them again with the CT's header"
            )
    return [f"the grid of {auto} is not the reference's, so its contours were resampled"]


def _organs(
    contours: Contours, dictionary: Dictionary
) -> tuple[dict[str, Mask], tuple[Naming, ...]]:
    namings = name_structures(contours.structures, dictionary)
    masks = organ_masks(namings, contours.structures)
    return with_unions(masks, {organ.name: organ.parts for organ in dictionary}), tuple(namings)


def _swaps(masks: dict[str, Mask]) -> list[str]:
    """Contours are scored under the names that they have, so a swap is only pointed out."""
    pairs = [(name, f"{name[:-1]}R") for name in masks if name.endswith("_L")]
    return [
        f"{left} lies to the right of {right}; the sides may be swapped"
        for left, right in pairs
        if right in masks and masks[left].centre_mm()[0] < masks[right].centre_mm()[0]
    ]
