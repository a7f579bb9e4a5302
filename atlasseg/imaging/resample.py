"""Moves voxels from one grid to another."""

from collections.abc import Mapping, Sequence

import numpy as np

from atlasseg.imaging.arrays import Array, Bools, Floats, along_axes
from atlasseg.imaging.grid import Grid, bounding_window
from atlasseg.imaging.transforms import IDENTITY, Spline, Transform
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.jit import kernel

_SEARCH_MM = (15.0, 3.0)
_SEEN_MARGIN_MM = 15.0


@kernel
def _trilinear(voxels: Array, indices: Floats, values: Floats) -> None:
    nx, ny, nz = voxels.shape
    flat = voxels.ravel()
    zero = np.float32(0)
    for n in range(values.size):
        x = min(max(indices[0, n], zero), np.float32(nx - 1))
        y = min(max(indices[1, n], zero), np.float32(ny - 1))
        z = min(max(indices[2, n], zero), np.float32(nz - 1))
        i, j, k = int(x), int(y), int(z)
        u, v, w = x - np.float32(i), y - np.float32(j), z - np.float32(k)
        # Unsigned offsets spare Numba its test for negative indices.
        at = np.uint64((i * ny + j) * nz + k)
        di = np.uint64(ny * nz if u > 0 else 0)
        dj = np.uint64(nz if v > 0 else 0)
        dk = np.uint64(1 if w > 0 else 0)
        a = _mix(flat[at], flat[at + dk], w)
        b = _mix(flat[at + dj], flat[at + dj + dk], w)
        c = _mix(flat[at + di], flat[at + di + dk], w)
        d = _mix(flat[at + di + dj], flat[at + di + dj + dk], w)
        values[n] = _mix(_mix(a, b, v), _mix(c, d, v), u)


@kernel
def _mix(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return np.float32(first) + share * (np.float32(second) - np.float32(first))


def sample(image: Image, indices: Floats) -> Floats:
    """Trilinear values at indices of shape (3, ...). Beyond the edge, the edge's value holds."""
    values = np.empty(indices.shape[1:], dtype=np.float32)
    points = np.ascontiguousarray(indices, dtype=np.float32).reshape(3, -1)
    _trilinear(np.ascontiguousarray(image.voxels, dtype=np.float32), points, values.reshape(-1))
    return values


def within(grid: Grid, indices: Floats) -> Bools:
    """Which of the indices, of shape (3, ...), fall in a voxel of `grid`."""
    inside = np.ones(indices.shape[1:], dtype=bool)
    for along, size in zip(indices, grid.shape, strict=True):
        inside &= (along >= -0.5) & (along <= size - 0.5)
    return inside


def resample(
    image: Image, grid: Grid, transform: Transform = IDENTITY, fill: float | None = None
) -> Image:
    """The image as seen from `grid` through the transform.

    Where it does not reach, the result is `fill`, or with None the value at its nearest edge.
    """
    indices = transform.indices_on(grid, image.grid)
    values = sample(image, indices)
    if fill is not None:
        values[~within(image.grid, indices)] = fill
    return Image(grid, values)


def warp(image: Image, grid: Grid, transform: Transform = IDENTITY) -> tuple[Image, Mask]:
    """As `resample` with no fill, with the part of `grid` that the image reaches."""
    indices = transform.indices_on(grid, image.grid)
    return Image(grid, sample(image, indices)), Mask(grid, within(image.grid, indices))


def resample_mask(mask: Mask, grid: Grid) -> Mask:
    """The region on another grid; exact where the two grids share their voxel centres."""
    soft = mask.trimmed().softened()
    window = grid.window_round(soft.grid.corners_mm)
    voxels = np.zeros(grid.shape, dtype=bool, order="F")
    voxels[window] = resample(soft, grid.cropped(window)).voxels >= 0.5
    return Mask(grid, voxels)


def union(masks: Sequence[Mask]) -> Mask:
    """All of the regions, on the first one's lattice."""
    grid = masks[0].grid.extended_round(np.concatenate([mask.grid.corners_mm for mask in masks]))
    return Mask(grid, np.any([resample_mask(mask, grid).voxels for mask in masks], axis=0))


def with_unions(masks: Mapping[str, Mask], unions: Mapping[str, Sequence[str]]) -> dict[str, Mask]:
    """The masks, and each union that they lack but have all the parts of."""
    whole = {name: parts for name, parts in unions.items() if parts and set(parts) <= masks.keys()}
    return {name: union([masks[part] for part in parts]) for name, parts in whole.items()} | {
        **masks
    }


def landing(mask: Mask, grid: Grid, deformation: Spline) -> Floats:
    """Points whose box holds all of `grid` that lands in the mask; none if no part does."""
    box = mask.grid.padded(1)
    half = (np.array(box.shape)[:, None, None, None] - 1) / 2
    points_mm = grid.corners_mm
    for step_mm in _SEARCH_MM:
        coarse = grid.cropped(grid.window_round(points_mm)).coarsened(step_mm)
        # The box is widened so that even a lens catches a sample.
        slack = (step_mm / box.spacing_mm)[:, None, None, None]
        hit = (np.abs(deformation.indices_on(coarse, box) - half) <= half + slack).all(axis=0)
        if not hit.any():
            return np.empty((0, 3))
        points_mm = coarse.cropped(bounding_window(hit)).padded(1).corners_mm
    return points_mm


def seen_from(grid: Grid, image: Image, transform: Transform) -> Image:
    """The part of the image that `grid` lands in, with room for the transform to change."""
    landed = transform.indices_on(grid.coarsened(_SEEN_MARGIN_MM), image.grid).reshape(3, -1)
    return image.cropped(image.grid.window_round(image.grid.to_world(landed.T), _SEEN_MARGIN_MM))


def warp_mask(mask: Mask, grid: Grid, deformation: Spline) -> Mask:
    """The region as seen through the deformation, on a window of `grid`."""
    points_mm = landing(mask, grid, deformation)
    window = grid.cropped(grid.window_round(points_mm if len(points_mm) else grid.corners_mm[:1]))
    return Mask(window, resample(mask.softened(), window, deformation).voxels >= 0.5).trimmed()


def rescale(image: Image, grid: Grid) -> Image:
    """Resample onto a grid with parallel axes, averaging where its voxels are larger."""
    widths = np.maximum(grid.spacing_mm / image.grid.spacing_mm, 1)
    matrices = []
    for positions, size, width in zip(
        image.grid.positions_of(grid), image.grid.shape, widths, strict=True
    ):
        distance = np.abs(np.clip(positions, 0, size - 1)[:, None] - np.arange(size))
        weights = np.maximum(width - distance, 0)
        matrices.append((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
    return Image(grid, along_axes(image.voxels, matrices))
