"""Registers the atlases a second time, round one organ or a few neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.alignment import Alignment
from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.selection import Selection
from atlasseg.contouring.organs.lenders import Lender, first_deformations, lending
from atlasseg.contouring.recipe import Recipe
from atlasseg.fusion.propagation import RegisteredAtlas, fusion_grid, landings_mm, likeness_near
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.scans import Scans, WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.registration.deformable.refinement import refine
from atlasseg.registration.settings import Region, SplineLevel
from atlasseg.runtime.errors import RegistrationError

# So many sharp atlases do better alone than with any number of coarse ones.
_ENOUGH_SHARP = 8


@dataclass(frozen=True, eq=False)
class Refined:
    """Each lender's deformation round one organ, the best matched first.

    `grid` is where their labels land, and None if that is outside the scan. `faults` say why the
    refinement of some atlases failed. For those the first registration stands. With a `region`,
    the sharp images were registered.
    """

    deformations: Mapping[Lender, Spline]
    grid: Grid | None
    faults: tuple[str, ...] = ()
    region: Region | None = None


RefinedOrgans: TypeAlias = Mapping[str, Refined]


@dataclass(frozen=True, eq=False)
class _Chosen:
    atlases: Mapping[Lender, RegisteredAtlas]
    grid: Grid | None
    region: Region | None


def sharing(organ: Organ, lent: Sequence[Organ], recipe: Recipe) -> tuple[Organ, ...]:
    """The library's organs that have one refinement with this one, whichever were asked for."""
    region = recipe.region_of(organ)
    if not (region and region.shared and organ in lent):
        return (organ,)
    return tuple(o for o in lent if recipe.region_of(o) == region and o.side == organ.side)


def refine_organs(
    organs: tuple[Organ, ...],
    scans: Scans,
    atlases: Sequence[Atlas],
    alignments: Sequence[Alignment],
    selection: Selection,
    recipe: Recipe,
) -> RefinedOrgans:
    """By organ. On coarse scans each is refined alone, and tubes and bones gain nothing by it."""
    target, found, closely = scans[recipe.local_detail_mm], {}, {}
    for organ in organs:
        first = first_deformations(organ, alignments, selection)
        chosen = _chosen(
            lending(organ, atlases, first, recipe.local_detail_mm), organ, target, recipe
        )
        if chosen.region and chosen.grid:
            closely[organ.name] = chosen
        else:
            level = None if organ.tube or organ.bone else recipe.refinement
            found[organ.name] = _alone(chosen, target, level)
    return found | _together(closely, target)


def _chosen(
    atlases: Mapping[Lender, RegisteredAtlas], organ: Organ, target: WorkingScan, recipe: Recipe
) -> _Chosen:
    """For a region, only the sharp atlases that are most like the target round the organ."""
    sharp = {lender: atlas for lender, atlas in atlases.items() if atlas.scan.sharp}
    names, sharp_names = ({lender.atlas for lender in each} for each in (atlases, sharp))
    enough = len(sharp_names) >= min(len(names) / 2, _ENOUGH_SHARP)
    region = recipe.region_of(organ) if target.sharp and sharp and enough else None
    atlases = sharp if region else atlases
    landed_mm = {lender: landings_mm(atlas, target.grid) for lender, atlas in atlases.items()}
    if region:
        scores = likeness_near([*sharp.values()], target, np.concatenate([*landed_mm.values()]))
        likeness = dict(zip(sharp, scores, strict=True))
        best = sorted(sharp, key=lambda lender: -likeness[lender])[: region.count]
        atlases = {lender: sharp[lender] for lender in best}
    points_mm = np.concatenate([np.empty((0, 3)), *(landed_mm[lender] for lender in atlases)])
    return _Chosen(atlases, fusion_grid(points_mm, target.grid, recipe.fusion.voxel), region)


def _alone(chosen: _Chosen, target: WorkingScan, level: SplineLevel | None) -> Refined:
    if chosen.grid is None or level is None:
        return Refined({lender: a.deformation for lender, a in chosen.atlases.items()}, chosen.grid)
    deformations, faults = _refined(chosen.atlases, target, chosen.grid, [level], None)
    return Refined(deformations, chosen.grid, tuple(faults.values()))


def _together(organs: Mapping[str, _Chosen], target: WorkingScan) -> dict[str, Refined]:
    """Each atlas once, on the box that holds all of the organs."""
    corners_mm = [each.grid.corners_mm for each in organs.values() if each.grid]
    region = next((each.region for each in organs.values()), None)
    if region is None:
        return {}
    box = target.grid.cropped(target.grid.window_round(np.concatenate(corners_mm)))
    atlases = {lender: a for each in organs.values() for lender, a in each.atlases.items()}
    deformations, faults = _refined(atlases, target, box, region.levels, region)
    return {
        name: Refined(
            {lender: deformations[lender] for lender in each.atlases},
            each.grid,
            tuple(faults[lender] for lender in each.atlases if lender in faults),
            region,
        )
        for name, each in organs.items()
    }


def _refined(
    atlases: Mapping[Lender, RegisteredAtlas],
    target: WorkingScan,
    box: Grid,
    levels: Sequence[SplineLevel],
    region: Region | None,
) -> tuple[dict[Lender, Spline], dict[Lender, str]]:
    """Each deformation, and each fault that left one as it was. A region sees the sharp images."""
    window = region.window if region else "soft"
    scan_mm, deformations, faults = target.grid.spacing_mm, {}, {}
    for lender, atlas in atlases.items():
        images = (target.sharpest, atlas.scan.sharpest) if region else (target.hu, atlas.scan.hu)
        deformation = atlas.deformation
        try:
            for level in levels:
                deformation = refine(*images, deformation, box, level, scan_mm, window)
        except RegistrationError as error:
            deformation, faults[lender] = atlas.deformation, str(error)
        deformations[lender] = deformation
    return deformations, faults
