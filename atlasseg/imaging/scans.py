"""A CT reduced to what contouring looks at."""

from dataclasses import dataclass

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Image, Mask


@dataclass(frozen=True, eq=False)
class WorkingScan:
    """`grid` is the reoriented grid of the slices that show the patient.

    `windowed` and `hu` are the working image, on a coarser grid parallel to it. `cut_mm` are the
    points at which the field of view cuts the patient, and `stack` has a DICOM series' true planes.
    """

    grid: Grid
    body: Mask
    windowed: Image
    hu: Image
    metal_mm: Floats
    cut_mm: Floats
    stack: Stack | None
