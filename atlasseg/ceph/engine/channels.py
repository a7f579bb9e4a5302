"""The integral images that Haar features are read from.

Beside the grey value there are two band-passes and the edges in eight directions. All are divided
by the local contrast, so that a faint lip counts as much as a tooth.
"""

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Array, Floats
from atlasseg.runtime.jit import kernel

_DIRECTIONS = 8
_PLAIN = 3
CHANNELS = _PLAIN + _DIRECTIONS
# Pixels this near to a frame's edge are filtered from too few neighbours.
MARGIN = 6

_CONTRAST_WINDOW = 25
_BAND_WINDOWS = (7, 21)
_NOISE = 0.004


def integrals(grey: Floats) -> Array:
    """Shape (channels, height + 1, width + 1): the sums above and left of each pixel corner."""
    across, down, slope = np.zeros((3, *grey.shape), np.float32)
    _differentiate(grey, across, down, slope)
    contrast = ndimage.uniform_filter(slope, _CONTRAST_WINDOW)
    near, far = (ndimage.uniform_filter(grey, window) for window in _BAND_WINDOWS)
    out = np.zeros((CHANNELS, grey.shape[0] + 1, grey.shape[1] + 1), np.int32)
    _integrate(grey, across, down, slope, contrast, near, far, out)
    return out


@kernel
def _differentiate(grey: Floats, across: Floats, down: Floats, slope: Floats) -> None:
    """By Sobel's stencils."""
    eighth = np.float32(0.125)
    for y in range(1, grey.shape[0] - 1):
        above, here, below = grey[y - 1], grey[y], grey[y + 1]
        for x in range(grey.shape[1] - 2):
            left = above[x] + here[x] + here[x] + below[x]
            right = above[x + 2] + here[x + 2] + here[x + 2] + below[x + 2]
            upper = above[x] + above[x + 1] + above[x + 1] + above[x + 2]
            lower = below[x] + below[x + 1] + below[x + 1] + below[x + 2]
            dx, dy = (right - left) * eighth, (lower - upper) * eighth
            across[y, x + 1], down[y, x + 1] = dx, dy
            slope[y, x + 1] = np.sqrt(dx * dx + dy * dy)


@kernel
def _integrate(
    grey: Floats,
    across: Floats,
    down: Floats,
    slope: Floats,
    contrast: Floats,
    near: Floats,
    far: Floats,
    out: Array,
) -> None:
    single = np.float32
    width = grey.shape[1]
    gain = np.empty(width, single)
    row = np.empty((CHANNELS, width), single)
    for y in range(grey.shape[0]):
        for x in range(width):
            gain[x] = single(1) / (contrast[y, x] + single(_NOISE))
            fine = (grey[y, x] - near[y, x]) * gain[x]
            broad = (near[y, x] - far[y, x]) * gain[x]
            row[0, x] = single(255) * grey[y, x]
            row[1, x] = single(127) + single(127) * fine / (abs(fine) + single(1))
            row[2, x] = single(127) + single(127) * broad / (abs(broad) + single(2))
        for n in range(_DIRECTIONS):
            angle = 2 * np.pi * n / _DIRECTIONS
            cos, sin = single(np.cos(angle)), single(np.sin(angle))
            for x in range(width):
                # A lobe that falls to zero at the next direction.
                lobe = across[y, x] * cos + down[y, x] * sin - single(0.7) * slope[y, x]
                row[_PLAIN + n, x] = min(max(single(300) * lobe * gain[x], single(0)), single(255))
        for channel in range(CHANNELS):
            total = np.int32(0)
            for x in range(width):
                total += np.int32(row[channel, x])
                out[channel, y + 1, x + 1] = out[channel, y, x + 1] + total
