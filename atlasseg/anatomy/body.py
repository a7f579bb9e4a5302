"""Finds the patient in a CT, apart from the couch, the mask and empty slices."""

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Bools
from atlasseg.imaging.grid import bounding_window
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
    used = bounding_window(reoriented.voxels > TISSUE_HU)[2]
    width, depth, _ = reoriented.grid.shape
    return reoriented.cropped((slice(0, width), slice(0, depth), used))


def find_body(ct: Image) -> Mask:
    """The patient in a reoriented CT, cavities included, on voxels of about 5 mm."""
    steps = np.maximum(np.round(_BODY_VOXEL_MM / ct.grid.spacing_mm), 1).astype(int)
    coarse = ct.cropped(
        tuple(slice(0, size, step) for size, step in zip(ct.grid.shape, steps, strict=True))
    )
    tissue = Mask(coarse.grid, coarse.voxels > TISSUE_HU).trimmed()
    spacing_mm = tissue.grid.spacing_mm
    square = (*(2 * np.round((_CORE_MM / spacing_mm[:2] - 1) / 2).astype(int) + 1), 1)
    pieces, count = ndimage.label(ndimage.grey_opening(tissue.voxels, square, mode="constant"))
    if count == 0:
        raise InputError("the image shows no patient; it must be a CT in Hounsfield units")
    core = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    reach = int(np.ceil(_THIN_PARTS_MM / spacing_mm[:2].mean()))
    body = ndimage.binary_dilation(core, iterations=reach, mask=tissue.voxels)
    # Filling spans, not holes, also takes in a lung that the field of view has cut open.
    return Mask(tissue.grid, _between(body, 0) | _between(body, 1)).trimmed()


def _between(voxels: Bools, axis: int) -> Bools:
    """Everything from the first to the last true voxel along an axis."""
    passed = np.cumsum(voxels, axis, dtype=np.int16)
    return np.asarray(voxels | ((passed > 0) & (passed < passed.take([-1], axis))))
