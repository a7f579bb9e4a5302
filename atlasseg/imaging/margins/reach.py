"""Finds the voxels that a margin reaches from the points of a surface.

A block of voxels is halved until it is wholly within the reach of one point, or of none. So the
time follows the area of the result's surface, and no map of distances is kept.
"""

import numpy as np

from atlasseg.imaging.arrays import Bools, Floats, Ints
from atlasseg.imaging.resample import between_voxels
from atlasseg.runtime.jit import kernel

# A centre that lies exactly on the margin is within it, however the grid's numbers were rounded.
_ROUNDING_MM = 1e-3
# Enough for halving each of three axes 20 times.
_MAX_DEPTH = 64
_LOOKS = 4


def reached(
    region: Bools, axes_mm: Floats, heights: Floats, surface: Floats, reach_mm: Floats
) -> Bools:
    """The region, and each centre that is within reach of a point of its `surface`.

    The columns of `axes_mm` are a step along each index, and `heights` says where each slice lies
    along the third. `reach_mm` has shape (3, 2): towards both ends of each axis of the world.
    Between these directions, the reach is an eighth of an ellipsoid.
    """
    heights_of_points = np.interp(surface[:, 2], np.arange(len(heights)), heights)
    points_mm = np.column_stack([surface[:, :2], heights_of_points]) @ axes_mm.T
    result = np.array(region, order="C")
    _reach(
        np.ascontiguousarray(region).view(np.uint8),
        np.array(axes_mm, order="C"),
        np.ascontiguousarray(np.linalg.inv(axes_mm)),
        np.array(heights, float),
        np.ascontiguousarray(points_mm),
        1 / (reach_mm + _ROUNDING_MM),
        _slack_mm(axes_mm, reach_mm),
        result,
    )
    return result


def _slack_mm(axes_mm: Floats, reach_mm: Floats) -> Floats:
    """On a tilted grid, a flat or thin margin can pass between the surface's points by so much."""
    half_mm = np.abs(axes_mm).sum(axis=1, keepdims=True) / 2
    is_tilted = (np.abs(axes_mm) > 1e-6).sum(axis=1, keepdims=True) > 1
    is_thin = (reach_mm < half_mm) & (reach_mm < reach_mm.max() / 2)
    return np.asarray(half_mm * (is_tilted & is_thin))


@kernel
def _reach(
    region: Ints,
    axes_mm: Floats,
    inverse: Floats,
    heights: Floats,
    points_mm: Floats,
    per_mm: Floats,
    slack_mm: Floats,
    result: Bools,
) -> None:
    # Each block has its first voxel, its end, and how many of the first points may reach it.
    blocks = np.zeros((_MAX_DEPTH, 7), np.int64)
    blocks[0, 3], blocks[0, 4], blocks[0, 5] = result.shape
    blocks[0, 6], waiting = len(points_mm), 1
    box_mm, has_slack = np.empty((3, 2)), slack_mm.any()
    while waiting:
        waiting -= 1
        block = blocks[waiting]
        if _is_full(result, block):
            continue
        longest = _measure(block, axes_mm, heights, box_mm)
        count = _sort_out(points_mm, block[6], box_mm, per_mm, slack_mm)
        if count < 0:
            result[block[0] : block[3], block[1] : block[4], block[2] : block[5]] = True
        elif count and longest >= 0:
            block[6] = count
            for n in range(7):
                blocks[waiting + 1, n] = block[n]
            middle = (block[longest] + block[longest + 3]) // 2
            block[longest + 3] = blocks[waiting + 1, longest] = middle
            waiting += 2
        elif count and has_slack:
            result[block[0], block[1], block[2]] = _is_seen(
                region, inverse, heights, points_mm[:count], box_mm[:, 0], per_mm, slack_mm
            )


@kernel
def _is_full(voxels: Bools, block: Ints) -> bool:
    for i in range(block[0], block[3]):
        for j in range(block[1], block[4]):
            for k in range(block[2], block[5]):
                if not voxels[i, j, k]:
                    return False
    return True


