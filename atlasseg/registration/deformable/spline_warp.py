"""Warps the atlas through a B-spline a plane at a time, and carries a gradient back to the nodes.

The nodes hold positions in the atlas's indices, and come expanded along the last axis, as `rows`.
Expanded along the second axis too, each node of the first axis is a sheet. A plane's positions are
a mix of four sheets, so only four are kept, and the dense field is never stored.

Scattered reads are the one thing that does not vectorise. So the atlas is kept in 16 bits, with
the four corners of a cell's face in one word, and a voxel needs two reads and not eight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atlasseg.imaging.arrays import Array, Bools, Floats, Ints
from atlasseg.runtime.jit import kernel

# Voxels are handled in runs short enough for their corners to stay in the cache.
_RUN = 2048
_GREY_STEPS = 65535


class Taps(NamedTuple):
    """For each voxel along an axis: the first of its four nodes, and their weights."""

    first: Ints
    weights: Floats


class SplineWarp(NamedTuple):
    """One atlas, the spline's first two axes, and buffers.

    `grey` has the atlas's least value and the size of a step. `forces` are sheets of the gradient.
    """

    faces: Array
    grey: Floats
    x: Taps
    y: Taps
    sheets: Floats
    forces: Floats
    cells: Ints
    positions: Floats
    fetched: Array


def spline_warp(atlas: Floats, bases: Sequence[Floats]) -> SplineWarp:
    """`bases` are the matrices from nodes to voxels."""
    least = atlas.min()
    grey = np.array([least, max(atlas.max() - least, 1e-6) / _GREY_STEPS], np.float32)
    faces = np.empty((len(atlas) + 1, *atlas.shape[1:]), np.uint64)
    _pack(np.ascontiguousarray(atlas), grey, faces)
    along_x, along_y, along_z = bases
    sheets, forces = np.zeros((2, 3, 4, len(along_y) * len(along_z)), np.float32)
    run = np.empty(_RUN, np.uint32), np.empty((3, _RUN), np.float32), np.empty((2, _RUN), np.uint64)
    return SplineWarp(faces, grey, _taps(along_x), _taps(along_y), sheets, forces, *run)


def _taps(basis: Floats) -> Taps:
    first = np.minimum((basis > 0).argmax(axis=1), basis.shape[1] - 4)
    return Taps(first, np.take_along_axis(basis, first[:, None] + np.arange(4), axis=1))


@kernel
def _pack(atlas: Floats, grey: Floats, faces: Array) -> None:
    """Beyond the last voxel of an axis a face has any values, since they get no weight."""
    values, flat, row = atlas.reshape(-1), faces.reshape(-1), atlas.shape[2]
    steps = np.zeros(flat.size + row + 1, np.uint16)
    least, per_grey = grey[0], np.float32(1) / grey[1]
    for i in range(values.size):
        steps[i] = np.int32((values[i] - least) * per_grey + np.float32(0.5))
    corners, below = flat.view(np.uint16), steps[row:]
    for i in range(flat.size):
        corners[4 * i], corners[4 * i + 1] = steps[i], steps[i + 1]
        corners[4 * i + 2], corners[4 * i + 3] = below[i], below[i + 1]


@kernel
def reach(warp: SplineWarp, rows: Floats, inside: Bools) -> None:
    """Clear the voxels that do not land in the atlas."""
    sizes = len(warp.faces) - 1, warp.faces.shape[1], warp.faces.shape[2]
    positions = np.empty(inside.shape[1], np.float32)
    for x in range(len(inside)):
        _load_sheets(warp, rows, x)
        for axis in range(3):
            _expand(warp.sheets[axis], warp.x.first[x], warp.x.weights[x], 0, positions)
            plane, end = inside[x], np.float32(sizes[axis] - 0.5)
            for i in range(plane.size):
                plane[i] &= (positions[i] >= np.float32(-0.5)) & (positions[i] <= end)


@kernel
def warp_plane(warp: SplineWarp, rows: Floats, x: int, warped: Floats, slopes: Floats) -> None:
    """Write a plane's values, and their slopes in grey steps. Planes must come in order."""
    _load_sheets(warp, rows, x)
    faces, positions, fetched = warp.faces, warp.positions, warp.fetched
    for start in range(0, warped.size, _RUN):
        values = warped[start : start + _RUN]
        for axis in range(3):
            along = positions[axis][: values.size]
            _expand(warp.sheets[axis], warp.x.first[x], warp.x.weights[x], start, along)
        _locate(faces, positions, warp.cells[: values.size])
        _fetch(faces, warp.cells[: values.size], fetched[0], fetched[1])
        dx, dy, dz = slopes[0][start:], slopes[1][start:], slopes[2][start:]
        _interpolate(fetched.view(np.uint16), warp.grey, positions, values, dx, dy, dz)


@kernel
def _load_sheets(warp: SplineWarp, rows: Floats, x: int) -> None:
    """Those that this plane needs, and the one before did not."""
    first, (along, weights), length = warp.x.first, warp.y, rows.shape[3]
    for node in range(max(first[x], first[x - 1] + 4) if x else first[x], first[x] + 4):
        for axis in range(3):
            sheet, nodes = warp.sheets[axis, node % 4].reshape(-1, length), rows[axis, node]
            for y in range(len(sheet)):
                n = np.uint64(along[y])
                wa, wb, wc, wd = weights[y, 0], weights[y, 1], weights[y, 2], weights[y, 3]
                a, b, c, d = n, n + np.uint64(1), n + np.uint64(2), n + np.uint64(3)
                for i in range(length):
                    sheet[y, i] = (
                        wa * nodes[a, i] + wb * nodes[b, i] + wc * nodes[c, i] + wd * nodes[d, i]
                    )


