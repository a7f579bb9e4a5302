"""Sorts CT planes into series, and reads one into Hounsfield units."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
from pydicom import Dataset

from atlasseg.formats.dicom.files import DicomFile, decoded, lenient, read_whole
from atlasseg.formats.dicom.planes import Plane, planes_of
from atlasseg.formats.limits import check_grid
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.stack import Stack
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.errors import InputError, reading

# What a structure set must share with its CT.
IDENTITY = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyDate",
    "StudyTime", "ReferringPhysicianName", "StudyID", "AccessionNumber", "FrameOfReferenceUID",
    "PositionReferenceIndicator",
)  # fmt: skip
_SAME_PLACE_MM = 0.02
_AXIAL_COSINE = 0.7
# Scanners pad with values such as -2048 and often do not say so. Nothing real is this low.
_PADDING_BELOW_HU = -1400
_PADDING_HU = -1024


@dataclass(frozen=True, eq=False)
class Series:
    """Distinct planes in order along their normal. `copies` repeat the position of one of them."""

    planes: tuple[Plane, ...]
    copies: tuple[Plane, ...]
    stack: Stack

    @property
    def file(self) -> DicomFile:
        """The file that speaks for the patient and the study."""
        return self.planes[0].file

    def patient_and_study(self) -> dict[str, str]:
        return {key: self.file.text(key) for key in (*IDENTITY, "SeriesInstanceUID")}

    def notices(self) -> list[str]:
        gaps_mm, tilt = self.stack.gaps_mm, self.stack.tilt_degrees
        notices = [f"{len(self.copies)} slices are repeated; each was used once"] * bool(
            self.copies
        )
        if not self.stack.is_regular:
            notices.append(
                f"slices are {gaps_mm.min():.2f} to {gaps_mm.max():.2f} mm apart"
                + (f" and tilted by {tilt:.1f} degrees" if tilt >= 0.05 else "")
                + ("; a slice may be missing" if self.stack.missing() else "")
                + f"; masks are on a regular grid of {self.stack.grid.spacing_mm[2]:.2f} mm slices"
            )
        return notices


def group_planes(files: Sequence[DicomFile]) -> list[list[Plane]]:
    """The CT volumes among the files, without scouts, reformats and lone preview images."""
    planes = [plane for file in files if file.is_ct for plane in planes_of(file)]
    axial = [plane for plane in planes if abs(plane.normal[2]) > _AXIAL_COSINE]
    by_series = defaultdict(list)
    for plane in axial if len(axial) > 1 else planes:
        by_series[plane.file.text("SeriesInstanceUID")].append(plane)
    groups = [group for series in by_series.values() for group in _split_by_folder(series)]
    return [group for group in groups if len(group) > 1] or groups


def _split_by_folder(planes: list[Plane]) -> list[list[Plane]]:
    """Some exports give different scans one series UID, each in a folder of its own."""
    folders = defaultdict(list)
    for plane in planes:
        folders[plane.file.path.parent].append(plane)
    places = [
        {round(plane.height_mm, 2): plane.file.text("SOPInstanceUID") for plane in group}
        for group in folders.values()
    ]
    for first, second in combinations(places, 2):
        if any(first[place] != second[place] for place in first.keys() & second.keys()):
            return list(folders.values())
    return [planes]


def assemble(planes: Sequence[Plane]) -> Series:
    first = planes[0]
    for plane in planes:
        _check_alike(first, plane)
    ordered = sorted(planes, key=lambda plane: float(plane.origin_mm @ first.normal))
    copies = [
        upper
        for lower, upper in pairwise(ordered)
        if (upper.origin_mm - lower.origin_mm) @ first.normal < _SAME_PLACE_MM
    ]
    distinct = [plane for plane in ordered if plane not in copies]
    origins_mm = np.array([plane.origin_mm for plane in distinct])
    with reading(first.file.path.parent):
        thicknesses_mm = [plane.thickness_mm for plane in distinct]
        stack = Stack.of_planes(first.shape, first.steps_mm, origins_mm, thicknesses_mm)
    check_grid(stack.grid, first.file.path.parent)
    return Series(tuple(distinct), tuple(copies), stack)


def _check_alike(first: Plane, plane: Plane) -> None:
    drift_mm = np.abs(plane.steps_mm - first.steps_mm).max() * max(first.shape)
    differences = {
        "size": plane.shape != first.shape,
        "orientation or pixel spacing": drift_mm > 0.2,
        "use of RescaleIntercept": plane.has_rescale != first.has_rescale,
        **{
            key: plane.file.text(key) != first.file.text(key)
            for key in ("PatientID", "FrameOfReferenceUID")
        },
    }
    for what, differs in differences.items():
        if differs:
            raise InputError(
                f"{plane.file.path}: its {what} differs from that of {first.file.path.name} in the "
                "same series. Export the planning CT alone"
            )


def read_ct(series: Series) -> Image:
    planes = [*series.planes, *series.copies]
    whole = all(plane.slope % 1 == 0 and plane.intercept % 1 == 0 for plane in planes)
    pixels = np.empty((len(planes), *planes[0].shape[::-1]), np.int16 if whole else np.float32)
    by_file: dict[Path, list[int]] = defaultdict(list)
    for n, plane in enumerate(planes):
        by_file[plane.file.path].append(n)
    for path, numbers in by_file.items():
        with reading(path), lenient():
            dataset = read_whole(path)
            frames = decoded(dataset).reshape(-1, *pixels.shape[1:])
            for n in numbers:
                pixels[n] = _hounsfield(frames[(planes[n].frame or 1) - 1], planes[n], dataset)
    _check_copies(series, pixels)
    return series.stack.image(pixels[: len(series.planes)])


def _hounsfield(stored: Array, plane: Plane, dataset: Dataset) -> Array:
    hu = stored * np.float32(plane.slope) + np.float32(plane.intercept)
    padding = hu < _PADDING_BELOW_HU
    if (value := dataset.get("PixelPaddingValue")) is not None:
        # The cast mends a signed value that was written as unsigned, and the reverse.
        limit = dataset.get("PixelPaddingRangeLimit")
        ends = np.array([value, value if limit is None else limit]).astype(stored.dtype)
        padding |= (stored >= ends.min()) & (stored <= ends.max())
    return np.where(padding, _PADDING_HU, np.minimum(hu, np.iinfo(np.int16).max))


def _check_copies(series: Series, pixels: Array) -> None:
    origins_mm = np.array([plane.origin_mm for plane in series.planes])
    for copy, values in zip(series.copies, pixels[len(series.planes) :], strict=True):
        distances_mm = np.linalg.norm(origins_mm - copy.origin_mm, axis=1)
        twin = distances_mm.argmin()
        if distances_mm[twin] > _SAME_PLACE_MM or not np.array_equal(values, pixels[twin]):
            raise InputError(
                f"{copy.file.path}: it and {series.planes[twin].file.path.name} are different "
                "images at one position. Export one acquisition alone"
            )
