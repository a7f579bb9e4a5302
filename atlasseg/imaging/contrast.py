"""The grey scales on which two CTs are compared."""

import numpy as np
from numpy.typing import ArrayLike

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Image

# Soft tissue gets more of the range than air or bone, and dental metal is no brighter than bone.
_KNOTS_HU = (-1000, -200, 200, 1200)
_KNOTS = (-1.0, -0.6, 0.9, 2.0)
_TABLE = np.interp(np.arange(_KNOTS_HU[0], _KNOTS_HU[-1] + 1), _KNOTS_HU, _KNOTS).astype(np.float32)

# Fat against gland against muscle, with little left for bone and air.
_SOFT_KNOTS_HU = (-1000, -150, 150, 1200)
_SOFT_KNOTS = (-1.6, -1.2, 1.8, 2.4)

AIR = _KNOTS[0]
SOFT_RANGE = _SOFT_KNOTS[0], _SOFT_KNOTS[-1]


def windowed(ct: Image) -> Image:
    """Map HU to values from −1 to 2."""
    steps = np.clip(ct.voxels, _KNOTS_HU[0], _KNOTS_HU[-1]) - _KNOTS_HU[0]
    return Image(ct.grid, _TABLE[steps.astype(np.int16, copy=False)])


def soft_windowed(ct: Image) -> Image:
    """Map HU to values within `SOFT_RANGE`."""
    return Image(ct.grid, np.interp(ct.voxels, _SOFT_KNOTS_HU, _SOFT_KNOTS).astype(np.float32))


def soft_scale_hu(hu: ArrayLike) -> Floats:
    """The soft window in units that are HU in soft tissue, and many HU in bone and air."""
    hu_per_unit = np.diff(_SOFT_KNOTS_HU)[1] / np.diff(_SOFT_KNOTS)[1]
    return np.asarray(hu_per_unit * np.interp(np.asarray(hu), _SOFT_KNOTS_HU, _SOFT_KNOTS))
