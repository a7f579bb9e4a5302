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
from atlasseg.imaging.resample import landing, resample, sample, warp, within
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Image, Mask

_LIKENESS_SIGMA_MM = 4.0
_NOISE_VARIANCE = 0.001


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
    points_mm = _landings_mm(atlases, scan)
    if not len(points_mm):
        return None
    return scan.cropped(scan.window_round(points_mm)).binned(voxel.mm(scan.spacing_mm))


def _landings_mm(atlases: Sequence[RegisteredAtlas], scan: Grid) -> Floats:
    return np.concatenate([landing(a.mask, scan, a.deformation) for a in atlases])


def likeness_near(atlases: Sequence[RegisteredAtlas], target: WorkingScan) -> list[float]:
    """How well each atlas correlates with the target, in and round the organ that they lend."""
    working, sigma_mm = target.windowed, np.full(3, _LIKENESS_SIGMA_MM)
    points_mm = _landings_mm(atlases, target.grid)
    if not len(points_mm):
        return [0.0] * len(atlases)
    near = working.cropped(working.grid.window_round(points_mm, sigma_mm))
    vote = sum(resample(a.mask.softened(), near.grid, a.deformation).voxels for a in atlases)
    weights = local_mean(Image(near.grid, np.asarray(vote)), sigma_mm).voxels + 1e-6
    likeness = []
    for atlas in atlases:
        warped, reach = warp(atlas.scan.windowed, near.grid, atlas.deformation)
        correlation = local_moments(near, warped, reach, sigma_mm).correlation(_NOISE_VARIANCE)
        likeness.append(float(np.average(correlation.voxels * reach.voxels, weights=weights)))
    return likeness


def mean_image(atlases: Sequence[RegisteredAtlas], grid: Grid) -> tuple[Image, Mask]:
    """The mean of the atlases' working images on the grid, and where any of them reaches."""
    total, count = np.zeros((2, *grid.shape), np.float32)
    for atlas in atlases:
        values, reach = warp(atlas.scan.windowed, grid, atlas.deformation)
        total += values.voxels * reach.voxels
        count += reach.voxels
    return Image(grid, total / np.maximum(count, 1)), Mask(grid, count > 0)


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
