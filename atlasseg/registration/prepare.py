"""Reduces a CT to what registration looks at: the patient near the midline, without the couch."""

import numpy as np
from scipy import ndimage

from atlasseg.anatomy.body import find_body
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.contrast import AIR, windowed
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.volumes import Image, Mask

# Shoulders and arms lie beyond. Their pose says nothing of the organs, yet they outweigh the head.
_HALF_WIDTH_MM = 105.0
_AIR_MARGIN_MM = 15.0


def prepare(ct: Image, voxel_mm: Floats) -> Image:
    """The working image of an upright CT, with voxels no finer than `voxel_mm`."""
    body = find_body(ct)
    region = ct.grid.window_round(_central_part(body).grid.corners_mm, _AIR_MARGIN_MM)
    contrast = windowed(ct.cropped(region))
    working = rescale(contrast, contrast.grid.coarsened(voxel_mm))
    # A voxel's rim keeps the skin, and the blur beside it, as it was scanned.
    rimmed = body.softened(rim=2)
    kept = rescale(Image(rimmed.grid, ndimage.maximum_filter(rimmed.voxels, 3)), working.grid)
    return Image(working.grid, AIR + (working.voxels - AIR) * kept.voxels)


def at_level(working: Image, voxel_mm: Floats | float) -> Image:
    """One level of a working image's pyramid."""
    return rescale(working, working.grid.coarsened(voxel_mm))


def _central_part(body: Mask) -> Mask:
    """The body within reach of each slice's middle, which follows a patient who lies askew."""
    area = body.voxels.sum(axis=1)
    across_mm = np.arange(len(area))[:, None] * body.grid.spacing_mm[0]
    middle_mm = (area * across_mm).sum(axis=0) / np.maximum(area.sum(axis=0), 1)
    near = np.abs(across_mm - middle_mm) <= _HALF_WIDTH_MM - _AIR_MARGIN_MM
    return Mask(body.grid, body.voxels & near[:, None]).trimmed()
