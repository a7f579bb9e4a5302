"""How a drawn contour departs from ours, in the ways that slips of the hand do."""

from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice, on_one_grid

_STRETCH_MM = 30.0
# A straight tube fits as well at any height, so only a fit that is better by more than this counts.
_SAME_FIT_SHARE = 0.99


@dataclass(frozen=True)
class Differences:
    """Each grows with the disagreement. A tube is compared down to where both reach.

    The missed shares are of our contour, above and below the drawn one's ends. The extra lengths
    are of the drawn one, beyond ours. A stored file may lack the last three, which are then 0.
    """

    mismatch: float
    axial_shift_mm: float
    missed_top_share: float
    missed_bottom_share: float
    vertical_shift_mm: float = 0.0
    extra_top_mm: float = 0.0
    extra_bottom_mm: float = 0.0


def differences(drawn: Mask, ours: Mask, *, tube: bool) -> Differences:
    """Neither mask may be empty."""
    ours, drawn = on_one_grid(ours, drawn)
    areas, slice_mm = ours.voxels.sum(axis=(0, 1)), float(ours.grid.spacing_mm[2])
    bottom, top = np.flatnonzero(_used(drawn))[[0, -1]]
    our_bottom, our_top = np.flatnonzero(areas)[[0, -1]]
    vertical_mm = abs(rise_mm(drawn, ours))
    if tube and (both := _used(ours) & _used(drawn)).any():
        reached = np.logical_or.accumulate(both)
        ours, drawn = (Mask(mask.grid, mask.voxels & reached) for mask in (ours, drawn))
    return Differences(
        mismatch=1 - dice(ours, drawn),
        axial_shift_mm=_shift_mm(drawn, ours, tube),
        missed_top_share=float(areas[top + 1 :].sum() / areas.sum()),
        missed_bottom_share=float(areas[:bottom].sum() / areas.sum()),
        vertical_shift_mm=vertical_mm,
        extra_top_mm=max(int(top - our_top), 0) * slice_mm,
        extra_bottom_mm=0.0 if tube else max(int(our_bottom - bottom), 0) * slice_mm,
    )


def rise_mm(first: Mask, second: Mask) -> float:
    """On one reoriented grid: the least that the second must rise to overlap the first best.

    Clinicians end an organ at different levels. That moves its centre, but not where it fits.
    """
    count = first.grid.shape[2]
    shared = _shared_by_slices(first, second)
    overlaps = np.array([shared.trace(-rise) for rise in range(-count + 1, count)])
    enough = _SAME_FIT_SHARE * overlaps.max()
    rise = int(min(np.flatnonzero(overlaps >= enough) - (count - 1), key=abs))
    if rise == 0:
        return 0.0
    steps = [rise - np.sign(rise), rise]
    slices = np.interp(enough, overlaps[np.add(steps, count - 1)], steps)
    return float(slices * first.grid.spacing_mm[2])


def _shared_by_slices(first: Mask, second: Mask) -> Floats:
    """The voxels that each slice of the first has in common with each slice of the second."""
    columns = first.voxels.any(axis=2) & second.voxels.any(axis=2)
    a, b = (mask.voxels[columns].astype(np.float32) for mask in (first, second))
    return np.asarray(a.T @ b, dtype=np.float64)


def _shift_mm(drawn: Mask, ours: Mask, tube: bool) -> float:
    """Of the whole organ or, along a tube, of the stretch that is furthest off."""
    weights = np.minimum(*(mask.voxels.sum(axis=(0, 1)) for mask in (drawn, ours)))
    used = weights > 0
    if not used.any():
        return 0.0
    pulls, weights = (slice_shifts_mm(drawn, ours) * weights[:, None])[used], weights[used]
    count = (
        min(len(weights), round(_STRETCH_MM / drawn.grid.spacing_mm[2])) if tube else len(weights)
    )
    sums = [np.convolve(values, np.ones(count), "valid") for values in (*pulls.T, weights)]
    return float((np.hypot(*sums[:2]) / sums[2]).max())


def slice_shifts_mm(first: Mask, second: Mask) -> Floats:
    """From the second's centre to the first's, on each slice of one grid that both have."""
    shifts = (_centres(first) - _centres(second)) * first.grid.spacing_mm[:2]
    return np.asarray(shifts * (_used(first) & _used(second))[:, None])


def _centres(mask: Mask) -> Floats:
    areas = np.maximum(mask.voxels.sum(axis=(0, 1)), 1)
    sums = [np.arange(mask.grid.shape[a]) @ mask.voxels.sum(axis=1 - a) for a in (0, 1)]
    return np.asarray(np.transpose(sums) / areas[:, None])


def _used(mask: Mask) -> np.ndarray:
    return np.asarray(mask.voxels.any(axis=(0, 1)))
