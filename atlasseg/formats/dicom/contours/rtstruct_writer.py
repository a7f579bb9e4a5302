"""Writes an RT Structure Set on a CT series, and reads it back before anyone else can."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.charset import convert_encodings
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from atlasseg.anatomy.organs import Organ
from atlasseg.formats.authorship import stamp
from atlasseg.formats.dicom.character_sets import admit_names, plain_text
from atlasseg.formats.dicom.conformance import check_referable, departures
from atlasseg.formats.dicom.contours.rtstruct import (
    check_belongs,
    fill_structures,
    read_structure_set,
)
from atlasseg.formats.dicom.ct.planes import Plane
from atlasseg.formats.dicom.ct.series import IDENTITY, Series
from atlasseg.formats.dicom.files import lenient
from atlasseg.formats.dicom.writing import decimal, item, new_instance, new_uid, save
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.cases import Mark
from atlasseg.imaging.planes.drawing import Contour, Holes, draw
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import AtlassegError

_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")
_DETACHED_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True, eq=False)
class Drawn:
    """A contour to write. An `automatic` one is ours, and nobody has reviewed it."""

    organ: Organ
    mask: Mask
    description: str = ""
    automatic: bool = False


@dataclass(frozen=True, eq=False)
class Marked:
    """An ROI to write that has no volume: only points and lines, or nothing at all."""

    organ: Organ
    marks: tuple[Mark, ...]
    description: str = ""


@dataclass(frozen=True)
class Provenance:
    """How the contours were made. `algorithm` is the method behind the automatic ones."""

    label: str
    description: str
    algorithm: str = ""
    created: datetime = field(default_factory=datetime.now)


def write_rtstruct(
    path: Path, series: Series, structures: Sequence[Drawn | Marked], made: Provenance, holes: Holes
) -> list[str]:
    """Returns notices on where the file departs from IHE-RO's profile, or inherits a fault."""
    with lenient():
        dataset, contours = new_structure_set(series, structures, made, holes, count(1))
        respelt = admit_names(dataset)
        save(dataset, path)
    check_written(path, series, structures)
    return respelt + departures(dataset, series, contours)


def new_structure_set(
    series: Series,
    structures: Sequence[Drawn | Marked],
    made: Provenance,
    holes: Holes,
    numbers: Iterable[int],
) -> tuple[Dataset, list[list[Contour]]]:
    """The dataset, with ROIs of these numbers, and each one's outlines. Call inside `lenient`."""
    check_referable(series)
    contours = [
        draw(each.mask, series.stack, holes) if isinstance(each, Drawn) else []
        for each in structures
    ]
    dataset = _header(series, made)
    for structure, drawn, number in zip(structures, contours, numbers, strict=False):
        _add_roi(dataset, number, structure, made, series.stack)
        dataset.ROIContourSequence.append(_roi_contour(number, structure, drawn, series))
    copy_identity(series.file.path, dataset)
    return dataset, contours


def _header(series: Series, made: Provenance) -> Dataset:
    ct, now = series.file.header, made.created
    dataset = new_instance(uid.RTStructureSetStorage, now)
    referenced = item(
        SeriesInstanceUID=ct.SeriesInstanceUID,
        ContourImageSequence=image_references(series),
    )
    study = item(
        ReferencedSOPClassUID=_DETACHED_STUDY_CLASS,
        ReferencedSOPInstanceUID=ct.StudyInstanceUID,
        RTReferencedSeriesSequence=[referenced],
    )
    frame = item(FrameOfReferenceUID=ct.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    dataset.update(
        item(
            Modality="RTSTRUCT",
            SeriesInstanceUID=new_uid(),
            SeriesNumber=1,
            SeriesDescription=made.label,
            InstanceNumber=1,
            OperatorsName=None,
            StructureSetLabel=made.label,
            StructureSetName=made.label,
            StructureSetDescription=plain_text(made.description, 1024),
            StructureSetDate=f"{now:%Y%m%d}",
            StructureSetTime=f"{now:%H%M%S}",
            ReferencedFrameOfReferenceSequence=[frame],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
            ApprovalStatus="UNAPPROVED",
        )
    )
    return dataset


def copy_identity(path: Path, dataset: Dataset) -> None:
    """Byte for byte, since a planning system compares these with the CT's. Do this last."""
    ct = dcmread(path, force=True, stop_before_pixels=True)
    stored = {key: ct.get_item(key, keep_deferred=True) for key in (*IDENTITY, *_IF_PRESENT)}
    raw = [each for each in stored.values() if isinstance(each, RawDataElement) and each.value]
    dataset.update(item(**dict.fromkeys(IDENTITY)))
    if declared := ct.get("SpecificCharacterSet"):
        dataset.SpecificCharacterSet = declared
    elif not all(bytes(each.value or b"").isascii() for each in raw):
        dataset.SpecificCharacterSet = "ISO_IR 100"
    for element in raw:
        dataset[element.tag] = element
    declared = dataset.get("SpecificCharacterSet")
    dataset.set_original_encoding(
        True, True, convert_encodings(declared) if declared else "iso8859"
    )


def image_references(series: Series) -> list[Dataset]:
    """An item for each of the series' files."""
    images = [image_reference(plane, frame=False) for plane in series.planes]
    return list({image.ReferencedSOPInstanceUID: image for image in images}.values())


def image_reference(plane: Plane, *, frame: bool) -> Dataset:
    """An item that names a plane's file and, with `frame`, its place in a multi-frame one."""
    reference = item(
        ReferencedSOPClassUID=plane.file.sop_class,
        ReferencedSOPInstanceUID=plane.file.header.SOPInstanceUID,
    )
    if frame and plane.frame:
        reference.ReferencedFrameNumber = plane.frame
    return reference


def generation(structure: Drawn, stack: Stack, made: Provenance) -> str:
    """The stamp and the method of an automatic contour; empty for any other."""
    if not (structure.automatic or made.algorithm):
        return ""
    stamped = stamp(stack.on_planes(structure.mask))
    return plain_text(f"{stamped} {made.algorithm}", 64).strip()


def _add_roi(
    dataset: Dataset, number: int, structure: Drawn | Marked, made: Provenance, stack: Stack
) -> None:
    organ = structure.organ
    entry = item(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=dataset.ReferencedFrameOfReferenceSequence[
            0
        ].FrameOfReferenceUID,
        ROIName=organ.roi_name,
        ROIGenerationAlgorithm=None,
    )
    if isinstance(structure, Marked):
        entry.ROIGenerationAlgorithm = "AUTOMATIC"
    elif stamped := generation(structure, stack, made):
        entry.ROIGenerationAlgorithm = "AUTOMATIC"
        entry.ROIGenerationDescription = stamped
    if structure.description:
        entry.ROIDescription = plain_text(structure.description, 1024)
    observation = item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType=organ.roi_type,
        ROIInterpreter=None,
    )
    if organ.fma:
        meaning = plain_text(organ.name, 64)
        code = item(CodeValue=str(organ.fma), CodingSchemeDesignator="FMA", CodeMeaning=meaning)
        observation.RTROIIdentificationCodeSequence = [code]
    dataset.StructureSetROISequence.append(entry)
    dataset.RTROIObservationsSequence.append(observation)


