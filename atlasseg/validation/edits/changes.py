"""Finds the edits between our contour and the approved one, and measures them on the outlines.

On each plane, what only one of the two encloses falls into patches. Another system's rounding
leaves patches that are thin, and its tracing of our voxels leaves patches with no voxel centre in
them. Any other patch is an edit.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from atlasseg.anatomy.spelling import Side
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.planes.stack import Stack
from atlasseg.metrics.path_length import beyond
from atlasseg.metrics.scores import PATH_TOLERANCE_MM
from atlasseg.validation.edits.outlines import Outlined, Slices, lines_of, region

# Rounding to 0.1 mm moves a point by up to 0.07 mm.
_ROUNDING_MM = 0.1
# Other points along the same outline cut its corners by less than this.
LEAST_EDIT_MM = 0.4
# Two outlines round the same voxel centres are never further apart than this, in pixels.
_RETRACED = 0.75
_STEP_MM = 0.5
_TOUCH_MM = 1e-3
_SIDEWAYS: dict[Side | None, tuple[str, str]] = {
    "left": ("medial", "lateral"),
    "right": ("lateral", "medial"),
    None: ("right", "left"),
}


@dataclass
class Changes:
    """`added_cc` and `removed_cc` are by direction. `z_mm` are the edited slices."""

    outline_mm: float = 0.0
    replaced_mm: float = 0.0
    added_path_mm: float = 0.0
    added_slices: int = 0
    surplus_slices: int = 0
    z_mm: list[float] = field(default_factory=list)
    added_cc: dict[str, float] = field(default_factory=dict)
    removed_cc: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Plane:
    """Both regions on one plane, and the patches between them that are edits."""

    ours: BaseGeometry
    theirs: BaseGeometry
    added: list[shapely.Polygon]
    removed: list[shapely.Polygon]

    def redrawn(self, tolerance_mm: float, *, ours: bool) -> BaseGeometry:
        """What borders an edit of one side's outline, and is not near the other's."""
        first, second = (self.ours, self.theirs) if ours else (self.theirs, self.ours)
        edits = shapely.union_all(
            shapely.buffer([*self.added, *self.removed], _TOUCH_MM, quad_segs=1)
        )
        return beyond(lines_of(first).intersection(edits), lines_of(second), tolerance_mm)


def changes(ours: Outlined, theirs: Outlined, stack: Stack, side: Side | None) -> Changes:
    """The stack's axes must run left, back and up. One of the two contours may be empty."""
    drawn = [each.mask.grid.padded(1).corners_mm for each in (ours, theirs)]
    *in_plane, _ = stack.grid.window_round(np.concatenate(drawn))
    box = stack.grid.cropped((*in_plane, slice(0, stack.grid.shape[2])))
    first, second = ours.on(stack, box), theirs.on(stack, box)
    our_slices, their_slices = first.used(stack), second.used(stack)
    found, slabs_mm = Changes(), _slabs_mm(stack)
    centre_mm = box.to_index((theirs if ours.mask.is_empty else ours).mask.centre_mm())
    for k in sorted(our_slices | their_slices):
        plane = _plane(first, second, k)
        found.outline_mm += plane.ours.length
        if not (plane.added or plane.removed):
            continue
        found.z_mm.append(round(float(box.to_world([*centre_mm[:2], k])[2]), 2))
        found.added_path_mm += plane.redrawn(PATH_TOLERANCE_MM, ours=False).length
        found.replaced_mm += plane.redrawn(_ROUNDING_MM, ours=True).length
        found.added_slices += k not in our_slices
        found.surplus_slices += k not in their_slices
        if not (our_slices and their_slices):
            continue
        for patches, totals_cc, others in (
            (plane.added, found.added_cc, our_slices),
            (plane.removed, found.removed_cc, their_slices),
        ):
            end = "top" if k > max(others) else "bottom" if k < min(others) else ""
            for patch in patches:
                middle = centre_mm[:2] * box.spacing_mm[:2]
                shares = {end: 1.0} if end else _directions(patch, plane, middle, side)
                for name, share in shares.items():
                    volume_cc = share * patch.area * slabs_mm[k] / 1000
                    totals_cc[name] = totals_cc.get(name, 0.0) + volume_cc
    return found


