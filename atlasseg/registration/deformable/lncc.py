"""Locally normalised cross-correlation on a 5×5×5 box, and its gradient.

With G the mean over a box's valid voxels, R the target and W the warped atlas,

    ρ = (G[RW] − G[R] G[W]) / √((var R + ε)(var W + ε)).

The similarity is twice the sum of ρ over the valid voxels of every other plane: the boxes between
would say the same again. It is taken a plane at a time, so its work stays in cache.

Planes are filtered as flat arrays, so the last `RADIUS` voxels of each row must be invalid: they
keep one row's box out of the next row.
"""

from typing import NamedTuple

import numpy as np

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.runtime.jit import kernel

RADIUS = 2
SIDE = 2 * RADIUS + 1
PLANES_A_BOX = 2


class Lncc(NamedTuple):
    """One target with what is known of its boxes, and buffers.

    `target` has planes of zeros at both ends. Plane x of the atlas goes in `warped[x % SIDE]`.
    `shares` has what the last three planes of boxes add to the derivative.
    """

    target: Floats
    valid: Bools
    boxes: Floats
    row: int
    floor: np.float32
    warped: Floats
    shares: Floats
    work: Floats


def lncc_with(target: Floats, valid: Bools, variance_floor: float) -> Lncc:
    """The two arrays have one shape."""
    if valid[..., -RADIUS:].any():
        raise ValueError(f"the last {RADIUS} voxels of each row must be invalid")
    count, size, row = len(target), target[0].size, target.shape[2]
    masked, weight = np.zeros((2, count + 2 * RADIUS, size), np.float32)
    weight[RADIUS:-RADIUS] = valid = valid.reshape(count, size)
    np.multiply(weight[RADIUS:-RADIUS], target.reshape(count, size), masked[RADIUS:-RADIUS])
    boxes = np.empty((-(-count // PLANES_A_BOX), 3, size), np.float32)
    floor = np.float32(variance_floor)
    work = np.zeros((7, size + 2 * RADIUS * (row + 1)), np.float32)
    _describe(masked, weight, row, floor, work, boxes)
    rings = np.zeros((SIDE, size), np.float32), np.zeros((3, 3, size), np.float32)
    return Lncc(masked, valid, boxes, row, floor, *rings, work)


@kernel
def _describe(
    target: Floats, weight: Floats, row: int, floor: np.float32, work: Floats, boxes: Floats
) -> None:
    """Write for each box the weight of one of its voxels, the target's mean, and 1 / its spread."""
    a, b, c = _inputs(work, row)
    counts, sums, squares = work[3][: a.size], work[4], work[5]
    for n in range(len(boxes)):
        x = PLANES_A_BOX * n
        _add(weight[x], weight[x + 1], weight[x + 2], weight[x + 3], weight[x + 4], a)
        _moments(target[x : x + SIDE], 0, target[x : x + SIDE], b, c, c)
        _in_plane(work, row, counts, sums, squares)
        own, share, mean, sharpness = weight[x + RADIUS], boxes[n, 0], boxes[n, 1], boxes[n, 2]
        for i in range(a.size):
            share[i] = own[i] / max(counts[i], np.float32(1))
        for i in range(a.size):
            mean[i] = sums[i] * share[i]
            variance = squares[i] * share[i] - mean[i] * mean[i]
            sharpness[i] = np.float32(1) / np.sqrt(variance + floor)


@kernel
def take_plane(lncc: Lncc, x: int, gradient: Floats) -> float:
    """Take in plane x, and return the sum of ρ over the boxes that it completes.

    The derivative by plane x − 2 RADIUS is then known, and is written. So x must count from 0 until
    that plane is the last, which also clears the buffers for the next pass.
    """
    target, valid, boxes, row, floor, warped, shares, work = lncc
    centre, done, total = x - RADIUS, x - 2 * RADIUS, 0.0
    if x < len(valid):
        _clear_invalid(valid[x], warped[x % SIDE])
    else:
        warped[x % SIDE] = 0
    n, is_between = divmod(centre, PLANES_A_BOX)
    newest = shares[n % 3]
    if is_between or not 0 <= centre < len(valid):
        shares[(n + is_between) % 3] = 0
    else:
        a, b, c = _inputs(work, row)
        p, q, r = work[3][: a.size], work[4], work[5]
        _moments(warped, x + 1, target[centre : centre + SIDE], a, b, c)
        _in_plane(work, row, p, q, r)
        total = _coefficients(boxes[n], floor, p, q, r, a, b, c)
        _in_plane(work, row, newest[0], newest[1], newest[2])
    if done >= 0:
        _derivative(target[done + RADIUS], valid[done], warped[done % SIDE], shares, gradient)
    if done == len(valid) - 1:
        warped[:], shares[:] = 0, 0
    return total


@kernel
def _inputs(work: Floats, row: int) -> tuple[Floats, Floats, Floats]:
    """The three planes that `_in_plane` filters. Zeros lie before and after each."""
    start = RADIUS * (row + 1)
    return work[0][start:-start], work[1][start:-start], work[2][start:-start]


@kernel
def _clear_invalid(valid: Bools, warped: Floats) -> None:
    for i in range(warped.size):
        warped[i] *= np.float32(valid[i])


@kernel
def _moments(ring: Floats, oldest: int, target: Floats, w: Floats, ww: Floats, rw: Floats) -> None:
    """The sums over five planes of W, W² and RW."""
    a, b, c = ring[oldest % SIDE], ring[(oldest + 1) % SIDE], ring[(oldest + 2) % SIDE]
    d, e = ring[(oldest + 3) % SIDE], ring[(oldest + 4) % SIDE]
    p, q, r, s, t = target[0], target[1], target[2], target[3], target[4]
    for i in range(w.size):
        total = a[i] + b[i] + c[i] + d[i] + e[i]
        ww[i] = a[i] * a[i] + b[i] * b[i] + c[i] * c[i] + d[i] * d[i] + e[i] * e[i]
        w[i] = total
    for i in range(w.size):
        rw[i] = a[i] * p[i] + b[i] * q[i] + c[i] * r[i] + d[i] * s[i] + e[i] * t[i]


@kernel
def _coefficients(
    boxes: Floats,
    floor: np.float32,
    w: Floats,
    ww: Floats,
    rw: Floats,
    a: Floats,
    b: Floats,
    c: Floats,
) -> float:
    """Sum ρ over a plane. A box adds R·a − W·b + c to the derivative at each of its voxels."""
    share, target_mean, sharpness = boxes[0], boxes[1], boxes[2]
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
def _derivative(target: Floats, valid: Bools, warped: Floats, shares: Floats, out: Floats) -> None:
    for i in range(out.size):
        a = shares[0, 0, i] + shares[1, 0, i] + shares[2, 0, i]
        b = shares[0, 1, i] + shares[1, 1, i] + shares[2, 1, i]
        c = shares[0, 2, i] + shares[1, 2, i] + shares[2, 2, i]
        out[i] = np.float32(valid[i]) * (target[i] * a - warped[i] * b + c)


@kernel
def _in_plane(work: Floats, row: int, a: Floats, b: Floats, c: Floats) -> None:
    """Write the 5×5 box sums of the three input planes."""
    rows = work[6]
    for field, out in enumerate((a, b[: a.size], c[: a.size])):
        plane = work[field]
        for i in range(plane.size - 4):
            rows[i] = plane[i] + plane[i + 1] + plane[i + 2] + plane[i + 3] + plane[i + 4]
        _add(rows, rows[row:], rows[2 * row :], rows[3 * row :], rows[4 * row :], out)


@kernel
def _add(a: Floats, b: Floats, c: Floats, d: Floats, e: Floats, out: Floats) -> None:
    for i in range(out.size):
        out[i] = a[i] + b[i] + c[i] + d[i] + e[i]
