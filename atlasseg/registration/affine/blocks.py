"""Finds where small blocks of one image lie in another (Ourselin et al., 2001)."""

from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.arrays import Floats, Ints, along_axes
from atlasseg.imaging.resample import warp
from atlasseg.imaging.transforms import Affine
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.errors import RegistrationError
from atlasseg.runtime.jit import kernel

_SIDE = 4
_REACH = 3
_SPAN = _SIDE + 2 * _REACH
# A block's surroundings are a flat cube, so that one long loop tries every shift.
_ROW, _PLANE = _SPAN, _SPAN * _SPAN
_SHIFTS = 672
_MAX_BLOCKS = 800
_MIN_VARIANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Blocks:
    """An image, and the first corner of each of its blocks that is worth matching."""

    image: Image
    corners: Ints


def choose_blocks(image: Image, reach_mm: Floats) -> Blocks:
    """The half of the blocks with the most contrast, in the window round the points."""
    window = image.grid.window_round(reach_mm)
    region = image.voxels[window]
    if min(region.shape) < _SIDE:
        raise RegistrationError("the two scans have too little anatomy in common")
    # Blocks overlap where a short scan would have too few otherwise.
    stride = int(np.clip(np.cbrt(region.size / _MAX_BLOCKS), 1, _SIDE))
    start = (np.array(region.shape) - _SIDE) % stride // 2
    means = [
        _block_means(size, first, stride) for size, first in zip(region.shape, start, strict=True)
    ]
    variance = along_axes(region**2, means) - along_axes(region, means) ** 2
    best = np.argsort(-variance, axis=None, kind="stable")[: variance.size // 2]
    best = np.sort(best[variance.flat[best] > _MIN_VARIANCE])
    spread = best[:: len(best) // _MAX_BLOCKS + 1]
    tiles = np.column_stack(np.unravel_index(spread, variance.shape))
    return Blocks(image, stride * tiles + start + [part.start for part in window])


def _block_means(size: int, first: int, stride: int) -> Floats:
    """The matrix from one axis's voxels to their mean in each block."""
    places = np.arange(size) - np.arange(first, size - _SIDE + 1, stride)[:, None]
    return ((places >= 0) & (places < _SIDE)).astype(np.float32) / _SIDE


def match_blocks(blocks: Blocks, other: Image, affine: Affine) -> tuple[Floats, Floats]:
    """Pairs of points in mm: the centres of the blocks, and their best matches in `other`."""
    grid = blocks.image.grid
    warped, reach = warp(other, grid, affine)
    surround = np.full(np.add(grid.shape, 2 * _REACH), np.nan, np.float32)
    np.copyto(surround[(slice(_REACH, -_REACH),) * 3], warped.voxels, where=reach.voxels)
    shifts = np.full(blocks.corners.shape, np.nan)
    _search(blocks.image.voxels, surround, blocks.corners, shifts)
    found = np.isfinite(shifts[:, 0])
    centres = blocks.corners[found] + (_SIDE - 1) / 2
    return grid.to_world(centres), affine.map(grid.to_world(centres + shifts[found]))


@kernel
def _search(image: Floats, surround: Floats, corners: Ints, shifts: Floats) -> None:
    """Write each block's best shift. NaN in `surround` is unknown, and no shift may touch it."""
    block = np.empty((_SIDE, _SIDE, _SIDE), np.float32)
    cube = np.zeros(_SPAN**3 + _ROW, np.float32)
    work = np.zeros((3, cube.size), np.float32)
    score = np.empty(_SHIFTS, np.float32)
    for n in range(len(corners)):
        x, y, z = corners[n]
        _copy_cube(image[x:, y:, z:], _SIDE, block.reshape(-1))
        _copy_cube(surround[x:, y:, z:], _SPAN, cube)
        _correlate(block, cube, work, score)
        # A block that lies beyond the other scan would be matched with whatever is nearest.
        if not np.isnan(score[_REACH * (_PLANE + _ROW + 1)]):
            _locate_peak(score, shifts[n])


@kernel
def _copy_cube(source: Floats, side: int, flat: Floats) -> None:
    for i in range(side):
        for j in range(side):
            row = flat[(i * side + j) * side :]
            for k in range(side):
                row[k] = source[i, j, k]


@kernel
def _correlate(block: Floats, cube: Floats, work: Floats, score: Floats) -> None:
    """Pearson's correlation at every shift, times a factor that is the same for all of them."""
    sums, squares, spare = work[0], work[1], work[2]
    for s in range(cube.size):
        sums[s] = cube[s]
        squares[s] = cube[s] * cube[s]
    _sum_blocks(sums, spare)
    _sum_blocks(squares, spare)
    mean = np.float32(block.sum() / _SIDE**3)
    score[:] = 0
    for i in range(_SIDE):
        for j in range(_SIDE):
            a, b = block[i, j, 0] - mean, block[i, j, 1] - mean
            c, d = block[i, j, 2] - mean, block[i, j, 3] - mean
            row = cube[i * _PLANE + j * _ROW :]
            for s in range(score.size):
                score[s] += a * row[s] + b * row[s + 1] + c * row[s + 2] + d * row[s + 3]
    for s in range(score.size):
        scatter = squares[s] - sums[s] * sums[s] * np.float32(1 / _SIDE**3)
        score[s] /= np.sqrt(abs(scatter) + np.float32(_MIN_VARIANCE))


@kernel
def _sum_blocks(values: Floats, spare: Floats) -> None:
    """In place, the sum over the block that starts at each position of a flat cube."""
    for s in range(values.size - 3):
        spare[s] = values[s] + values[s + 1] + values[s + 2] + values[s + 3]
    for s in range(values.size - 3 * _ROW):
        values[s] = spare[s] + spare[s + _ROW] + spare[s + 2 * _ROW] + spare[s + 3 * _ROW]
    for s in range(values.size - 3 * _PLANE):
        spare[s] = values[s] + values[s + _PLANE] + values[s + 2 * _PLANE] + values[s + 3 * _PLANE]
    for s in range(values.size):
        values[s] = spare[s]


@kernel
def _locate_peak(score: Floats, shift: Floats) -> None:
    """The best positive score's shift, refined on each axis by a parabola."""
    best, at = np.float32(0), -1
    for i in range(2 * _REACH + 1):
        for j in range(2 * _REACH + 1):
            for s in range(i * _PLANE + j * _ROW, i * _PLANE + j * _ROW + 2 * _REACH + 1):
                if score[s] > best:
                    best, at = score[s], s
    if at < 0:
        return
    for axis, stride in enumerate((_PLANE, _ROW, 1)):
        step = at // stride % _SPAN
        shift[axis] = step - _REACH
        if 0 < step < 2 * _REACH:
            before, after = score[at - stride], score[at + stride]
            curvature = 2 * best - before - after
            if curvature > 0:
                shift[axis] += (after - before) / (2 * curvature)
