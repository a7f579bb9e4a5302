"""A contour in both its forms: voxels, and a region on each of the scan's planes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.drawing import draw_slice
from atlasseg.imaging.planes.filling import loops_on_planes
from atlasseg.imaging.planes.outlines import Loop
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask

# Half the width of the widest slit that is only a keyhole's channel, or a cut, after rounding.
_SLIT_MM = 0.075
_MOST = 0.8


@dataclass(frozen=True, eq=False)
class Outlined:
    """`contours_mm` are its polygons, if it came from a structure set."""

    mask: Mask
    contours_mm: Sequence[Floats] = ()

    def on(self, stack: Stack, box: Grid) -> "Slices":
        """Within a window of the stack's grid that has all its slices."""
        loops = None
        if self.contours_mm:
            corner = np.round(stack.grid.to_index(box.corners_mm[0])[:2])
            stored = loops_on_planes(self.contours_mm, stack)
            loops = {k: [loop - corner for loop in each] for k, each in stored.items()}
        return Slices(resample_mask(self.mask, box), stack, loops)


@dataclass(frozen=True, eq=False)
class Slices:
    """A contour slice by slice. Without stored `loops`, it gets those that we would write."""

    mask: Mask
    stack: Stack
    loops: Mapping[int, Sequence[Loop]] | None
    _regions: dict[int, BaseGeometry] = field(default_factory=dict)

    @cached_property
    def used(self) -> set[int]:
        """The slices of the planes that it is drawn on."""
        if self.loops is not None:
            return set(self.loops)
        used = np.flatnonzero(self.mask.voxels.any(axis=(0, 1)))
        return set(np.intersect1d(used, self.stack.slices).tolist())

    @cached_property
    def may_be_traced(self) -> bool:
        """Whether most points lie on lines through or between pixels, as a traced mask's do."""
        if not self.loops:
            return True
        halves = 2 * np.concatenate([loop for loops in self.loops.values() for loop in loops])
        off_mm = np.abs(halves - np.round(halves)) / 2 * self.mask.grid.spacing_mm[:2]
        return bool((off_mm.min(axis=1) < _SLIT_MM).mean() > _MOST)

    def region(self, k: int) -> BaseGeometry:
        """In millimetres from the first voxel, to the patient's left and back."""
        if k not in self._regions:
            pixels, pixel_mm = self.mask.voxels[..., k], self.mask.grid.spacing_mm[:2]
            loops = draw_slice(pixels, "nested") if self.loops is None else self.loops.get(k, ())
            self._regions[k] = _region([loop * pixel_mm for loop in loops])
        return self._regions[k]

    def slopes(self, k: int, points_mm: Floats) -> Floats:
        """How far the outline draws in at these points of it, for each millimetre upwards."""
        below = max((each for each in self.used if each < k), default=k)
        above = min((each for each in self.used if each > k), default=k)
        lower_mm, upper_mm = (_outside_mm(points_mm, self.region(e)) for e in (below, above))
        height_mm = max(above - below, 1) * float(self.mask.grid.spacing_mm[2])
        return (upper_mm - lower_mm) / height_mm


def _outside_mm(points_mm: Floats, area: BaseGeometry) -> Floats:
    """Each point's distance from the outline, which is negative inside it."""
    distances_mm = np.nan_to_num(shapely.distance(shapely.points(points_mm), lines_of(area)))
    return np.where(shapely.contains_xy(area, *points_mm.T), -distances_mm, distances_mm)


def _region(loops_mm: Sequence[Loop]) -> BaseGeometry:
    """What lies inside an odd number of loops. A hole is a hole, however it was stored."""
    polygons = [shapely.Polygon(loop) for loop in loops_mm]
    if len(polygons) == 1 and polygons[0].is_valid and _is_plain(polygons[0]):
        return polygons[0]
    whole: BaseGeometry = shapely.Polygon()
    for polygon in polygons:
        whole ^= _area_of(shapely.make_valid(polygon))
    return whole.buffer(_SLIT_MM, join_style="mitre").buffer(-_SLIT_MM, join_style="mitre")


def _is_plain(polygon: shapely.Polygon) -> bool:
    """Whether it is too nearly convex to hold a keyhole, which saves most slices the closing."""
    return bool(polygon.length < 1.02 * polygon.convex_hull.length)


def _area_of(geometry: BaseGeometry) -> BaseGeometry:
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon([part for part in parts if part.area > 0])


def lines_of(area: BaseGeometry) -> BaseGeometry:
    """All its outlines, of which an empty region has none."""
    return shapely.MultiLineString() if area.is_empty else area.boundary
