"""A dose on parallel planes at any gaps, and its value between their points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Image

# Positions are stored as rounded text, so a point on the grid's face may seem to lie beyond it.
_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class Dose:
    """A dose distribution in Gy.

    Attributes:
        planes: The values. Its grid's third axis is a step of 1 mm along the planes' normal.
        offsets_mm: Where each plane truly lies on that axis, in rising order.
        name: That of its file.
        is_whole_plan: False for the dose of a beam or a fraction, which no constraint is for.
        notices: What a reader of its figures must know.
    """

    planes: Image
    offsets_mm: Floats
    name: str = ""
    is_whole_plan: bool = True
    notices: tuple[str, ...] = ()

    @cached_property
    def peak_gy(self) -> float:
        """The highest dose anywhere."""
        return float(self.planes.voxels.max())

    def at(self, points_mm: Floats) -> Floats:
        """Trilinear, at LPS points of shape (n, 3). NaN beyond the outermost points of the grid."""
        places = self.planes.grid.to_index(points_mm).T
        columns, rows, count = self.planes.grid.shape
        ends = (0, columns - 1), (0, rows - 1), (self.offsets_mm[0], self.offsets_mm[-1])
        outside = np.zeros(len(points_mm), bool)
        for along, (first, last) in zip(places, ends, strict=True):
            outside |= (along < first - _ROUNDING) | (along > last + _ROUNDING)
        places[2] = np.interp(places[2], self.offsets_mm, np.arange(count))
        gy = ndimage.map_coordinates(self.planes.voxels, places, float, order=1, mode="nearest")
        return np.where(outside, np.nan, gy)

    def points_above(self, gy: float, corners_mm: Floats) -> tuple[Floats, Floats]:
        """The grid's own points that have more than `gy`, in a box; and their doses."""
        corners = self.planes.grid.to_index(corners_mm)
        corners[:, 2] = np.interp(corners[:, 2], self.offsets_mm, np.arange(len(self.offsets_mm)))
        first, last = np.maximum(np.floor([corners.min(0), corners.max(0)]), 0).astype(int)
        box = self.planes.voxels[tuple(map(slice, first, last + 1))]
        is_above = box > gy
        indices = np.argwhere(is_above) + first
        places = np.column_stack([indices[:, :2], self.offsets_mm[indices[:, 2]]])
        return self.planes.grid.to_world(places), box[is_above]
