"""Finds the DICOM files in a folder, whatever their names, and reads them."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pydicom.charset import convert_encodings
from pydicom.dataelem import RawDataElement
from pydicom.values import convert_SQ

from atlasseg.imaging.arrays import Array
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.paths import check_is_file, leads_back, real_path

CT_CLASSES = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
)
# The second is the class of label maps.
_SEGMENTATION_CLASSES = (uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")
_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_DOCUMENT = re.compile(
    r"(?i)\.(txt|md|pdf|xml|json|csv|xlsx?|docx?|html?|ini|db|log|png|jpe?g|toml)$"
)
_STORAGE_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.[0-9.]+")
_UNDEFINED_LENGTH = 0xFFFFFFFF
_JPEG_END = b"\xff\xd9"


@dataclass(frozen=True, eq=False)
class DicomFile:
    """A DICOM file, known by its header."""

    path: Path
    header: Dataset
    sop_class: str

    @property
    def is_ct(self) -> bool:
        """Also true of a slice of a CT that was stored as a Secondary Capture."""
        if self.is_capture:
            is_placed = self.text("ImagePositionPatient") and self.text("PixelSpacing")
            return bool(is_placed) and self.text("Modality") == "CT"
        return self.sop_class in CT_CLASSES

    @property
    def is_capture(self) -> bool:
        """Whether it is a Secondary Capture image."""
        return self.sop_class == uid.SecondaryCaptureImageStorage

    @property
    def is_structure_set(self) -> bool:
        """Whether it is an RT Structure Set."""
        return self.sop_class == uid.RTStructureSetStorage

    @property
    def is_segmentation(self) -> bool:
        """Whether it is a DICOM Segmentation."""
        return self.sop_class in _SEGMENTATION_CLASSES

    @property
    def is_dose(self) -> bool:
        """Whether it is an RT Dose."""
        return self.sop_class == uid.RTDoseStorage

    @property
    def has_contours(self) -> bool:
        """Whether it is a structure set or a segmentation."""
        return self.is_structure_set or self.is_segmentation

    def text(self, keyword: str) -> str:
        """A tag of the header as text. Empty if it is absent."""
        return text(self.header, keyword)


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as text; empty if it is absent."""
    with lenient():
        value = dataset.get(keyword)
    return "" if value is None else str(value).strip()


def items(dataset: Dataset, keyword: str | int) -> list[Dataset]:
    """The items of a sequence; none if it is absent."""
    value = dataset[keyword].value if keyword in dataset else None
    if isinstance(value, bytes):
        # Stored as UN, which is implicit VR within. pydicom reads only a short one by itself.
        encodings = convert_encodings(dataset.original_character_set)
        value = convert_SQ(value, True, True, encodings)
    return list(value or [])


@contextmanager
def lenient() -> Iterator[None]:
    """Real exports break small rules all the time. What matters is tested where it is used."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def is_hidden(name: str) -> bool:
    """Whether a file or folder belongs to the operating system or the file server."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: cannot be listed ({error.strerror})")


def walk(folder: Path, on_error: Callable[[OSError], None] = _refuse) -> Iterator[list[Path]]:
    """The files of a folder and then of each one below it, in order. Links are followed once."""
    seen = set()
    for parent, children, names in os.walk(folder, onerror=on_error, followlinks=True):
        place = real_path(Path(parent))
        if place in seen:
            children.clear()
            continue
        seen.add(place)
        children[:] = sorted(
            name for name in children if not (is_hidden(name) or leads_back(Path(parent, name)))
        )
        yield [Path(parent, name) for name in sorted(names) if not is_hidden(name)]


def is_document(path: Path) -> bool:
    """Whether a file is plainly no scan, so that passing it over needs no mention."""
    return bool(_DOCUMENT.search(path.name))


def is_dose_file(path: Path) -> bool:
    """By its first bytes alone, where a DICOM file names its class. May raise `OSError`."""
    if not starts_as_dicom(path):
        return False
    with path.open("rb") as file:
        first_class = _STORAGE_CLASS.search(file.read(512))
    return first_class is not None and first_class[0].decode() == uid.RTDoseStorage


def read_headers(folder: Path) -> list[DicomFile]:
    """The DICOM files that `survey` finds in the folder."""
    return survey(folder)[0]


def survey(folder: Path) -> tuple[list[DicomFile], list[Path]]:
    """The DICOM files, and the other files that a user might have thought were read."""
    files, others = [], []
    for paths in walk(folder):
        headers = {path: _header_beside_scan(path) for path in paths}
        patterns = {_name_pattern(path) for path, file in headers.items() if file and file.is_ct}
        for path, file in headers.items():
            if file:
                files.append(file)
            elif _name_pattern(path) in patterns:
                raise InputError(
                    f"{path}: is named like the slices beside it, but is not DICOM. "
                    "Export or copy it again, or remove it"
                )
            elif not is_document(path):
                others.append(path)
    return files, others


def _header_beside_scan(path: Path) -> DicomFile | None:
    """A damaged dose is no fault of the scan. Whatever reads the dose will refuse it."""
    try:
        return read_header(path)
    except InputError:
        with reading(path):
            if is_dose_file(path):
                return DicomFile(path, Dataset(), uid.RTDoseStorage)
        raise


def _name_pattern(path: Path) -> str:
    return re.sub(r"(?i)[\da-f]*\d[\da-f]*", "#", path.name)


def read_header(path: Path) -> DicomFile | None:
    """None for a stray file. One that should be DICOM and is not may be a slice: a fault."""
    with reading(path), lenient():
        if not starts_as_dicom(path):
            if path.suffix.lower() in _DICOM_SUFFIXES:
                check_is_file(path)
                raise ValueError("it is not DICOM, or is cut short")
            return None
        header = pydicom.dcmread(path, force=True, stop_before_pixels=True, defer_size=4096)
        sop_class = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
        if sop_class != uid.MediaStorageDirectoryStorage and "SOPInstanceUID" not in header:
            raise ValueError("its header is cut short")
        return DicomFile(path, header, str(header.get("SOPClassUID") or sop_class))


def read_whole(path: Path) -> Dataset:
    """Call inside `reading`. pydicom takes a file that ends early without a word, so we test."""
    dataset = pydicom.dcmread(path, force=True)
    check_whole(dataset)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def check_whole(dataset: Dataset) -> None:
    """Raise `ValueError` if a dataset that has just been read ends within an element."""
    for element in dataset.values():
        if isinstance(element, RawDataElement) and (
            len(element.value or b"") < element.length < _UNDEFINED_LENGTH
        ):
            raise ValueError("the file is cut short")


def decoded(dataset: Dataset) -> Array:
    """The stored pixel values. Raises if they are cut short or cannot be decompressed."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        return dataset.pixel_array
    # A JPEG decoder makes up whatever is missing before the end marker.
    if "JPEG" in syntax.name and _JPEG_END not in dataset.PixelData.rstrip(b"\0")[-16:]:
        raise ValueError("its compressed pixels are cut short")
    try:
        return dataset.pixel_array
    except RuntimeError as error:
        raise ValueError(f"its pixels cannot be decoded as {syntax.name}") from error


def starts_as_dicom(path: Path) -> bool:
    """By the preamble or, without one, by a first tag early in group 2 or 8."""
    # Opening a pipe or a device could wait for ever.
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(132)
    bare = start[:2] in (b"\x02\x00", b"\x08\x00") and start[2:4] in (
        bytes([element, 0]) for element in (0, 1, 2, 5, 8, 0x12, 0x16)
    )
    return start[128:] == b"DICM" or (bare and any(start[4:8]))
