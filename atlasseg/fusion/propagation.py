"""Carries the atlases' contours of one organ onto the target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasseg.fusion.labels import ABSTAIN, FULL, PropagatedLabels
from atlasseg.fusion.settings import Steps
from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.length import Length
from atlasseg.imaging.local_statistics import Moments, Neighbourhoods, local_mean
from atlasseg.imaging.resample import between_voxels, landing, resample, warp
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.jit import kernel

_LIKENESS_SIGMA_MM = 4.0
_NOISE_VARIANCE = 0.001
_LOCATING_ATLASES = 8


@dataclass(frozen=True, eq=False)
class RegisteredAtlas:
    """One registered atlas, with its contour reoriented."""

    mask: Mask
    scan: WorkingScan
    deformation: Spline


def landings_mm(atlas: RegisteredAtlas, scan: Grid) -> Floats:
    """Points whose box holds the part of a reoriented scan that the atlas's contour reaches."""
    return landing(atlas.mask, scan, atlas.deformation)


def fusion_grid(landed_mm: Floats, scan: Grid, voxel: Length) -> Grid | None:
    """The box of a reoriented scan round the points at which contours land; None if none does.

    Its voxels are whole numbers of the scan's, as near to `voxel` as that allows.
    """
    if not len(landed_mm):
        return None
    return scan.cropped(scan.window_round(landed_mm)).binned(voxel.mm(scan.spacing_mm))


def likeness_near(
    atlases: Sequence[RegisteredAtlas], target: WorkingScan, landed_mm: Floats
) -> list[float]:
    """How well each atlas correlates with the target, in and round the organ that they lend."""
    working, sigma_mm = target.windowed, np.full(3, _LIKENESS_SIGMA_MM)
    if not len(landed_mm):
        return [0.0] * len(atlases)
    near = working.cropped(working.grid.window_round(landed_mm, sigma_mm))
    some = atlases[:_LOCATING_ATLASES]
    vote = sum(resample(a.mask.softened(), near.grid, a.deformation).voxels for a in some)
    weights = local_mean(Image(near.grid, np.asarray(vote)), sigma_mm).voxels + 1e-6
    windows, likeness = Neighbourhoods(near, sigma_mm), []
    for atlas in atlases:
        warped, reach = warp(atlas.scan.windowed, near.grid, atlas.deformation)
        correlation = windows.moments(warped, reach).correlation(_NOISE_VARIANCE)
        likeness.append(float(np.vdot(correlation.voxels * reach.voxels, weights) / weights.sum()))
    return likeness


def mean_image(atlases: Iterable[RegisteredAtlas], grid: Grid) -> tuple[Image, Mask]:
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
        indices = atlas.deformation.indices_on(grid, soft.grid).reshape(3, -1)
        to_scan = (atlas.scan.grid.inverse @ soft.grid.affine).astype(np.float32)
        voxels = np.ascontiguousarray(soft.voxels)
        _shares(voxels, indices, to_scan, atlas.scan.grid.shape, tube, out.reshape(-1))
    return PropagatedLabels(grid, shares)


@kernel
def _shares(
    mask: Array, indices: Floats, to_scan: Floats, scan: tuple[int, ...], tube: bool, out: Array
) -> None:
    """Sample a mask that has a rim. Where the atlas's scan does not reach, the atlas abstains."""
    x, y, z = indices[0], indices[1], indices[2]
    out[:] = 0
    for axis in range(3):
        (a, b, c, start), last = to_scan[axis], np.float32(scan[axis] - 0.5)
        for n in range(out.size):
            at = a * x[n] + b * y[n] + c * z[n] + start
            out[n] |= np.uint8(ABSTAIN * ((at < np.float32(-0.5)) | (at > last)))
    nx, ny, nz = mask.shape
    flat = mask.reshape(-1)
    for n in range(out.size):
        # Index 1 is the contour's lowest slice, where a tube must not fade into the rim below.
        height = max(z[n], np.float32(1)) if tube else z[n]
        if tube and z[n] < 0.5:
            out[n] = ABSTAIN
        elif out[n] == 0 and 0 < x[n] < nx - 1 and 0 < y[n] < ny - 1 and 0 < height < nz - 1:
            share = between_voxels(flat, mask.shape, x[n], y[n], height)
            out[n] = np.uint8(share * np.float32(FULL) + np.float32(0.5))


def ranked(
    labels: PropagatedLabels,
    atlases: Iterable[RegisteredAtlas],
    target: WorkingScan,
    settings: Steps,
) -> PropagatedLabels:
    """The labels with each atlas's local similarity to the target."""
    sigma_mm, by_lncc = settings.sigma.mm(target.grid.spacing_mm), settings.ranking == "lncc"
    fixed = target.hu if by_lncc else target.windowed
    fixed = fixed.cropped(fixed.grid.window_round(labels.grid.corners_mm, 3 * sigma_mm))
    needed = fixed.grid.window_round(labels.grid.corners_mm)
    windows, similarity = Neighbourhoods(fixed, sigma_mm), []
    for atlas in atlases:
        moving = atlas.scan.hu if by_lncc else atlas.scan.windowed
        moments = windows.moments(*warp(moving, fixed.grid, atlas.deformation))
        own = (
            moments.correlation()
            if by_lncc
            else _patch_similarity(moments, settings.variance_floor)
        )
        if settings.context:
            own = _in_context(own, settings.context.mm(target.grid.spacing_mm))
        similarity.append(own.cropped(needed))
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
