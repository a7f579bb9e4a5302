"""What a structure set or a segmentation says of its CT, and whether a series is that CT."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from atlasseg.formats.dicom.ct.series import Series
from atlasseg.formats.dicom.files import items, text
from atlasseg.runtime.errors import InputError


@dataclass(frozen=True)
class References:
    """`kind` is what messages call the file. A frame is empty where the file gives none."""

    path: Path
    kind: str
    patient_id: str
    birth_date: str
    frames: frozenset[str]
    series_uids: frozenset[str]
    image_uids: frozenset[str]


def referenced_series(dataset: Dataset) -> list[Dataset]:
    """The items in which a structure set or a segmentation names its series."""
    return [
        series
        for frame in items(dataset, "ReferencedFrameOfReferenceSequence")
        for study in items(frame, "RTReferencedStudySequence")
        for series in items(study, "RTReferencedSeriesSequence")
    ] or items(dataset, "ReferencedSeriesSequence")


def references_of(dataset: Dataset, path: Path, kind: str, frames: set[str]) -> References:
    """Call inside `reading`."""
    series = referenced_series(dataset)
    images = [
        image
        for item in series
        for keyword in ("ContourImageSequence", "ReferencedInstanceSequence")
        for image in items(item, keyword)
    ]
    return References(
        path,
        kind,
        text(dataset, "PatientID"),
        text(dataset, "PatientBirthDate"),
        frozenset(frames),
        frozenset(text(item, "SeriesInstanceUID") for item in series),
        frozenset(text(image, "ReferencedSOPInstanceUID") for image in images),
    )


def check_references(references: References, series: Series) -> list[str]:
    """Refuse contours of another patient or scan. Returns notices on lesser differences."""
    path, kind, frames, ct = references.path, references.kind, references.frames, series.file
    remedy = f"Export the {kind} together with its own CT"
    if references.patient_id != ct.text("PatientID"):
        raise InputError(
            f"{path}: its PatientID is {references.patient_id!r} and the CT's is "
            f"{ct.text('PatientID')!r}. {remedy}"
        )
    own_series = bool(series.uids("SeriesInstanceUID") & references.series_uids)
    stale = references.image_uids - series.uids("SOPInstanceUID")
    ct_frames = series.uids("FrameOfReferenceUID")
    if len(ct_frames) > 1:
        # Each slice has a frame of its own, so only the other references can tell.
        is_placed = own_series or stale != references.image_uids
    else:
        is_placed = own_series and not any(frames)
    if frames and not (frames & ct_frames or is_placed):
        raise InputError(f"{path}: its frame of reference is not the CT's. {remedy}")
    notices = []
    if references.birth_date != ct.text("PatientBirthDate"):
        notices.append(f"the {kind} and the CT differ in the patient's birth date")
    if not own_series:
        notices.append(f"the {kind} does not name this series; it was matched by position")
    elif stale:
        notices.append(f"the {kind} refers to {len(stale)} images that are not in the CT")
    return notices
