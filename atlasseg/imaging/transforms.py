"""Transforms map a point of the target to the matching point of the atlas, both in mm."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from atlasseg.imaging.arrays import Floats, along_axes
from atlasseg.imaging.grid import Grid, Window, apply_affine, translation


class Transform(Protocol):
    """What resampling needs of a transform."""

    def indices_on(self, grid: Grid, source: Grid) -> Floats:
        """Where each voxel of `grid` lands in the indices of `source`; shape (3, *grid.shape)."""


@dataclass(frozen=True, eq=False)
class Affine:
    """A 4×4 matrix on points in mm."""

    matrix: Floats

    def map(self, points_mm: ArrayLike) -> Floats:
        """Where points of shape (..., 3) go."""
        return apply_affine(self.matrix, points_mm)

    def inverse(self) -> "Affine":
        """From the atlas to the target."""
        return Affine(np.linalg.inv(self.matrix))

    def indices_on(self, grid: Grid, source: Grid) -> Floats:
        """Where each voxel of `grid` lands in the indices of `source`; shape (3, *grid.shape)."""
        matrix = (source.inverse @ self.matrix @ grid.affine).astype(np.float32)
        columns = matrix[:3].T[..., None, None, None]
        i, j, k = np.indices(grid.shape, dtype=np.float32, sparse=True)
        return np.asarray(columns[0] * i + (columns[1] * j + columns[2] * k + columns[3]))


IDENTITY = Affine(np.eye(4))


def spline_basis(positions: Floats, node_count: int, *, slope: bool = False) -> Floats:
    """The (positions, nodes) matrix of cubic B-spline weights, or of their derivatives.

    Positions are in node units. Beyond the span that has four nodes, the spline stays constant.
    """
    inside = np.clip(positions, 1, node_count - 2)
    offset = inside[:, None] - np.arange(node_count)
    outer, inner = (np.maximum(radius - np.abs(offset), 0) for radius in (2, 1))
    if slope:
        moving = np.abs(inside - positions)[:, None] < 1e-6
        weights = np.where(moving, np.sign(offset) * (4 * inner**2 - outer**2) / 2, 0)
    else:
        weights = (outer**3 - 4 * inner**3) / 6
    return np.asarray(weights, dtype=np.float32)


def lattice_over(grid: Grid, spacing_mm: Floats) -> Grid:
    """The nodes of a cubic spline that covers `grid`, centred on it."""
    step = spacing_mm / grid.spacing_mm
    span = np.array(grid.shape) - 1
    cells = np.maximum(np.ceil(span / step - 1e-3), 1)
    start = (span - cells * step) / 2 - step
    return Grid(tuple(cells + 3), grid.affine @ translation(start) @ np.diag([*step, 1]))


@dataclass(frozen=True, eq=False)
class Spline:
    """An affine plus a cubic B-spline of displacements, with shape (3, *lattice.shape).

    It is evaluated on grids whose axes are parallel to the lattice's, where it is separable. That
    is all that the method needs. `Deformation` evaluates it anywhere.
    """

    affine: Affine
    lattice: Grid
    offsets_mm: Floats

    def bases(self, grid: Grid, slope_axis: int | None = None) -> list[Floats]:
        """For each axis, the matrix from nodes to the voxels of `grid`."""
        return [
            spline_basis(positions, self.lattice.shape[axis], slope=axis == slope_axis)
            for axis, positions in enumerate(self.lattice.positions_of(grid))
        ]

    def part(self, window: Window) -> "Spline":
        """Some of the nodes, as a view."""
        return Spline(self.affine, self.lattice.cropped(window), self.offsets_mm[:, *window])

    def near(self, grid: Grid) -> "Spline":
        """The same on `grid`, without the nodes that do not act there."""
        nodes, size = self.lattice.to_index(grid.corners_mm), np.array(self.lattice.shape)
        first = np.clip(np.floor(nodes.min(axis=0)) - 1, 0, size - 4).astype(int)
        stop = np.clip(np.ceil(nodes.max(axis=0)) + 2, first + 4, size).astype(int)
        return self.part(tuple(map(slice, first, stop)))

    def indices_on(self, grid: Grid, source: Grid) -> Floats:
        """Where each voxel of `grid` lands in the indices of `source`; shape (3, *grid.shape)."""
        near = self.near(grid)
        offsets = np.tensordot(source.inverse[:3, :3].astype(np.float32), near.offsets_mm, axes=1)
        indices = self.affine.indices_on(grid, source)
        indices += along_axes(offsets, near.bases(grid))
        return indices

    def jacobian_on(self, grid: Grid) -> Floats:
        """The ratio of atlas to target volume at each voxel. At or below 0, space is folded."""
        linear = (self.affine.matrix @ self.lattice.affine)[:3, :3].astype(np.float32)
        near = self.near(grid)
        u, v, w = (
            along_axes(near.offsets_mm, near.bases(grid, axis)) + linear[:, axis, None, None, None]
            for axis in range(3)
        )
        triple = sum(u[i] * (v[i - 2] * w[i - 1] - v[i - 1] * w[i - 2]) for i in range(3))
        return np.asarray(triple / np.float32(np.linalg.det(self.lattice.affine)))

    def on_lattice(self, lattice: Grid) -> "Spline":
        """The nearest deformation on other nodes; the same one if they subdivide ours."""
        matrices = []
        for axis, nodes in enumerate(self.lattice.positions_of(lattice)):
            samples = np.linspace(1, len(nodes) - 2, 4 * len(nodes))
            ours = spline_basis(
                np.interp(samples, np.arange(len(nodes)), nodes), self.lattice.shape[axis]
            )
            theirs = spline_basis(samples, len(nodes)).astype(np.float64)
            fit = np.linalg.solve(theirs.T @ theirs, theirs.T @ ours)
            matrices.append(fit.astype(np.float32))
        return Spline(self.affine, lattice, along_axes(self.offsets_mm, matrices))
