"""Whether what lies inside a contour is that organ, going by its Hounsfield units.

The atlases draw an organ where it belongs, even if a tumour or a flap has taken its place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from atlasseg.contouring.results import Finding
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.contrast import soft_scale_hu
from atlasseg.imaging.resample import sample
from atlasseg.imaging.volumes import Image, Mask

Quartiles: TypeAlias = tuple[float, ...]

# So many robust standard deviations of the library, within bounds that a small library needs.
_SPREADS = 3.0
_LIMITS_HU = (50.0, 80.0)
_MIN_FOR_SPREAD = 5
# Parotids run from fat to muscle between patients, but one patient's two are within 25 HU.
_MAX_ASYMMETRY_HU = 35.0
# A smaller organ is mostly rim, whose values follow the voxel size.
_MIN_CC = 2.0


def quartiles_hu(hu: Image, mask: Mask) -> Quartiles:
    """Of the image within the mask, which may be on another grid."""
    values = sample(hu, hu.grid.to_index(mask.points_mm()).T)
    return tuple(round(float(value), 1) for value in np.quantile(values, [0.25, 0.5, 0.75]))


@dataclass(frozen=True, eq=False)
class Contents:
    """The quartiles of the HU within a contour, and within each atlas's own."""

    own: Quartiles
    library: Sequence[Quartiles]

    @property
    def usual(self) -> Floats:
        """The library's median of each quartile."""
        return np.asarray(np.median(self.library, axis=0))

    def departures(self) -> Floats:
        """Of each quartile from the library's, on a scale that makes little of bone and air."""
        return np.abs(soft_scale_hu(self.own) - soft_scale_hu(self.usual))

    def is_unusual(self) -> bool:
        """Whether the median lies beyond what the library's patients vary by."""
        medians = soft_scale_hu(self.library)[:, 1]
        spread = 1.48 * np.median(np.abs(medians - np.median(medians)))
        if len(medians) < _MIN_FOR_SPREAD:
            spread = np.inf
        return bool(self.departures()[1] > np.clip(_SPREADS * spread, *_LIMITS_HU))


def unlike_library(mask: Mask, contents: Contents) -> Iterator[Finding]:
    """A finding if the organ's contents are unlike the atlases'."""
    if mask.volume_cc >= _MIN_CC and contents.is_unusual():
        yield finding(
            Code.UNUSUAL_HU,
            mask,
            [mask.grid.shape[2] // 2],
            median_hu=contents.own[1],
            usual_hu=contents.usual[1],
        )


def unlike_twin(mask: Mask, own: Contents, twin: Contents) -> Iterator[Finding]:
    """A finding if it is unlike the other side's, unless that is plainly the odd one."""
    apart = np.abs(soft_scale_hu(own.own) - soft_scale_hu(twin.own))
    n = int(apart.argmax())
    if mask.volume_cc < _MIN_CC or apart[n] <= _MAX_ASYMMETRY_HU or own.is_unusual():
        return
    if not twin.is_unusual() and own.departures()[n] >= twin.departures()[n] / 2:
        apart_hu = abs(own.own[n] - twin.own[n])
        yield finding(Code.ASYMMETRIC_HU, mask, [mask.grid.shape[2] // 2], difference_hu=apart_hu)
