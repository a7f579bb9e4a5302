"""Writes an image as a CT series with a plainly artificial identity."""

from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from atlasseg.formats.dicom.ct.series import Series, assemble, group_planes
from atlasseg.formats.dicom.files import read_headers
from atlasseg.formats.dicom.writing import ARTIFICIAL, decimal, item, new_instance, new_uid, save
from atlasseg.imaging.cases import volume_digest
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import warp
from atlasseg.imaging.volumes import AIR_HU, Image
from atlasseg.runtime.errors import InputError

_STORED = np.iinfo(np.int16)
_MIN_SPAN_HU = 100


def write_ct(ct: Image, folder: Path) -> Series:
    """Head first and supine, in whole HU. The voxels keep their places in the patient."""
    ct = _orthogonal(ct.reoriented())
    now = datetime.now()
    shared = _shared_attributes(ct, now)
    folder.mkdir(parents=True, exist_ok=True)
    for k in range(ct.grid.shape[2]):
        dataset = new_instance(uid.CTImageStorage, now)
        dataset.update(shared)
        dataset.InstanceNumber = k + 1
        dataset.ImagePositionPatient = [decimal(mm, 6) for mm in ct.grid.to_world([0, 0, k])]
        dataset.PixelData = np.rint(ct.voxels[..., k].T).astype("<i2").tobytes()
        save(dataset, folder / f"CT{k + 1:04d}.dcm")
    return assemble(group_planes(read_headers(folder))[0])


def losses(ct: Image, source: object) -> list[str]:
    """What a CT series cannot hold of this image. Raises if that is too much."""
    least, most = float(ct.voxels.min()), float(ct.voxels.max())
    rounded = ct.voxels.dtype.kind == "f" and bool((ct.voxels % 1).any())
    if least < _STORED.min or most > _STORED.max or (rounded and most - least < _MIN_SPAN_HU):
        raise InputError(
            f"{source}: values from {least:g} to {most:g} do not fit a CT's whole numbers. "
            "Rescale the image to HU"
        )
    notes = {
        "values were rounded to whole HU": rounded,
        "the image is sheared, and was resampled onto square axes": _is_sheared(ct.grid),
    }
    return [note for note, holds in notes.items() if holds]


def _is_sheared(grid: Grid) -> bool:
    axes = grid.affine[:3, :3] / grid.spacing_mm
    return not np.allclose(axes.T @ axes, np.eye(3), atol=1e-4)


def _orthogonal(ct: Image) -> Image:
    """A sheared image on square axes; any other as it is."""
    if not _is_sheared(ct.grid):
        return ct
    axes, triangle = np.linalg.qr(ct.grid.affine[:3, :3])
    affine = translation(ct.grid.affine[:3, 3])
    affine[:3, :3] = axes * np.diag(triangle)
    values, reach = warp(ct, Grid(ct.grid.shape, affine).extended_round(ct.grid.corners_mm))
    return Image(values.grid, np.where(reach.voxels, values.voxels, AIR_HU))


def _shared_attributes(ct: Image, now: datetime) -> Dataset:
    spacing_mm = ct.grid.spacing_mm
    cosines = (ct.grid.affine[:3, :2] / spacing_mm[:2]).T.ravel()
    # From the voxels, so that a library of converted cases does not look like one patient.
    code = volume_digest(ct)[:10].upper()
    return item(
        PatientName=f"{ARTIFICIAL}^{code}",
        PatientID=f"{ARTIFICIAL}-{code}",
        PatientBirthDate=None,
        PatientSex=None,
        StudyInstanceUID=new_uid(),
        StudyDate=f"{now:%Y%m%d}",
        StudyTime=f"{now:%H%M%S}",
        StudyID="1",
        ReferringPhysicianName=None,
        AccessionNumber=None,
        Modality="CT",
        SeriesInstanceUID=new_uid(),
        SeriesNumber=1,
        SeriesDescription="Converted image, not for treatment",
        Laterality=None,
        PatientPosition="HFS",
        FrameOfReferenceUID=new_uid(),
        PositionReferenceIndicator=None,
        ImageType=["DERIVED", "SECONDARY", "AXIAL"],
        ImageOrientationPatient=[decimal(cosine, 10) for cosine in cosines],
        PixelSpacing=[decimal(mm, 10) for mm in spacing_mm[1::-1]],
        SliceThickness=decimal(spacing_mm[2], 6),
        Columns=ct.grid.shape[0],
        Rows=ct.grid.shape[1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=1,
        RescaleIntercept=0,
        RescaleSlope=1,
        RescaleType="HU",
        KVP=None,
        AcquisitionNumber=None,
    )
