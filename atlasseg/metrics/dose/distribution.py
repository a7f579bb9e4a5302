"""A dose on parallel planes at any gaps, and its value between their points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Image

# Positions are stored as rounded text, so a point on the grid's face may seem to lie beyond it.
_ROUNDING = 0.02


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
        """Trilinear, at LPS points of shape (n, 3). NaN for a point in none of the grid's voxels.

        The outer half of an edge voxel has that voxel's own value. A dose on the CT's planes thus
        covers a contour on the CT's last slice.
        """
        places = self.planes.grid.to_index(points_mm).T
        columns, rows, count = self.planes.grid.shape
        z = self.offsets_mm
        faces_mm = z[0] - (z[1] - z[0]) / 2, z[-1] + (z[-1] - z[-2]) / 2
        ends = (-0.5, columns - 0.5), (-0.5, rows - 0.5), faces_mm
        outside = np.zeros(len(points_mm), bool)
        for along, (first, last) in zip(places, ends, strict=True):
            outside |= (along < first - _ROUNDING) | (along > last + _ROUNDING)
        places[2] = np.interp(places[2], z, np.arange(count))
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
