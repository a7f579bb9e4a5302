"""Gives a mask a margin, on the true planes of its scan."""

from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.grid import Grid, bounding_window
from atlasseg.imaging.margins.margin import Margin
from atlasseg.imaging.margins.reach import reached
from atlasseg.imaging.margins.surface import surface_points
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask


def with_margin(mask: Mask, margin: Margin, scan: Stack) -> Mask:
    """The mask grown where the margin is positive, and then shrunk where it is negative.

    Where the scan's edge cuts the result, that goes on for one voxel beyond it. The edge is no
    surface of the mask, which does not shrink away from it.
    """
    heights = scan.slices.astype(float) if scan.is_regular else scan.heights
    planes = _Planes(scan.grid, heights)
    reach_mm = np.reshape(margin, (3, 2))
    if (reach_mm > 0).any():
        mask = _grown(mask, np.maximum(reach_mm, 0.0), planes.padded())
    if (reach_mm < 0).any():
        # To move the left side inwards is to grow the outside to the right.
        mask = _shrunk(mask, np.maximum(-reach_mm[:, ::-1], 0.0), planes)
    return mask.reoriented()


@dataclass(frozen=True, eq=False)
class _Planes:
    """A grid, and where the scan's planes lie along its third axis."""

    grid: Grid
    heights: Floats

    def padded(self) -> "_Planes":
        """With one more plane at each end, and one more pixel on each side."""
        heights = np.concatenate([[-1], self.heights, [self.grid.shape[2]]])
        return _Planes(self.grid.padded(1), heights + 1)

    def near(self, mask: Mask, reach_mm: float) -> "_Planes":
        """The part that is within reach of the mask, with room for its surface."""
        reach = reach_mm * np.linalg.norm(self.grid.inverse[:3, :3], axis=1) + 2
        reach[2] += 2 * np.diff(self.heights).max(initial=1) - 2
        corners_mm = mask.trimmed().grid.corners_mm
        window = self.grid.window_round(corners_mm, reach * self.grid.spacing_mm)
        heights = self.heights - window[2].start
        grid = self.grid.cropped(window)
        return _Planes(grid, heights[(heights >= -0.5) & (heights < grid.shape[2] - 0.5)])

    def voxels_of(self, mask: Mask) -> Bools:
        """One slice for each plane."""
        slices = np.floor(self.heights + 0.5).astype(int)
        return np.ascontiguousarray(resample_mask(mask, self.grid).voxels[..., slices])

    def mask_of(self, voxels: Bools) -> Mask:
        """Each slice of the grid takes its nearest plane."""
        slices = np.arange(self.grid.shape[2])[:, None]
        return Mask(self.grid, voxels[..., np.abs(self.heights - slices).argmin(axis=1)]).trimmed()

    def reached(self, voxels: Bools, surface: Floats, reach_mm: Floats) -> Bools:
        return reached(voxels, self.grid.affine[:3, :3], self.heights, surface, reach_mm)


def _grown(mask: Mask, reach_mm: Floats, planes: _Planes) -> Mask:
    planes = planes.near(mask, reach_mm.max())
    voxels = planes.voxels_of(mask)
    window = bounding_window(voxels, 1)
    surface = surface_points(voxels[window]) + [part.start for part in window]
    return planes.mask_of(planes.reached(voxels, surface, reach_mm))


def _shrunk(mask: Mask, reach_mm: Floats, planes: _Planes) -> Mask:
    planes = planes.near(mask, 0.0)
    outside = ~planes.voxels_of(mask)
    return planes.mask_of(~planes.reached(outside, surface_points(outside), reach_mm))
