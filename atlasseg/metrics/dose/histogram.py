"""The dose-volume histogram of a mask, from the dose at many points within each voxel."""

from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.dose.distribution import Dose
from atlasseg.metrics.dose.sampling import layers

_BINS = 1 << 16
_LEAST_SHARE = 1e-12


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
    shares, mean_gy, least, most, outside = np.zeros(_BINS), 0.0, np.inf, 0.0, 0.0
    for points_mm, share in layers(mask):
        gy = dose.at(points_mm)
        gy = gy[~np.isnan(gy)]
        # Even a point that stands for no volume is a part of the contour.
        outside += (len(points_mm) - len(gy)) * max(share, _LEAST_SHARE)
        if len(gy):
            bins = (gy / bin_gy).astype(int)
            counts = np.bincount(bins - bins.min())
            shares[bins.min() :][: len(counts)] += counts * share
            mean_gy += gy.sum() * share
            least, most = min(least, gy.min()), max(most, gy.max())
    if not shares.any():
        return Histogram(mask.volume_cc, 0.0, 0.0, 0.0, np.zeros(1), np.zeros(1))
    first, last = np.flatnonzero(shares)[[0, -1]]
    return Histogram(
        mask.volume_cc,
        float(shares.sum() / (shares.sum() + outside)),
        float(mean_gy),
        _peak_gy(dose, mask, float(most)),
        np.clip(np.arange(first, last + 2) * bin_gy, least, most),
        np.append(np.cumsum(shares[first : last + 1][::-1])[::-1], 0) * mask.volume_cc,
    )


def _peak_gy(dose: Dose, mask: Mask, sampled_gy: float) -> float:
    """A hot spot peaks on a point of the dose's grid, which the samples may pass by."""
    points_mm, gy = dose.points_above(sampled_gy, mask.grid.padded(1).corners_mm)
    voxels = np.rint(mask.grid.to_index(points_mm)).astype(int)
    in_box = ((voxels >= 0) & (voxels < mask.grid.shape)).all(axis=1)
    return float(gy[in_box][mask.voxels[tuple(voxels[in_box].T)]].max(initial=sampled_gy))
