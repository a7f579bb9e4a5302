"""Voxels that know where they are."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.grid import Grid, Window, bounding_window

AIR_HU = -1000


@dataclass(frozen=True, eq=False)
class Volume:
    """An array whose three axes are its grid's."""

    grid: Grid
    voxels: Array

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise ValueError(f"voxels must have shape {self.grid.shape}, got {self.voxels.shape}")

    def cropped(self, window: Window) -> Self:
        """A copy of the window, so that the whole can be freed."""
        return type(self)(self.grid.cropped(window), self.voxels[window].copy())

    def reoriented(self) -> Self:
        """The same voxels, reordered so that the axes run left, posterior and superior."""
        order = self.grid.lps_order()
        voxels, affine = self.voxels.transpose(order), self.grid.affine[:, [*order, 3]]
        for axis in range(3):
            if affine[axis, axis] < 0:
                voxels = np.flip(voxels, axis)
                affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
                affine[:, axis] *= -1
        return type(self)(Grid(voxels.shape, affine), voxels)


@dataclass(frozen=True, eq=False)
class Image(Volume):
    """A quantity that may be interpolated: HU, a similarity or a probability."""


@dataclass(frozen=True, eq=False)
class Mask(Volume):
    """A region. All beyond the grid is outside it, so a mask can be kept cropped."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.voxels.dtype != np.bool_:
            raise ValueError(f"a mask's voxels must be bool, got {self.voxels.dtype}")

    @property
    def is_empty(self) -> bool:
        return not self.voxels.any()

    @property
    def volume_cc(self) -> float:
        return int(np.count_nonzero(self.voxels)) * self.grid.voxel_cc

    @property
    def length_mm(self) -> float:
        """From the first slice to the last, along the grid's third axis."""
        used = np.flatnonzero(self.voxels.any(axis=(0, 1)))
        return float((np.ptp(used) + 1) * self.grid.spacing_mm[2]) if used.size else 0.0

    def points_mm(self) -> Floats:
        """The centres of the voxels inside, with shape (n, 3)."""
        return self.grid.to_world(np.argwhere(self.voxels))

    def centre_mm(self) -> Floats:
        return np.asarray(self.points_mm().mean(axis=0))

    def trimmed(self) -> "Mask":
        """The same region on the smallest window that holds it."""
        return self.cropped(bounding_window(self.voxels))

    def softened(self, rim: int = 1) -> Image:
        """The region as ones and zeros, with a rim of zeros for interpolation to end in."""
        return Image(self.grid.padded(rim), np.pad(self.voxels, rim).view(np.uint8))
