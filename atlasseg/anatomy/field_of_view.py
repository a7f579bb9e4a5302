"""Finds where a scan's field of view cuts through the patient.

No value tells the padding beyond the field from air, but the cut has a shape that little skin has.
A field is convex and the same on every slice, so its edge is a wall: tissue that stays on the
outline of all that the scan shows, slice after slice. A straight arm is such a wall too, but the
air beyond it has noise, which padding has not.
"""

import numpy as np
from scipy import ndimage
from skimage.morphology import convex_hull_image

from atlasseg.anatomy.body import TISSUE_HU
from atlasseg.imaging.arrays import Bools, Floats, Ints
from atlasseg.imaging.volumes import Image

# Resampling frays a wall by this much.
_WALL_MM = 2.0
# Skin curves away from a straight line at least as fast as a circle of this radius does.
_FLATTEST_SKIN_MM = 150.0
# Past the ripples that resampling leaves beside a true edge.
_BEYOND_MM = 15.0
# Air that is clipped at -1000 HU is level on many slices, above all beside the shoulders.
_NOISE_HU, _NOISY_SHARE = 1.0, 0.25


def cut_surface_mm(ct: Image) -> Floats:
    """The voxels, as points, in which the field of view's edge cuts a reoriented CT's patient."""
    tissue, spacing_mm = ct.voxels > TISSUE_HU, ct.grid.spacing_mm
    shadow = tissue.any(axis=2)
    if not shadow.any():
        return np.empty((0, 3))
    field = convex_hull_image(shadow)
    pixels = max(round(_WALL_MM / spacing_mm[:2].mean()), 1)
    rim = field & ~ndimage.binary_erosion(field, iterations=pixels)
    # The chord of that circle which stays within the rim.
    height_mm = np.sqrt(8 * _FLATTEST_SKIN_MM * pixels * spacing_mm[:2].mean())
    wall = ndimage.binary_opening(tissue[rim], np.ones((1, round(height_mm / spacing_mm[2]))))
    on_rim = np.argwhere(rim)
    wall[_has_air_beyond(ct, on_rim)] = False
    columns, slices = np.nonzero(wall)
    return ct.grid.to_world(np.column_stack([on_rim[columns], slices]))


def _has_air_beyond(ct: Image, on_rim: Ints) -> Bools:
    """For each pixel of the rim, whether the scan has noise a little further out."""
    outwards = on_rim - on_rim.mean(axis=0)
    length_mm = np.linalg.norm(outwards * ct.grid.spacing_mm[:2], axis=1, keepdims=True)
    beyond = np.round(on_rim + outwards * _BEYOND_MM / np.maximum(length_mm, 1)).astype(int)
    inside = np.clip(beyond, 0, np.subtract(ct.grid.shape[:2], 1))
    hu = ct.voxels[inside[:, 0], inside[:, 1]].astype(np.float32)
    is_air = (np.abs(np.diff(hu)) >= _NOISE_HU).sum(axis=1) > _NOISY_SHARE * hu.shape[1]
    return np.asarray(is_air & (inside == beyond).all(axis=1))