def _roi_contour(
    number: int, structure: Drawn | Marked, contours: Sequence[Contour], series: Series
) -> Dataset:
    roi = item(ReferencedROINumber=number, ROIDisplayColor=list(structure.organ.rgb))
    items = [_closed(each.points_mm, series.planes[each.plane]) for each in contours]
    if isinstance(structure, Marked):
        items += [_open(mark.points_mm, series) for mark in structure.marks]
    if items:
        roi.ContourSequence = items
    return roi


def _closed(points_mm: Floats, plane: Plane) -> Dataset:
    points = _decimals(points_mm)
    if np.ptp(points_mm[:, 2]) < 1e-4 and len(plane.z_text) <= 16:
        # Receivers compare this with the slice's own string.
        points = [[x, y, plane.z_text] for x, y, _ in points]
    points = [point for n, point in enumerate(points) if point != points[n - 1]]
    return _contour("CLOSED_PLANAR", points, plane)


def _open(points_mm: Floats, series: Series) -> Dataset:
    """It keeps its place between the planes, and refers to the nearest."""
    height = series.stack.grid.to_index(points_mm.mean(axis=0))[2]
    plane = series.planes[int(np.abs(series.stack.heights - height).argmin())]
    kind = "POINT" if len(points_mm) == 1 else "OPEN_NONPLANAR"
    return _contour(kind, _decimals(points_mm), plane)


def _decimals(points_mm: Floats) -> list[list[str]]:
    return [[decimal(value) for value in point] for point in points_mm.tolist()]


def _contour(kind: str, points: list[list[str]], plane: Plane) -> Dataset:
    stored = "\\".join(value for point in points for value in point).encode("ascii")
    if len(stored) % 2:
        stored += b" "
    dataset = item(
        ContourImageSequence=[image_reference(plane, frame=True)],
        ContourGeometricType=kind,
        NumberOfContourPoints=len(points),
    )
    # Declared as already encoded, so that pydicom writes these very bytes.
    dataset["ContourData"] = RawDataElement(
        Tag("ContourData"), "DS", len(stored), stored, 0, True, True
    )
    dataset.set_original_encoding(True, True, "iso8859")
    return dataset


def check_written(
    path: Path, series: Series, structures: Sequence[Drawn | Marked], first: int = 0
) -> None:
    """Raises `AtlassegError` unless the ROIs from the `first` on are these, voxel for voxel."""
    structure_set = read_structure_set(path)
    check_belongs(structure_set, series)
    rois = structure_set.rois[first : first + len(structures)]
    found = fill_structures(replace(structure_set, rois=rois), series, wanted=bool)
    for structure, read in zip(structures, found, strict=True):
        if isinstance(structure, Drawn) and not _same_on_planes(read.mask, structure.mask, series):
            name = structure.organ.roi_name
            raise AtlassegError(f"{name} did not read back from the RTSTRUCT as it was drawn")


def _same_on_planes(found: Mask | None, drawn: Mask, series: Series) -> bool:
    grid = series.stack.grid
    corners_mm = np.concatenate([mask.grid.corners_mm for mask in (found, drawn) if mask])
    *in_plane, _ = grid.window_round(corners_mm)
    grid = grid.cropped((*in_plane, slice(0, grid.shape[2])))
    differs = resample_mask(drawn, grid).voxels
    if found:
        differs ^= resample_mask(found, grid).voxels
    return not differs[..., series.stack.slices].any()
