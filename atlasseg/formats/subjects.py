"""Whom and what a set of contours is of, so that two patients are never compared."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
    """Whatever is empty is not known. `ct` reads the scan, where it is at hand.

    `made_up` are the patient's ID and the frame that `convert` gave to an image. They say nothing
    of who it is, but a dose that was computed on that DICOM has them too.
    """

    patient_id: str = ""
    frame_uid: str = ""
    series_uid: str = ""
    scan_digest: str = ""
    ct: Callable[[], Image] | None = None
    made_up: tuple[str, str] | None = None


def known_to_differ(first: str, second: str) -> bool:
    """Whether two tags both have a value, and not the same one."""
    return bool(first and second) and first != second


def is_made_up(patient_id: str) -> bool:
    """The identity that `convert` gives to an image says nothing of who it is."""
    return patient_id.startswith(f"{ARTIFICIAL}-")


def subject_of_series(series: Series) -> Subject:
    """A CT that is there to be read."""
    tags = map(series.file.text, ("PatientID", "FrameOfReferenceUID", "SeriesInstanceUID"))
    return replace(_tagged(*tags), ct=lambda: read_ct(series))


def subject_of_contours(file: DicomFile) -> Subject:
    """What a structure set or a segmentation says of a CT that is not with it."""
    with reading(file.path), lenient():
        frames = file.header.get("ReferencedFrameOfReferenceSequence") or [file.header]
        frame_uids = {text(frame, "FrameOfReferenceUID") for frame in frames}
    return _tagged(file.text("PatientID"), _only(frame_uids), _only(referenced_uids(file)))


def subject_of_output(folder: Path) -> Subject | None:
    """None unless the folder is a case's output."""
    if (origin := read_origin(folder)) is None:
        return None
    drawn = read_header(path) if (path := folder / "rtstruct.dcm").is_file() else None
    of_drawn = subject_of_contours(drawn) if drawn else Subject()
    subject = _tagged(origin.patient_id, of_drawn.frame_uid, origin.series_uid)
    made_up = subject.made_up and (of_drawn.made_up or subject.made_up)
    return replace(subject, scan_digest=origin.scan_digest, made_up=made_up)


def _only(values: set[str]) -> str:
    return min(values) if len(values) == 1 else ""


def _tagged(patient_id: str, frame_uid: str, series_uid: str) -> Subject:
    if is_made_up(patient_id):
        return Subject(made_up=(patient_id, frame_uid))
    return Subject(patient_id, frame_uid, series_uid)
