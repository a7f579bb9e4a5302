"""Transforms map a point of the target to the matching point of the atlas, both in mm."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from atlasseg.imaging.arrays import Floats, along_axes, each_vector
from atlasseg.imaging.grid import Grid, Window, apply_affine, translation
from atlasseg.runtime.jit import kernel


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
        indices = np.zeros((3, *grid.shape), np.float32)
        _add_affine(source.inverse @ self.matrix @ grid.affine, indices)
        return indices


@kernel
def _add_affine(matrix: Floats, field: Floats) -> None:
    """Add to each voxel's vector where the matrix takes that voxel's index."""
    _, width, depth, height = field.shape
    in_plane = np.empty((depth, height), np.float32)
    for axis in range(3):
        per_i, per_j, per_k, start = matrix[axis]
        for j in range(depth):
            for k in range(height):
                in_plane[j, k] = per_j * j + per_k * k + start
        for i in range(width):
            plane, flat, shift = field[axis, i].ravel(), in_plane.ravel(), np.float32(per_i * i)
            for n in range(flat.size):
                plane[n] += flat[n] + shift


IDENTITY = Affine(np.eye(4))


@kernel
def spline_basis(positions: Floats, node_count: int, slope: bool) -> Floats:
    """The (positions, nodes) matrix of cubic B-spline weights, or of their derivatives.

    Positions are in node units. Beyond the span that has four nodes, the spline stays constant.
    """
    weights = np.zeros((len(positions), node_count), np.float32)
    for n, position in enumerate(positions):
        inside = min(max(position, 1), node_count - 2)
        for node in range(int(inside) - 1, min(int(inside) + 3, node_count)):
            outer, inner = max(2 - abs(inside - node), 0), max(1 - abs(inside - node), 0)
            if not slope:
                weights[n, node] = (outer**3 - 4 * inner**3) / 6
            elif abs(inside - position) < 1e-6:
                weights[n, node] = np.sign(inside - node) * (4 * inner**2 - outer**2) / 2
    return weights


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
            spline_basis(positions, self.lattice.shape[axis], axis == slope_axis)
            for axis, positions in enumerate(self.lattice.positions_of(grid))
        ]

    def part(self, window: Window) -> "Spline":
        """Some of the nodes, as a view."""
        return Spline(self.affine, self.lattice.cropped(window), self.offsets_mm[:, *window])

    def near(self, grid: Grid) -> "Spline":
        """The same on `grid`, without the nodes that do not act there."""
        nodes, window = self.lattice.to_index(grid.corners_mm).T.tolist(), []
        for along, size in zip(nodes, self.lattice.shape, strict=True):
            first = min(max(math.floor(min(along)) - 1, 0), size - 4)
            window.append(slice(first, min(max(math.ceil(max(along)) + 2, first + 4), size)))
        return self.part(tuple(window))

    def mirrored(self) -> "Spline":
        """Between the two patients with their left and right exchanged."""
        flip = np.diag([-1.0, 1, 1, 1])
        offsets_mm = each_vector(flip[:3, :3], np.ascontiguousarray(self.offsets_mm[:, ::-1]))
        return Spline(Affine(flip @ self.affine.matrix @ flip), self.lattice.mirrored(), offsets_mm)

    def indices_on(self, grid: Grid, source: Grid) -> Floats:
        """Where each voxel of `grid` lands in the indices of `source`; shape (3, *grid.shape)."""
        near = self.near(grid)
        offsets = each_vector(source.inverse[:3, :3], near.offsets_mm.astype(np.float32))
        indices = along_axes(offsets, near.bases(grid))
        _add_affine(source.inverse @ self.affine.matrix @ grid.affine, indices)
        return indices

    def jacobian_on(self, grid: Grid) -> Floats:
        """The ratio of atlas to target volume at each voxel. At or below 0, space is folded."""
        linear = (self.affine.matrix @ self.lattice.affine)[:3, :3].astype(np.float32)
        near = self.near(grid)
        u, v, w = (along_axes(near.offsets_mm, near.bases(grid, axis)) for axis in range(3))
        volumes = triple_products(u.reshape(3, -1), v.reshape(3, -1), w.reshape(3, -1), linear)
        return np.asarray(volumes / np.float32(np.linalg.det(self.lattice.affine))).reshape(
            grid.shape
        )

    def on_lattice(self, lattice: Grid) -> "Spline":
        """The nearest deformation on other nodes; the same one if they subdivide ours."""
        matrices = map(_refit, self.lattice.positions_of(lattice), self.lattice.shape)
        return Spline(self.affine, lattice, along_axes(self.offsets_mm, list(matrices)))


def _refit(nodes: Floats, old_count: int) -> Floats:
    """The matrix from the old nodes to new ones, which lie at these places among them."""
    samples, fit = _least_squares(len(nodes))
    old = spline_basis(np.interp(samples, np.arange(len(nodes)), nodes), old_count, False)
    return np.asarray(fit @ old, np.float32)


@cache
def _least_squares(node_count: int) -> tuple[Floats, Floats]:
    """Places along a spline, and the matrix from values there to the nodes that fit them best."""
    samples = np.linspace(1, node_count - 2, 4 * node_count)
    basis = spline_basis(samples, node_count, False).astype(np.float64)
    return samples, np.linalg.solve(basis.T @ basis, basis.T)


@kernel
def triple_products(first: Floats, second: Floats, third: Floats, linear: Floats) -> Floats:
    """The determinants of matrices with these columns, each with `linear` added."""
    products = np.empty(first.shape[1], np.float32)
    (la, lb, lc), (ld, le, lf), (lg, lh, li) = linear[0], linear[1], linear[2]
    for n in range(products.size):
        a, b, c = first[0, n] + la, second[0, n] + lb, third[0, n] + lc
        d, e, f = first[1, n] + ld, second[1, n] + le, third[1, n] + lf
        g, h, i = first[2, n] + lg, second[2, n] + lh, third[2, n] + li
        products[n] = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    return products
