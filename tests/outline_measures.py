"""How fit a set of outlines is to edit."""

from dataclasses import dataclass

import numpy as np
import shapely

from atlasseg.imaging.planes.drawing import draw_slice


@dataclass(frozen=True)
class Measures:
    """The corners of a convex loop turn by 360° in all, and those of a ragged one by more."""

    loops: int
    smallest_mm2: float
    points: int
    points_per_cm: float
    degrees_per_cm: float


def measures_of(loops_mm):
    sides = [np.diff(loop @ [1, 1j], append=loop[0] @ [1, 1j]) for loop in loops_mm]
    sides = [each[each != 0] for each in sides]
    length_cm = sum(np.abs(each).sum() for each in sides) / 10
    degrees = sum(np.abs(np.angle(each / np.roll(each, 1), deg=True)).sum() for each in sides)
    smallest_mm2 = min(shapely.Polygon(loop).area for loop in loops_mm)
    points = sum(map(len, loops_mm))
    return Measures(len(loops_mm), smallest_mm2, points, points / length_cm, degrees / length_cm)


def outlines_mm(mask):
    slices = np.pad(mask.voxels, 1).transpose(2, 0, 1)
    return [
        loop * mask.grid.spacing_mm[:2] for each in slices for loop in draw_slice(each, "nested")
    ]


def loops_by_roi(dataset):
    """The closed contours of an axial RTSTRUCT, by the name of their ROI."""
    names = {roi.ROINumber: roi.ROIName for roi in dataset.StructureSetROISequence}
    return {
        names[roi.ReferencedROINumber]: [
            np.reshape(contour.ContourData, (-1, 3))[:, :2].astype(float)
            for contour in roi.get("ContourSequence", ())
            if contour.ContourGeometricType == "CLOSED_PLANAR"
        ]
        for roi in dataset.ROIContourSequence
    }
