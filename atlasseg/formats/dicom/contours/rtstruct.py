"""Reads an RT Structure Set."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from atlasseg.formats.authorship import as_reviewed, author_by_stamp, merge_of
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.formats.dicom.files import items, lenient, read_whole, text
from atlasseg.formats.dicom.references import References, check_references, references_of
from atlasseg.formats.dicom.writing import MANUFACTURER
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.cases import NO_CONTOURS, Author, Mark, Structure
from atlasseg.imaging.planes.filling import fill_roi
from atlasseg.runtime.errors import reading

_CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")
_MAX_COORDINATE_MM = 1e5
_OPEN_TYPES = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")


@dataclass(frozen=True, eq=False)
class Roi:
    """The closed contours of an ROI, its points and lines, and the types of all that it has.

    `algorithm` and `generation` say how it was made, and `kind` is its interpreted type.
    """

    name: str
    frame: str
    contours_mm: tuple[Floats, ...]
    types: frozenset[str]
    algorithm: str
    generation: str
    kind: str
    has_commas: bool
    colour: str
    fma: int | None
    marks: tuple[Mark, ...]


@dataclass(frozen=True, eq=False)
class StructureSet:
    """An RTSTRUCT's ROIs as outlines, with what it refers to and who made it.

    `digest` is of the file's bytes.
    """

    references: References
    rois: tuple[Roi, ...]
    manufacturer: str
    approval: str
    digest: str

    @property
    def path(self) -> Path:
        """The file that it was read from."""
        return self.references.path


def read_structure_set(path: Path) -> StructureSet:
    """Raises `InputError` if the file is not a whole RT Structure Set."""
    with reading(path), lenient():
        dataset = read_whole(path)
        if "StructureSetROISequence" not in dataset or "ROIContourSequence" not in dataset:
            raise ValueError("it is not a whole RT Structure Set")
        rois = _rois(dataset)
        return StructureSet(
            references_of(dataset, path, "structure set", {roi.frame for roi in rois}),
            rois,
            text(dataset, "Manufacturer"),
            text(dataset, "ApprovalStatus").upper(),
            file_digest(path),
        )


def file_digest(path: Path) -> str:
    """Call inside `reading`."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _rois(dataset: Dataset) -> tuple[Roi, ...]:
    # Joined on the number, since some systems leave an empty ROI out of one of the two lists.
    contours: dict[int, list[Dataset]] = defaultdict(list)
    colours: dict[int, str] = defaultdict(str)
    for item in items(dataset, "ROIContourSequence"):
        contours[int(item.ReferencedROINumber)] += items(item, "ContourSequence")
        colours[int(item.ReferencedROINumber)] = _colour(item)
    entries = items(dataset, "StructureSetROISequence")
    numbers = [int(entry.ROINumber) for entry in entries]
    if len(set(numbers)) < len(numbers):
        raise ValueError("two ROIs have one number, so their contours cannot be told apart")
    for orphan in sorted(contours.keys() - numbers):
        entries.append(Dataset())
        numbers.append(orphan)
    frames = [dataset, *items(dataset, "ReferencedFrameOfReferenceSequence")]
    default_frame = next(filter(None, (text(item, "FrameOfReferenceUID") for item in frames)), "")
    observations = {
        text(item, "ReferencedROINumber").lstrip("0"): item
        for item in items(dataset, "RTROIObservationsSequence")
    }
    return tuple(
        _roi(entry, n, default_frame, contours[n], colours[n], observations.get(str(n), Dataset()))
        for n, entry in zip(numbers, entries, strict=True)
    )


def _roi(
    entry: Dataset, number: int, frame: str, contours: list[Dataset], colour: str, observed: Dataset
) -> Roi:
    name = text(entry, "ROIName") or f"ROI {number}"
    types = [text(item, "ContourGeometricType").upper() or _CLOSED_TYPES[0] for item in contours]
    typed = list(zip(contours, types, strict=True))
    closed = [_points_mm(item, name) for item, kind in typed if kind in _CLOSED_TYPES]
    return Roi(
        name,
        text(entry, "ReferencedFrameOfReferenceUID") or frame,
        tuple(points for points in closed if len(points) >= 3),
        frozenset(types),
        text(entry, "ROIGenerationAlgorithm").upper(),
        text(entry, "ROIGenerationDescription"),
        text(observed, "RTROIInterpretedType").upper(),
        any(b"," in _stored_points(item) for item in contours),
        colour,
        _fma(observed),
        tuple(mark for item, kind in typed if kind in _OPEN_TYPES for mark in _marks(item, kind)),
    )


