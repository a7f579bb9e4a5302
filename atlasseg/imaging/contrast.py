"""The grey scale on which two CTs are compared."""

import numpy as np

from atlasseg.imaging.volumes import Image

# Soft tissue gets more of the range than air or bone, and dental metal is no brighter than bone.
_KNOTS_HU = (-1000, -200, 200, 1200)
_KNOTS = (-1.0, -0.6, 0.9, 2.0)
_TABLE = np.interp(np.arange(_KNOTS_HU[0], _KNOTS_HU[-1] + 1), _KNOTS_HU, _KNOTS).astype(np.float32)

AIR = _KNOTS[0]


def windowed(ct: Image) -> Image:
    """Map HU to values from −1 to 2."""
    steps = np.clip(ct.voxels, _KNOTS_HU[0], _KNOTS_HU[-1]) - _KNOTS_HU[0]
    return Image(ct.grid, _TABLE[steps.astype(np.int16, copy=False)])
