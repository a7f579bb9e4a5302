"""Scans in which an anonymiser gave each slice its own value of a UID that they should share."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from atlasseg.formats.dicom.ct.planes import Plane
from atlasseg.runtime.errors import InputError

SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_MIN_SLICES = 3
_OF_PATIENT = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
_OF_SCAN = (
    "StudyDate", "StudyTime", "SeriesTime", "SeriesNumber", "SeriesDescription",
    "ConvolutionKernel", "ContrastBolusAgent", "Rows", "Columns",
)  # fmt: skip
# A gap of this many usual ones may lie between two scans.
_MAX_GAP_RATIO = 3.5


def gathered(lone: Sequence[Sequence[Plane]]) -> list[list[Plane]]:
    """Series of one slice each, joined where all else says that they are one scan."""
    uses = Counter((key, series[0].file.text(key)) for series in lone for key in SHARED_UIDS)
    scans = defaultdict(list)
    for series in lone:
        file = series[0].file
        shared = [file.text(key) for key in SHARED_UIDS if uses[key, file.text(key)] > 1]
        scans[*shared, *map(file.text, (*_OF_PATIENT, *_OF_SCAN))].append(series)
    return [
        [plane for series in scan for plane in series]
        for scan in scans.values()
        if len(scan) >= _MIN_SLICES
    ]


def scattered_uids(planes: Sequence[Plane]) -> list[str]:
    """The keywords of the UIDs of which each of these distinct slices has its own value."""
    if len(planes) < _MIN_SLICES:
        return []
    return [key for key in SHARED_UIDS if len({p.file.text(key) for p in planes}) == len(planes)]


def check_one_scan(planes: Sequence[Plane], keyword: str) -> None:
    """With no UID to say so, slices in order of position must look like one pass of a scanner."""
    gaps_mm = np.diff([plane.origin_mm @ planes[0].normal for plane in planes])
    faults = {
        f"their {key} differs": len({plane.file.text(key) for plane in planes}) > 1
        for key in _OF_PATIENT
    }
    for key in "InstanceNumber", "AcquisitionNumber":
        faults[f"their {key} does not follow their positions"] = not _is_in_order(planes, key)
    # A scan in steps has several acquisitions, but its slices are numbered through them all.
    is_numbered = len({plane.file.text("InstanceNumber") for plane in planes}) == len(planes)
    acquisitions = {plane.file.text("AcquisitionNumber") for plane in planes}
    faults["their AcquisitionNumber differs"] = len(acquisitions) > 1 and not is_numbered
    is_broken = gaps_mm.max() > _MAX_GAP_RATIO * max(
        np.median(gaps_mm), *(plane.thickness_mm for plane in planes)
    )
    faults[f"two of them are {gaps_mm.max():.3g} mm apart"] = bool(is_broken)
    for fault, holds in faults.items():
        if holds:
            raise InputError(
                f"{planes[0].file.path.parent}: each slice has its own {keyword} and {fault}, so "
                "they may be of several scans. Export one scan, with its UIDs kept alike"
            )


def _is_in_order(planes: Sequence[Plane], keyword: str) -> bool:
    texts = [plane.file.text(keyword) for plane in planes]
    steps = np.diff([int(text) for text in texts if text.isdecimal()])
    return bool((steps >= 0).all() or (steps <= 0).all())
