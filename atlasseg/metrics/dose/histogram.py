"""The dose-volume histogram of a mask, from the dose at many points within each voxel."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.dose.distribution import Dose

_BINS = 1 << 16
# An organ gets about so many points, unless they would then be further apart than this.
_POINTS, _COARSEST_MM = 200_000, 1.5


@dataclass(frozen=True, eq=False)
class Histogram:
    """Of the part of an organ that lies in the dose's grid, which is `covered_share` of it.

    `cc_above` is the volume that gets each of `levels_gy` or more. Volumes and `mean_gy` count
    only that part, over the whole `volume_cc`. So unless all is covered, they are lower bounds.
    """

    volume_cc: float
    covered_share: float
    mean_gy: float
    max_gy: float
    levels_gy: Floats
    cc_above: Floats

    def gy_to(self, hottest_cc: float) -> float:
        """The least dose in so much of the organ. In more than there is, the least of all."""
        return float(np.interp(hottest_cc, self.cc_above[::-1], self.levels_gy[::-1]))

    def cc_with(self, gy: float) -> float:
        """The volume that gets this dose or more."""
        # The bin that the dose falls in counts whole, so an even 30 Gy has a V30Gy of 100%.
        return float(self.cc_above[np.searchsorted(self.levels_gy[1:], gy * (1 - 1e-6))])


def histogram(dose: Dose, mask: Mask) -> Histogram:
    """The mask must not be empty. Memory follows one slice of it."""
    mask = mask.trimmed().reoriented()
    bin_gy = max(dose.peak_gy, 1e-6) / (_BINS - 1)
    cc, outside_cc, gy_cc, least, most = np.zeros(_BINS), 0.0, 0.0, np.inf, 0.0
    for points_mm, each_cc in _layers(mask):
        gy = dose.at(points_mm)
        gy = gy[~np.isnan(gy)]
        outside_cc += (len(points_mm) - len(gy)) * each_cc
        if len(gy):
            bins = (gy / bin_gy).astype(int)
            counts = np.bincount(bins - bins.min())
            cc[bins.min() :][: len(counts)] += counts * each_cc
            gy_cc += gy.sum() * each_cc
            least, most = min(least, gy.min()), max(most, gy.max())
    if not cc.any():
        return Histogram(mask.volume_cc, 0.0, 0.0, 0.0, np.zeros(1), np.zeros(1))
    first, last = np.flatnonzero(cc)[[0, -1]]
    return Histogram(
        mask.volume_cc,
        float(cc.sum() / (cc.sum() + outside_cc)),
        float(gy_cc / (cc.sum() + outside_cc)),
        _peak_gy(dose, mask, float(most)),
        np.clip(np.arange(first, last + 2) * bin_gy, least, most),
        np.append(np.cumsum(cc[first : last + 1][::-1])[::-1], 0),
    )


def _layers(mask: Mask) -> Iterator[tuple[Floats, float]]:
    """Points that fill the voxels evenly, a thin layer at a time, and the volume of each."""
    grid = mask.grid
    step_mm = min(np.cbrt(1000 * mask.volume_cc / _POINTS), _COARSEST_MM)
    parts = np.ceil(grid.spacing_mm / step_mm).astype(int)
    across, down, heights = ((np.arange(n) + 0.5) / n - 0.5 for n in parts)
    within = np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)
    for k in np.flatnonzero(mask.voxels.any(axis=(0, 1))):
        pixels = (np.argwhere(mask.voxels[..., k])[:, None] + within).reshape(-1, 2)
        points_mm = grid.to_world(np.column_stack([pixels, np.full(len(pixels), k)]))
        for height in heights:
            yield points_mm + height * grid.affine[:3, 2], grid.voxel_cc / parts.prod()


def _peak_gy(dose: Dose, mask: Mask, sampled_gy: float) -> float:
    """A hot spot peaks on a point of the dose's grid, which the samples may pass by."""
    points_mm, gy = dose.points_above(sampled_gy, mask.grid.padded(1).corners_mm)
    voxels = np.rint(mask.grid.to_index(points_mm)).astype(int)
    in_box = ((voxels >= 0) & (voxels < mask.grid.shape)).all(axis=1)
    return float(max([sampled_gy, *gy[in_box][mask.voxels[tuple(voxels[in_box].T)]]]))
