"""Organs that run down the neck, whose contours stop wherever each clinician chose.

All grids here are reoriented, so slice 0 is the lowest.
"""

import numpy as np
from scipy import ndimage

from atlasseg.fusion.labels import ABSTAIN, FULL, PropagatedLabels
from atlasseg.imaging.arrays import Bools, Floats, Ints
from atlasseg.imaging.grid import Window
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Image, Mask

# From one slice to the next the axis may lean by this much, which allows a sharply flexed neck.
_MAX_SLOPE = 1.5
# A section with less than this share of the usual area is a break, unless it is near the top end.
_MIN_AREA_SHARE = 0.3
_TAPER_MM = 10.0


def down_to_reach(labels: PropagatedLabels, reach: float) -> PropagatedLabels:
    """The labels down to where the longest `reach` of the atlases end."""
    drawn = np.array([((m >= FULL // 2) & (m != ABSTAIN)).any(axis=(0, 1)) for m in labels.shares])
    ends = np.sort(drawn[drawn.any(axis=1)].argmax(axis=1))
    return (
        labels.from_slice(int(ends[int(np.ceil(reach * len(ends))) - 1])) if len(ends) else labels
    )


def unbroken(fused: Mask, vote: Image, above: Mask | None) -> tuple[Mask, Mask]:
    """One piece with a section on every slice, up to the organ `above`; and what that added.

    `fused` must not be empty.
    """
    voxels, spacing_mm = fused.voxels.copy(), fused.grid.spacing_mm
    areas = voxels.sum(axis=(0, 1))
    bottom, top = np.flatnonzero(areas)[[0, -1]]
    usual = float(np.median(areas[areas > 0]))
    axis = _axis(vote.voxels[..., bottom : top + 1] + voxels[..., bottom : top + 1], spacing_mm)
    least = np.full(len(axis), _MIN_AREA_SHARE * usual)
    least[-int(_TAPER_MM / spacing_mm[2]) - 1 :] = 1
    for k, centre in enumerate(axis, bottom):
        pieces, _ = ndimage.label(voxels[..., k])
        if not voxels[*centre, k] or (pieces == pieces[*centre]).sum() < least[k - bottom]:
            voxels[..., k] |= _disc(voxels.shape, centre, usual, spacing_mm)
        if k > bottom:
            _link(voxels, axis[k - bottom - 1], centre, k)
    pieces, _ = ndimage.label(voxels)
    tube = Mask(fused.grid, pieces == pieces[*axis[0], bottom])
    if above:
        tube = _joined(tube, axis[-1], int(top), usual, above)
    return tube, Mask(tube.grid, tube.voxels & ~resample_mask(fused, tube.grid).voxels)


def _axis(support: Floats, spacing_mm: Floats) -> Ints:
    """The (i, j) on each slice of the path through the most support, by dynamic programming."""
    reach = np.ceil(_MAX_SLOPE * spacing_mm[2] / spacing_mm[:2]).astype(int)
    # The blur only tips a plateau towards its middle.
    gain = support + 0.1 * ndimage.gaussian_filter(support, (*(3 / spacing_mm[:2]), 0))
    for k in range(1, gain.shape[2]):
        gain[..., k] += ndimage.maximum_filter(gain[..., k - 1], 2 * reach + 1)
    path = [np.array(np.unravel_index(gain[..., -1].argmax(), gain.shape[:2]))]
    for k in range(gain.shape[2] - 2, -1, -1):
        first = np.maximum(path[-1] - reach, 0)
        near = gain[..., k][_span(first, path[-1] + reach)]
        path.append(first + np.unravel_index(near.argmax(), near.shape))
    return np.array(path[::-1])


def _span(first: Ints, last: Ints) -> Window:
    """The rectangle with these two corners."""
    return tuple(map(slice, np.minimum(first, last), np.maximum(first, last) + 1))


def _disc(shape: tuple[int, ...], centre: Floats | Ints, area: float, spacing_mm: Floats) -> Bools:
    i, j = np.indices(shape[:2], sparse=True)
    squares_mm2 = ((i - centre[0]) * spacing_mm[0]) ** 2 + ((j - centre[1]) * spacing_mm[1]) ** 2
    return np.asarray(squares_mm2 <= area * spacing_mm[0] * spacing_mm[1] / np.pi)


def _link(voxels: Bools, below: Ints, here: Ints, k: int) -> None:
    """In place, make the axis's sections on slices k − 1 and k share a face."""
    lower, upper = (ndimage.label(voxels[..., n])[0] for n in (k - 1, k))
    if not ((lower == lower[*below]) & (upper == upper[*here])).any():
        voxels[..., k][_span(below, here)] = True


def _joined(tube: Mask, end: Ints, top: int, area: float, above: Mask) -> Mask:
    """The tube carried on from its `end` on slice `top`, in a straight line, until the two meet."""
    corners_mm = np.concatenate([tube.grid.corners_mm, above.grid.corners_mm])
    grid = tube.grid.extended_round(corners_mm)
    shift = np.round(grid.to_index(tube.grid.corners_mm[0])).astype(int)
    voxels, other = (resample_mask(mask, grid).voxels for mask in (tube, above))
    if (ndimage.binary_dilation(other) & voxels).any():
        return tube
    start, points = np.append(end, top) + shift, np.argwhere(other)
    points = points[points[:, 2] >= min(start[2], points[:, 2].max())]
    aim = points[np.linalg.norm((points - start) * grid.spacing_mm, axis=1).argmin()]
    last = start[:2]
    for k in range(start[2] + 1, aim[2]):
        centre = np.round(start + (aim - start) * (k - start[2]) / (aim[2] - 1 - start[2]))[
            :2
        ].astype(int)
        voxels[..., k] |= _disc(grid.shape, centre, area, grid.spacing_mm)
        _link(voxels, last, centre, k)
        last = centre
    k = max(aim[2] - 1, start[2])
    voxels[..., k][_span(last, aim[:2])] = True
    return Mask(grid, voxels)
