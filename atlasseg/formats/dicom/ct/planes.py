"""One image plane of a CT: a whole file, or a frame of an enhanced one."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from pydicom.multival import MultiValue

from atlasseg.formats.dicom.files import DicomFile, items, lenient
from atlasseg.formats.limits import check_shape
from atlasseg.imaging.arrays import Floats
from atlasseg.runtime.errors import InputError, reading

_FUNCTIONAL_GROUP = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "RescaleType": "PixelValueTransformationSequence",
    "ModalityLUTSequence": "PixelValueTransformationSequence",
}
_DECIMALS = (
    "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness",
    "RescaleSlope", "RescaleIntercept",
)  # fmt: skip
_AXIAL_COSINE = 0.7


@dataclass(frozen=True, eq=False)
class Plane:
    """`frame` counts from 1 and is None in a single-frame file. `z_text` is z as it is stored.

    `notices` are on what was mended or passed over in finding it.
    """

    file: DicomFile
    frame: int | None
    shape: tuple[int, int]
    origin_mm: Floats
    z_text: str
    steps_mm: Floats
    thickness_mm: float
    slope: float
    intercept: float
    has_rescale: bool
    notices: tuple[str, ...] = ()

    @property
    def normal(self) -> Floats:
        """The unit vector at right angles to the slice."""
        normal = np.cross(*self.steps_mm)
        return np.asarray(normal / np.linalg.norm(normal))

    @property
    def is_axial(self) -> bool:
        """Whether it lies across the patient, with any tilt of the gantry."""
        return bool(abs(self.normal[2]) > _AXIAL_COSINE)

    @property
    def height_mm(self) -> float:
        """The slice's position along its normal."""
        return float(self.origin_mm @ self.normal)


def planes_of(file: DicomFile) -> list[Plane]:
    """None for a scout."""
    with reading(file.path), lenient():
        if "LOCALIZER" in file.text("ImageType").upper():
            return []
        frames = file.header.get("PerFrameFunctionalGroupsSequence")
        count = int(file.header.get("NumberOfFrames") or 1)
        if count != len(frames or [None]):
            raise ValueError(f"it claims {count} frames but does not give a position for each")
        if not frames:
            return [_plane(file, None)]
        return [_plane(file, frame) for frame in range(1, count + 1)]


def frame_value(plane: Plane, keyword: str) -> Any:
    """An attribute of a plane, wherever its file keeps it; None if it has none."""
    with lenient():
        return _value(plane.file, plane.frame, keyword)


def decimals(value: Any) -> list[str]:
    """The parts of a decimal string. Under some locales it is written with commas for points."""
    return [part.replace(",", ".") for part in _parts(value)]


def _parts(value: Any) -> list[str]:
    if value is None:
        return []
    return [str(part).strip() for part in (value if isinstance(value, MultiValue) else [value])]


def _value(file: DicomFile, frame: int | None, keyword: str) -> Any:
    holders = [file.header]
    if frame and keyword in _FUNCTIONAL_GROUP:
        own = file.header.PerFrameFunctionalGroupsSequence[frame - 1]
        groups = [own, *items(file.header, "SharedFunctionalGroupsSequence")]
        holders[:0] = [h for group in groups for h in items(group, _FUNCTIONAL_GROUP[keyword])]
    return next((h.get(keyword) for h in holders if h.get(keyword) not in (None, "")), None)


def _plane(file: DicomFile, frame: int | None) -> Plane:
    @cache
    def optional(keyword: str) -> Any:
        return _value(file, frame, keyword)

    def numbers(keyword: str, count: int) -> Floats:
        with suppress(ValueError):
            values = np.array(decimals(optional(keyword)), dtype=float)
            if len(values) == count and np.isfinite(values).all():
                return values
        raise ValueError(f"{keyword} is missing or damaged")

    def number(keyword: str, default: float) -> float:
        return float(numbers(keyword, 1)[0] or default) if optional(keyword) else default

    shape = int(numbers("Columns", 1)[0]), int(numbers("Rows", 1)[0])
    check_shape(shape, file.path)
    cosines = numbers("ImageOrientationPatient", 6).reshape(2, 3)
    spacing_mm = numbers("PixelSpacing", 2)
    if not np.allclose(cosines @ cosines.T, np.eye(2), atol=0.01) or spacing_mm.min() <= 0:
        raise InputError(
            f"{file.path}: its orientation or pixel spacing is impossible. Export again"
        )
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    return Plane(
        file,
        frame,
        shape,
        origin_mm=numbers("ImagePositionPatient", 3),
        z_text=decimals(optional("ImagePositionPatient"))[2],
        # PixelSpacing gives the distance between rows first, which is the second step.
        steps_mm=cosines * spacing_mm[::-1, None],
        thickness_mm=number("SliceThickness", 1),
        slope=number("RescaleSlope", 1),
        intercept=number("RescaleIntercept", 0),
        has_rescale=optional("RescaleIntercept") is not None,
        notices=tuple(
            f"the {file.text('Modality')}'s {keyword} has decimal commas, which were read as points"
            for keyword in _DECIMALS
            if "," in "".join(_parts(optional(keyword)))
        ),
    )
