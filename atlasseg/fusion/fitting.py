"""The geometry of one organ against another. All masks are on one reoriented lattice."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.graph import MCP_Geometric
from skimage.morphology import convex_hull_image

from atlasseg.imaging.arrays import Bools
from atlasseg.imaging.resample import resample, resample_mask
from atlasseg.imaging.volumes import Image, Mask

# A step where no atlas has the organ costs this many times one where all have.
_UNVOTED_COST = 50.0
_BRIDGE_RADIUS_MM = 1.2
_CORNERS = np.ones((3, 3, 3), bool)


def without(mask: Mask, other: Mask) -> Mask:
    """The mask less the other."""
    return Mask(mask.grid, mask.voxels & ~resample_mask(other, mask.grid).voxels)


def without_holes(mask: Mask, vote: Image) -> Mask:
    """With each slice's holes filled, but for those that most of the atlases have too."""
    in_slice = ndimage.generate_binary_structure(2, 1)[..., None]
    holes = ndimage.binary_fill_holes(mask.voxels, in_slice) & ~mask.voxels
    return Mask(mask.grid, mask.voxels | (holes & (resample(vote, mask.grid).voxels >= 0.5)))


def beyond(mask: Mask, host: Mask, *, by_slice: bool) -> Mask:
    """What lies outside the host's outline. If `by_slice`, only on the slices that the host has.

    The outline is convex on each slice, since some clinics cut the lens out of the eye.
    """
    drawn = host.voxels.any(axis=(0, 1))
    filled = np.full(host.grid.shape, False)
    for k in np.flatnonzero(drawn):
        filled[..., k] = convex_hull_image(host.voxels[..., k], offset_coordinates=True)
    outside = without(mask, Mask(host.grid, filled)).voxels
    if by_slice:
        first = round(float(host.grid.to_index(mask.grid.corners_mm[0])[2]))
        outside &= np.isin(np.arange(mask.grid.shape[2]) + first, np.flatnonzero(drawn))
    return Mask(mask.grid, outside)


def gap_mm(first: Mask, second: Mask) -> float:
    """Between the faces of the two nearest voxels, so zero if they touch."""
    ours, theirs = first.points_mm(), second.points_mm()
    distances_mm, nearest = KDTree(theirs).query(ours)
    n = int(np.argmin(distances_mm))
    steps = np.abs(
        first.grid.to_index(ours[n]) - first.grid.to_index(theirs[np.asarray(nearest)[n]])
    )
    return float(np.linalg.norm(np.maximum(steps.round() - 1, 0) * first.grid.spacing_mm))


def bridge(mask: Mask, vote: Image, ends: Sequence[Mask], longest_mm: float) -> Mask:
    """What joins the mask's pieces to each other and to the `ends`, along the atlases' votes.

    A piece or an end that is further off than `longest_mm` stays apart.
    """
    boxes = mask.grid, vote.grid, *(end.grid for end in ends if gap_mm(mask, end) <= longest_mm)
    grid = mask.grid.extended_round(np.concatenate([box.corners_mm for box in boxes]))
    own = resample_mask(mask, grid).voxels
    costs = 1 / np.maximum(resample(vote, grid, fill=0).voxels, 1 / _UNVOTED_COST)
    labels, count = ndimage.label(own, _CORNERS)
    parts = sorted((labels == n + 1 for n in range(count)), key=np.count_nonzero, reverse=True)
    others = [resample_mask(end, grid).voxels for end in ends]
    joined = parts[0]
    for goal in *parts[1:], *others:
        if goal.any() and gap_mm(Mask(grid, joined), Mask(grid, goal)) <= longest_mm:
            path = _cheapest_path(Image(grid, costs), joined, goal)
            joined = joined | _widened(Mask(grid, path))
            joined |= own & goal
    return Mask(grid, joined & ~own & ~np.any([np.zeros_like(own), *others], axis=0))


def _cheapest_path(costs: Image, start: Bools, goal: Bools) -> Bools:
    """The voxels between two regions; none if they touch."""
    path = np.zeros_like(start)
    if not (ndimage.binary_dilation(start, _CORNERS) & goal).any():
        search = MCP_Geometric(costs.voxels.astype(float), sampling=tuple(costs.grid.spacing_mm))
        goals = np.argwhere(goal)
        totals, _ = search.find_costs(np.argwhere(start), goals, find_all_ends=False)
        route = search.traceback(goals[np.argmin(totals[goal])])
        path[tuple(np.transpose(route))] = True
    return path & ~start & ~goal


def _widened(path: Mask) -> Bools:
    """A line of single voxels would be lost when its outline is drawn."""
    if path.is_empty:
        return path.voxels
    return np.asarray(
        ndimage.distance_transform_edt(~path.voxels, path.grid.spacing_mm) <= _BRIDGE_RADIUS_MM
    )
