"""What it costs to bend and stretch a B-spline, from differences of its nodes."""

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.runtime.jit import kernel


def penalty(
    offsets_mm: Floats, spacing_mm: Floats, bending_mm2: float, stretching: float
) -> tuple[float, Floats]:
    """The weighted integrals of the squared second and first derivatives, and their gradient.

    Derivatives are per mm, so a weight means the same on any lattice. An affine does not bend.
    """
    cell_mm3 = np.prod(spacing_mm)
    bend = (bending_mm2 * cell_mm3 / np.outer(spacing_mm, spacing_mm) ** 2).astype(np.float32)
    stretch = (stretching * cell_mm3 / spacing_mm**2).astype(np.float32)
    gradient = np.zeros_like(offsets_mm)
    energy = 0.0
    for nodes, out in zip(offsets_mm, gradient, strict=True):
        energy += _energy(nodes, bend, stretch, out)
    return energy, gradient


@kernel
def _energy(nodes: Floats, bend: Floats, stretch: Floats, gradient: Floats) -> float:
    slope, curve, by_slope = np.empty_like(nodes), np.empty_like(nodes), np.empty_like(nodes)
    energy = 0.0
    for a in range(3):
        _difference(nodes, a, a, 0, slope)
        energy += stretch[a] * _sum_of_squares(slope.reshape(-1))
        _scale(slope.reshape(-1), stretch[a], by_slope.reshape(-1))
        for b in range(a, 3):
            # A mixed derivative stands twice in the Hessian.
            weight = bend[a, b] if a == b else bend[a, b] + bend[a, b]
            _difference(slope, b, a, 1, curve)
            energy += weight * _sum_of_squares(curve.reshape(-1))
            _add_transposed(curve, b, weight, by_slope)
        _add_transposed(by_slope, a, np.float32(2), gradient)
    return energy


@kernel
def _difference(values: Floats, axis: int, short_axis: int, short_by: int, out: Floats) -> None:
    """Forward differences along `axis`, zero where they run off values that end early."""
    nx, ny, nz = values.shape
    here, flat = values.reshape(-1), out.reshape(-1)
    ahead = here[(ny * nz, nz, 1)[axis] :]
    for i in range(ahead.size):
        flat[i] = ahead[i] - here[i]
    out[nx - _lost(0, axis, short_axis, short_by) :] = 0
    out[:, ny - _lost(1, axis, short_axis, short_by) :] = 0
    out[:, :, nz - _lost(2, axis, short_axis, short_by) :] = 0


@kernel
def _lost(along: int, axis: int, short_axis: int, short_by: int) -> int:
    """How many of the last differences have no meaning, along one axis."""
    return (1 if along == axis else 0) + (short_by if along == short_axis else 0)


@kernel
def _add_transposed(differences: Floats, axis: int, weight: np.float32, out: Floats) -> None:
    """Add the transpose of `_difference`, applied to the weighted differences."""
    _, ny, nz = out.shape
    flat, here = differences.reshape(-1), out.reshape(-1)
    ahead = here[(ny * nz, nz, 1)[axis] :]
    for i in range(ahead.size):
        here[i] -= weight * flat[i]
    for i in range(ahead.size):
        ahead[i] += weight * flat[i]


@kernel
def _scale(values: Floats, factor: np.float32, out: Floats) -> None:
    for i in range(values.size):
        out[i] = factor * values[i]


@kernel
def _sum_of_squares(values: Floats) -> float:
    total = 0.0
    for i in range(values.size):
        total += values[i] * values[i]
    return total
