"""Displacements between the nodes of a lattice, at any point and in either direction."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid, apply_affine
from atlasseg.imaging.transforms import Affine, Spline
from atlasseg.runtime.errors import RegistrationError
from atlasseg.runtime.jit import kernel

_WORLD = Grid((1, 1, 1), np.eye(4))
_TOLERANCE_MM = 1e-4
_MAX_TRIES = 200
_MAX_HALVINGS = 4
# Newton's step is not to be trusted where the local volume ratio is this far below the overall one.
_NEARLY_FOLDED = 1e-3


@dataclass(frozen=True, eq=False)
class Displacement:
    """An affine plus offsets of shape (3, *lattice.shape), or the inverse of that.

    The offsets are a cubic B-spline's coefficients, or else samples to interpolate linearly. Beyond
    the lattice, the offset at its edge holds. Points have shape (n, 3).
    """

    affine: Affine
    lattice: Grid
    offsets_mm: Floats
    is_cubic: bool
    is_inverted: bool = False

    def inverse(self) -> "Displacement":
        """The same, run the other way."""
        return replace(self, is_inverted=not self.is_inverted)

    def map(self, points_mm: Floats) -> Floats:
        """Where the points go."""
        if self.is_inverted:
            return self.lattice.to_world(self._solved(points_mm))
        return self._forward(self.lattice.to_index(points_mm))

    def map_with_jacobian(self, points_mm: Floats) -> tuple[Floats, Floats]:
        """Where the points go, and by what factor a small volume round each one grows."""
        if self.is_inverted:
            indices = self._solved(points_mm)
            return self.lattice.to_world(indices), 1 / self._volume_ratios(indices)
        indices = self.lattice.to_index(points_mm)
        return self._forward(indices), self._volume_ratios(indices)

    def is_separable_on(self, grid: Grid) -> bool:
        """Whether `field_mm` can be used, which is ten times quicker than mapping each voxel."""
        return self.is_cubic and not self.is_inverted and self.lattice.is_parallel_to(grid)

    def field_mm(self, grid: Grid) -> Floats:
        """Each voxel's displacement, with shape (3, *grid.shape)."""
        moved = Affine(self.affine.matrix - np.diag([1, 1, 1, 0]))
        return Spline(moved, self.lattice, self.offsets_mm).indices_on(grid, _WORLD)

    @cached_property
    def _matrix(self) -> Floats:
        """The affine part, from the lattice's indices."""
        return self.affine.matrix @ self.lattice.affine

    @cached_property
    def _overall(self) -> Floats:
        """The affine from the lattice's indices that comes nearest to the whole."""
        spans = (np.linspace(0, max(size - 1, 1), 5) for size in self.lattice.shape)
        indices = np.array(list(product(*spans)))
        known = np.column_stack([indices, np.ones(len(indices))])
        return np.vstack([np.linalg.lstsq(known, self._forward(indices))[0].T, [0, 0, 0, 1]])

    def _forward(self, indices: Floats) -> Floats:
        moved_mm = np.empty(indices.shape)
        _map_all(self._matrix, self.offsets_mm, self.is_cubic, indices, moved_mm)
        return moved_mm

    def _volume_ratios(self, indices: Floats) -> Floats:
        volumes = np.empty(len(indices))
        _volumes(self._matrix, self.offsets_mm, self.is_cubic, indices, volumes)
        return np.asarray(volumes / np.linalg.det(self.lattice.affine))

    def _solved(self, points_mm: Floats) -> Floats:
        """The lattice's indices that go to these points."""
        indices = apply_affine(np.linalg.pinv(self._overall), points_mm)
        parts = self._matrix, self.offsets_mm, self.is_cubic
        if (lost := _solve_all(*parts, self._overall, points_mm, indices)) >= 0:
            place = ", ".join(f"{each:.1f}" for each in points_mm[lost])
            raise RegistrationError(
                f"the deformation folds, and cannot be inverted at ({place}) mm. "
                "Register the two images the other way round"
            )
        return indices


@kernel
def _cubic_taps(position: float, size: int, taps: Floats) -> int:
    """Fills in four nodes' weights and their slopes, and gives the first of the nodes."""
    inside = min(max(position, 1.0), size - 2.0)
    cell = min(int(inside), size - 3)
    t = inside - cell
    s = 1 - t
    taps[0, 0], taps[0, 1] = s * s * s / 6, 2 / 3 - t * t * (1 - t / 2)
    taps[0, 2], taps[0, 3] = 2 / 3 - s * s * (1 - s / 2), t * t * t / 6
    taps[1, 0], taps[1, 1] = -s * s / 2, t * (1.5 * t - 2)
    taps[1, 2], taps[1, 3] = s * (2 - 1.5 * s), t * t / 2
    if abs(inside - position) > 1e-6:
        taps[1] = 0
    return cell - 1


