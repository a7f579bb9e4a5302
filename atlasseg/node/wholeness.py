"""Whether a series lacks slices. DICOM marks no end of one, so this weighs the signs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from atlasseg.contouring.results import CaseResult, Finding
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.formats.dicom.ct.planes import Plane
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.formats.dicom.files import decoded, read_whole
from atlasseg.imaging.arrays import Array, Ints
from atlasseg.runtime.errors import reading

BROKE_OFF = "its transfer broke off or has not ended"
_WIDE = 1.5
_MAX_GAPS_SHOWN = 3


@dataclass(frozen=True)
class Lack:
    """A sign of missing slices. One that is not `certain` is also seen in some whole series."""

    reason: str
    is_certain: bool = True


def lack_in(series: Series, image_count: int) -> Lack | None:
    """Of a series with two planes or more. Its images may also be a scout or a page of text."""
    numbers = _instance_numbers(series)
    if len(gaps := np.flatnonzero(_has_lost_slices(series, numbers))):
        z_mm = [plane.origin_mm[2] for plane in series.planes]
        places = [f"{z_mm[n]:g} and {z_mm[n + 1]:g} mm" for n in gaps[:_MAX_GAPS_SHOWN]]
        more = f", and at {len(gaps) - len(places)} more places" if len(gaps) > len(places) else ""
        return Lack(f"slices are missing between z = {', '.join(places)}{more}")
    if numbers is None:
        return None
    if (announced := _announced(series, numbers)) > image_count:
        return Lack(f"{image_count} slices have come, of the {announced} in ImagesInAcquisition")
    if announced < len(numbers) and numbers.min() > 1 + image_count - len(numbers):
        reason = f"its InstanceNumbers begin at {numbers.min()}, so its first slices may be missing"
        return Lack(reason, is_certain=False)
    return None


def organs_cut(result: CaseResult) -> list[str]:
    """Those that lie beyond the scan's ends, wholly or in part."""
    return [name for name, organ in result.organs.items() if any(map(_is_beyond, organ.findings))]


def _is_beyond(finding: Finding) -> bool:
    is_at_an_end = finding.about.get("edge") in ("lower", "upper")
    return finding.code == Code.OUTSIDE_SCAN or (finding.code == Code.CUT_BY_SCAN and is_at_an_end)


def superseded(planes: Sequence[Plane]) -> list[Path]:
    """The files whose very pixels have come again at the same place, under another UID.

    With both kept, a structure set would refer to some images of each, and so fit neither.
    """
    places, twins = defaultdict(list), defaultdict(list)
    for plane in planes:
        places[plane.file.path].append(tuple(plane.origin_mm.round(2)))
    for path in sorted(places, key=lambda path: path.stat().st_mtime_ns):
        twins[tuple(places[path])].append(path)
    pairs = (pair for paths in twins.values() for pair in pairwise(paths))
    return [older for older, newer in pairs if np.array_equal(_pixels(older), _pixels(newer))]


def _pixels(path: Path) -> Array:
    with reading(path):
        return decoded(read_whole(path))


def _instance_numbers(series: Series) -> Ints | None:
    """None unless they rise or fall along the patient."""
    texts = [plane.file.text("InstanceNumber") for plane in series.planes]
    if not all(text.isdecimal() and len(text) < 10 for text in texts):
        return None
    numbers = np.array([int(text) for text in texts])
    steps = np.diff(numbers)
    return numbers if (steps > 0).all() or (steps < 0).all() else None


def _has_lost_slices(series: Series, numbers: Ints | None) -> Array:
    """For each gap. A scan in sections of different spacing is whole if its numbers run on."""
    stack, gaps_mm = series.stack, series.stack.gaps_mm
    beside_mm = np.pad(gaps_mm, 1, mode="reflect")
    is_lone = gaps_mm > _WIDE * np.maximum(beside_mm[:-2], beside_mm[2:])
    if numbers is None:
        return is_lone | np.isin(stack.heights[:-1], [lower for lower, _ in stack.missing()])
    is_wide = gaps_mm > _WIDE * np.minimum(gaps_mm.min(), _stated_thicknesses_mm(series))
    return np.asarray(is_lone | (is_wide & (np.abs(np.diff(numbers)) > 1)))


def _stated_thicknesses_mm(series: Series) -> Array:
    """They show the loss of every other slice, which leaves the rest evenly spaced."""
    planes = series.planes[:-1]
    return np.array([p.thickness_mm if p.file.text("SliceThickness") else np.inf for p in planes])


def _announced(series: Series, numbers: Ints) -> int:
    """0 unless the count can be this series': it may be of one rotation, or of a source series."""
    [count, *others] = series.uids("ImagesInAcquisition")
    is_one_acquisition = not others and len(series.uids("AcquisitionNumber")) == 1
    is_original = "ORIGINAL" in series.file.text("ImageType").upper()
    if is_one_acquisition and is_original and count.isdecimal() and len(count) < 10:
        is_counted_by_one = np.ptp(numbers) == len(numbers) - 1
        return int(count) if is_counted_by_one and numbers.max() <= int(count) else 0
    return 0
