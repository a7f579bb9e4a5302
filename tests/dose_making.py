"""RT Dose files, made with pydicom alone so that they test our reader."""

import numpy as np
from dicom_making import AXIAL, instance, save
from pydicom import uid


def linear(at_origin_gy, gy_per_mm):
    """A dose that is a function of LPS points."""
    return lambda points_mm: at_origin_gy + points_mm @ np.array(gy_per_mm, dtype=float)


def write_dose(path, gy_at, box_mm, step_mm=3, *, like=None, cosines=AXIAL, **attributes):
    """The function `gy_at` on a grid that covers `box_mm`, which is any points of shape (n, 3).

    `like` is a DICOM dataset whose patient and frame it takes. `step_mm` is one step, or those
    along a row, down a column and between planes; a negative last one gives falling offsets.
    """
    axes = np.array([cosines[:3], cosines[3:], np.cross(cosines[:3], cosines[3:])], dtype=float)
    steps, box = np.broadcast_to(step_mm, 3), np.asarray(box_mm) @ axes.T
    places = [
        np.arange(low, high + abs(step), abs(step))[:: int(np.sign(step))]
        for low, high, step in zip(box.min(axis=0), box.max(axis=0), steps, strict=True)
    ]
    return write_planes(path, gy_at, places, axes, like, **attributes)


def write_planes(path, gy_at, places, axes, like=None, bits=32, absolute=False, **attributes):
    """`places` are the points' positions along each of the three `axes`."""
    points_mm = np.stack(np.meshgrid(*places, indexing="ij"), axis=-1) @ axes
    gy = np.maximum(gy_at(points_mm), 0).T
    scaling = float(f"{max(gy.max(), 1) / (2**bits - 100) * 1.001:.6e}")
    shared = ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID")
    dataset = instance(
        uid.RTDoseStorage,
        "RTDOSE",
        SeriesInstanceUID="2.25.4",
        ImagePositionPatient=[f"{value:.5f}" for value in points_mm[0, 0, 0]],
        ImageOrientationPatient=[f"{value:.9f}" for value in axes[:2].ravel()],
        PixelSpacing=[f"{places[n][1] - places[n][0]:.6f}" for n in (1, 0)],
        GridFrameOffsetVector=[f"{z:.5f}" for z in places[2] - (0 if absolute else places[2][0])],
        FrameIncrementPointer=0x3004000C,
        NumberOfFrames=gy.shape[0],
        Rows=gy.shape[1],
        Columns=gy.shape[2],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=0,
        DoseUnits="GY",
        DoseType="PHYSICAL",
        DoseSummationType="PLAN",
        DoseGridScaling=f"{scaling:.6e}",
        PixelData=np.rint(gy / scaling).astype(f"<u{bits // 8}").tobytes(),
    )
    dataset.update({key: like.get(key) for key in shared if like is not None} | attributes)
    return save(dataset, path)
