"""Brings a region of the earlier scan onto the new scan's voxels, whole and without a staircase."""

import numpy as np

from atlasseg.contouring.verdicts.shape import pieces
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import local_mean
from atlasseg.imaging.planes.specks import despeckled
from atlasseg.imaging.resample import landing, sample, union
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Mask

_BLUR_MM = 2.0
# A region in more pieces than this was made by a threshold, and no one piece of it matters.
_MAX_PIECES = 30


def carried_mask(mask: Mask, grid: Grid, deformation: Spline) -> Mask | None:
    """A reoriented mask as seen from `grid`, trimmed. None if no part of it lands there.

    Each piece gets the volume that the deformation gives it. A plain threshold would thin a nerve,
    or lose a small node, wherever the new slices fall between the old ones.
    """
    parts = pieces(mask)
    parts = parts if len(parts) <= _MAX_PIECES else [mask]
    carried = list(filter(None, (_carried_piece(part, grid, deformation) for part in parts)))
    return union(carried).trimmed() if carried else None


def _carried_piece(piece: Mask, grid: Grid, deformation: Spline) -> Mask | None:
    if not len(points_mm := landing(piece, grid, deformation)):
        return None
    window, soft = grid.cropped(grid.window_round(points_mm)), piece.softened()
    indices = deformation.indices_on(window, soft.grid)
    shares = sample(soft, indices)
    if not (count := round(float(shares.sum(dtype=float)))) and not shares.any():
        return None
    # With a blur within the slices, an outline passes smoothly from one old slice's to the next.
    blurred = local_mean(soft, np.array([_BLUR_MM, _BLUR_MM, 0.01]))
    depths = (shares + sample(blurred, indices))[shares > 0]
    deepest = np.zeros(len(depths), bool)
    deepest[np.argsort(-depths, kind="stable")[: max(count, 1)]] = True
    voxels = shares > 0
    voxels[voxels] = deepest
    carried = Mask(window, voxels).trimmed()
    # What looks like a speck or a pinhole may be the physician's own.
    is_clean = np.array_equal(despeckled(piece).voxels, piece.voxels)
    return despeckled(carried) if is_clean else carried