def _slabs_mm(stack: Stack) -> dict[int, float]:
    """The thickness that each plane stands for, by its slice."""
    steps = np.gradient(stack.heights) if len(stack.heights) > 1 else np.ones(1)
    return dict(zip(stack.slices.tolist(), steps * stack.grid.spacing_mm[2], strict=True))


def _plane(first: Slices, second: Slices, k: int) -> _Plane:
    pixel_mm = first.mask.grid.spacing_mm[:2]
    flipped_mm = np.argwhere(first.mask.voxels[..., k] ^ second.mask.voxels[..., k]) * pixel_mm
    ours, is_mask = region(first.loops_mm(k)), second.loops is None
    if is_mask and not len(flipped_mm):
        return _Plane(ours, ours, [], [])
    theirs = region(second.loops_mm(k))
    lines = lines_of(ours), lines_of(theirs)
    sure_mm = max(PATH_TOLERANCE_MM, _RETRACED * float(pixel_mm.max()) * second.may_be_traced)
    if not len(flipped_mm) and shapely.hausdorff_distance(*lines) <= sure_mm:
        return _Plane(ours, theirs, [], [])
    # A mask has no rounding. Points that all lie on our outline are only other points of it.
    is_resampled = not is_mask and _reach_mm(theirs, lines[0]) <= _ROUNDING_MM
    least_mm = 0.0 if is_mask else PATH_TOLERANCE_MM if is_resampled else LEAST_EDIT_MM

    def edits(difference: BaseGeometry) -> Iterator[shapely.Polygon]:
        parts = shapely.get_parts(difference)
        for patch in parts[shapely.area(parts) > _ROUNDING_MM**2]:
            has_centre = shapely.intersects_xy(patch, *flipped_mm.T).any()
            is_wide = patch.area > patch.length * _ROUNDING_MM / 2
            if has_centre or (is_wide and not is_mask):
                width_mm = max(_reach_mm(patch, each) for each in lines)
                if width_mm > (least_mm if has_centre else sure_mm):
                    yield patch

    return _Plane(ours, theirs, [*edits(theirs - ours)], [*edits(ours - theirs)])


def _reach_mm(area: BaseGeometry, lines: BaseGeometry) -> float:
    """How far its furthest vertex is from the lines."""
    if lines.is_empty or area.is_empty:
        return np.inf
    return float(shapely.distance(shapely.points(shapely.get_coordinates(area)), lines).max())


def _directions(
    patch: shapely.Polygon, plane: _Plane, centre_mm: Floats, side: Side | None
) -> dict[str, float]:
    """A patch's shares, by the way that our outline faces where it was moved.

    An island or a new hole has moved none, and goes by its place in the organ.
    """
    ring = shapely.get_coordinates(patch.exterior.segmentize(_STEP_MM))
    middles, steps = (ring[1:] + ring[:-1]) / 2, np.diff(ring, axis=0)
    is_ours = np.asarray(shapely.dwithin(shapely.points(middles), lines_of(plane.ours), _TOUCH_MM))
    if is_ours.all() or not is_ours.any():
        facing, weights = shapely.get_coordinates(patch.centroid) - centre_mm, np.ones(1)
    else:
        middles, normals = middles[is_ours], steps[is_ours, ::-1] * [1, -1]
        is_inward = np.asarray(shapely.contains_xy(plane.ours, *(middles + _TOUCH_MM * normals).T))
        facing = np.where(is_inward[:, None], -normals, normals)
        moved_mm = shapely.distance(shapely.points(middles), lines_of(plane.theirs))
        weights = np.hypot(*normals.T) * (np.nan_to_num(moved_mm) + _TOUCH_MM)
    shares: dict[str, float] = defaultdict(float)
    for (x, y), weight in zip(facing.tolist(), (weights / weights.sum()).tolist(), strict=True):
        shares[_SIDEWAYS[side][x > 0] if abs(x) > abs(y) else ("front", "back")[y > 0]] += weight
    return shares
