"""Carries the atlases' contours of one organ onto the target, as a labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasseg.fusion.labels import PropagatedLabels, shares_of
from atlasseg.fusion.settings import Steps
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import Moments, local_mean, local_moments
from atlasseg.imaging.resample import landing, sample, warp, within
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Deformation
from atlasseg.imaging.volumes import Image, Mask

# No contour is surer than this, so finer voxels would only cost time.
_FUSION_VOXEL_MM = 1.2
# That of a scanner's noise, about 8 HU, in a windowed image.
_FLAT_VARIANCE = 0.001


@dataclass(frozen=True, eq=False)
class RegisteredAtlas:
    """One registered atlas, with its contour reoriented."""

    mask: Mask
    scan: WorkingScan
    deformation: Deformation


def fusion_grid(voters: Sequence[RegisteredAtlas], scan: Grid) -> Grid | None:
    """The box of a reoriented scan that some voter's contour reaches; None if none does."""
    points_mm = np.concatenate([landing(v.mask, scan, v.deformation) for v in voters])
    if not len(points_mm):
        return None
    bins = np.maximum(np.round(_FUSION_VOXEL_MM / scan.spacing_mm), 1)
    return scan.cropped(scan.window_round(points_mm)).coarsened(bins * scan.spacing_mm)


def propagate(
    voters: Sequence[RegisteredAtlas], grid: Grid, *, tube: bool = False
) -> PropagatedLabels:
    """Each voter's marks on the grid. It says nothing of a tube below its own contour's end."""
    marks = np.empty((len(voters), *grid.shape), np.uint8)
    for out, voter in zip(marks, voters, strict=True):
        soft = voter.mask.softened()
        indices = voter.deformation.indices_on(grid, soft.grid)
        known = _reach(voter, grid, indices, soft.grid)
        if tube:
            # Index 1 is the contour's lowest slice, which must not fade into the rim below it.
            known = Mask(grid, known.voxels & (indices[2] >= 0.5))
            np.maximum(indices[2], 1, out=indices[2])
        out[:] = shares_of(Image(grid, sample(soft, indices)), known)
    return PropagatedLabels(grid, marks)


def _reach(voter: RegisteredAtlas, grid: Grid, indices: Floats, indexed: Grid) -> Mask:
    """Where the voter's scan covers the grid, whose voxels land at `indices` of `indexed`."""
    matrix = (voter.scan.grid.inverse @ indexed.affine).astype(np.float32)
    in_scan = np.tensordot(matrix[:3, :3], indices, axes=1) + matrix[:3, 3, None, None, None]
    return Mask(grid, within(voter.scan.grid, in_scan))


def ranked(
    labels: PropagatedLabels,
    voters: Sequence[RegisteredAtlas],
    target: WorkingScan,
    settings: Steps,
) -> PropagatedLabels:
    """The labels with each voter's local similarity to the target."""
    sigma_mm, by_lncc = settings.sigma.mm(target.grid.spacing_mm), settings.ranking == "lncc"
    fixed = target.hu if by_lncc else target.windowed
    fixed = fixed.cropped(fixed.grid.window_round(labels.grid.corners_mm, 3 * sigma_mm))
    similarity = []
    for voter in voters:
        moving = voter.scan.hu if by_lncc else voter.scan.windowed
        moments = local_moments(fixed, *warp(moving, fixed.grid, voter.deformation), sigma_mm)
        similarity.append(moments.correlation() if by_lncc else _patch_likeness(moments))
    if settings.context:
        context_mm = settings.context.mm(target.grid.spacing_mm)
        similarity = [_in_context(each, context_mm) for each in similarity]
    return replace(labels, similarity=similarity)


def _patch_likeness(moments: Moments) -> Image:
    """High where windowed images agree both in pattern and, as CT allows, in value."""
    pattern = 1.01 - moments.correlation(_FLAT_VARIANCE).voxels
    value = moments.squared_difference().voxels + 2 * _FLAT_VARIANCE
    return Image(moments.grid, 1 / (pattern * value))


def _in_context(similarity: Image, sigma_mm: Floats) -> Image:
    """Times its geometric mean nearby, since a small window can match by chance."""
    own = np.maximum(similarity.voxels, 1e-3)
    around = local_mean(Image(similarity.grid, np.log(own)), sigma_mm)
    return Image(similarity.grid, own * np.exp(around.voxels))
