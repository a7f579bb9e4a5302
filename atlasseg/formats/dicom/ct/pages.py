"""Tells a CT's slices from the dose reports and screen captures that are stored like them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from atlasseg.formats.dicom.files import DicomFile

_PAGE_TYPE = re.compile(r"SCREEN|DOSE|REPORT|\bPROT(OCOL)?\b")
_SLICE_TYPE = re.compile(r"ORIGINAL|AXIAL")


def pages_among(files: Sequence[DicomFile]) -> list[DicomFile]:
    """The files that are no slices. A slice that has lost its position is not one of them."""
    # The size and type of each series' slices.
    known: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for file in files:
        if _has_position(file) and not _says_page(file):
            known[file.text("SeriesInstanceUID")].add((_size(file), _type(file)))
    return [
        file
        for file in files
        if "LOCALIZER" not in _type(file) and _is_page(file, known[file.text("SeriesInstanceUID")])
    ]


def _is_page(file: DicomFile, slices: set[tuple[str, str]]) -> bool:
    if _has_position(file):
        return bool(slices) and _says_page(file)
    if _says_page(file) or (slices and _size(file) not in {size for size, _ in slices}):
        return True
    is_like_slices = (_size(file), _type(file)) in slices or _SLICE_TYPE.search(_type(file))
    return not (is_like_slices or file.text("ImageOrientationPatient"))


def _has_position(file: DicomFile) -> bool:
    is_enhanced = "PerFrameFunctionalGroupsSequence" in file.header
    return is_enhanced or bool(file.text("ImagePositionPatient"))


def _says_page(file: DicomFile) -> bool:
    is_colour = file.text("SamplesPerPixel") == "3"
    return is_colour or bool(_PAGE_TYPE.search(_type(file)) and "AXIAL" not in _type(file))


def _size(file: DicomFile) -> str:
    return f"{file.text('Columns')} × {file.text('Rows')}"


def _type(file: DicomFile) -> str:
    return file.text("ImageType").upper()
