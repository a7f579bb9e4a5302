"""Finds and removes folds: places where a deformation turns space inside out."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.grid import Grid, Window
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import RegistrationError

# The Jacobian is tested at samples, so it is held well above zero to stay positive between them.
_MIN_JACOBIAN = 0.1
_MAX_ROUNDS = 200


def folded_share(deformation: Spline, region: Mask, max_samples: float = 1e5) -> float:
    """The share of the region in which the deformation folds, among evenly spread voxels."""
    region = region.trimmed()
    stride = int(np.cbrt(region.voxels.size / max_samples)) + 1
    region = region.cropped(tuple(slice(0, size, stride) for size in region.grid.shape))
    folded = deformation.jacobian_on(region.grid)[region.voxels] <= 0
    return float(folded.mean()) if folded.size else 0.0


def unfold(deformation: Spline) -> Spline:
    """Smooth the nodes round each fold, or near fold, until none is left."""
    result = replace(deformation, offsets_mm=deformation.offsets_mm.copy())
    whole: Window = tuple(slice(0, size) for size in result.lattice.shape)
    pending = [whole]
    for _ in range(_MAX_ROUNDS):
        crushed = np.zeros(result.lattice.shape, dtype=bool)
        for window in pending:
            crushed[window] |= _crushed_nodes(result.part(window))
        if not crushed.any():
            return result
        # Smoothing changes the spline up to two cells from a node; only there can a fold remain.
        patches, _ = ndimage.label(ndimage.maximum_filter(crushed, 7))
        pending = ndimage.find_objects(patches)
        for window in pending:
            _relax(result.offsets_mm[:, *window], crushed[window])
    raise RegistrationError("the deformation folds, and smoothing does not mend it")


def _crushed_nodes(deformation: Spline) -> Bools:
    """The nodes nearest to a low Jacobian, among samples half a cell apart."""
    lattice = deformation.lattice
    inner = lattice.cropped(tuple(slice(1, size - 1) for size in lattice.shape))
    samples = Grid(tuple(2 * size - 1 for size in inner.shape), inner.affine * [0.5, 0.5, 0.5, 1])
    low = np.argwhere(deformation.jacobian_on(samples) < _MIN_JACOBIAN)
    crushed = np.zeros(lattice.shape, dtype=bool)
    for corner in np.ndindex(2, 2, 2):
        crushed[tuple(((low + corner) // 2 + 1).T)] = True
    return crushed


def _relax(offsets_mm: Floats, crushed: Bools) -> None:
    """In place, move the crushed nodes and, less, their neighbours towards the local mean."""
    near = ndimage.uniform_filter(crushed.astype(np.float32), 3)
    pull = np.maximum(0.5 * crushed, np.minimum(near, 0.5))
    offsets_mm += pull * (ndimage.uniform_filter(offsets_mm, (1, 3, 3, 3)) - offsets_mm)
