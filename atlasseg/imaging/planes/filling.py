"""Fills the closed contours of one ROI into a mask, and notes all that did not simply fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from atlasseg.imaging.arrays import Array, Bools, Floats
from atlasseg.imaging.cases import Structure
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.planes.outlines import Loop, fill
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Mask

# In slices: how far from a plane a contour may be stored and still be on it.
_ON_PLANE = 0.2
_SAME_PLANE_MM = 0.1
# A contour between the planes stands for a slab no thicker than this, or than a slice.
_MAX_SLAB_MM = 5.0
# In pixels. The two sides of the thinnest wall that we draw are further apart than this.
_SAME_LOOP = 0.29
# Two specks that lie far apart are small, but their box is not.
_MAX_FINE_VOXELS = 2e7
_TURN = np.array([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]])


def fill_roi(name: str, contours_mm: Sequence[Floats], stack: Stack, *, xor: bool) -> Structure:
    """Each slice of the grid takes the nearest plane's contours, filled by the even-odd rule."""
    # Rounding keeps a vertex that is meant to be on a voxel centre from landing beside it.
    contours = [np.round(stack.grid.to_index(points), 6) for points in contours_mm]
    if any(np.ptp(points[:, 2]) > 2 * _ON_PLANE for points in contours):
        return Structure(name, None, "its contours are not parallel to the CT's slices")
    stored = _by_height(contours, stack)
    layers = {height: _without_repeats(loops) for height, loops in stored.items()}
    mask = _filled(layers, stack)
    if mask.is_empty:
        return Structure(name, None, "its contours enclose no voxel centre of the CT")
    repeats = len(contours) - sum(map(len, layers.values()))
    overlaps = 0 if xor else sum(map(_overlap_partly, layers.values()))
    strays = sum(0 < h < stack.heights[-1] and h not in stack.heights for h in layers)
    lost_cc = _volume_outside_cc(layers, stack.grid)
    skipped = _skipped_planes(mask, stack)
    notes = {
        f"{skipped} slices between its first and last are empty": skipped,
        f"{repeats} contours are stored twice; each was used once": repeats,
        f"contours partly overlap on {overlaps} slices; what they share is outside": overlaps,
        f"{strays} contour planes lie between the CT's; slices took the nearest": strays,
        f"{lost_cc:.2g} cm³ lies outside the CT and was cut off": lost_cc > 0.005,
    }
    return Structure(name, mask, notices=tuple(note for note, holds in notes.items() if holds))


def loops_on_planes(contours_mm: Sequence[Floats], stack: Stack) -> dict[int, list[Loop]]:
    """The loops that `fill_roi` fills on each plane's slice of the grid, in its pixels."""
    layers = _by_height([stack.grid.to_index(points) for points in contours_mm], stack)
    heights = np.union1d(list(layers), _planes_in_force(np.array(list(layers)), stack))
    nearest = {int(k): heights[np.abs(heights - k).argmin()] for k in stack.slices}
    return {k: _without_repeats(layers[h]) for k, h in nearest.items() if h in layers}


def fill_finely(contours_mm: Sequence[Floats], stack: Stack, step_mm: float) -> Mask:
    """What `fill_roi` fills, on pixels of about `step_mm`. Uneven slices are split as finely."""
    contours = [np.round(stack.grid.to_index(points), 6) for points in contours_mm]
    box_mm = np.ptp(np.concatenate(contours), axis=0)[:2] * stack.grid.spacing_mm[:2]
    step_mm = max(step_mm, np.sqrt(box_mm.prod() * stack.grid.shape[2] / _MAX_FINE_VOXELS))
    grid = _askew(stack.grid, step_mm, np.concatenate(contours_mm))
    to_fine = grid.inverse @ stack.grid.affine
    layers = {
        height: _with_a_pixel(
            [loop @ to_fine[:2, :2].T + to_fine[:2, 3] for loop in _without_repeats(loops)]
        )
        for height, loops in _by_height(contours, stack).items()
    }
    mask = _filled(layers, replace(stack, grid=grid))
    if stack.is_regular or not np.isin(list(layers), stack.heights).all():
        return mask
    # A slab ends half-way to the next plane, which need not be where a slice of the grid does.
    padded, parts = mask.softened(), int(np.ceil(grid.spacing_mm[2] / step_mm))
    first = round(float(grid.to_index(padded.grid.corners_mm[0])[2]))
    places = (np.arange(padded.grid.shape[2] * parts) + 0.5) / parts - 0.5
    nearest = stack.slices[np.abs(stack.heights - first - places[:, None]).argmin(axis=1)]
    voxels = padded.voxels.take(nearest - first, axis=2, mode="clip") > 0
    thinner = translation([0, 0, places[0]]) @ np.diag([1, 1, 1 / parts, 1])
    return Mask(Grid(voxels.shape, padded.grid.affine @ thinner), voxels).trimmed()


def _with_a_pixel(loops: list[Loop]) -> list[Loop]:
    """A plane's only loop, however small, says that the organ reaches that plane."""
    if len(loops) > 1 or shapely.Polygon(loops[0]).area >= 1:
        return loops
    return [loops[0].mean(axis=0) + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2]


