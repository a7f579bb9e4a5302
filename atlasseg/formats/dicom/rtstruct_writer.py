"""Writes an RT Structure Set on a CT series, and reads it back before anyone else can."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from atlasseg.anatomy.organs import Organ
from atlasseg.anatomy.spelling import without_accents
from atlasseg.formats.dicom.files import lenient, text
from atlasseg.formats.dicom.planes import Plane
from atlasseg.formats.dicom.rtstruct import check_belongs, fill_structures, read_structure_set
from atlasseg.formats.dicom.series import IDENTITY, Series
from atlasseg.formats.dicom.writing import decimal, item, new_instance, new_uid, save
from atlasseg.imaging.drawing import Contour, Holes, draw
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import AtlassegError, InputError

_IF_PRESENT = ("SpecificCharacterSet", "IssuerOfPatientID", "StudyDescription")
_REQUIRED = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_DETACHED_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_IHE_MAX_CONTOURS = 100
_TG263_MAX_NAME = 16


@dataclass(frozen=True, eq=False)
class Drawn:
    organ: Organ
    mask: Mask
    description: str = ""


@dataclass(frozen=True)
class Provenance:
    """How the contours were made. `algorithm` is empty where we only pass them on."""

    label: str
    description: str
    algorithm: str = ""


def check_referable(series: Series) -> None:
    for keyword in _REQUIRED:
        if not series.file.text(keyword):
            raise InputError(
                f"{series.file.path}: has no {keyword}, so no structure set can refer to it. "
                "Export the CT again"
            )


def write_rtstruct(
    path: Path, series: Series, structures: Sequence[Drawn], made: Provenance, holes: Holes
) -> list[str]:
    """Returns notices on where the file is valid DICOM but outside IHE-RO's profile."""
    check_referable(series)
    contours = [draw(structure.mask, series.stack, holes) for structure in structures]
    with lenient():
        dataset = _header(series, made)
        for number, (structure, drawn) in enumerate(zip(structures, contours, strict=True), 1):
            _add_roi(dataset, number, structure, made)
            dataset.ROIContourSequence.append(_roi_contour(number, structure.organ, drawn, series))
        save(dataset, path)
    _verify(path, series, structures)
    return _departures(dataset, series, contours)


def _header(series: Series, made: Provenance) -> Dataset:
    ct, now = series.file.header, datetime.now()
    dataset = new_instance(uid.RTStructureSetStorage, now)
    dataset.update(item(**{keyword: ct.get(keyword) for keyword in IDENTITY}))
    dataset.update(item(**{key: ct.get(key) for key in _IF_PRESENT if ct.get(key)}))
    copied = "".join(text(dataset, keyword) for keyword in IDENTITY + _IF_PRESENT)
    if "SpecificCharacterSet" not in dataset and not copied.isascii():
        # The CT declares none and was read as Latin-1, so this keeps every byte as it was.
        dataset.SpecificCharacterSet = "ISO_IR 100"
    images = [_reference(plane, frame=False) for plane in series.planes]
    referenced = item(
        SeriesInstanceUID=ct.SeriesInstanceUID,
        ContourImageSequence=list({i.ReferencedSOPInstanceUID: i for i in images}.values()),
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
            StructureSetDescription=_ascii(made.description, 1024),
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


def _reference(plane: Plane, *, frame: bool) -> Dataset:
    reference = item(
        ReferencedSOPClassUID=plane.file.sop_class,
        ReferencedSOPInstanceUID=plane.file.header.SOPInstanceUID,
    )
    if frame and plane.frame:
        reference.ReferencedFrameNumber = plane.frame
    return reference


def _add_roi(dataset: Dataset, number: int, structure: Drawn, made: Provenance) -> None:
    organ = structure.organ
    entry = item(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
        ROIName=organ.roi_name,
        ROIGenerationAlgorithm="AUTOMATIC" if made.algorithm else None,
    )
    if made.algorithm:
        entry.ROIGenerationDescription = _ascii(made.algorithm, 64)
    if structure.description:
        entry.ROIDescription = _ascii(structure.description, 1024)
    observation = item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType=organ.roi_type,
        ROIInterpreter=None,
    )
    if organ.fma:
        code = item(CodeValue=str(organ.fma), CodingSchemeDesignator="FMA", CodeMeaning=organ.name)
        observation.RTROIIdentificationCodeSequence = [code]
    dataset.StructureSetROISequence.append(entry)
    dataset.RTROIObservationsSequence.append(observation)


def _roi_contour(number: int, organ: Organ, contours: Sequence[Contour], series: Series) -> Dataset:
    roi = item(ReferencedROINumber=number, ROIDisplayColor=list(organ.rgb))
    if contours:
        roi.ContourSequence = [_contour(c, series.planes[c.plane]) for c in contours]
    return roi


def _contour(contour: Contour, plane: Plane) -> Dataset:
    points = [[decimal(value) for value in point] for point in contour.points_mm.tolist()]
    if np.ptp(contour.points_mm[:, 2]) < 1e-4 and len(plane.z_text) <= 16:
        # Receivers compare this with the slice's own string.
        points = [[x, y, plane.z_text] for x, y, _ in points]
    points = [point for n, point in enumerate(points) if point != points[n - 1]]
    stored = "\\".join(value for point in points for value in point).encode("ascii")
    stored += b" " * (len(stored) % 2)
    dataset = item(
        ContourImageSequence=[_reference(plane, frame=True)],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    # Declared as already encoded, so that pydicom writes these very bytes.
    dataset["ContourData"] = RawDataElement(
        Tag("ContourData"), "DS", len(stored), stored, 0, True, True
    )
    dataset.set_original_encoding(True, True, "iso8859")
    return dataset


def _ascii(words: str, limit: int) -> str:
    plain = without_accents(words).replace("\\", "/")
    return "".join(c if " " <= c <= "~" else "?" for c in plain)[:limit]


def _verify(path: Path, series: Series, structures: Sequence[Drawn]) -> None:
    structure_set = read_structure_set(path)
    check_belongs(structure_set, series)
    found = {s.name: s.mask for s in fill_structures(structure_set, series, wanted=bool)}
    for structure in structures:
        name = structure.organ.roi_name
        if name not in found or not _same_on_planes(found.pop(name), structure.mask, series):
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


def _departures(dataset: Dataset, series: Series, contours: list[list[Contour]]) -> list[str]:
    planes = [contour.plane for drawn in contours for contour in drawn]
    character_set = text(dataset, "SpecificCharacterSet")
    rules = {
        "the CT's slices are not axial": np.abs(series.planes[0].normal[:2]).max() > 1e-3,
        "the CT is a multi-frame image": series.file.sop_class != uid.CTImageStorage,
        f"the CT's character set is {character_set}": character_set not in ("", "ISO_IR 100"),
        f"a slice has over {_IHE_MAX_CONTOURS} contours": np.bincount([0, *planes]).max()
        > _IHE_MAX_CONTOURS,
    }
    notices = [
        f"the RTSTRUCT is valid DICOM but outside IHE-RO's basic profile: {reason}"
        for reason, broken in rules.items()
        if broken
    ]
    names = [roi.ROIName for roi in dataset.StructureSetROISequence]
    if long := [name for name in names if len(name) > _TG263_MAX_NAME]:
        notices.append(f"some systems cut ROI names to 16 characters: {', '.join(long)}")
    return notices
