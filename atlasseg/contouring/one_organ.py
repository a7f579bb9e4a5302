"""The method's last three steps, for one target and one organ: refine, fuse, judge."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.alignment import Alignment
from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.selection import Selection
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.results import Finding
from atlasseg.contouring.verdicts.contents import Contents, quartiles_hu
from atlasseg.contouring.verdicts.evidence import Evidence, gather
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import Contoured, failed, judge
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.fusion.fuse import Fusion, fuse
from atlasseg.fusion.propagation import RegisteredAtlas, fusion_grid, propagate, ranked
from atlasseg.fusion.settings import Steps
from atlasseg.fusion.tubes import down_to_reach, unbroken
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.deformable.refinement import refine
from atlasseg.runtime.errors import RegistrationError

_Scans: TypeAlias = Mapping[float, WorkingScan]


@dataclass(frozen=True, eq=False)
class Refined:
    """Each lending atlas's deformation round one organ, the best matched first.

    `grid` is where their labels land, and None if that is outside the scan. `faults` say why the
    refinement of some atlases failed. For those the first registration stands.
    """

    deformations: Mapping[str, Spline]
    grid: Grid | None
    faults: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Fused:
    """A contour that is yet to be judged, on a window of the target's reoriented grid."""

    mask: Mask
    evidence: Evidence
    notices: tuple[str, ...]


def refine_organ(
    organ: Organ,
    scans: _Scans,
    atlases: Sequence[Atlas],
    alignments: Sequence[Alignment],
    selection: Selection,
    recipe: Recipe,
) -> Refined:
    """Register each atlas again, round this organ alone. Tubes and bones gain nothing by it."""
    target = scans[recipe.local_detail_mm]
    deformations, faults = _usable(alignments, selection.by_organ.get(organ.name, ())), []
    lending = _lending(organ, atlases, deformations, recipe.local_detail_mm)
    grid = fusion_grid(lending, target.grid, recipe.fusion.voxel) if lending else None
    if grid is None or recipe.refinement is None or organ.tube or organ.bone:
        return Refined(deformations, grid)
    for name, atlas in zip(list(deformations), lending, strict=True):
        try:
            deformations[name] = refine(
                target.hu,
                atlas.scan.hu,
                atlas.deformation,
                grid,
                recipe.refinement,
                target.grid.spacing_mm,
            )
        except RegistrationError as error:
            faults.append(str(error))
    return Refined(deformations, grid, tuple(faults))


def fuse_organ(
    organ: Organ,
    scans: _Scans,
    atlases: Sequence[Atlas],
    refined: Refined,
    recipe: Recipe,
    above: Contoured | None = None,
) -> Fused | Finding:
    """The consensus of the propagated labels, or why there is none. A tube joins `above`."""
    target = scans[recipe.local_detail_mm]
    if not (lending := _lending(organ, atlases, refined.deformations, recipe.local_detail_mm)):
        return finding(Code.NO_ATLAS)
    if refined.grid is None:
        return finding(Code.OUTSIDE_SCAN)
    is_tube = organ.tube and recipe.tubes.enabled
    labels = propagate(lending, refined.grid, tube=is_tube)
    if is_tube:
        labels = down_to_reach(labels, recipe.tubes.reach)
    if isinstance(recipe.fusion, Steps):
        labels = ranked(labels, lending, target, recipe.fusion)
    fusion = fuse(labels, recipe.fusion, target.hu)
    support, vote = _on_scan(fusion, target.grid)
    mask, mended = Mask(support.grid, support.voxels >= 0.5), None
    if mask.is_empty:
        landed_cc = float(vote.voxels.sum()) * vote.grid.voxel_cc
        most_lie_outside = landed_cc < lending[0].mask.volume_cc / 4
        return finding(Code.OUTSIDE_SCAN if most_lie_outside else Code.NO_CONSENSUS)
    if is_tube:
        mask, mended = unbroken(mask, vote, above.mask if above else None)
    if (mask := as_exported(mask, target)).is_empty:
        return finding(Code.BETWEEN_SLICES)
    entries = [atlas.entry for atlas in atlases if atlas.entry.name in refined.deformations]
    library_hu = [entry.measures[organ.name].quartiles_hu for entry in entries]
    evidence = replace(
        gather(mask, labels, fusion, lending, target, mended),
        unrefined=len(refined.faults),
        contents=Contents(quartiles_hu(scans[max(scans)].hu, mask), library_hu),
    )
    return Fused(mask, evidence, _notices(organ, refined))


def judge_organ(organ: Organ, scans: _Scans, fused: Fused | Finding, recipe: Recipe) -> Contoured:
    """The organ with its status and findings."""
    if isinstance(fused, Finding):
        return failed(organ, fused)
    target = scans[recipe.local_detail_mm]
    judged = judge(organ, fused.mask, fused.evidence, target, recipe.review)
    return replace(judged, notices=fused.notices)


def as_exported(mask: Mask, target: WorkingScan) -> Mask:
    """The trimmed mask as an RTSTRUCT on the CT's planes holds it, so that the two agree."""
    return target.stack.on_planes(mask.trimmed()) if target.stack else mask.trimmed()


def _usable(alignments: Sequence[Alignment], selected: Collection[str]) -> dict[str, Spline]:
    """The best matched first."""
    usable = [
        (each.atlas, each.registration)
        for each in alignments
        if each.registration and not each.omitted and each.atlas in selected
    ]
    usable.sort(key=lambda pair: -pair[1].similarity)
    return {name: registration.deformation for name, registration in usable}


def _lending(
    organ: Organ,
    atlases: Sequence[Atlas],
    deformations: Mapping[str, Spline],
    detail_mm: float,
) -> list[RegisteredAtlas]:
    by_name = {atlas.entry.name: atlas for atlas in atlases}
    return [
        RegisteredAtlas(by_name[name].masks[organ.name], by_name[name].scans[detail_mm], found)
        for name, found in deformations.items()
    ]


def _notices(organ: Organ, refined: Refined) -> tuple[str, ...]:
    return tuple(
        f"{organ.name}: the refinement of {count} of {len(refined.deformations)} atlases failed, "
        f"and their first registration stands ({fault})"
        for fault, count in Counter(refined.faults).items()
    )


def _on_scan(fusion: Fusion, scan: Grid) -> tuple[Image, Image]:
    """The support and the vote on the scan's own voxels, where they are cut."""
    grid = fusion.vote.grid
    window = scan.cropped(
        scan.window_round(grid.corners_mm, (grid.spacing_mm - scan.spacing_mm) / 2)
    )
    return rescale(fusion.support, window), rescale(fusion.vote, window)
