"""What a contour's own shape gives away. Masks here are reoriented."""

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Ints
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask

_EDGES = (("right", "left"), ("front", "back"), ("lower", "upper"))


def edges_met(mask: Mask, scan: Grid) -> list[str]:
    """The edges of the scan that the mask touches."""
    corners = np.round(scan.to_index(mask.trimmed().grid.corners_mm))
    met = zip(corners.min(axis=0) <= 0, corners.max(axis=0) + 1 >= scan.shape, strict=True)
    return [
        name for pair, ends in zip(_EDGES, met, strict=True) for name in np.compress(ends, pair)
    ]


def skipped_slices(mask: Mask) -> Ints:
    """The empty slices between the first and the last."""
    used = np.flatnonzero(mask.voxels.any(axis=(0, 1)))
    return np.setdiff1d(np.arange(used[0], used[-1]), used)


def pieces(mask: Mask, *, corners: bool = True) -> list[Mask]:
    """The parts, largest first, each trimmed. With `corners`, a touch at a corner joins two."""
    labels, _ = ndimage.label(mask.voxels, np.ones((3, 3, 3)) if corners else None)
    found = [
        Mask(mask.grid.cropped(window), labels[window] == number)
        for number, window in enumerate(ndimage.find_objects(labels), start=1)
    ]
    return sorted(found, key=lambda piece: -piece.volume_cc)
