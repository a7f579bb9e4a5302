"""Finds the patient in a CT, apart from the couch, the mask and empty slices."""

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Bools
from atlasseg.imaging.grid import bounding_window
from atlasseg.imaging.morphology import opened, spread
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError

TISSUE_HU = -400
_BODY_VOXEL_MM = 5.0
# Couch tops, base plates and masks are thinner than this; a chest wall is thicker.
_CORE_MM = 15.0
# How far the nose and ears stand out from that core.
_THIN_PARTS_MM = 25.0


def scanned_part(ct: Image) -> Image:
    """The reoriented CT without the blank slices that pad some scans, which are not air."""
    reoriented = ct.reoriented()
    used = bounding_window(reoriented.voxels.max(axis=(0, 1), keepdims=True) > TISSUE_HU)[2]
    width, depth, _ = reoriented.grid.shape
    grid = reoriented.grid.cropped((slice(0, width), slice(0, depth), used))
    return Image(grid, reoriented.voxels[..., used])


def find_body(ct: Image) -> Mask:
    """The patient in a reoriented CT, cavities included, on voxels of about 5 mm."""
    steps = np.maximum(np.round(_BODY_VOXEL_MM / ct.grid.spacing_mm), 1).astype(int)
    coarse = ct.cropped(
        tuple(slice(0, size, step) for size, step in zip(ct.grid.shape, steps, strict=True))
    )
    tissue = Mask(coarse.grid, coarse.voxels > TISSUE_HU).trimmed()
    spacing_mm = tissue.grid.spacing_mm
    square = np.round((_CORE_MM / spacing_mm[:2] - 1) / 2).astype(int).tolist()
    pieces, count = ndimage.label(thick := opened(tissue.voxels, square))
    if count == 0:
        raise InputError("the image shows no patient; it must be a CT in Hounsfield units")
    core = thick if count == 1 else pieces == np.bincount(pieces[thick]).argmax()
    reach = int(np.ceil(_THIN_PARTS_MM / spacing_mm[:2].mean()))
    body = spread(core, reach, into=tissue.voxels)
    # Filling spans, not holes, also takes in a lung that the field of view has cut open.
    return Mask(tissue.grid, _between(body, 0) | _between(body, 1)).trimmed()


def _between(voxels: Bools, axis: int) -> Bools:
    """Everything from the first to the last true voxel along an axis."""
    after, before = voxels.swapaxes(0, axis).copy(), voxels.swapaxes(0, axis).copy()
    # NumPy's `accumulate` would take each line by itself, at twenty times the cost.
    for n in range(1, len(after)):
        after[n] |= after[n - 1]
        before[-n - 1] |= before[-n]
    return np.asarray(after & before).swapaxes(0, axis)
