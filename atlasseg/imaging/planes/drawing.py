"""Cuts a mask into contours that a planning system can edit. No voxel centre changes side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import shapely

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.planes.outlines import Loop, trace
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.planes.straightening import straightened
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask

Holes: TypeAlias = Literal["keyhole", "nested"]

# In pixels. Channels and cuts run between the rows of centres and between the vertices.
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
    # With a rim, so that only the scan's own edges cut an outline short.
    window = stack.grid.window_round(mask.grid.padded(1).corners_mm, stack.grid.spacing_mm)
    box = resample_mask(mask, stack.grid.cropped((*window[:2], slice(0, stack.grid.shape[2]))))
    contours = []
    for plane, (k, height) in enumerate(zip(stack.slices, stack.heights, strict=True)):
        for loop in draw_slice(box.voxels[..., k], holes):
            indices = np.column_stack([loop, np.full(len(loop), height)])
            contours.append(Contour(plane, box.grid.to_world(indices)))
    return contours


def draw_slice(pixels: Bools, holes: Holes) -> Iterator[Loop]:
    """The smoothed outlines of one slice, in pixels, none with over `MAX_POINTS` points."""
    for piece in trace(pixels):
        outer, *inner = (straightened(loop, pixels.shape) for loop in piece)
        for part in _within_limit(shapely.Polygon(outer, inner)):
            rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(part)]
            yield from rings if holes == "nested" else [_keyhole(rings[0], rings[1:])]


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
        rows = np.ceil(hole[:, 1].min()), np.floor(hole[:, 1].max())
        j = np.clip(np.round(hole[hole[:, 0].argmin(), 1]), *rows) + _CHANNEL_OFFSET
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
