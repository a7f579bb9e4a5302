"""Added path length (Vaassen et al., 2020): how much outline an editor would have to draw."""

import shapely
from shapely.geometry.base import BaseGeometry

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.planes.outlines import trace
from atlasseg.imaging.volumes import Mask


def added_path_length_mm(auto: Mask, reference: Mask, tolerance_mm: float) -> float:
    """The reference's axial outlines outside a band round the automatic ones, on one axial grid.

    A missed slice adds its whole perimeter. A surplus slice adds nothing.
    """
    pixel_mm = reference.grid.spacing_mm[:2]
    total = 0.0
    for k in range(reference.grid.shape[2]):
        if reference.voxels[..., k].any():
            ours, theirs = (_lines(mask.voxels[..., k], pixel_mm) for mask in (auto, reference))
            total += beyond(theirs, ours, tolerance_mm).length
    return total


def beyond(lines: BaseGeometry, others: BaseGeometry, tolerance_mm: float) -> BaseGeometry:
    """The parts of some lines that are further than the tolerance from the others."""
    return lines.difference(others.buffer(tolerance_mm + 1e-4))


def _lines(pixels: Bools, pixel_mm: Floats) -> shapely.MultiLineString:
    rings = [shapely.LinearRing(loop * pixel_mm) for piece in trace(pixels) for loop in piece]
    return shapely.MultiLineString(rings)