@kernel
def _linear_taps(position: float, size: int, taps: Floats) -> int:
    """As `_cubic_taps`. Slopes are central differences, and one-sided at the two ends."""
    inside = min(max(position, 0.0), size - 1.0)
    cell = max(min(int(inside), size - 2), 0)
    t = inside - cell
    taps[:] = 0
    taps[0, 1], taps[0, 2] = 1 - t, t
    if abs(inside - position) <= 1e-6:
        for tap in range(1, 3):
            node = cell - 1 + tap
            below = tap - 1 if node > 0 else tap
            above = tap + 1 if node < size - 1 else tap
            taps[1, above] += taps[0, tap] / max(above - below, 1)
            taps[1, below] -= taps[0, tap] / max(above - below, 1)
    return cell - 1


@kernel
def _evaluate(
    matrix: Floats, offsets: Floats, is_cubic: bool, index: Floats, taps: Floats, out: Floats
) -> None:
    """Fills the 3×4 `out` with the derivative by each index, and then the mapped point."""
    _, nx, ny, nz = offsets.shape
    if is_cubic:
        i0 = _cubic_taps(index[0], nx, taps[0])
        j0 = _cubic_taps(index[1], ny, taps[1])
        k0 = _cubic_taps(index[2], nz, taps[2])
    else:
        i0 = _linear_taps(index[0], nx, taps[0])
        j0 = _linear_taps(index[1], ny, taps[1])
        k0 = _linear_taps(index[2], nz, taps[2])
    for row in range(3):
        by_i, by_j, by_k = matrix[row, 0], matrix[row, 1], matrix[row, 2]
        value = by_i * index[0] + by_j * index[1] + by_k * index[2] + matrix[row, 3]
        for a in range(4):
            i = min(max(i0 + a, 0), nx - 1)
            for b in range(4):
                j = min(max(j0 + b, 0), ny - 1)
                line = slope = 0.0
                for c in range(4):
                    node = offsets[row, i, j, min(max(k0 + c, 0), nz - 1)]
                    line += taps[2, 0, c] * node
                    slope += taps[2, 1, c] * node
                value += taps[0, 0, a] * taps[1, 0, b] * line
                by_i += taps[0, 1, a] * taps[1, 0, b] * line
                by_j += taps[0, 0, a] * taps[1, 1, b] * line
                by_k += taps[0, 0, a] * taps[1, 0, b] * slope
        out[row, 0], out[row, 1], out[row, 2], out[row, 3] = by_i, by_j, by_k, value


@kernel
def _cofactor(m: Floats, row: int, column: int) -> float:
    a, b, c, d = (row + 1) % 3, (row + 2) % 3, (column + 1) % 3, (column + 2) % 3
    return float(m[a, c] * m[b, d] - m[a, d] * m[b, c])


@kernel
def _determinant(m: Floats) -> float:
    return float(
        m[0, 0] * _cofactor(m, 0, 0) + m[0, 1] * _cofactor(m, 0, 1) + m[0, 2] * _cofactor(m, 0, 2)
    )


@kernel
def _map_all(matrix: Floats, offsets: Floats, is_cubic: bool, indices: Floats, out: Floats) -> None:
    taps, local = np.empty((3, 2, 4)), np.empty((3, 4))
    for n in range(len(indices)):
        _evaluate(matrix, offsets, is_cubic, indices[n], taps, local)
        for row in range(3):
            out[n, row] = local[row, 3]


@kernel
def _volumes(matrix: Floats, offsets: Floats, is_cubic: bool, indices: Floats, out: Floats) -> None:
    taps, local = np.empty((3, 2, 4)), np.empty((3, 4))
    for n in range(len(indices)):
        _evaluate(matrix, offsets, is_cubic, indices[n], taps, local)
        out[n] = _determinant(local)


@kernel
def _newton_step(local: Floats, overall: Floats, miss: Floats, step: Floats) -> None:
    usual = _determinant(overall)
    slopes = local if _determinant(local) * usual > _NEARLY_FOLDED * usual**2 else overall
    volume = _determinant(slopes)
    for axis in range(3):
        step[axis] = 0
        for row in range(3):
            if volume:
                step[axis] += _cofactor(slopes, row, axis) * miss[row] / volume


@kernel
def _solve_all(
    matrix: Floats, offsets: Floats, is_cubic: bool, overall: Floats, goals: Floats, found: Floats
) -> int:
    """Newton's method, from the guesses in `found`. Gives the first goal that it misses, or −1."""
    taps, local = np.empty((3, 2, 4)), np.empty((3, 4))
    miss, step = np.empty(3), np.empty(3)
    for n in range(len(goals)):
        index, best_mm, halvings = found[n], np.inf, 0
        for _ in range(_MAX_TRIES):
            _evaluate(matrix, offsets, is_cubic, index, taps, local)
            for row in range(3):
                miss[row] = goals[n, row] - local[row, 3]
            miss_mm = np.sqrt(miss[0] ** 2 + miss[1] ** 2 + miss[2] ** 2)
            if miss_mm <= _TOLERANCE_MM:
                break
            # A step that made things worse is taken back by half. In the end it stands, since the
            # slope jumps at the lattice's edge, and the way may lead across it.
            if miss_mm < best_mm or halvings == _MAX_HALVINGS:
                best_mm, halvings = miss_mm, 0
                _newton_step(local, overall, miss, step)
                for axis in range(3):
                    index[axis] += step[axis]
            else:
                halvings += 1
                for axis in range(3):
                    step[axis] /= 2
                    index[axis] -= step[axis]
        else:
            return n
    return -1
