"""Finds and removes folds: places where a deformation turns space inside out."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.grid import Window
from atlasseg.imaging.local_statistics import box_mean
from atlasseg.imaging.morphology import grown
from atlasseg.imaging.transforms import Spline, triple_products
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import RegistrationError
from atlasseg.runtime.jit import kernel

# The Jacobian is tested at samples, so it is held well above zero to stay positive between them.
_MIN_JACOBIAN = 0.1
_MAX_ROUNDS = 200
# The weights of four nodes, at the second of them and half way to the third.
_VALUE = np.array([[8, 32, 8, 0], [1, 23, 23, 1]], np.float32) / 48
_SLOPE = np.array([[-4, 0, 4, 0], [-1, -5, 5, 1]], np.float32) / 8


def folded_share(deformation: Spline, region: Mask, max_samples: float = 1e5) -> float:
    """The share of the region in which the deformation folds, among evenly spread voxels."""
    region = region.trimmed()
    stride = int(np.cbrt(region.voxels.size / max_samples)) + 1
    region = region.cropped(tuple(slice(0, size, stride) for size in region.grid.shape))
    folded = deformation.jacobian_on(region.grid)[region.voxels] <= 0
    return float(folded.mean()) if folded.size else 0.0


def unfold(deformation: Spline) -> Spline:
    """Smooth the nodes round each fold, or near fold, until none is left."""
    lattice, offsets_mm = deformation.lattice, deformation.offsets_mm.copy()
    linear = (deformation.affine.matrix @ lattice.affine)[:3, :3].astype(np.float32)
    cell_mm3 = np.float32(np.linalg.det(lattice.affine))
    pending: list[Window] = [tuple(slice(0, size) for size in lattice.shape)]
    for _ in range(_MAX_ROUNDS):
        crushed = np.zeros(lattice.shape, dtype=bool)
        for window in pending:
            crushed[window] |= _crushed_nodes(offsets_mm[:, *window].copy(), linear, cell_mm3)
        if not crushed.any():
            return replace(deformation, offsets_mm=offsets_mm)
        # Smoothing changes the spline up to two cells from a node; only there can a fold remain.
        patches, _ = ndimage.label(grown(crushed, (3, 3, 3)))
        pending = ndimage.find_objects(patches)
        for window in pending:
            _relax(offsets_mm[:, *window], crushed[window])
    raise RegistrationError("the deformation folds, and smoothing does not mend it")


@kernel
def _crushed_nodes(offsets_mm: Floats, linear: Floats, cell_mm3: np.float32) -> Bools:
    """The nodes nearest to a low Jacobian, among samples half a cell apart.

    Each plane of samples is filtered as a flat array, and what wraps round its edge is passed over.
    """
    _, nx, ny, nz = offsets_mm.shape
    crushed, size = np.zeros((nx, ny, nz), np.bool_), ny * nz
    nodes = np.zeros((3, (nx + 1) * size), np.float32)
    nodes[:, : nx * size] = offsets_mm.reshape(3, -1)
    # The spline and its slopes, once the first axis is done, then two, then all.
    work = np.zeros((5, 3, size + 4 * nz), np.float32)
    value, by_x, flat, flat_x, flat_y = work[0], work[1], work[2], work[3], work[4]
    slopes = np.empty((3, 3, (ny - 2) * nz), np.float32)
    for sample in range(2 * nx - 5):
        i, x = divmod(sample, 2)
        _taps(nodes, i * size, size, _VALUE[x], size, value)
        _taps(nodes, i * size, size, _SLOPE[x], size, by_x)
        for y in range(2):
            _taps(value, 0, nz, _VALUE[y], size, flat)
            _taps(by_x, 0, nz, _VALUE[y], size, flat_x)
            _taps(value, 0, nz, _SLOPE[y], size, flat_y)
            for z in range(2):
                _taps(flat_x, 0, 1, _VALUE[z], slopes.shape[2], slopes[0])
                _taps(flat_y, 0, 1, _VALUE[z], slopes.shape[2], slopes[1])
                _taps(flat, 0, 1, _SLOPE[z], slopes.shape[2], slopes[2])
                volumes = triple_products(slopes[0], slopes[1], slopes[2], linear)
                for j in range(ny - 2 - y):
                    row = volumes[j * nz : (j + 1) * nz - 2 - z]
                    for k in range(row.size):
                        if row[k] / cell_mm3 < _MIN_JACOBIAN:
                            crushed[i + 1 : i + 2 + x, j + 1 : j + 2 + y, k + 1 : k + 2 + z] = True
    return crushed


@kernel
def _taps(source: Floats, start: int, step: int, weights: Floats, size: int, out: Floats) -> None:
    """For each of three components, the weighted sum of four values that are `step` apart."""
    wa, wb, wc, wd = weights[0], weights[1], weights[2], weights[3]
    for axis in range(3):
        a, into = source[axis][start:], out[axis]
        b, c, d = a[step:], a[2 * step :], a[3 * step :]
        for n in range(size):
            into[n] = wa * a[n] + wb * b[n] + wc * c[n] + wd * d[n]


def _relax(offsets_mm: Floats, crushed: Bools) -> None:
    """In place, move the crushed nodes and, less, their neighbours towards the local mean."""
    near = box_mean(crushed.astype(np.float32), 3)
    pull = np.maximum(0.5 * crushed, np.minimum(near, 0.5))
    offsets_mm += pull * (box_mean(offsets_mm, 3) - offsets_mm)
