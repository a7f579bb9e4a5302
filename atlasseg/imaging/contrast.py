"""The grey scales on which two CTs are compared."""

from functools import cache
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from atlasseg.imaging.arrays import Floats, Ints
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.jit import kernel

GreyWindow: TypeAlias = Literal["wide", "soft", "bone"]

# Each is linear between its knots: the HU, and the values that they become.
_KNOTS: dict[GreyWindow, tuple[tuple[int, ...], tuple[float, ...]]] = {
    # Soft tissue gets more of the range than air or bone, and metal is no brighter than bone.
    "wide": ((-1000, -200, 200, 1200), (-1.0, -0.6, 0.9, 2.0)),
    # Fat against gland against muscle, with little left for bone and air.
    "soft": ((-1000, -150, 150, 1200), (-1.6, -1.2, 1.8, 2.4)),
    # Marrow against cortex against enamel.
    "bone": ((-1000, 0, 1000, 2000), (-0.6, 0.0, 2.0, 2.6)),
}

AIR = _KNOTS["wide"][1][0]
SOFT_RANGE = _KNOTS["soft"][1][0], _KNOTS["soft"][1][-1]


def windowed(ct: Image, window: GreyWindow = "wide") -> Image:
    """Map HU to a range of about 3. The wide window runs from −1 to 2."""
    least, *_, most = _KNOTS[window][0]
    hu = ct.voxels if ct.voxels.dtype == np.int16 else np.floor(np.clip(ct.voxels, least, most))
    values = _looked_up(np.ascontiguousarray(hu, np.int16).reshape(-1), least, _table(window))
    return Image(ct.grid, values.reshape(ct.grid.shape))


@kernel
def _looked_up(hu: Ints, least: int, table: Floats) -> Floats:
    values = np.empty(hu.size, np.float32)
    for i in range(hu.size):
        values[i] = table[np.uint32(min(max(hu[i] - least, 0), table.size - 1))]
    return values


@cache
def _table(window: GreyWindow) -> Floats:
    hu, values = _KNOTS[window]
    return np.asarray(np.interp(np.arange(hu[0], hu[-1] + 1), hu, values), np.float32)


def soft_scale_hu(hu: ArrayLike) -> Floats:
    """The soft window in units that are HU in soft tissue, and many HU in bone and air."""
    knots_hu, values = _KNOTS["soft"]
    hu_per_unit = np.diff(knots_hu)[1] / np.diff(values)[1]
    return np.asarray(hu_per_unit * np.interp(np.asarray(hu), knots_hu, values))