@kernel
def _measure(block: Ints, axes_mm: Floats, heights: Floats, box_mm: Floats) -> int:
    """Find the box round the block's centres. Gives its longest axis, or -1 for one voxel."""
    box_mm[:] = 0.0
    longest, longest_mm = -1, -1.0
    for axis in range(3):
        first, last = float(block[axis]), block[axis + 3] - 1.0
        if axis == 2:
            first, last = heights[block[2]], heights[block[5] - 1]
        length_mm = 0.0
        for way in range(3):
            start_mm, end_mm = first * axes_mm[way, axis], last * axes_mm[way, axis]
            box_mm[way, 0] += min(start_mm, end_mm)
            box_mm[way, 1] += max(start_mm, end_mm)
            length_mm += abs(end_mm - start_mm)
        if block[axis + 3] - block[axis] > 1 and length_mm > longest_mm:
            longest, longest_mm = axis, length_mm
    return longest


@kernel
def _sort_out(
    points_mm: Floats, count: int, box_mm: Floats, per_mm: Floats, slack_mm: Floats
) -> int:
    """Move the points that may reach the box to the front, and count them. -1 if one covers it."""
    kept = 0
    for n in range(count):
        nearest = farthest = 0.0
        for way in range(3):
            low_mm, high_mm = box_mm[way, 0] - points_mm[n, way], box_mm[way, 1] - points_mm[n, way]
            below, above = -(high_mm + slack_mm[way, 0]), low_mm - slack_mm[way, 1]
            nearest += max(below * per_mm[way, 0], above * per_mm[way, 1], 0.0) ** 2
            farthest += max(-low_mm * per_mm[way, 0], high_mm * per_mm[way, 1]) ** 2
        if farthest <= 1:
            return -1
        if nearest <= 1:
            for way in range(3):
                points_mm[n, way], points_mm[kept, way] = points_mm[kept, way], points_mm[n, way]
            kept += 1
    return kept


@kernel
def _is_seen(
    region: Ints,
    inverse: Floats,
    heights: Floats,
    points_mm: Floats,
    centre_mm: Floats,
    per_mm: Floats,
    slack_mm: Floats,
) -> bool:
    """Whether a centre meets the region when it looks along a thin margin, past some point."""
    way_mm, at_mm = np.empty(3), np.empty(3)
    for n in range(len(points_mm)):
        share = 0.0
        for way in range(3):
            mm = centre_mm[way] - points_mm[n, way]
            way_mm[way] = 0.0 if -slack_mm[way, 0] <= mm <= slack_mm[way, 1] else mm
            share += (way_mm[way] * per_mm[way, int(mm > 0)]) ** 2
        if not share:
            continue
        length_mm = np.sqrt(way_mm[0] ** 2 + way_mm[1] ** 2 + way_mm[2] ** 2)
        for look in range(_LOOKS):
            scale = min(1 + look * slack_mm.max() / length_mm, 1 / np.sqrt(share))
            for way in range(3):
                at_mm[way] = centre_mm[way] - scale * way_mm[way]
            if _holds(region, inverse, heights, at_mm):
                return True
    return False


@kernel
def _holds(region: Ints, inverse: Floats, heights: Floats, point_mm: Floats) -> bool:
    """Whether the point is on the inner side of the half-way surface."""
    i = j = height = 0.0
    for way in range(3):
        i += inverse[0, way] * point_mm[way]
        j += inverse[1, way] * point_mm[way]
        height += inverse[2, way] * point_mm[way]
    width, depth, _ = region.shape
    if not (0 <= i <= width - 1 and 0 <= j <= depth - 1 and heights[0] <= height < heights[-1]):
        return False
    below = np.searchsorted(heights, height, side="right") - 1
    k = below + (height - heights[below]) / (heights[below + 1] - heights[below])
    x, y, z = np.float32(i), np.float32(j), np.float32(k)
    return bool(between_voxels(region.reshape(-1), region.shape, x, y, z) >= 0.5)
