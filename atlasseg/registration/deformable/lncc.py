"""Locally normalised cross-correlation on a 5×5×5 box, and its gradient.

With G the mean over a box's valid voxels, R the target and W the warped atlas,

    ρ = (G[RW] − G[R] G[W]) / √((var R + ε)(var W + ε)),

and the similarity is the sum of ρ over the valid voxels. The kernel streams through the first axis,
keeping five planes of each box sum, so its work stays in cache.
"""

import numpy as np

from atlasseg.imaging.arrays import Bools, Floats, along_axes
from atlasseg.runtime.jit import kernel

RADIUS = 2
_SIDE = 2 * RADIUS + 1


class Lncc:
    """The similarity to one target. It owns its buffers, so a call allocates nothing.

    Planes are filtered as flat arrays, so the last `RADIUS` voxels of each row must be invalid:
    they keep one row's box out of the next row.
    """

    def __init__(self, target: Floats, valid: Bools, variance_floor: float) -> None:
        if valid[..., -RADIUS:].any():
            raise ValueError(f"the last {RADIUS} voxels of each row must be invalid")
        box = [
            (np.abs(np.arange(size)[:, None] - np.arange(size)) <= RADIUS).astype(np.float32)
            for size in target.shape
        ]
        weight = valid.astype(np.float32)
        share = weight / np.maximum(along_axes(weight, box), 1)
        mean = share * along_axes(weight * target, box)
        variance = share * along_axes(weight * target**2, box) - mean**2
        sharpness = 1 / np.sqrt(variance + variance_floor)
        self._floor = np.float32(variance_floor)
        planes, self._row = len(target), target.shape[2]
        self._fixed = np.stack([target, share, mean, sharpness], axis=1).reshape(planes, 4, -1)
        size = self._fixed.shape[2]
        self._rings = np.zeros((2, 3, _SIDE, size), np.float32)
        self._work = np.zeros((7, size + 2 * RADIUS * (self._row + 1)), np.float32)

    def __call__(self, warped: Floats, gradient: Floats) -> float:
        """Return the similarity, and write its derivative by each voxel of `warped`."""
        flat = len(warped), -1
        return _stream(
            self._fixed, warped.reshape(flat), self._row, self._floor, self._rings, self._work,
            gradient.reshape(flat),
        )  # fmt: skip


@kernel
def _stream(
    fixed: Floats,
    warped: Floats,
    row: int,
    floor: np.float32,
    rings: Floats,
    work: Floats,
    gradient: Floats,
) -> float:
    count, size = warped.shape
    # Three planes to be filtered, with zeros on both sides, and three filtered ones.
    start = RADIUS * (row + 1)
    a, b, c = work[0][start : start + size], work[1][start:], work[2][start:]
    p, q, r = work[3], work[4], work[5]
    rings[:] = 0
    total = 0.0
    for x in range(count + 2 * RADIUS):
        if x < count:
            _products(fixed[x], warped[x], a, b, c)
        _push(work, x < count, row, rings[0], x % _SIDE)
        centre = x - RADIUS
        if 0 <= centre < count:
            _sum_ring(rings[0], work)
            total += _coefficients(fixed[centre], floor, p, q, r, a, b, c)
        _push(work, 0 <= centre < count, row, rings[1], x % _SIDE)
        done = centre - RADIUS
        if done >= 0:
            _sum_ring(rings[1], work)
            _derivative(fixed[done], warped[done], p, q, r, gradient[done])
    return total


@kernel
def _products(fixed: Floats, warped: Floats, w: Floats, ww: Floats, rw: Floats) -> None:
    target, share = fixed[0], fixed[1]
    for i in range(warped.size):
        value = warped[i] if share[i] > 0 else np.float32(0)
        w[i], ww[i], rw[i] = value, value * value, value * target[i]


@kernel
def _coefficients(
    fixed: Floats,
    floor: np.float32,
    w: Floats,
    ww: Floats,
    rw: Floats,
    a: Floats,
    b: Floats,
    c: Floats,
) -> float:
    """Sum ρ over a plane. A box adds R·a − W·b + c to the derivative at each of its voxels."""
    share, target_mean, sharpness = fixed[1], fixed[2], fixed[3]
    total = np.float32(0)
    for i in range(a.size):
        mean = w[i] * share[i]
        variance = ww[i] * share[i] - mean * mean + floor
        inverse = np.float32(1) / np.sqrt(variance)
        scale = sharpness[i] * inverse
        rho = (rw[i] * share[i] - mean * target_mean[i]) * scale
        first, second = scale * share[i], rho * inverse * inverse * share[i]
        a[i], b[i], c[i] = first, second, second * mean - first * target_mean[i]
        total += rho
    return float(total)


@kernel
def _derivative(
    fixed: Floats, warped: Floats, a: Floats, b: Floats, c: Floats, gradient: Floats
) -> None:
    target, share = fixed[0], fixed[1]
    for i in range(warped.size):
        slope = target[i] * a[i] - warped[i] * b[i] + c[i]
        gradient[i] = slope if share[i] > 0 else np.float32(0)


@kernel
def _push(work: Floats, inside: bool, row: int, ring: Floats, slot: int) -> None:
    """Put the in-plane box sums of three planes in a ring; zeros beyond the image."""
    rows = work[6]
    for field in range(3):
        plane, out = work[field], ring[field, slot]
        if not inside:
            out[:] = 0
            continue
        for i in range(plane.size - 4):
            rows[i] = plane[i] + plane[i + 1] + plane[i + 2] + plane[i + 3] + plane[i + 4]
        _add(rows, rows[row:], rows[2 * row :], rows[3 * row :], rows[4 * row :], out)


@kernel
def _sum_ring(ring: Floats, work: Floats) -> None:
    for field in range(3):
        planes = ring[field]
        out = work[3 + field][: planes.shape[1]]
        _add(planes[0], planes[1], planes[2], planes[3], planes[4], out)


@kernel
def _add(a: Floats, b: Floats, c: Floats, d: Floats, e: Floats, out: Floats) -> None:
    for i in range(out.size):
        out[i] = a[i] + b[i] + c[i] + d[i] + e[i]