@kernel
def _expand(sheets: Floats, node: int, weights: Floats, start: int, positions: Floats) -> None:
    a, b = sheets[node % 4][start:], sheets[(node + 1) % 4][start:]
    c, d = sheets[(node + 2) % 4][start:], sheets[(node + 3) % 4][start:]
    wa, wb, wc, wd = weights[0], weights[1], weights[2], weights[3]
    for i in range(positions.size):
        positions[i] = wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]


@kernel
def _locate(faces: Array, positions: Floats, cells: Ints) -> None:
    """Write the flat index of each voxel's cell, and turn its position into that in the cell."""
    nx, ny, nz = len(faces) - 1, faces.shape[1], faces.shape[2]
    at = positions.reshape(-1)
    for n in range(cells.size):
        i, at[n] = _split(at[n], nx)
        j, at[n + _RUN] = _split(at[n + _RUN], ny)
        k, at[n + 2 * _RUN] = _split(at[n + 2 * _RUN], nz)
        cells[n] = (i * ny + j) * nz + k


@kernel
def _split(position: np.float32, size: int) -> tuple[np.int32, np.float32]:
    """The fraction is negative beyond either end, which marks the slope there as zero."""
    last = np.float32(size - 1)
    whole = np.int32(min(max(position, np.float32(0)), last))
    return whole, position - np.float32(whole) if position < last else np.float32(-1)


@kernel
def _fetch(faces: Array, cells: Ints, near: Array, far: Array) -> None:
    """A loop of their own for the scattered reads leaves the arithmetic free to vectorise."""
    here, ahead = faces.reshape(-1), faces[1:].reshape(-1)
    for i in range(cells.size):
        near[i], far[i] = here[cells[i]], ahead[cells[i]]


@kernel
def _interpolate(
    corners: Array,
    grey: Floats,
    fractions: Floats,
    values: Floats,
    dx: Floats,
    dy: Floats,
    dz: Floats,
) -> None:
    """The trilinear value, and its slope in grey steps along each of the atlas's axes."""
    p, q, part = corners[0], corners[1], fractions.reshape(-1)
    least, step, zero = grey[0], grey[1], np.float32(0)
    for i in range(values.size):
        x, y, z = part[i], part[i + _RUN], part[i + 2 * _RUN]
        u, v, w = max(x, zero), max(y, zero), max(z, zero)
        a, b = np.float32(p[4 * i]), np.float32(p[4 * i + 2])
        c, d = np.float32(q[4 * i]), np.float32(q[4 * i + 2])
        da, db = np.float32(p[4 * i + 1]) - a, np.float32(p[4 * i + 3]) - b
        dc, dd = np.float32(q[4 * i + 1]) - c, np.float32(q[4 * i + 3]) - d
        a, b, c, d = a + w * da, b + w * db, c + w * dc, d + w * dd
        near, far = a + v * (b - a), c + v * (d - c)
        near_z, far_z = da + v * (db - da), dc + v * (dd - dc)
        values[i] = least + step * (near + u * (far - near))
        dx[i] = far - near if x >= 0 else zero
        dy[i] = b - a + u * (d - c - b + a) if y >= 0 else zero
        dz[i] = near_z + u * (far_z - near_z) if z >= 0 else zero


@kernel
def carry_back(warp: SplineWarp, x: int, gradient: Floats, slopes: Floats, by_row: Floats) -> None:
    """Take in the derivative by one plane's values. Planes must come in order.

    The derivative by a node's rows is written once its last plane has come.
    """
    first, weights = warp.x
    node, (wa, wb, wc, wd) = first[x], weights[x]
    for axis in range(3):
        slope, into = slopes[axis], warp.forces[axis]
        a, b, c, d = (
            into[node % 4],
            into[(node + 1) % 4],
            into[(node + 2) % 4],
            into[(node + 3) % 4],
        )
        for i in range(gradient.size):
            force = gradient[i] * slope[i]
            a[i] += wa * force
            b[i] += wb * force
            c[i] += wc * force
            d[i] += wd * force
    if x == 0:
        by_row[:, :node] = 0
    stop = first[x + 1] if x + 1 < len(first) else by_row.shape[1]
    for done in range(node, stop):
        for axis in range(3):
            _unload_sheet(warp.forces[axis, done % 4], warp.y, by_row[axis, done])


@kernel
def _unload_sheet(forces: Floats, taps: Taps, by_row: Floats) -> None:
    """The transpose of loading one. It leaves zeros for the next node."""
    (along, weights), sheet = taps, forces.reshape(-1, by_row.shape[1])
    by_row[:] = 0
    for y in range(len(sheet)):
        for tap in range(4):
            n, weight = np.uint64(along[y] + tap), weights[y, tap]
            for i in range(sheet.shape[1]):
                by_row[n, i] += weight * sheet[y, i]
    forces[:] = 0
