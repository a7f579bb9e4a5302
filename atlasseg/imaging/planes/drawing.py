"""Cuts a mask into contours that a planning system can edit. No voxel centre changes side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import shapely
from scipy import ndimage

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.planes.outlines import Loop, trace
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask

Holes: TypeAlias = Literal["keyhole", "nested"]

# In pixels. A vertex slides along the edge between an inside and an outside centre, and stops 0.15
# short of both. The outline then passes no centre closer than 0.106, which thinning cannot bridge.
_SLIDE = 0.35
_THINNING = 0.09
_SMOOTHING_VERTICES = 2.0
# Channels and cuts run between the rows of centres and between the vertices.
_CHANNEL_OFFSET = 0.05
_CUT_OFFSET = 0.47
# At 39 bytes a point, a contour stays within the 16-bit length that some readers have.
MAX_POINTS = 1600


@dataclass(frozen=True, eq=False)
class Contour:
    """One closed outline, with shape (n, 3), and the number of its plane in the stack."""

    plane: int
    points_mm: Floats


def draw(mask: Mask, stack: Stack, holes: Holes) -> list[Contour]:
    """The outlines of a mask on the stack's true planes."""
    voxels = resample_mask(mask, stack.grid).voxels
    contours = []
    for plane, (k, height) in enumerate(zip(stack.slices, stack.heights, strict=True)):
        for loop in draw_slice(voxels[..., k], holes):
            indices = np.column_stack([loop, np.full(len(loop), height)])
            contours.append(Contour(plane, stack.grid.to_world(indices)))
    return contours


def draw_slice(pixels: Bools, holes: Holes) -> Iterator[Loop]:
    """The smoothed outlines of one slice, in pixels, none with over `MAX_POINTS` points."""
    edges = -0.5, np.array(pixels.shape) - 0.5
    for piece in trace(pixels):
        outer, *inner = (_thinned(np.clip(_smoothed(loop), *edges)) for loop in piece)
        for part in _within_limit(shapely.Polygon(outer, inner)):
            rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(part)]
            yield from rings if holes == "nested" else [_keyhole(rings[0], rings[1:])]


def _smoothed(loop: Loop) -> Loop:
    if len(loop) < 6 * _SMOOTHING_VERTICES:
        return loop
    blurred = ndimage.gaussian_filter1d(loop, _SMOOTHING_VERTICES, axis=0, mode="wrap")
    # Adding back the blurred remainder undoes the shrinking that a blur causes.
    aim = blurred + ndimage.gaussian_filter1d(loop - blurred, _SMOOTHING_VERTICES, 0, mode="wrap")
    normal = (np.roll(aim, -1, axis=0) - np.roll(aim, 1, axis=0))[:, ::-1] * [1, -1]
    free = loop % 1 != 0
    with np.errstate(divide="ignore", invalid="ignore"):
        slide = np.nan_to_num(((aim - loop) * normal).sum(axis=1) / normal[free])
    return np.asarray(loop + free * np.clip(slide, -_SLIDE, _SLIDE)[:, None])


def _thinned(loop: Loop) -> Loop:
    # As an open line, so that every dropped point is within the tolerance of what is kept.
    line = shapely.LineString(np.concatenate([loop, loop[:1]]))
    return np.asarray(
        shapely.get_coordinates(line.simplify(_THINNING, preserve_topology=False))[:-1]
    )


def _within_limit(polygon: shapely.Polygon) -> Iterator[shapely.Polygon]:
    """The polygon, cut into abutting parts if it has too many points for one contour."""
    if shapely.count_coordinates(polygon) + 3 * len(polygon.interiors) <= MAX_POINTS:
        yield polygon
        return
    bounds = np.reshape(polygon.bounds, (2, 2))
    axis = np.ptp(bounds, axis=0).argmax()
    for end in 0, 1:
        half = bounds + np.array([[-1], [1]])
        half[end, axis] = np.floor(bounds[:, axis].mean()) + _CUT_OFFSET
        for part in shapely.get_parts(polygon.intersection(shapely.box(*half.ravel()))):
            # A sliver this small holds no centre.
            if part.area > 0.01:
                yield from _within_limit(part)


def _keyhole(outer: Loop, holes: Sequence[Loop]) -> Loop:
    """One loop that reaches each hole by a channel of no width, along the first axis."""
    for hole in sorted(holes, key=lambda loop: loop[:, 0].min()):
        crossed = hole[hole[:, 1] % 1 == 0]
        j = crossed[crossed[:, 0].argmin(), 1] if len(crossed) else np.round(hole[:, 1].mean())
        j += _CHANNEL_OFFSET
        inside = _opened_at(hole, j, beyond=np.inf)
        outer = np.concatenate([_opened_at(outer, j, beyond=inside[0, 0]), inside])
    return outer


def _opened_at(loop: Loop, j: float, beyond: float) -> Loop:
    """The loop from and back to a point on the line j: the last before `beyond`, or the first."""
    following = np.roll(loop, -1, axis=0)
    edges = np.flatnonzero((loop[:, 1] < j) != (following[:, 1] < j))
    start, run = loop[edges], following[edges] - loop[edges]
    i = start[:, 0] + (j - start[:, 1]) * run[:, 0] / run[:, 1]
    best = i.argmin() if np.isinf(beyond) else np.where(i < beyond, i, -np.inf).argmax()
    door = np.array([[i[best], j]])
    return np.concatenate([door, np.roll(loop, -edges[best] - 1, axis=0), door])
