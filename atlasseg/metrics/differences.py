"""How a drawn contour departs from ours, in the ways that slips of the hand do."""

from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice, on_one_grid

_STRETCH_MM = 30.0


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
    areas, used = ours.voxels.sum(axis=(0, 1)), np.flatnonzero(_used(drawn))
    missed = areas[used[-1] + 1 :].sum() / areas.sum(), areas[: used[0]].sum() / areas.sum()
    if tube and (both := _used(ours) & _used(drawn)).any():
        reached = np.logical_or.accumulate(both)
        ours, drawn = (Mask(mask.grid, mask.voxels & reached) for mask in (ours, drawn))
    return Differences(1 - dice(ours, drawn), _shift_mm(drawn, ours, tube), *map(float, missed))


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
    """On one upright grid: from the second's centre to the first's on each slice that both have."""
    shifts = (_centres(first) - _centres(second)) * first.grid.spacing_mm[:2]
    return np.asarray(shifts * (_used(first) & _used(second))[:, None])


def _centres(mask: Mask) -> Floats:
    areas = np.maximum(mask.voxels.sum(axis=(0, 1)), 1)
    sums = [np.arange(mask.grid.shape[a]) @ mask.voxels.sum(axis=1 - a) for a in (0, 1)]
    return np.asarray(np.transpose(sums) / areas[:, None])


def _used(mask: Mask) -> np.ndarray:
    return np.asarray(mask.voxels.any(axis=(0, 1)))