def _askew(grid: Grid, step_mm: float, points_mm: Floats) -> Grid:
    """The grid's slices, with pixels that hold these points of it.

    They are turned, since a straight edge along a row would be rounded one way all along it.
    """
    turn = np.eye(4)
    turn[:2, :2] = _TURN * step_mm / grid.spacing_mm[:2, None]
    corners_mm = grid.cropped(grid.window_round(points_mm)).padded(1).corners_mm
    places = Grid(grid.shape, grid.affine @ turn).to_index(corners_mm)[:, :2]
    lower = np.floor(places.min(axis=0))
    shape = *np.ceil(places.max(axis=0) - lower), grid.shape[2]
    return Grid(shape, grid.affine @ turn @ translation([*lower, 0]))


def _skipped_planes(mask: Mask, stack: Stack) -> int:
    first = round(float(stack.grid.to_index(mask.grid.corners_mm[0])[2]))
    empty = first + np.flatnonzero(~mask.voxels.any(axis=(0, 1)))
    return int(np.isin(stack.slices, empty).sum())


def _by_height(contours: Sequence[Floats], stack: Stack) -> dict[float, list[Loop]]:
    """The contours' own planes. Of those near a plane of the CT, the nearest is moved onto it."""
    layers: dict[float, list[Loop]] = {}
    current = -np.inf
    for points in sorted(contours, key=lambda points: points[:, 2].mean()):
        height = float(points[:, 2].mean())
        if (height - current) * stack.grid.spacing_mm[2] > _SAME_PLANE_MM:
            current = height
        layers.setdefault(current, []).append(points[:, :2])
    own = np.array(list(layers))
    for plane in stack.heights:
        nearest = float(own[np.abs(own - plane).argmin()])
        if abs(nearest - plane) <= _ON_PLANE and nearest in layers:
            layers[float(plane)] = layers.pop(nearest)
    return dict(sorted(layers.items()))


def _without_repeats(loops: list[Loop]) -> list[Loop]:
    """The even-odd rule would erase a loop that is stored twice."""
    if len(loops) == 1:
        return loops
    rings = np.array([shapely.LinearRing(loop) for loop in loops])
    bounds = shapely.bounds(rings)
    return [
        loop
        for n, loop in enumerate(loops)
        if not any(
            shapely.hausdorff_distance(rings[n], earlier) < _SAME_LOOP
            for earlier in rings[:n][np.abs(bounds[:n] - bounds[n]).max(axis=1) < _SAME_LOOP]
        )
    ]


def _polygons(loops: list[Loop]) -> Array:
    return np.asarray(shapely.make_valid([shapely.Polygon(loop) for loop in loops]))


def _overlap_partly(loops: list[Loop]) -> bool:
    """Whether two loops share a pixel's area while neither holds the other, or nearly cancel."""
    if len(loops) == 1:
        return False
    polygons = _polygons(loops)
    pairs = shapely.STRtree(polygons).query(polygons)
    both = polygons[pairs[:, pairs[0] < pairs[1]]]
    shared, (smaller, larger) = (
        shapely.area(shapely.intersection(*both)),
        np.sort(shapely.area(both), 0),
    )
    wall = (larger - shared) / np.maximum(shapely.length(both).min(axis=0), 1)
    return bool(((shared > 1) & ((shared < smaller - 1) | (wall < _SAME_LOOP))).any())


def _volume_outside_cc(layers: dict[float, list[Loop]], grid: Grid) -> float:
    far = np.array(grid.shape) - 0.5
    pixels = 0.0
    for height, loops in layers.items():
        points = np.concatenate(loops)
        within = -0.5 <= height <= far[2]
        if within and points.min() >= -0.5 and (points <= far[:2]).all():
            continue
        region = shapely.Polygon()
        for polygon in _polygons(loops):
            region = region.symmetric_difference(polygon.buffer(0))
        pixels += (region.difference(shapely.box(-0.5, -0.5, *far[:2])) if within else region).area
    return pixels * grid.voxel_cc


def _filled(layers: dict[float, list[Loop]], stack: Stack) -> Mask:
    points = np.concatenate([loop for loops in layers.values() for loop in loops])
    last = np.array(stack.grid.shape[:2]) - 1
    lower = np.clip(np.floor(points.min(axis=0)), 0, last).astype(int)
    upper = np.clip(np.ceil(points.max(axis=0)), 0, last).astype(int) + 1
    grid = stack.grid.cropped((*map(slice, lower, upper), slice(0, stack.grid.shape[2])))
    heights = np.union1d(list(layers), _planes_in_force(np.array(list(layers)), stack))
    voxels = np.zeros(grid.shape, dtype=bool)
    for k in range(grid.shape[2]):
        if loops := layers.get(heights[np.abs(heights - k).argmin()]):
            voxels[..., k] = fill((loop - lower for loop in loops), grid.shape)
    return Mask(grid, voxels).trimmed()


def _planes_in_force(drawn: Floats, stack: Stack) -> Floats:
    """The CT's planes, less those inside the slab of a contour that lies between them."""
    pitch = np.median(np.diff(drawn)) if len(drawn) > 1 else 1.0
    slab = np.clip(pitch, 1.0, max(_MAX_SLAB_MM / stack.grid.spacing_mm[2], 1.0))
    offsets = stack.heights[:, None] - np.setdiff1d(drawn, stack.heights)
    covered: Bools = ((offsets > -slab / 2) & (offsets <= slab / 2)).any(axis=1)
    return stack.heights[~covered]
