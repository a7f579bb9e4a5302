"""What it costs to bend and stretch a B-spline, from differences of its nodes."""

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.runtime.jit import kernel


class Penalty:
    """The weighted integrals of the squared second and first derivatives of the offsets.

    Derivatives are per mm, so a weight means the same on any lattice. An affine does not bend.

    With L the lattice's Laplacian, the squared first differences sum to x·Lx. The second ones sum
    to x·LLx, less what the outermost links add to that, as they have no link beyond them.
    """

    def __init__(self, lattice: Grid, bending_mm2: float, stretching: float) -> None:
        cell_mm3, per_mm2 = np.prod(lattice.spacing_mm), lattice.spacing_mm**-2
        self._bend = np.float32(2 * cell_mm3 * bending_mm2)
        self._stretch = np.float32(2 * cell_mm3 * stretching)
        links, outermost = [], []
        for size, weight in zip(lattice.shape, per_mm2, strict=True):
            links.append(np.r_[0, np.full(size - 1, weight), 0])
            outermost.append(-self._bend * weight**2 * np.r_[0, 1, np.zeros(size - 3), 1, 0])
        self._links, self._outermost = _by_axis(*links), _by_axis(*outermost)

    def __call__(self, offsets_mm: Floats) -> tuple[float, Floats]:
        """The cost, and its gradient."""
        gradient = np.zeros_like(offsets_mm)
        nodes, out = (each.reshape(3, each.shape[1], -1) for each in (offsets_mm, gradient))
        weights = self._links, self._outermost, self._bend, self._stretch
        return _cost(nodes, out, offsets_mm.shape[3], *weights), gradient


def _by_axis(x: Floats, y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
    """The weight of the link before each plane, and of the two before each node of a flat plane."""
    depth, height = len(y) - 1, len(z) - 1
    x, y, z = (each.astype(np.float32) for each in (x, y, z))
    return x, np.repeat(y, height), np.tile(z[:-1], depth + 1)


@kernel
def _cost(
    offsets: Floats,
    gradient: Floats,
    row: int,
    links: tuple[Floats, Floats, Floats],
    outermost: tuple[Floats, Floats, Floats],
    bend: np.float32,
    stretch: np.float32,
) -> float:
    curve, padded = np.empty_like(offsets[0]), np.zeros(offsets.shape[2] + 2 * row, np.float32)
    cost = 0.0
    for axis in range(3):
        nodes, out = offsets[axis], gradient[axis]
        curve[:] = 0
        _add_laplacian(nodes, row, links, padded, curve)
        _mix(curve.reshape(-1), bend, nodes.reshape(-1), stretch)
        _add_laplacian(curve, row, links, padded, out)
        _add_laplacian(nodes, row, outermost, padded, out)
        for x in range(len(nodes)):
            cost += _dot(nodes[x], out[x]) / 2
    return cost


@kernel
def _add_laplacian(
    values: Floats, row: int, links: tuple[Floats, Floats, Floats], padded: Floats, out: Floats
) -> None:
    """Add each node's weighted differences from its six neighbours."""
    along_x, to_front, to_below = links
    to_back, to_above = to_front[row:], to_below[1:]
    front, below, here = padded, padded[row - 1 :], padded[row:]
    above, back = padded[row + 1 :], padded[2 * row :]
    for x in range(len(values)):
        plane, into = values[x], out[x]
        for i in range(plane.size):
            here[i] = plane[i]
        before, after = values[max(x - 1, 0)], values[min(x + 1, len(values) - 1)]
        to_before, to_after = along_x[x], along_x[x + 1]
        for i in range(plane.size):
            into[i] += (
                to_before * (here[i] - before[i]) + to_after * (here[i] - after[i])
                + to_front[i] * (here[i] - front[i]) + to_back[i] * (here[i] - back[i])
                + to_below[i] * (here[i] - below[i]) + to_above[i] * (here[i] - above[i])
            )  # fmt: skip


@kernel
def _mix(first: Floats, its_weight: np.float32, second: Floats, weight: np.float32) -> None:
    for i in range(first.size):
        first[i] = its_weight * first[i] + weight * second[i]


@kernel
def _dot(first: Floats, second: Floats) -> float:
    total = np.float32(0)
    for i in range(first.size):
        total += first[i] * second[i]
    return float(total)
