"""A CT reduced to what contouring looks at."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Image, Mask


@dataclass(frozen=True, eq=False)
class WorkingScan:
    """`grid` is the reoriented grid of the slices that show the patient.

    `windowed` and `hu` are the working image, on a coarser grid parallel to it. `cut_mm` are the
    points at which the field of view cuts the patient, and `stack` has a DICOM series' true planes.
    `sharp` has the HU at about 1 mm, if the CT's pixels are fine enough to show the small organs.
    """

    grid: Grid
    body: Mask
    windowed: Image
    hu: Image
    metal_mm: Floats
    cut_mm: Floats
    stack: Stack | None
    sharp: Image | None = None

    @property
    def sharpest(self) -> Image:
        """The HU in as much detail as has been kept."""
        return self.sharp or self.hu

    def without_sharp(self) -> "WorkingScan":
        """Without its largest part, which only the steps from the refinement on look at."""
        return replace(self, sharp=None)

    def mirrored(self) -> "WorkingScan":
        """With left and right exchanged. It serves only as an atlas, so it needs no planes."""
        flip = np.array([-1, 1, 1])
        return WorkingScan(
            self.grid.mirrored(),
            self.body.mirrored(),
            self.windowed.mirrored(),
            self.hu.mirrored(),
            self.metal_mm * flip,
            self.cut_mm * flip,
            None,
            self.sharp and self.sharp.mirrored(),
        )


# One CT, as prepared at each voxel size.
Scans: TypeAlias = Mapping[float, WorkingScan]
