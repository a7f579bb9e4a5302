"""Refuses to compare contours of two patients, or of two scans."""

from collections.abc import Iterator

from atlasseg.formats.subjects import Subject, known_to_differ
from atlasseg.imaging.cases import Fingerprint
from atlasseg.imaging.volumes import Image
from atlasseg.registration.prepare import prepare
from atlasseg.registration.repeats import DETAIL_MM, is_copy_in_place
from atlasseg.runtime.errors import InputError


def subject_differences(first: Subject, second: Subject) -> list[str]:
    """What is known of both, and is not the same."""
    return list(_of_tags(first, second)) or list(_of_scans(first, second))


def _of_tags(first: Subject, second: Subject) -> Iterator[str]:
    if known_to_differ(first.patient_id, second.patient_id):
        yield f"the patients differ (PatientID {first.patient_id!r} and {second.patient_id!r})"
    if known_to_differ(first.frame_uid, second.frame_uid):
        yield f"the frames of reference differ ({first.frame_uid} and {second.frame_uid})"


def _of_scans(first: Subject, second: Subject) -> Iterator[str]:
    """The pixels decide where both are known, since an export may give a series a new UID."""
    other_series = known_to_differ(first.series_uid, second.series_uid)
    uids = f"the CT series differ ({first.series_uid} and {second.series_uid})"
    if not all(side.ct or side.scan_digest for side in (first, second)):
        if other_series:
            yield uids
        return
    ours, theirs = (side.ct() if side.ct else None for side in (first, second))
    is_same = _digest(first, ours) == _digest(second, theirs)
    if other_series and not is_same:
        yield uids
    elif ours and theirs:
        if not ((is_same and _has_one_grid(ours, theirs)) or _is_resampled(ours, theirs)):
            yield "the CT is the same, but its coordinates differ" if is_same else "the CTs differ"
    elif not is_same:
        yield "the CTs differ"


def _digest(subject: Subject, ct: Image | None) -> str:
    return Fingerprint.of(ct).digest if ct else subject.scan_digest


def _has_one_grid(first: Image, second: Image) -> bool:
    return first.reoriented().grid.matches(second.reoriented().grid)


def _is_resampled(first: Image, second: Image) -> bool:
    """Whether they are one scan, cropped or on other voxels."""
    try:
        return is_copy_in_place(prepare(first, DETAIL_MM), prepare(second, DETAIL_MM))
    except InputError:
        return False
