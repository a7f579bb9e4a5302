"""Whom and what a set of contours is of, so that two patients are never compared."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.dicom.choice import referenced_uids
from atlasseg.formats.dicom.ct.series import Series, read_ct
from atlasseg.formats.dicom.files import DicomFile, lenient, read_header, text
from atlasseg.formats.dicom.writing import ARTIFICIAL
from atlasseg.formats.result_files import read_origin
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.errors import reading


@dataclass(frozen=True, eq=False)
class Subject:
    """Whatever is empty is not known. `ct` reads the scan, where it is at hand."""

    patient_id: str = ""
    frame_uid: str = ""
    series_uid: str = ""
    scan_digest: str = ""
    ct: Callable[[], Image] | None = None


def subject_of_series(series: Series) -> Subject:
    """A CT that is there to be read."""
    tags = map(series.file.text, ("PatientID", "FrameOfReferenceUID", "SeriesInstanceUID"))
    return Subject(*_unless_made_up(*tags), ct=lambda: read_ct(series))


def subject_of_contours(file: DicomFile) -> Subject:
    """What a structure set or a segmentation says of a CT that is not with it."""
    with reading(file.path), lenient():
        frames = file.header.get("ReferencedFrameOfReferenceSequence") or [file.header]
        frame_uids = {text(frame, "FrameOfReferenceUID") for frame in frames}
    return Subject(
        *_unless_made_up(file.text("PatientID"), _only(frame_uids), _only(referenced_uids(file)))
    )


def subject_of_output(folder: Path) -> Subject | None:
    """None unless the folder is a case's output."""
    if (origin := read_origin(folder)) is None:
        return None
    drawn = read_header(path) if (path := folder / "rtstruct.dcm").is_file() else None
    frame_uid = subject_of_contours(drawn).frame_uid if drawn else ""
    tags = _unless_made_up(origin.patient_id, frame_uid, origin.series_uid)
    return Subject(*tags, scan_digest=origin.scan_digest)


def _only(values: set[str]) -> str:
    return min(values) if len(values) == 1 else ""


def _unless_made_up(patient_id: str, frame_uid: str, series_uid: str) -> tuple[str, str, str]:
    """The identity that `convert` gives to an image says nothing of who it is."""
    if patient_id.startswith(f"{ARTIFICIAL}-"):
        return "", "", ""
    return patient_id, frame_uid, series_uid
