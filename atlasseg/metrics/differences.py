"""How a drawn contour departs from ours, in the ways that slips of the hand do."""

from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice, on_one_grid


@dataclass(frozen=True)
class Differences:
    """Each grows with the disagreement. A tube is compared down to where both reach.

    The missed shares are of our contour, above and below the drawn one's ends.
    """

    mismatch: float
    axial_shift_mm: float
    missed_top_share: float
    missed_bottom_share: float


def differences(drawn: Mask, ours: Mask, *, tube: bool) -> Differences:
    ours, drawn = on_one_grid(ours, drawn)
    if tube and (both := _used(ours) & _used(drawn)).any():
        reached = np.logical_or.accumulate(both)
        ours, drawn = (Mask(mask.grid, mask.voxels & reached) for mask in (ours, drawn))
    areas, used = ours.voxels.sum(axis=(0, 1)), np.flatnonzero(_used(drawn))
    shifts_mm = slice_shifts_mm(drawn, ours)
    weights = np.minimum(areas, drawn.voxels.sum(axis=(0, 1)))
    shift_mm = np.average(shifts_mm, axis=0, weights=weights) if weights.any() else np.zeros(2)
    return Differences(
        mismatch=1 - dice(ours, drawn) if areas.any() else 1.0,
        axial_shift_mm=float(np.linalg.norm(shift_mm)),
        missed_top_share=float(areas[used[-1] + 1 :].sum() / max(areas.sum(), 1)),
        missed_bottom_share=float(areas[: used[0]].sum() / max(areas.sum(), 1)),
    )


def slice_shifts_mm(first: Mask, second: Mask) -> Floats:
    """On one upright grid: from the second's centre to the first's on each slice that both have."""
    shifts = (_centres(first) - _centres(second)) * first.grid.spacing_mm[:2]
    return np.asarray(shifts * (_used(first) & _used(second))[:, None])


def _centres(mask: Mask) -> Floats:
    areas = np.maximum(mask.voxels.sum(axis=(0, 1)), 1)
    sums = [np.arange(mask.grid.shape[a]) @ mask.voxels.sum(axis=1 - a) for a in (0, 1)]
    return np.asarray(np.transpose(sums) / areas[:, None])


def _used(mask: Mask) -> np.ndarray:
    return np.asarray(mask.voxels.any(axis=(0, 1)))
