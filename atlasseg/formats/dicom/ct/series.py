"""Sorts CT planes into series, and reads one into Hounsfield units."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
from scipy import ndimage

from atlasseg.formats.dicom.ct.hounsfield import (
    PADDING_HU,
    check_units,
    check_values,
    rescaled,
    unit_notices,
)
from atlasseg.formats.dicom.ct.pages import pages_among
from atlasseg.formats.dicom.ct.planes import Plane, planes_of
from atlasseg.formats.dicom.ct.scattered import check_one_scan, gathered, scattered_uids
from atlasseg.formats.dicom.files import DicomFile, decoded, lenient, read_whole
from atlasseg.formats.limits import check_grid
from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.errors import InputError, reading

# What a structure set must share with its CT.
IDENTITY = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyDate",
    "StudyTime", "ReferringPhysicianName", "StudyID", "AccessionNumber", "FrameOfReferenceUID",
    "PositionReferenceIndicator",
)  # fmt: skip
_SAME_PLACE_MM = 0.02
# Beside a CT, fewer lone images than this are previews and not a scan with scattered UIDs.
_MIN_RIVAL_SLICES = 10
# How far a slice's axes and pixel size may differ from the others', as a share of a pixel.
_MAX_DRIFT = 0.01
# How far the corner of a slice that is askew may leave its plane: in slices, or else in mm.
_MAX_SKEW, _MAX_SKEW_MM = 0.25, 0.4
_UNNOTICED_MM = 0.1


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
        """The tags that say whose scan this is and which, by keyword."""
        return {key: self.file.text(key) for key in (*IDENTITY, "SeriesInstanceUID")}

    def uids(self, keyword: str) -> set[str]:
        """Every value that the slices have. An anonymiser may have given each its own."""
        return {plane.file.text(keyword) for plane in self.planes}

    def notices(self) -> list[str]:
        """What is unusual about the series, for the user to know."""
        gaps_mm, tilt = self.stack.gaps_mm, self.stack.tilt_degrees
        of_planes = [n for plane in self.planes for n in (*plane.notices, *unit_notices(plane))]
        notices = list(dict.fromkeys(of_planes))
        if self.file.is_capture:
            notices.append("the CT is stored under the Secondary Capture class")
        if scattered := scattered_uids(self.planes):
            notices.append(
                f"each slice has its own {' and '.join(scattered)}; they were read as one CT, "
                "by their positions"
            )
        if self.copies:
            notices.append(f"{len(self.copies)} slices are repeated; each was used once")
        steps_mm = self.stack.grid.affine[:3, :2].T
        drift_mm = max(np.linalg.norm(_drift_mm(p, steps_mm), axis=1).max() for p in self.planes)
        if drift_mm > _UNNOTICED_MM:
            notices.append(
                f"slices differ in pixel spacing or orientation, by up to {drift_mm:.2g} mm at a "
                "corner; they were put on the pixels that most of them have"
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
    groups = _volumes([file for file in files if file.is_ct and not file.is_capture])
    if any(len(group) > 1 for group in groups):
        return groups
    # By series, so that a capture which has lost its position is not overlooked.
    uids = {file.text("SeriesInstanceUID") for file in files if file.is_ct and file.is_capture}
    captures = [f for f in files if f.is_capture and f.text("SeriesInstanceUID") in uids]
    return [group for group in _volumes(captures) if len(group) > 1] or groups


def _volumes(files: Sequence[DicomFile]) -> list[list[Plane]]:
    pages = pages_among(files)
    slices = [file for file in files if file not in pages]
    # With nothing else to read, a file with no position is a fault.
    planes = [plane for file in slices or files for plane in planes_of(file)]
    if pages:
        notice = f"passed over, as no slice of the CT: {_some_names(pages)}"
        planes = [replace(plane, notices=(*plane.notices, notice)) for plane in planes]
    axial = [plane for plane in planes if plane.is_axial]
    by_series = defaultdict(list)
    for plane in axial if len(axial) > 1 else planes:
        by_series[plane.file.text("SeriesInstanceUID")].append(plane)
    lone = {uid: series for uid, series in by_series.items() if _is_one_slice(series)}
    whole = [series for uid, series in by_series.items() if uid not in lone]
    joined = gathered(list(lone.values()))
    whole += [scan for scan in joined if not whole or len(scan) >= _MIN_RIVAL_SLICES]
    groups = [group for series in whole or lone.values() for group in _split_by_folder(series)]
    return [group for group in groups if len(group) > 1] or groups


def _some_names(files: Sequence[DicomFile]) -> str:
    names = ", ".join(file.path.name for file in files[:3])
    return names if len(files) <= 3 else f"{names} and {len(files) - 3} more"


def _is_one_slice(planes: Sequence[Plane]) -> bool:
    return bool(np.ptp([plane.height_mm for plane in planes]) < _SAME_PLACE_MM)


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
    """The planes of one volume as a series. Refuses any that do not belong together."""
    first = _most_usual(planes)
    for plane in planes:
        _check_alike(first, plane)
    ordered = sorted(planes, key=lambda plane: float(plane.origin_mm @ first.normal))
    copies = [
        upper
        for lower, upper in pairwise(ordered)
        if (upper.origin_mm - lower.origin_mm) @ first.normal < _SAME_PLACE_MM
    ]
    distinct = [plane for plane in ordered if plane not in copies]
    if scattered := scattered_uids(distinct):
        check_one_scan(distinct, scattered[0])
    if "FrameOfReferenceUID" not in scattered:
        for plane in planes:
            if plane.file.text("FrameOfReferenceUID") != first.file.text("FrameOfReferenceUID"):
                raise _differs(plane, "FrameOfReferenceUID", first)
    origins_mm = np.array([plane.origin_mm for plane in distinct])
    with reading(first.file.path.parent):
        thicknesses_mm = [plane.thickness_mm for plane in distinct]
        stack = Stack.of_planes(first.shape, first.steps_mm, origins_mm, thicknesses_mm)
    check_grid(stack.grid, first.file.path.parent)
    for plane in planes:
        skew_mm = np.abs(_drift_mm(plane, first.steps_mm) @ first.normal).max()
        if skew_mm > max(_MAX_SKEW * stack.grid.spacing_mm[2], _MAX_SKEW_MM):
            raise _differs(plane, "orientation", first)
    return Series(tuple(distinct), tuple(copies), stack)


def _most_usual(planes: Sequence[Plane]) -> Plane:
    """The first plane with the orientation and pixel spacing that most have."""
    steps = [tuple(plane.steps_mm.round(5).flat) for plane in planes]
    return planes[steps.index(Counter(steps).most_common(1)[0][0])]


def _drift_mm(plane: Plane, steps_mm: Floats) -> Floats:
    """How far three corners of a plane lie from where these steps would put them."""
    corners = np.array([[1, 0], [0, 1], [1, 1]]) * (np.array(plane.shape) - 1)
    return np.asarray(corners @ (plane.steps_mm - steps_mm))


def _check_alike(first: Plane, plane: Plane) -> None:
    drift_mm, pixel_mm = np.linalg.norm([plane.steps_mm - first.steps_mm, first.steps_mm], axis=2)
    differences = {
        "size": plane.shape != first.shape,
        "orientation or pixel spacing": (drift_mm > _MAX_DRIFT * pixel_mm).any(),
        "use of RescaleIntercept": plane.has_rescale != first.has_rescale,
        "PatientID": plane.file.text("PatientID") != first.file.text("PatientID"),
    }
    for what, differs in differences.items():
        if differs:
            raise _differs(plane, what, first)


def _differs(plane: Plane, what: str, first: Plane) -> InputError:
    return InputError(
        f"{plane.file.path}: its {what} differs from that of {first.file.path.name} in the "
        "same series. Export the planning CT alone"
    )


def read_ct(series: Series) -> Image:
    """In Hounsfield units, on the series' grid. Refuses values that are known to be others."""
    planes = [*series.planes, *series.copies]
    whole = all(plane.slope % 1 == 0 and plane.intercept % 1 == 0 for plane in planes)
    pixels = np.empty((len(planes), *planes[0].shape[::-1]), np.int16 if whole else np.float32)
    by_file: dict[Path, list[int]] = defaultdict(list)
    for n, plane in enumerate(planes):
        check_units(plane)
        by_file[plane.file.path].append(n)
    samples_hu = []
    for path, numbers in by_file.items():
        with reading(path), lenient():
            dataset = read_whole(path)
            frames = decoded(dataset).reshape(-1, *pixels.shape[1:])
            for n in numbers:
                hu, padding = rescaled(frames[(planes[n].frame or 1) - 1], planes[n], dataset)
                samples_hu.append(hu[::5, ::5][~padding[::5, ::5]])
                pixels[n] = _on_usual_pixels(hu, planes[n], series.stack.grid)
    check_values(planes, np.concatenate(samples_hu))
    _check_copies(series, pixels)
    return series.stack.image(pixels[: len(series.planes)])


def _on_usual_pixels(hu: Array, plane: Plane, grid: Grid) -> Array:
    """Resampled, if the plane has drifted so far that some pixel is nearer to another's place."""
    to_grid = (grid.inverse[:2, :3] @ plane.steps_mm.T)[::-1, ::-1]
    if (np.abs(to_grid - np.eye(2)) @ hu.shape).max() < 0.5:
        return hu
    to_plane = np.linalg.inv(to_grid)
    moved = ndimage.affine_transform(hu, to_plane, order=1, mode="grid-constant", cval=PADDING_HU)
    return np.asarray(np.rint(moved))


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
