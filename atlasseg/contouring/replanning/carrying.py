"""Brings a region of the earlier scan onto the new scan's voxels, whole and without a staircase."""

import numpy as np
from scipy import ndimage

from atlasseg.contouring.verdicts.shape import pieces
from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import local_mean
from atlasseg.imaging.morphology import grown
from atlasseg.imaging.planes.specks import despeckled, holes_of
from atlasseg.imaging.resample import landing, resample_mask, sample, union
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Image, Mask

_BLUR_MM = 2.0
# A region in more pieces than this was made by a threshold, and no small piece of it matters.
_MAX_PIECES = 200
_IN_SLICE = (1, 1, 0)
# A little under the half that each of two slices has of what lies between them.
_LID_SHARE = 0.4
# A break is mended with the voxels that have this share, and both its sides in this box round them.
_LINK_SHARE, _LINK_VOXELS = 0.25, (9, 9, 3)


def carried_mask(mask: Mask, grid: Grid, deformation: Spline) -> Mask | None:
    """A reoriented mask as seen from `grid`, trimmed. None if no part of it lands there.

    Each piece gets the volume that the deformation gives it. A plain threshold would thin a nerve,
    or lose a small node, wherever the new slices fall between the old ones.
    """
    parts = pieces(mask)
    if len(parts) > _MAX_PIECES:
        parts[_MAX_PIECES:] = [union(parts[_MAX_PIECES:])]
    carried = list(filter(None, (_carried_piece(part, grid, deformation) for part in parts)))
    return union(carried).trimmed() if carried else None


def _carried_piece(piece: Mask, grid: Grid, deformation: Spline) -> Mask | None:
    if not len(points_mm := landing(piece, grid, deformation)):
        return None
    window = grid.cropped(grid.window_round(points_mm))
    indices = deformation.indices_on(window, piece.grid.padded(1))
    shares = Image(window, sample(piece.softened(), indices))
    if not shares.voxels.any():
        return None
    holes, hollow = holes_of(piece), None
    if holes.is_empty:
        carried = _linked(_deepest(piece, indices, shares.voxels), shares)
    else:
        solid = Mask(piece.grid, piece.voxels | holes.voxels)
        outer = _deepest(solid, indices, sample(solid.softened(), indices))
        hollow = carried_mask(holes, window, deformation)
        carried = _hollowed(outer, hollow, shares)
    clean = despeckled(carried, [hollow] if hollow else []).voxels
    # What looks like a speck or a pinhole may be the physician's own.
    if not (own := Mask(piece.grid, piece.voxels ^ despeckled(piece).voxels)).is_empty:
        is_own = grown(sample(own.softened(), indices) > 0, _IN_SLICE)
        clean = np.where(is_own, carried.voxels, clean)
    return Mask(window, clean).trimmed() if clean.any() else None


def _deepest(piece: Mask, indices: Floats, shares: Floats) -> Bools:
    """Of the voxels that land in the piece with these shares, as many as the shares add up to."""
    # With a blur within the slices, an outline passes smoothly from one old slice's to the next.
    blurred = local_mean(piece.softened(), np.array([_BLUR_MM, _BLUR_MM, 0.01]))
    depths = (shares + sample(blurred, indices))[shares > 0]
    deepest = np.zeros(len(depths), bool)
    deepest[np.argsort(-depths, kind="stable")[: max(round(shares.sum(dtype=float)), 1)]] = True
    voxels = shares > 0
    voxels[voxels] = deepest
    return voxels


def _linked(voxels: Bools, shares: Image) -> Mask:
    """A thin part breaks where it passes from one new slice to the next, so there it takes both."""
    parts, count = ndimage.label(voxels, np.ones((3, 3, 3)))
    if count > 1:
        last = ndimage.maximum_filter(parts, _LINK_VOXELS)
        first = ndimage.minimum_filter(np.where(voxels, parts, count), _LINK_VOXELS)
        voxels = voxels | ((first < last) & (shares.voxels >= _LINK_SHARE))
    return Mask(shares.grid, voxels)


def _hollowed(outer: Bools, holes: Mask | None, shares: Image) -> Mask:
    """The outer shape less its holes, with a wall of at least a voxel wherever there was one.

    A thin wall, such as the skin's, would fall to bits if it were carried by itself.
    """
    hollow = resample_mask(holes, shares.grid).voxels if holes else np.zeros_like(outer)
    lids = grown(~outer, (0, 0, 1)) & (shares.voxels >= _LID_SHARE)
    wall = outer & (~hollow | lids | grown(~outer, _IN_SLICE))
    return Mask(shares.grid, wall & grown(shares.voxels > 0, _IN_SLICE))
