"""Moves voxels from one grid to another."""

from collections.abc import Mapping, Sequence

import numpy as np

from atlasseg.imaging.arrays import Array, Bools, Floats, along_axes, each_vector
from atlasseg.imaging.grid import Grid, bounding_window
from atlasseg.imaging.transforms import IDENTITY, Affine, Spline, Transform
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.jit import kernel

_SEARCH_MM = (15.0, 3.0)
_SEEN_MARGIN_MM = 15.0


@kernel
def _trilinear(voxels: Array, indices: Floats, values: Floats) -> None:
    nx, ny, nz = voxels.shape
    flat, zero = voxels.reshape(-1), np.float32(0)
    for n in range(values.size):
        x = min(max(indices[0, n], zero), np.float32(nx - 1))
        y = min(max(indices[1, n], zero), np.float32(ny - 1))
        z = min(max(indices[2, n], zero), np.float32(nz - 1))
        values[n] = between_voxels(flat, voxels.shape, x, y, z)


@kernel
def between_voxels(
    flat: Array, shape: tuple[int, ...], x: np.float32, y: np.float32, z: np.float32
) -> np.float32:
    """For kernels: the trilinear value at a point that lies within the voxels' centres."""
    _, ny, nz = shape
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
    return _mix(_mix(a, b, v), _mix(c, d, v), u)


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
        inside &= along >= -0.5
        inside &= along <= size - 0.5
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


def chained(first: Spline, second: Spline) -> Spline:
    """Through one and then the other, on the first's nodes. It is smoother than the two are."""
    linear = second.affine.matrix[:3, :3]
    landed = first.affine.indices_on(first.lattice, second.lattice)
    landed += each_vector(second.lattice.inverse[:3, :3], first.offsets_mm)
    offsets_mm = each_vector(linear, first.offsets_mm)
    for total, own in zip(offsets_mm, second.offsets_mm, strict=True):
        total += sample(Image(second.lattice, own), landed)
    return Spline(Affine(second.affine.matrix @ first.affine.matrix), first.lattice, offsets_mm)


def resample_mask(mask: Mask, grid: Grid) -> Mask:
    """The region on another grid; exact where the two grids share their voxel centres."""
    voxels = np.zeros(grid.shape, dtype=bool, order="F")
    if mask.grid.shares_voxels(grid):
        _paste(mask, grid, voxels)
    else:
        soft = mask.trimmed().softened()
        window = grid.window_round(soft.grid.corners_mm)
        voxels[window] = resample(soft, grid.cropped(window)).voxels >= 0.5
    return Mask(grid, voxels)


def _paste(mask: Mask, grid: Grid, into: Bools) -> None:
    """On one lattice. To interpolate a whole body would take 20 times its memory."""
    steps = np.rint((grid.inverse @ mask.grid.affine)[:3, :3]).astype(int)
    order = np.abs(steps).argmax(axis=1)
    flips = tuple(slice(None, None, step) for step in steps[range(3), order])
    voxels = mask.voxels.transpose(order)[flips]
    start = np.rint(grid.to_index(mask.grid.corners_mm).min(axis=0)).astype(int)
    lower, upper = np.maximum(start, 0), np.minimum(start + voxels.shape, grid.shape)
    if (lower < upper).all():
        shared = voxels[tuple(map(slice, lower - start, upper - start))]
        into[tuple(map(slice, lower, upper))] = shared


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
    axes = map(_weights, image.grid.positions_of(grid), image.grid.shape, widths)
    window, matrices = zip(*axes, strict=True)
    voxels = along_axes(image.voxels[window], matrices)
    return Image(grid, voxels.copy() if np.may_share_memory(voxels, image.voxels) else voxels)


def _weights(positions: Floats, size: int, width: float) -> tuple[slice, Floats | None]:
    """The voxels that count along one axis, and their matrix unless they are taken as they are."""
    first, last = float(positions[0]), float(positions[-1])
    start, stop = round(first), round(first) + len(positions)
    if 0 <= start < stop <= size and abs(first - start) + abs(last + 1 - stop) + width < 1 + 1e-6:
        return slice(start, stop), None
    start = min(max(int(min(first, last) - width), 0), size - 1)
    stop = max(min(int(max(first, last) + width) + 1, size), start + 1)
    return slice(start, stop), _tents(positions - start, stop - start, width)


@kernel
def _tents(positions: Floats, size: int, width: float) -> Floats:
    """For each position, the weights of the voxels within `width` of it."""
    weights = np.zeros((len(positions), size), np.float32)
    for n, position in enumerate(positions):
        centre, total = min(max(position, 0), size - 1), 0.0
        near = range(max(int(centre - width), 0), min(int(centre + width) + 1, size))
        for i in near:
            total += max(width - abs(centre - i), 0)
        for i in near:
            weights[n, i] = max(width - abs(centre - i), 0) / total
    return weights
