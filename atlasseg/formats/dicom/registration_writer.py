"""Writes a Deformable Spatial Registration (PS3.3, A.39.2 and C.20.3) between two CT series.

The standard takes a point x of the registered frame to M_post (M_pre x + vector(x)) in the source
frame. That is a `Deformation`'s own direction, with the new CT registered and the earlier one the
source. Both matrices are the identity, and the vectors hold the whole displacement, since readers
differ on whether a vector is looked up before M_pre or after it.
"""

from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from atlasseg.anatomy.body import find_body
from atlasseg.formats.dicom.conformance import check_referable, inherited_faults
from atlasseg.formats.dicom.contours.rtstruct_writer import copy_identity, image_references
from atlasseg.formats.dicom.ct.series import Series, read_ct
from atlasseg.formats.dicom.files import lenient
from atlasseg.formats.dicom.writing import (
    AUTOMATIC_LABEL,
    decimal,
    item,
    new_instance,
    new_uid,
    save,
)
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.warping.deformation import Deformation

# The grid takes the widest of these at which interpolation keeps to the tolerance.
_SPACINGS_MM = (5.0, 4.0, 3.5, 3.0, 2.5, 2.0, 1.5)
_TOLERANCE_MM = 0.1
_NOTICED_MM = 0.5
# At 12 bytes each.
_MAX_VECTORS = 2_500_000
# Room for the ears, a bolus and the mask. The air beyond can take half of the vectors.
_MARGIN_MM = 25.0
_PROBES = 20_000
_PERCENTILE = 99.9
# From CID 7100.
_SAME_FRAME = "125021", "Frame of Reference Identity"
_BY_IMAGES = "125024", "Image Content-based Alignment"


def write_registration(
    path: Path, deformation: Deformation, new: Series, earlier: Series, created: datetime
) -> list[str]:
    """`deformation` takes a point of the new CT to the earlier one. Returns notices."""
    check_referable(new)
    check_referable(earlier)
    grid, error_mm = _vector_grid(deformation, _round_the_patient(new))
    with lenient():
        dataset = _header(created)
        dataset.update(_common_references(new, earlier))
        # Receivers look for the registered images in the first item, and the field in the second.
        dataset.DeformableRegistrationSequence = [
            _registered(new, *_SAME_FRAME),
            _deformed(earlier, deformation, grid),
        ]
        copy_identity(new.file.path, dataset)
        save(dataset, path)
    notices = inherited_faults(new, "DICOM registration")
    if new.uids("FrameOfReferenceUID") == earlier.uids("FrameOfReferenceUID"):
        notices.append(
            "the two CTs share one frame of reference, so only its image references tell them "
            "apart in the DICOM registration; check its direction in the planning system"
        )
    if error_mm > _NOTICED_MM:
        notices.append(
            f"the DICOM registration has a vector every {grid.spacing_mm[0]:g} mm, and between "
            f"them it departs from the deformation by about {error_mm:.1f} mm in places"
        )
    return notices


def _round_the_patient(series: Series) -> Grid:
    ct = read_ct(series).reoriented()
    return ct.grid.cropped(ct.grid.window_round(find_body(ct).grid.corners_mm, _MARGIN_MM))


def _vector_grid(deformation: Deformation, ct: Grid) -> tuple[Grid, float]:
    """The coarsest grid that is true to the deformation, or the finest allowed; and its error."""
    widest, *finer = (_covering(ct, spacing_mm) for spacing_mm in _SPACINGS_MM)
    for grid in widest, *(each for each in finer if np.prod(each.shape) <= _MAX_VECTORS):
        if (error_mm := _interpolation_error_mm(deformation, grid)) <= _TOLERANCE_MM:
            break
    return grid, error_mm


def _covering(ct: Grid, spacing_mm: float) -> Grid:
    """With the world's own axes, which are right-handed however the patient lay."""
    lattice = Grid.from_spacing((1, 1, 1), np.full(3, spacing_mm))
    return lattice.extended_round(ct.padded(1).corners_mm)


def _interpolation_error_mm(deformation: Deformation, grid: Grid) -> float:
    """In the middle of the grid's cells, where linear interpolation is at its worst."""
    cells = np.random.default_rng(0).integers(np.subtract(grid.shape, 1), size=(_PROBES, 1, 3))
    corners_mm = grid.to_world(cells + np.argwhere(np.ones((2, 2, 2))))
    errors_mm = deformation.map(corners_mm).mean(axis=1) - deformation.map(corners_mm.mean(axis=1))
    return float(np.percentile(np.linalg.norm(errors_mm, axis=1), _PERCENTILE))


def _header(created: datetime) -> Dataset:
    dataset = new_instance(uid.DeformableSpatialRegistrationStorage, created)
    date, time = dataset.InstanceCreationDate, dataset.InstanceCreationTime
    dataset.update(
        item(
            Modality="REG",
            SeriesInstanceUID=new_uid(),
            SeriesNumber=1,
            SeriesDate=date,
            SeriesTime=time,
            SeriesDescription=AUTOMATIC_LABEL,
            BodyPartExamined="HEADNECK",
            DeviceSerialNumber="none",
            InstanceNumber=1,
            ContentDate=date,
            ContentTime=time,
            ContentLabel=AUTOMATIC_LABEL.upper(),
            ContentDescription="Automatic deformable registration, not reviewed",
            ContentCreatorName=None,
        )
    )
    return dataset


def _common_references(new: Series, earlier: Series) -> Dataset:
    """The Common Instance Reference module, which lists another study's series apart."""
    ours, theirs = (
        item(
            SeriesInstanceUID=series.file.header.SeriesInstanceUID,
            ReferencedInstanceSequence=image_references(series),
        )
        for series in (new, earlier)
    )
    if new.uids("StudyInstanceUID") == earlier.uids("StudyInstanceUID"):
        return item(ReferencedSeriesSequence=[ours, theirs])
    study = item(
        StudyInstanceUID=earlier.file.header.StudyInstanceUID, ReferencedSeriesSequence=[theirs]
    )
    return item(
        ReferencedSeriesSequence=[ours], StudiesContainingOtherReferencedInstancesSequence=[study]
    )


def _registered(series: Series, code: str, meaning: str) -> Dataset:
    method = item(CodeValue=code, CodingSchemeDesignator="DCM", CodeMeaning=meaning)
    return item(
        SourceFrameOfReferenceUID=series.file.header.FrameOfReferenceUID,
        ReferencedImageSequence=image_references(series),
        RegistrationTypeCodeSequence=[method],
    )


def _deformed(series: Series, deformation: Deformation, grid: Grid) -> Dataset:
    vectors = item(
        ImagePositionPatient=[decimal(value) for value in grid.corners_mm[0].tolist()],
        ImageOrientationPatient=["1", "0", "0", "0", "1", "0"],
        GridDimensions=list(grid.shape),
        GridResolution=grid.spacing_mm.tolist(),
        # Along a row first, then row by row, then plane by plane.
        VectorGridData=deformation.field_mm(grid).transpose(2, 1, 0, 3).astype("<f4").tobytes(),
    )
    source = _registered(series, *_BY_IMAGES)
    source.PreDeformationMatrixRegistrationSequence = [_identity()]
    source.DeformableRegistrationGridSequence = [vectors]
    source.PostDeformationMatrixRegistrationSequence = [_identity()]
    return source


def _identity() -> Dataset:
    return item(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=[decimal(value) for value in np.eye(4).flat],
    )