def _colour(roi_contour: Dataset) -> str:
    """Empty unless it is three numbers from 0 to 255, since a bad colour spoils no contour."""
    with suppress(TypeError, ValueError):
        red, green, blue = map(int, roi_contour.get("ROIDisplayColor", ()))
        return f"#{bytes([red, green, blue]).hex()}"
    return ""


def _fma(observed: Dataset) -> int | None:
    for code in items(observed, "RTROIIdentificationCodeSequence"):
        if text(code, "CodingSchemeDesignator") == "FMA" and text(code, "CodeValue").isdecimal():
            return int(text(code, "CodeValue"))
    return None


def _marks(contour: Dataset, kind: str) -> list[Mark]:
    """None if it is damaged, since the volumes beside it are still of use."""
    with suppress(ValueError):
        points_mm = _points_mm(contour, kind)
        parts = points_mm[:, None] if kind == "POINT" else [points_mm]
        return [Mark(part) for part in parts if len(part)]
    return []


def _stored_points(contour: Dataset) -> bytes:
    # From the stored bytes: that also reads data stored as UN, and is many times faster.
    element = contour.get_item("ContourData", keep_deferred=True)
    return bytes(element.value).rstrip(b" \0") if element is not None and element.value else b""


def _points_mm(contour: Dataset, name: str) -> Floats:
    stored = _stored_points(contour).replace(b",", b".")
    values = np.array(stored.split(b"\\") if stored else [], dtype=float)
    claimed = int(contour.get("NumberOfContourPoints") or 0)
    if (
        len(values) % 3
        or len(values) < 3 * claimed - 3
        or not (abs(values) < _MAX_COORDINATE_MM).all()
    ):
        raise ValueError(f"a contour of {name!r} is damaged")
    return values.reshape(-1, 3)


def check_belongs(structure_set: StructureSet, series: Series) -> list[str]:
    """Refuse a structure set of another patient or scan. Returns notices on lesser differences."""
    notices = check_references(structure_set.references, series)
    if any(roi.has_commas for roi in structure_set.rois):
        notices.append("the structure set has decimal commas, which were read as points")
    return notices


def fill_structures(
    structure_set: StructureSet, series: Series, wanted: Callable[[str], object]
) -> list[Structure]:
    """Every ROI; those that are not wanted are listed without the work of filling them."""
    structures = [
        replace(
            _filled(roi, structure_set, series, wanted),
            colour=roi.colour,
            roi_type=roi.kind,
            fma=roi.fma,
            marks=roi.marks if _is_in_frame(roi, series) else (),
            merge=merge_of(roi.generation),
        )
        for roi in structure_set.rois
    ]
    if structure_set.approval == "REJECTED":
        return structures
    return as_reviewed(structures, approved=structure_set.approval == "APPROVED")


def _filled(
    roi: Roi, structure_set: StructureSet, series: Series, wanted: Callable[[str], object]
) -> Structure:
    if absence := _absence(roi, series):
        return Structure(roi.name, None, absence)
    if not wanted(roi.name):
        return Structure(roi.name, None)
    filled = fill_roi(roi.name, roi.contours_mm, series.stack, xor="CLOSEDPLANAR_XOR" in roi.types)
    notices = filled.notices
    if roi.types - {*_CLOSED_TYPES}:
        notices += ("its points and open lines are left out",)
    return replace(filled, notices=notices, author=_author(roi, filled, structure_set))


def _author(roi: Roi, filled: Structure, structure_set: StructureSet) -> Author:
    if filled.mask is None or not roi.generation.startswith(MANUFACTURER):
        return Author.OTHER
    if roi.algorithm in ("MANUAL", "SEMIAUTOMATIC"):
        return Author.EDITED
    # The first release left no stamp. Its contours are untouched until another program saves them.
    unstamped = Author.ATLASSEG if structure_set.manufacturer == MANUFACTURER else Author.EDITED
    return author_by_stamp(roi.generation, filled.mask) or unstamped


def _absence(roi: Roi, series: Series) -> str:
    if not roi.types:
        return NO_CONTOURS
    if not roi.contours_mm:
        return "it is points or lines, not a volume"
    return "" if _is_in_frame(roi, series) else "it is in another frame of reference"


def _is_in_frame(roi: Roi, series: Series) -> bool:
    frames = series.uids("FrameOfReferenceUID")
    return len(frames) != 1 or roi.frame in ("", *frames)
