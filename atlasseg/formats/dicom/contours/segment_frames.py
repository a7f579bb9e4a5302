"""Where the frames of a segmentation lie: on a CT's planes, or on a stack of their own."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from atlasseg.formats.dicom.ct.planes import Plane
from atlasseg.formats.limits import check_grid, check_shape
from atlasseg.imaging.arrays import Floats, Ints
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask

# In voxels: how far from a CT's pixel a frame's may be stored and still be that pixel.
_ON_VOXEL = 0.21
_SAME_PLANE_MM = 0.05
# A gap of over this many usual ones is where empty frames were left out.
_LEFT_OUT_RATIO = 1.5
# Equal gaps in a row are those of thicker slices, up to this width.
_THICKEST_SLICE_MM = 10.0


def frame_grid(frame: Plane) -> Grid:
    """A frame's pixels, as a grid of one slice."""
    affine = translation(frame.origin_mm)
    affine[:3, :3] = np.column_stack([*frame.steps_mm, frame.normal])
    return Grid((*frame.shape, 1), affine)


def plane_corners(stack: Stack) -> Ints:
    """The grid's voxel nearest to each plane's first pixel, from which a tilt has shifted it."""
    return np.column_stack([np.round(stack.origins[:, :2]).astype(int), stack.slices])


def lie_on(frames: Sequence[Plane], stack: Stack, spacing_mm: float | None) -> bool:
    """Whether each frame's pixels are those of a plane, in whatever order they are stored."""
    first = frames[0]
    steps = first.steps_mm @ stack.grid.inverse[:3, :3].T
    whole = np.round(steps)
    if whole[:, 2].any() or (np.abs(whole).sum(axis=1) != 1).any():
        return False
    offsets = np.array([_from_nearest_plane(frame.origin_mm, stack)[1] for frame in frames])
    offsets[:, :2] -= np.round(offsets[:, :2])
    drift = np.abs(steps - whole).T @ first.shape
    if max(np.abs(offsets).max(), drift.max()) > _ON_VOXEL:
        return False
    # Thick frames on every second plane stand for the planes between them too.
    gaps_mm = np.diff(_origins_mm(frames) @ first.normal)
    slab_mm = min([spacing_mm or first.thickness_mm, *gaps_mm])
    ct_mm = max([*stack.gaps_mm, *([] if spacing_mm else stack.thicknesses_mm)], default=slab_mm)
    return bool(slab_mm <= _LEFT_OUT_RATIO * ct_mm)


def _from_nearest_plane(point_mm: Floats, stack: Stack) -> tuple[int, Floats]:
    """The plane, and the point's offset in voxels from its first pixel."""
    offsets = stack.grid.to_index(point_mm) - stack.origins
    plane = int(np.abs(offsets[:, 2]).argmin())
    return plane, offsets[plane]


def own_stack(frames: Sequence[Plane], spacing_mm: float | None, images: int, path: Path) -> Stack:
    """The frames' planes, and the empty ones between. `images` counts the CT's, if it is known."""
    first, origins_mm = frames[0], _origins_mm(frames)
    if len(origins_mm) not in (1, images):
        origins_mm = _with_empty_planes(origins_mm, first, spacing_mm, path)
    thickness_mm = spacing_mm or first.thickness_mm
    stack = Stack.of_planes(first.shape, first.steps_mm, origins_mm, thickness_mm)
    # Each segment's frames may be cropped to a place of their own.
    corners_mm = np.concatenate([frame_grid(frame).corners_mm for frame in frames])
    corners = np.round(stack.grid.to_index(corners_mm))
    grid = stack.grid.extended_round(stack.grid.to_world(corners))
    check_grid(grid, path)
    return Stack(grid, grid.to_index(origins_mm), stack.is_regular, stack.thicknesses_mm)


def _origins_mm(frames: Sequence[Plane]) -> Floats:
    """One for each plane that has a frame, in order along the normal."""
    origins_mm, normal = np.array([frame.origin_mm for frame in frames]), frames[0].normal
    origins_mm = origins_mm[np.argsort(origins_mm @ normal, kind="stable")]
    return origins_mm[np.diff(origins_mm @ normal, prepend=-np.inf) > _SAME_PLANE_MM]


def _with_empty_planes(
    origins_mm: Floats, first: Plane, spacing_mm: float | None, path: Path
) -> Floats:
    gaps_mm = np.diff(origins_mm @ first.normal)
    if spacing_mm and _are_multiples(gaps_mm, spacing_mm):
        counts = np.round(gaps_mm / spacing_mm)
    else:
        # With no spacing stated, the gaps that recur are those between neighbouring slices.
        same = np.abs(np.diff(gaps_mm)) < 2 * _SAME_PLANE_MM
        recurs = (np.append(same, False) | np.append(False, same)) & (gaps_mm <= _THICKEST_SLICE_MM)
        usual_mm = np.median(gaps_mm[recurs]) if recurs.any() else first.thickness_mm
        left_out = ~recurs & (gaps_mm > _LEFT_OUT_RATIO * usual_mm)
        counts = np.where(left_out, np.round(gaps_mm / usual_mm), 1)
    check_shape((*first.shape, int(counts.sum()) + 1), path)
    runs = [
        np.linspace(lower, upper, int(count), endpoint=False)
        for (lower, upper), count in zip(pairwise(origins_mm), counts, strict=True)
    ]
    return np.concatenate([*runs, origins_mm[-1:]])


def _are_multiples(gaps_mm: Floats, spacing_mm: float) -> bool:
    steps = gaps_mm / spacing_mm
    return bool(np.round(steps).all() and np.abs(steps - np.round(steps)).max() <= _ON_VOXEL)


def stacked(layers: Sequence[Mask], stack: Stack) -> Mask:
    """Parts of frames that lie on the planes, as one mask, which may overhang the grid's sides."""
    corners, moved = plane_corners(stack), []
    for layer in layers:
        plane, offset = _from_nearest_plane(layer.grid.corners_mm[0], stack)
        to_grid = translation(corners[plane] + [*np.round(offset[:2]), 0])
        to_grid[:2, :2] = np.round((stack.grid.inverse @ layer.grid.affine)[:2, :2])
        moved.append(Mask(Grid(layer.grid.shape, stack.grid.affine @ to_grid), layer.voxels))
    grid = stack.grid.extended_round(np.concatenate([layer.grid.corners_mm for layer in moved]))
    voxels = np.zeros(grid.shape, dtype=bool, order="F")
    for layer in moved:
        window = grid.window_round(layer.grid.corners_mm)
        voxels[window] |= resample_mask(layer, grid.cropped(window)).voxels
    return Mask(grid, voxels)
