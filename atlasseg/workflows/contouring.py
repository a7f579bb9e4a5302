"""The task for one target and one organ."""

from collections.abc import Sequence
from dataclasses import replace

from atlasseg.anatomy.organs import Organ
from atlasseg.fusion.fuse import Fusion, fuse
from atlasseg.fusion.poll import Voter, fusion_grid, poll, ranked
from atlasseg.fusion.settings import Steps
from atlasseg.fusion.tubes import down_to_reach, unbroken
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.scans import Prepared
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.quality.evidence import gather
from atlasseg.quality.verdicts import OUTSIDE, Contoured, failed, judge
from atlasseg.recipe import Recipe
from atlasseg.registration.refinement import refine
from atlasseg.registration.settings import SplineLevel
from atlasseg.runtime.errors import RegistrationError
from atlasseg.workflows.aligning import Alignment, Choice
from atlasseg.workflows.library import Atlas


def contour(
    organ: Organ,
    target: Prepared,
    atlases: Sequence[Atlas],
    alignments: Sequence[Alignment],
    choice: Choice,
    recipe: Recipe,
    above: Contoured | None = None,
) -> Contoured:
    """Fuse one organ and judge it. `above` is the organ that a tube joins.

    The mask is on a window of the target's upright grid.
    """
    voters = _voters(organ, atlases, alignments, choice, recipe.registration.detail_mm)
    if not voters:
        return failed(organ, "no usable atlas has it")
    if (grid := fusion_grid(voters, target.grid)) is None:
        return failed(organ, OUTSIDE)
    if recipe.refinement and not (organ.tube or organ.is_bone):
        voters = [_refined(voter, target, grid, recipe.refinement) for voter in voters]
    is_tube = organ.tube and recipe.tubes.enabled
    ballot = poll(voters, grid, tube=is_tube)
    if is_tube:
        ballot = down_to_reach(ballot, recipe.tubes.reach)
    if isinstance(recipe.fusion, Steps):
        ballot = ranked(ballot, voters, target, recipe.fusion)
    fusion = fuse(ballot, recipe.fusion, target.hu)
    support, vote = _on_scan(fusion, target.grid)
    mask, mended = Mask(support.grid, support.voxels >= 0.5), None
    if mask.is_empty:
        most_lie_outside = (
            float(vote.voxels.sum()) * vote.grid.voxel_cc < voters[0].mask.volume_cc / 4
        )
        return failed(organ, OUTSIDE if most_lie_outside else "the atlases agree on no voxel of it")
    if is_tube:
        mask, mended = unbroken(mask, vote, above.mask if above else None)
    mask = mask.trimmed()
    return judge(organ, mask, gather(mask, ballot, fusion, voters, target, mended), target)


def _voters(
    organ: Organ,
    atlases: Sequence[Atlas],
    alignments: Sequence[Alignment],
    choice: Choice,
    detail_mm: float,
) -> list[Voter]:
    """The best matched first."""
    by_name = {atlas.entry.name: atlas for atlas in atlases}
    chosen = choice.voters.get(organ.name, frozenset())
    usable = [
        (by_name[each.atlas], each.registration)
        for each in alignments
        if each.registration and not each.fault and each.atlas in chosen
    ]
    usable.sort(key=lambda pair: -pair[1].similarity)
    return [
        Voter(atlas.masks[organ.name], atlas.scans[detail_mm], registration.deformation)
        for atlas, registration in usable
    ]


def _refined(voter: Voter, target: Prepared, box: Grid, level: SplineLevel) -> Voter:
    """Where this fails, the first registration stands."""
    try:
        found = refine(
            target.hu, voter.scan.hu, voter.deformation, box, level, target.grid.spacing_mm
        )
    except RegistrationError:
        return voter
    return replace(voter, deformation=found)


def _on_scan(fusion: Fusion, scan: Grid) -> tuple[Image, Image]:
    """The support and the vote on the scan's own voxels, where they are cut."""
    grid = fusion.vote.grid
    window = scan.cropped(
        scan.window_round(grid.corners_mm, (grid.spacing_mm - scan.spacing_mm) / 2)
    )
    return rescale(fusion.support, window), rescale(fusion.vote, window)
