"""How alike two patients are, once both are seen from a mean image.

Registration takes out their shapes. What still differs from the mean is how much fat they have,
their teeth, the contrast and the scanner, and atlases that share those lend better contours.
"""

import numpy as np

from atlasseg.imaging.arrays import Array, cosine
from atlasseg.imaging.resample import warp
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.registration.mean_shape import shape_grid
from atlasseg.registration.prepare import at_level

_STEPS_PER_GREY = 60
_UNSEEN = -128


def look_of(mean: WorkingScan, scan: WorkingScan, placement: Spline) -> Array:
    """How the scan's greys differ from the mean image's, in a byte for each coarse voxel."""
    grid = shape_grid(mean)
    own, reach = warp(at_level(scan.windowed, grid.spacing_mm), grid, placement)
    steps = _STEPS_PER_GREY * (own.voxels - at_level(mean.windowed, grid.spacing_mm).voxels)
    return np.where(reach.voxels, np.clip(np.round(steps), -127, 127), _UNSEEN).astype(np.int8)


def likeness(target: Array, atlas: Array) -> float:
    """The correlation of two looks over the target's scan. An atlas that is shorter loses by it."""
    seen = target != _UNSEEN
    ours, theirs = target * seen, atlas * (seen & (atlas != _UNSEEN))
    return cosine(ours.astype(np.float32).ravel(), theirs.astype(np.float32).ravel())
