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
from atlasseg.validation.edits.outlines import Outlined, Slices, lines_of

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
    our_slices, their_slices = first.used, second.used
    found, slabs_mm = Changes(), _slabs_mm(stack)
    centre = box.to_index((theirs if ours.mask.is_empty else ours).mask.centre_mm())[:2]
    axis_mm = centre * box.spacing_mm[:2]
    for k in sorted(our_slices | their_slices):
        plane = _plane(first, second, k)
        found.outline_mm += plane.ours.length
        if not (plane.added or plane.removed):
            continue
        found.z_mm.append(round(float(box.to_world([*centre, k])[2]), 2))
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
            level = "top" if k > max(others) else "bottom" if k < min(others) else "middle"
            for patch in patches:
                shares = {level: 1.0}
                if k in others:
                    facing, weights = _facing(patch, first, k, plane.theirs, axis_mm)
                    shares = _directions(facing, weights, side)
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
    ours, is_mask = first.region(k), second.loops is None
    if is_mask and not len(flipped_mm):
        return _Plane(ours, ours, [], [])
    theirs = second.region(k)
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


def _facing(
    patch: shapely.Polygon, ours: Slices, k: int, theirs: BaseGeometry, axis_mm: Floats
) -> tuple[Floats, Floats]:
    """The ways that our surface faces along a patch, and how much was moved at each.

    An island or a new hole has moved none of it, and goes by its place in the organ.
    """
    rings = [shapely.get_coordinates(e) for e in shapely.get_rings(patch.segmentize(_STEP_MM))]
    steps = np.concatenate([np.diff(ring, axis=0) for ring in rings])
    middles = np.concatenate([ring[:-1] for ring in rings]) + steps / 2
    own, lengths_mm = ours.region(k), np.hypot(*steps.T)
    is_ours = np.asarray(shapely.dwithin(shapely.points(middles), lines_of(own), _TOUCH_MM))
    if is_ours.all() or not is_ours.any():
        x, y = shapely.get_coordinates(patch.centroid)[0] - axis_mm
        return np.array([[x, y, 0]]), np.ones(1)
    middles, lengths_mm = middles[is_ours], lengths_mm[is_ours]
    normals = steps[is_ours, ::-1] * [1, -1] / np.maximum(lengths_mm, _TOUCH_MM)[:, None]
    normals[shapely.contains_xy(own, *(middles + _TOUCH_MM * normals).T)] *= -1
    moved_mm = np.nan_to_num(shapely.distance(shapely.points(middles), lines_of(theirs)))
    return np.column_stack([normals, ours.slopes(k, middles)]), lengths_mm * (moved_mm + _TOUCH_MM)


def _directions(facing: Floats, weights: Floats, side: Side | None) -> dict[str, float]:
    """Each direction's share of the weights. A vector goes by its longest component."""
    names = _SIDEWAYS[side], ("front", "back"), ("bottom", "top")
    shares: dict[str, float] = defaultdict(float)
    for vector, weight in zip(facing, (weights / weights.sum()).tolist(), strict=True):
        axis = int(np.abs(vector).argmax())
        shares[names[axis][int(vector[axis] > 0)]] += weight
    return shares
