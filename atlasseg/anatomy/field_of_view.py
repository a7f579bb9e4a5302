"""Finds where a scan's field of view cuts through the patient.

No value tells the padding beyond the field from air, but the cut has a shape that no skin has. A
field is convex and the same on every slice, so its edge is a wall: tissue that stays on the outline
of all that the scan shows, slice after slice.
"""

import numpy as np
from scipy import ndimage
from skimage.morphology import convex_hull_image

from atlasseg.anatomy.body import TISSUE_HU
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Image

# Resampling frays a wall by this much.
_WALL_MM = 2.0
# Skin curves away from a straight line at least as fast as a circle of this radius does.
_FLATTEST_SKIN_MM = 150.0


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
    columns, slices = np.nonzero(wall)
    return ct.grid.to_world(np.column_stack([np.argwhere(rim)[columns], slices]))
