"""The task for one target and one organ."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.alignment import Alignment, Selection
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.contents import Contents, quartiles_hu
from atlasseg.contouring.verdicts.evidence import gather
from atlasseg.contouring.verdicts.judge import OUTSIDE, Contoured, failed, judge
from atlasseg.fusion.fuse import Fusion, fuse
from atlasseg.fusion.propagation import RegisteredAtlas, fusion_grid, propagate, ranked
from atlasseg.fusion.settings import Steps
from atlasseg.fusion.tubes import down_to_reach, unbroken
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Deformation
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.deformable.refinement import refine
from atlasseg.registration.settings import SplineLevel
from atlasseg.runtime.errors import RegistrationError
from atlasseg.workflows.batch.atlases import Atlas


def contour(
    organ: Organ,
    scans: Mapping[float, WorkingScan],
    atlases: Sequence[Atlas],
    alignments: Sequence[Alignment],
    choice: Selection,
    recipe: Recipe,
    above: Contoured | None = None,
) -> Contoured:
    """Fuse one organ of the target `scans` and judge it. `above` is the organ that a tube joins.

    The mask is on a window of the target's reoriented grid.
    """
    target, detail_mm = scans[recipe.local_detail_mm], recipe.local_detail_mm
    usable = _usable(organ, atlases, alignments, choice)
    voters = [
        RegisteredAtlas(a.masks[organ.name], a.scans[detail_mm], found) for a, found in usable
    ]
    if not voters:
        return failed(organ, "no usable atlas has it")
    if (grid := fusion_grid(voters, target.grid)) is None:
        return failed(organ, OUTSIDE)
    faults: list[str] = []
    if recipe.refinement and not (organ.tube or organ.is_bone):
        voters, faults = _refined(voters, target, grid, recipe.refinement)
    is_tube = organ.tube and recipe.tubes.enabled
    labels = propagate(voters, grid, tube=is_tube)
    if is_tube:
        labels = down_to_reach(labels, recipe.tubes.reach)
    if isinstance(recipe.fusion, Steps):
        labels = ranked(labels, voters, target, recipe.fusion)
    fusion = fuse(labels, recipe.fusion, target.hu)
    support, vote = _on_scan(fusion, target.grid)
    mask, mended = Mask(support.grid, support.voxels >= 0.5), None
    if mask.is_empty:
        most_lie_outside = (
            float(vote.voxels.sum()) * vote.grid.voxel_cc < voters[0].mask.volume_cc / 4
        )
        return failed(organ, OUTSIDE if most_lie_outside else "the atlases agree on no voxel of it")
    if is_tube:
        mask, mended = unbroken(mask, vote, above.mask if above else None)
    if (mask := as_exported(mask, target)).is_empty:
        return failed(organ, "it lies between two of the CT's slices")
    library_hu = [atlas.entry.measures[organ.name].quartiles_hu for atlas, _ in usable]
    evidence = replace(
        gather(mask, labels, fusion, voters, target, mended),
        unrefined=len(faults),
        contents=Contents(quartiles_hu(scans[max(scans)].hu, mask), library_hu),
    )
    notices = tuple(
        f"{organ.name}: the refinement of {count} of {len(voters)} atlases failed, and their "
        f"first registration stands ({fault})"
        for fault, count in Counter(faults).items()
    )
    return replace(judge(organ, mask, evidence, target), notices=notices)


def as_exported(mask: Mask, target: WorkingScan) -> Mask:
    """The trimmed mask as an RTSTRUCT on the CT's planes holds it, so that the two agree."""
    return target.stack.on_planes(mask.trimmed()) if target.stack else mask.trimmed()


def _usable(
    organ: Organ, atlases: Sequence[Atlas], alignments: Sequence[Alignment], choice: Selection
) -> list[tuple[Atlas, Deformation]]:
    """The best matched first."""
    by_name = {atlas.entry.name: atlas for atlas in atlases}
    chosen = choice.by_organ.get(organ.name, frozenset())
    usable = [
        (by_name[each.atlas], each.registration)
        for each in alignments
        if each.registration and not each.fault and each.atlas in chosen
    ]
    usable.sort(key=lambda pair: -pair[1].similarity)
    return [(atlas, registration.deformation) for atlas, registration in usable]


def _refined(
    voters: Sequence[RegisteredAtlas], target: WorkingScan, box: Grid, level: SplineLevel
) -> tuple[list[RegisteredAtlas], list[str]]:
    """The voters, and why some failed. For those the first registration stands."""
    refined, faults = [], []
    for voter in voters:
        try:
            found = refine(
                target.hu, voter.scan.hu, voter.deformation, box, level, target.grid.spacing_mm
            )
        except RegistrationError as error:
            found = voter.deformation
            faults.append(str(error))
        refined.append(replace(voter, deformation=found))
    return refined, faults


def _on_scan(fusion: Fusion, scan: Grid) -> tuple[Image, Image]:
    """The support and the vote on the scan's own voxels, where they are cut."""
    grid = fusion.vote.grid
    window = scan.cropped(
        scan.window_round(grid.corners_mm, (grid.spacing_mm - scan.spacing_mm) / 2)
    )
    return rescale(fusion.support, window), rescale(fusion.vote, window)
