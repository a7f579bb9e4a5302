"""Warps the atlas through a B-spline, and carries a gradient back from voxels to nodes."""

from collections.abc import Sequence

import numpy as np

from atlasseg.imaging.arrays import Floats, Ints
from atlasseg.runtime.jit import kernel

# Voxels are handled in runs short enough for their corners to stay in the first-level cache.
_RUN = 256


class SplineWarp:
    """One atlas under a changing spline, whose nodes hold positions in the atlas's indices.

    The spline is expanded along the last two axes by matrix products, which are small. The pass
    along the first axis is fused with the sampling, so the dense field is never stored.
    """

    def __init__(self, atlas: Floats, bases: Sequence[Floats]) -> None:
        # One more voxel on each axis gives the last one a neighbour to interpolate towards.
        self._atlas = np.pad(atlas, (0, 1), mode="edge")
        along_x, self._along_y, self._along_z = bases
        self._first = np.minimum((along_x > 0).argmax(axis=1), along_x.shape[1] - 4)
        self._weights = np.take_along_axis(along_x, self._first[:, None] + np.arange(4), axis=1)
        shape = tuple(len(basis) for basis in bases)
        self._sheets = np.empty((3, along_x.shape[1], *shape[1:]), np.float32)
        self._slopes = np.empty((shape[0], 3, shape[1] * shape[2]), np.float32)
        self._warped = np.empty(shape, np.float32)

    def forward(self, nodes: Floats) -> Floats:
        """The warped atlas, in a buffer that the next call overwrites."""
        np.matmul(self._along_y, nodes @ self._along_z.T, out=self._sheets)
        sheets = self._sheets.reshape(*self._sheets.shape[:2], -1)
        warped = self._warped.reshape(len(self._warped), -1)
        _warp(self._atlas, sheets, self._first, self._weights, warped, self._slopes)
        return self._warped

    def backward(self, gradient: Floats) -> Floats:
        """From a derivative by the voxels of the last warp to the derivative by its nodes."""
        sheets = self._sheets.reshape(*self._sheets.shape[:2], -1)
        flat = gradient.reshape(len(gradient), -1)
        _gather_gradient(flat, self._slopes, self._first, self._weights, sheets)
        return np.asarray(self._along_y.T @ self._sheets @ self._along_z)


@kernel
def _warp(
    atlas: Floats, sheets: Floats, first: Ints, weights: Floats, warped: Floats, slopes: Floats
) -> None:
    cells = np.zeros(_RUN, np.int32)
    fractions = np.empty((3, _RUN), np.float32)
    corners = np.empty((8, _RUN), np.float32)
    for x in range(len(warped)):
        for start in range(0, warped.shape[1], _RUN):
            values = warped[x][start : start + _RUN]
            cells[:] = 0
            for axis in range(3):
                _locate(
                    sheets[axis], first[x], weights[x], start, atlas.shape[axis],
                    cells[: values.size], fractions[axis],
                )  # fmt: skip
            _fetch_corners(atlas, cells, corners)
            dx, dy, dz = slopes[x, 0][start:], slopes[x, 1][start:], slopes[x, 2][start:]
            _interpolate(corners, fractions, values, dx, dy, dz)


@kernel
def _locate(
    sheets: Floats, node: int, weights: Floats, start: int, size: int, cells: Ints, fraction: Floats
) -> None:
    """Add one axis to the flat index of each voxel's atlas cell, and say where in it it lies."""
    a, b = sheets[node][start:], sheets[node + 1][start:]
    c, d = sheets[node + 2][start:], sheets[node + 3][start:]
    wa, wb, wc, wd = weights[0], weights[1], weights[2], weights[3]
    for i in range(cells.size):
        position = wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]
        whole = np.floor(min(max(position, np.float32(0)), np.float32(size - 2)))
        cells[i] = cells[i] * np.int32(size) + np.int32(whole)
        # Negative before the first voxel, which marks the slope there as zero.
        fraction[i] = min(position - whole, np.float32(1))


@kernel
def _fetch_corners(atlas: Floats, cells: Ints, corners: Floats) -> None:
    """The only scattered reads; a loop of their own leaves the arithmetic free to vectorise."""
    _, ny, nz = atlas.shape
    a = atlas.reshape(-1)
    b, c, d = a[nz:], a[ny * nz :], a[ny * nz + nz :]
    flat = corners.reshape(-1)
    for i in range(_RUN):
        low = np.uint64(cells[i])
        high = low + np.uint64(1)
        flat[i], flat[i + _RUN] = a[low], a[high]
        flat[i + 2 * _RUN], flat[i + 3 * _RUN] = b[low], b[high]
        flat[i + 4 * _RUN], flat[i + 5 * _RUN] = c[low], c[high]
        flat[i + 6 * _RUN], flat[i + 7 * _RUN] = d[low], d[high]


@kernel
def _interpolate(
    corners: Floats, fractions: Floats, values: Floats, dx: Floats, dy: Floats, dz: Floats
) -> None:
    """The trilinear value and its slope along each of the atlas's axes."""
    at, part, zero = corners.reshape(-1), fractions.reshape(-1), np.float32(0)
    for i in range(values.size):
        x, y, z = part[i], part[i + _RUN], part[i + 2 * _RUN]
        u, v, w = max(x, zero), max(y, zero), max(z, zero)
        a, b, c, d = at[i], at[i + 2 * _RUN], at[i + 4 * _RUN], at[i + 6 * _RUN]
        da, db = at[i + _RUN] - a, at[i + 3 * _RUN] - b
        dc, dd = at[i + 5 * _RUN] - c, at[i + 7 * _RUN] - d
        a, b, c, d = a + w * da, b + w * db, c + w * dc, d + w * dd
        near, far = a + v * (b - a), c + v * (d - c)
        near_z, far_z = da + v * (db - da), dc + v * (dd - dc)
        values[i] = near + u * (far - near)
        dx[i] = far - near if x >= 0 else zero
        dy[i] = b - a + u * (d - c - b + a) if y >= 0 else zero
        dz[i] = near_z + u * (far_z - near_z) if z >= 0 else zero


@kernel
def _gather_gradient(
    gradient: Floats, slopes: Floats, first: Ints, weights: Floats, sheets: Floats
) -> None:
    sheets[:] = 0
    for x in range(len(gradient)):
        plane, node = gradient[x], first[x]
        wa, wb, wc, wd = weights[x, 0], weights[x, 1], weights[x, 2], weights[x, 3]
        for axis in range(3):
            slope, into = slopes[x, axis], sheets[axis]
            a, b, c, d = into[node], into[node + 1], into[node + 2], into[node + 3]
            for i in range(plane.size):
                force = plane[i] * slope[i]
                a[i] += wa * force
                b[i] += wb * force
                c[i] += wc * force
                d[i] += wd * force
