"""One received object, and the series that it belongs to."""

import zlib
from dataclasses import dataclass
from enum import IntEnum
from io import BytesIO

from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_dataset, read_preamble

from atlasseg.formats.dicom.files import CT_CLASSES, check_whole, lenient, text
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.errors import AtlassegError

DIGITS = 24
_UIDS = "SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"
# Slices that differ in any of these never meet in one folder.
_SERIES = "PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID"
_SHOWN = "SeriesNumber", "SeriesDescription", "Modality"


class Status(IntEnum):
    """The answers to a C-STORE (PS3.4, B.2.3)."""

    SUCCESS = 0x0000
    OUT_OF_RESOURCES = 0xA700
    DOES_NOT_MATCH_CLASS = 0xA900
    CANNOT_UNDERSTAND = 0xC000


class RefusedError(AtlassegError):
    """An object that is not stored."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True, eq=False)
class Arrival:
    """`content` is a whole DICOM file. `damage` says why it cannot be one of its series."""

    content: bytes
    tags: dict[str, str]
    damage: str = ""

    @classmethod
    def of(cls, content: bytes, max_bytes: float) -> "Arrival":
        """Raises `RefusedError` if it is too large, or does not say what it belongs to."""
        try:
            with lenient():
                check_size(_inflated_size(content, max_bytes), max_bytes)
                dataset = dcmread(BytesIO(content), force=True)
                damage = _damage(dataset)
                tags = {key: text(dataset, key) for key in (*_UIDS, *_SERIES, *_SHOWN)}
        except RefusedError:
            raise
        except Exception as error:  # pydicom raises almost anything on a damaged file.
            raise RefusedError(Status.CANNOT_UNDERSTAND, "it cannot be read as DICOM") from error
        if missing := [key for key in _UIDS if not tags[key]]:
            raise RefusedError(Status.DOES_NOT_MATCH_CLASS, f"it has no {' or '.join(missing)}")
        return cls(content, tags, damage)

    @property
    def series_key(self) -> str:
        """The name of its series' folder. As a digest, it is safe whatever was received."""
        return joint_digest(*(self.tags[key] for key in _SERIES))[:DIGITS]

    @property
    def file_name(self) -> str:
        """The same each time that the object is sent."""
        return f"{joint_digest(self.tags['SOPInstanceUID'])[:DIGITS]}.dcm"


def check_size(size_bytes: int, max_bytes: float) -> None:
    """Raise `RefusedError` on an object that is over the limit."""
    if size_bytes > max_bytes:
        reason = f"it is over limits.object, {max_bytes / 1e6:g} MB"
        raise RefusedError(Status.OUT_OF_RESOURCES, reason)


def _inflated_size(content: bytes, max_bytes: float) -> int:
    """Counted only just past the limit, since pydicom would inflate all of it."""
    stream = BytesIO(content)
    read_preamble(stream, force=True)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return len(content)
    return len(zlib.decompressobj(-zlib.MAX_WBITS).decompress(stream.read(), int(max_bytes) + 1))


def _damage(dataset: Dataset) -> str:
    try:
        check_whole(dataset)
    except ValueError:
        return "it is cut short"
    is_slice = text(dataset, "SOPClassUID") in CT_CLASSES
    return "it has no pixels" if is_slice and "PixelData" not in dataset else ""
