"""Reads an RT Structure Set."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from atlasseg.formats.authorship import as_reviewed, author_by_stamp
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.formats.dicom.files import items, lenient, read_whole, text
from atlasseg.formats.dicom.references import References, check_references, references_of
from atlasseg.formats.dicom.writing import MANUFACTURER
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.cases import Author, Structure
from atlasseg.imaging.planes.filling import fill_roi
from atlasseg.runtime.errors import reading

_CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")
_MAX_COORDINATE_MM = 1e5
# Not CTV, which is also the type that clinics give to nodal levels.
_TARGET_TYPES = ("GTV", "ITV", "PTV")


@dataclass(frozen=True, eq=False)
class Roi:
    """The closed contours of an ROI, and the types of all that it has.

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


@dataclass(frozen=True, eq=False)
class StructureSet:
    """An RTSTRUCT's ROIs as outlines, with what it refers to and who made it."""

    references: References
    rois: tuple[Roi, ...]
    manufacturer: str
    approval: str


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
        )


def _rois(dataset: Dataset) -> tuple[Roi, ...]:
    # Joined on the number, since some systems leave an empty ROI out of one of the two lists.
    contours: dict[int, list[Dataset]] = defaultdict(list)
    for item in items(dataset, "ROIContourSequence"):
        contours[int(item.ReferencedROINumber)] += items(item, "ContourSequence")
    entries = items(dataset, "StructureSetROISequence")
    numbers = [int(entry.ROINumber) for entry in entries]
    if len(set(numbers)) < len(numbers):
        raise ValueError("two ROIs have one number, so their contours cannot be told apart")
    for orphan in sorted(contours.keys() - numbers):
        entries.append(Dataset())
        numbers.append(orphan)
    frames = [dataset, *items(dataset, "ReferencedFrameOfReferenceSequence")]
    default_frame = next(filter(None, (text(item, "FrameOfReferenceUID") for item in frames)), "")
    kinds = {
        text(item, "ReferencedROINumber").lstrip("0"): text(item, "RTROIInterpretedType").upper()
        for item in items(dataset, "RTROIObservationsSequence")
    }
    return tuple(
        _roi(entry, number, default_frame, contours[number], kinds.get(str(number), ""))
        for number, entry in zip(numbers, entries, strict=True)
    )


def _roi(entry: Dataset, number: int, frame: str, contours: list[Dataset], kind: str) -> Roi:
    name = text(entry, "ROIName") or f"ROI {number}"
    types = [text(item, "ContourGeometricType").upper() or _CLOSED_TYPES[0] for item in contours]
    closed = [
        _points_mm(item, name)
        for item, kind in zip(contours, types, strict=True)
        if kind in _CLOSED_TYPES
    ]
    return Roi(
        name,
        text(entry, "ReferencedFrameOfReferenceUID") or frame,
        tuple(points for points in closed if len(points) >= 3),
        frozenset(types),
        text(entry, "ROIGenerationAlgorithm").upper(),
        text(entry, "ROIGenerationDescription"),
        kind,
        any(b"," in _stored_points(item) for item in contours),
    )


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
    structures = []
    for roi in structure_set.rois:
        if absence := _absence(roi, series):
            structures.append(Structure(roi.name, None, absence))
        elif not wanted(roi.name):
            structures.append(Structure(roi.name, None))
        else:
            xor = "CLOSEDPLANAR_XOR" in roi.types
            filled = fill_roi(roi.name, roi.contours_mm, series.stack, xor=xor)
            notices = filled.notices
            if roi.types - {*_CLOSED_TYPES}:
                notices += ("its points and open lines are left out",)
            structures.append(
                replace(
                    filled,
                    notices=notices,
                    author=_author(roi, filled, structure_set),
                    is_target=roi.kind in _TARGET_TYPES,
                )
            )
    if structure_set.approval == "REJECTED":
        return structures
    return as_reviewed(structures, approved=structure_set.approval == "APPROVED")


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
        return "it has no contours"
    if not roi.contours_mm:
        return "it is points or lines, not a volume"
    frames = series.uids("FrameOfReferenceUID")
    if len(frames) == 1 and roi.frame not in ("", *frames):
        return "it is in another frame of reference"
    return ""
