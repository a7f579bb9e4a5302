"""What the scan's own grey values say of an organ, given where the atlases put it.

One patient's parotid is as dark as fat and another's as bright as muscle, so no atlas can say what
this one looks like. The voxels that the atlases are sure of can.
"""

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from atlasseg.imaging.arrays import Floats, Ints
from atlasseg.imaging.contrast import SOFT_RANGE, windowed
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.volumes import Image

# In soft tissue a bin is 4 HU wide.
_BINS = 101
_BIN_SIGMA = 3.0
# Voxels with less support than this are too far off to show what borders the organ.
_NEAR = 0.02
# These bound the evidence of a rare grey value, and the atlases' certainty.
_DENSITY_FLOOR = 5e-4
_SUPPORT_FLOOR = 1e-3


def grey_log_odds(hu: Image, share: Image) -> Floats:
    """How much likelier each voxel's value is in the organ than beside it, as a logarithm."""
    near = hu.cropped(hu.grid.window_round(share.grid.corners_mm, 2 * hu.grid.spacing_mm))
    grey = rescale(windowed(near, "soft"), share.grid).voxels
    bins = np.interp(grey, SOFT_RANGE, (0, _BINS - 1)).astype(np.int32)
    band = share.voxels > _NEAR
    # Squares leave out the doubtful rim, which holds both tissues.
    inside, outside = (
        _density(bins[band], weights**2) for weights in (share.voxels[band], 1 - share.voxels[band])
    )
    return np.asarray(np.log(inside / outside)[bins], np.float32)


def _density(bins: Ints, weights: Floats) -> Floats:
    counts = np.bincount(bins, weights, _BINS).astype(float)
    smooth = ndimage.gaussian_filter1d(counts, _BIN_SIGMA)
    return np.asarray(smooth / max(smooth.sum(), 1e-12) + _DENSITY_FLOOR)


def tilted(support: Image, log_odds: Floats) -> Image:
    """The support with this evidence added. A voxel that had none still has none."""
    odds = logit(np.clip(support.voxels, _SUPPORT_FLOOR, 1 - _SUPPORT_FLOOR)) + log_odds
    return Image(support.grid, np.where(support.voxels > 0, expit(odds), 0))
