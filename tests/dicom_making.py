"""DICOM as other programs write it, made with pydicom alone so that it tests our reader."""

import gdcm
import numpy as np
import pydicom
from pydicom import Dataset, uid

from atlasseg.formats.cases import read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.sources import find_case
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image

AXIAL = (1, 0, 0, 0, 1, 0)
POSITIONS = {
    "HFS": AXIAL,
    "FFS": (-1, 0, 0, 0, 1, 0),
    "HFP": (-1, 0, 0, 0, -1, 0),
    "FFP": (1, 0, 0, 0, -1, 0),
    "HFDL": (0, -1, 0, 1, 0, 0),
    "HFDR": (0, 1, 0, -1, 0, 0),
    "FFDL": (0, 1, 0, 1, 0, 0),
    "FFDR": (0, -1, 0, -1, 0, 0),
}
STUDY, FRAME, SERIES = "2.25.1", "2.25.2", "2.25.3"


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def save(dataset, path, syntax=uid.ExplicitVRLittleEndian):
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def edit(path, **attributes):
    """Set attributes in a file; None removes one."""
    dataset = pydicom.dcmread(path)
    for keyword, value in attributes.items():
        dataset.pop(keyword, None) if value is None else setattr(dataset, keyword, value)
    dataset.save_as(path)


def instance(sop_class, modality, **attributes):
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(None),
        Modality=modality,
        PatientName="Test^Phantom",
        PatientID="P1",
        PatientBirthDate="19700101",
        StudyDate="20200102",
        StudyInstanceUID=STUDY,
        SeriesInstanceUID=SERIES,
        FrameOfReferenceUID=FRAME,
    )
    dataset.update(attributes)
    return dataset


def ct_slice(pixels, position, cosines=AXIAL, spacing=(1, 1), **attributes):
    """`pixels` is indexed (row, column), and `spacing` is in that order too."""
    dataset = instance(
        uid.CTImageStorage,
        "CT",
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        ImagePositionPatient=[f"{value:.6f}" for value in position],
        ImageOrientationPatient=[f"{value:.9f}" for value in cosines],
        PixelSpacing=[f"{value:.7f}" for value in spacing],
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=1,
        RescaleSlope=1,
        RescaleIntercept=0,
        PixelData=np.asarray(pixels).astype("<i2").tobytes(),
    )
    dataset.update(attributes)
    return dataset


def write_series(folder, heights=(0, 2, 4, 6, 8), shape=(24, 32), **attributes):
    """Axial slices from the origin, each filled with ten times its height."""
    return [
        save(ct_slice(np.full(shape, 10 * z), (0, 0, z), **attributes), folder / f"ct{n}.dcm")
        for n, z in enumerate(heights)
    ]


def write_image(folder, image, names=None, **attributes):
    """An image as a series whose planes are its first two axes."""
    spacing = image.grid.spacing_mm
    cosines = (image.grid.affine[:3, :2] / spacing[:2]).T.ravel()
    return [
        save(
            ct_slice(
                image.voxels[..., k].T, image.grid.to_world([0, 0, k]), cosines, spacing[1::-1],
                **attributes,
            ),
            folder / (names[k] if names else f"ct{k}.dcm"),
        )
        for k in range(image.grid.shape[2])
    ]  # fmt: skip


def compress(path, syntax):
    """With GDCM's encoders."""
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
    change.SetInput(reader.GetImage())
    assert change.Change()
    squeezed = path.with_name(".compressed")
    writer.SetFileName(str(squeezed))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    # GDCM rewrites the geometry too, so only its pixels are kept.
    dataset = pydicom.dcmread(path)
    dataset["PixelData"] = pydicom.dcmread(squeezed)["PixelData"]
    squeezed.unlink()
    save(dataset, path, syntax)


def square(left, top, side, z):
    corners = (0, 0), (side, 0), (side, side), (0, side)
    return np.array([(left + x, top + y, z) for x, y in corners], float)


def contour(points, kind="CLOSED_PLANAR"):
    data = [f"{value:.4f}" for value in np.ravel(points)]
    with pydicom.config.disable_value_validation():
        return item(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=data)


def structure_set(rois, series=SERIES, **attributes):
    """`rois` pairs names with lists of contours or of points; it has no optional attribute."""
    rois = list(rois.items() if isinstance(rois, dict) else rois)
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
    dataset = instance(
        uid.RTStructureSetStorage,
        "RTSTRUCT",
        SeriesInstanceUID=uid.generate_uid(None),
        StructureSetLabel="Test",
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=FRAME, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=FRAME)
            for n, (name, _) in enumerate(rois, 1)
        ],
        ROIContourSequence=[
            item(
                ReferencedROINumber=n,
                ContourSequence=[c if isinstance(c, Dataset) else contour(c) for c in contours],
            )
            for n, (_, contours) in enumerate(rois, 1)
            if contours
        ],
    )
    dataset.update(attributes)
    return dataset


def read(folder, series=(), structure_sets=(), contours=True):
    choices = Choices(tuple(series), tuple(structure_sets))
    return read_case(find_case(folder), choices, bool if contours else None)


def noise_image(shape=(48, 40, 4)):
    voxels = np.random.default_rng(0).integers(-1000, 2000, shape)
    return Image(Grid.from_spacing(shape, (1, 2, 3), (-5, 6, 7)), voxels)


def write_enhanced(path, image, order):
    dataset = ct_slice(image.voxels.T[order] + 100 * np.array(order)[:, None, None], (0, 0, 0))
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
    ):
        delattr(dataset, keyword)
    dataset.SOPClassUID, dataset.NumberOfFrames = uid.EnhancedCTImageStorage, len(order)
    dataset.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=[2, 1])],
            PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[*image.grid.to_world([0, 0, k])])],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-100 * k)],
        )
        for k in order
    ]
    save(dataset, path)
