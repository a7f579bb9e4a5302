"""Carries the atlases' contours of one organ onto the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasseg.fusion.labels import PropagatedLabels, shares_of
from atlasseg.fusion.settings import Steps
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.length import Length
from atlasseg.imaging.local_statistics import Moments, local_mean, local_moments
from atlasseg.imaging.resample import landing, sample, warp, within
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Image, Mask


@dataclass(frozen=True, eq=False)
class RegisteredAtlas:
    """One registered atlas, with its contour reoriented."""

    mask: Mask
    scan: WorkingScan
    deformation: Spline


def fusion_grid(atlases: Sequence[RegisteredAtlas], scan: Grid, voxel: Length) -> Grid | None:
    """The box of a reoriented scan that some atlas's contour reaches; None if none does.

    Its voxels are whole numbers of the scan's, as near to `voxel` as that allows.
    """
    points_mm = np.concatenate([landing(a.mask, scan, a.deformation) for a in atlases])
    if not len(points_mm):
        return None
    bins = np.maximum(np.round(voxel.mm(scan.spacing_mm) / scan.spacing_mm), 1)
    return scan.cropped(scan.window_round(points_mm)).coarsened(bins * scan.spacing_mm)


def propagate(
    atlases: Sequence[RegisteredAtlas], grid: Grid, *, tube: bool = False
) -> PropagatedLabels:
    """Each atlas's shares on the grid. It says nothing of a tube below its own contour's end."""
    shares = np.empty((len(atlases), *grid.shape), np.uint8)
    for out, atlas in zip(shares, atlases, strict=True):
        soft = atlas.mask.softened()
        indices = atlas.deformation.indices_on(grid, soft.grid)
        known = _reach(atlas, grid, indices, soft.grid)
        if tube:
            # Index 1 is the contour's lowest slice, which must not fade into the rim below it.
            known = Mask(grid, known.voxels & (indices[2] >= 0.5))
            np.maximum(indices[2], 1, out=indices[2])
        out[:] = shares_of(Image(grid, sample(soft, indices)), known)
    return PropagatedLabels(grid, shares)


def _reach(atlas: RegisteredAtlas, grid: Grid, indices: Floats, indexed: Grid) -> Mask:
    """Where the atlas's scan covers the grid, whose voxels land at `indices` of `indexed`."""
    matrix = (atlas.scan.grid.inverse @ indexed.affine).astype(np.float32)
    in_scan = np.tensordot(matrix[:3, :3], indices, axes=1) + matrix[:3, 3, None, None, None]
    return Mask(grid, within(atlas.scan.grid, in_scan))


def ranked(
    labels: PropagatedLabels,
    atlases: Sequence[RegisteredAtlas],
    target: WorkingScan,
    settings: Steps,
) -> PropagatedLabels:
    """The labels with each atlas's local similarity to the target."""
    sigma_mm, by_lncc = settings.sigma.mm(target.grid.spacing_mm), settings.ranking == "lncc"
    fixed = target.hu if by_lncc else target.windowed
    fixed = fixed.cropped(fixed.grid.window_round(labels.grid.corners_mm, 3 * sigma_mm))
    similarity = []
    for atlas in atlases:
        moving = atlas.scan.hu if by_lncc else atlas.scan.windowed
        moments = local_moments(fixed, *warp(moving, fixed.grid, atlas.deformation), sigma_mm)
        if by_lncc:
            similarity.append(moments.correlation())
        else:
            similarity.append(_patch_similarity(moments, settings.variance_floor))
    if settings.context:
        context_mm = settings.context.mm(target.grid.spacing_mm)
        similarity = [_in_context(each, context_mm) for each in similarity]
    return replace(labels, similarity=similarity)


def _patch_similarity(moments: Moments, variance_floor: float) -> Image:
    """High where windowed images agree both in pattern and, as CT allows, in value."""
    pattern = 1.01 - moments.correlation(variance_floor).voxels
    value = moments.squared_difference().voxels + 2 * variance_floor
    return Image(moments.grid, 1 / (pattern * value))


def _in_context(similarity: Image, sigma_mm: Floats) -> Image:
    """Times its geometric mean nearby, since a small window can match by chance."""
    own = np.maximum(similarity.voxels, 1e-3)
    around = local_mean(Image(similarity.grid, np.log(own)), sigma_mm)
    return Image(similarity.grid, own * np.exp(around.voxels))
