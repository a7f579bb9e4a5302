"""What the corrector sees of one organ on one scan."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.contrast import windowed
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import local_mean
from atlasseg.imaging.volumes import Image

_CORE_SHARE = 0.8
_CLAIMED = 0.03
# The band reaches further from a thick organ than from a thin one.
_REACH_SHARE, _MIN_REACH_MM, _MAX_REACH_MM = 0.5, 2.0, 9.0


@dataclass(frozen=True, eq=False)
class View:
    """Four images on one reoriented grid.

    `expected` is the best atlases' mean working image. `weighted` is the vote in which each atlas
    counts by its local similarity, and `vote` the plain one.
    """

    hu: Image
    expected: Image
    weighted: Image
    vote: Image

    @property
    def grid(self) -> Grid:
        """That of every image."""
        return self.hu.grid

    @cached_property
    def grey(self) -> Floats:
        """The scan in the soft window."""
        return windowed(self.hu, "soft").voxels

    @cached_property
    def calm(self) -> Floats:
        """The same without most of its noise."""
        return self.blurred(self.grey, 1.0)

    def blurred(self, values: Floats, sigma_mm: float) -> Floats:
        """The local mean of any values on this grid."""
        return local_mean(Image(self.grid, values), np.full(3, sigma_mm)).voxels

    @cached_property
    def surprise(self) -> Floats:
        """How much brighter the scan is than the atlases."""
        return np.asarray(windowed(self.hu).voxels - self.expected.voxels)

    @cached_property
    def own_grey(self) -> float:
        """The usual grey value of this patient's organ, going by the voxels that are surely in."""
        weighted = self.weighted.voxels
        return float(np.median(self.grey[weighted >= _CORE_SHARE * weighted.max()]))

    @cached_property
    def outside_mm(self) -> Floats:
        """The distance from the vote's edge, which is negative inside."""
        weighted, spacing_mm = self.weighted.voxels, self.grid.spacing_mm
        count = max(round(float(weighted.sum())), 1)
        inside = weighted >= np.partition(weighted, -count, axis=None)[-count]
        to_inside, to_outside = (
            ndimage.distance_transform_edt(each, spacing_mm) for each in (~inside, inside)
        )
        return np.asarray(to_inside - to_outside, np.float32)

    @cached_property
    def band(self) -> Bools:
        """The voxels that may be organ: those near its edge, or that some atlas claims."""
        reach_mm = min(-_REACH_SHARE * self.outside_mm.min() + _MIN_REACH_MM, _MAX_REACH_MM)
        return np.asarray((self.outside_mm < reach_mm) | (self.vote.voxels > _CLAIMED))
