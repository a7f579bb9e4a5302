"""Turns a CT's stored values into Hounsfield units, and refuses values that are something else."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from scipy import ndimage

from atlasseg.formats.dicom.ct.planes import Plane, frame_value
from atlasseg.formats.limits import why_not_hounsfield
from atlasseg.imaging.arrays import Array, Bools
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.errors import InputError

PADDING_HU = -1024
_MAX_HU = np.iinfo(np.int16).max
# Scanners pad with values such as -2048 and often do not say so. Nothing real is this low.
_PADDING_BELOW_HU = -1400
# Beyond the usual scale of 12 bits, where a declared padding cannot be the value of any metal.
_PADDING_ABOVE_HU = 4000
_AIR_BELOW_HU = -800
_TISSUE_HU = (-1000, 3000)
# In pixels. Noise leaves no patch of one value that is this large.
_MIN_PATCH = 16
_CORNERS = ([0, 0, -1, -1], [0, -1, 0, -1])
_UNSPECIFIED = ("US", "UNSPECIFIED", "UNKNOWN", "NONE")
# The maps that a multi-energy scanner makes, as ImageType names them.
_OTHER_QUANTITIES = ("ELECTRON_DENSITY", "EFF_ATOMIC_NUM", "MAT_SPECIFIC", "MAT_FRACTIONAL")
_REMEDY = "Export the planning CT in Hounsfield units"


def check_units(plane: Plane) -> None:
    """Refuse a plane whose header says that its values are not Hounsfield units."""
    path, kind = plane.file.path, _rescale_type(plane)
    if kind not in ("", *_UNSPECIFIED) and not kind.startswith(("HU", "H.U", "HOUN")):
        raise InputError(f"{path}: its RescaleType is {kind!r}, which is not HU. {_REMEDY}")
    for quantity in _OTHER_QUANTITIES:
        if quantity in plane.file.text("ImageType").upper():
            raise InputError(f"{path}: its ImageType says {quantity}, which is not HU. {_REMEDY}")
    if _has_table(plane) and not plane.has_rescale:
        raise InputError(
            f"{path}: has a modality LUT in place of a RescaleIntercept. Such a table has no "
            f"values below zero, so it does not give HU. {_REMEDY}"
        )


def unit_notices(plane: Plane) -> list[str]:
    """On what the header says of values that are read all the same."""
    notes = {
        "the CT's RescaleType is HU_MOD, so its values are modified Hounsfield units": (
            _rescale_type(plane) == "HU_MOD"
        ),
        "the CT's modality LUT was not used, since it also has a RescaleIntercept": (
            _has_table(plane) and plane.has_rescale
        ),
    }
    return [note for note, holds in notes.items() if holds]


def _rescale_type(plane: Plane) -> str:
    return str(frame_value(plane, "RescaleType") or "").strip().upper()


def _has_table(plane: Plane) -> bool:
    return bool(frame_value(plane, "ModalityLUTSequence"))


def check_values(planes: Sequence[Plane], sample_hu: Array) -> None:
    """Where the header leaves the units in doubt, values that are not padding must settle it."""
    if not sample_hu.size:
        return
    if np.mean(sample_hu >= _MAX_HU) > 0.05:
        raise InputError(
            f"{planes[0].file.path}: much of the CT is over {_MAX_HU} HU, so its "
            f"PixelRepresentation or RescaleSlope is wrong. {_REMEDY}"
        )
    sample = Image(Grid.from_spacing((sample_hu.size, 1, 1), 1), sample_hu[:, None, None])
    if fault := why_not_hounsfield(sample):
        for plane in planes:
            if doubt := _doubt(plane):
                raise InputError(f"{plane.file.path}: {doubt}, and its {fault}")


def _doubt(plane: Plane) -> str:
    rescale = [frame_value(plane, keyword) for keyword in ("RescaleSlope", "RescaleIntercept")]
    doubts = {
        "has no RescaleIntercept": not plane.has_rescale,
        "has no RescaleSlope": not rescale[0],
        "has a modality LUT": _has_table(plane),
        f"its RescaleType is {_rescale_type(plane)!r}": _rescale_type(plane) in _UNSPECIFIED,
        # It may separate thousands.
        "its RescaleSlope or RescaleIntercept has a comma": "," in "".join(map(str, rescale)),
        "is of the Secondary Capture class": plane.file.is_capture,
    }
    return next((doubt for doubt, holds in doubts.items() if holds), "")


def rescaled(stored: Array, plane: Plane, dataset: Dataset) -> tuple[Array, Bools]:
    """A plane's values with its padding turned to air, and where that padding is."""
    hu = stored * np.float32(plane.slope) + np.float32(plane.intercept)
    padding = (hu < _PADDING_BELOW_HU) | _declared_padding(stored, hu, dataset)
    padding |= _undeclared_padding(hu)
    return np.where(padding, PADDING_HU, np.minimum(hu, _MAX_HU)), padding


def _declared_padding(stored: Array, hu: Array, dataset: Dataset) -> Bools:
    """A value that the patient may have is padding only where it reaches a corner."""
    if (value := dataset.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, dtype=bool)
    # The cast mends a signed value that was written as unsigned, and the reverse.
    limit = dataset.get("PixelPaddingRangeLimit")
    ends = np.array([value, value if limit is None else limit]).astype(stored.dtype)
    declared = (stored >= ends.min()) & (stored <= ends.max())
    outside = _from_corners(declared)
    if outside.sum() < _MIN_PATCH:
        outside &= (hu <= _TISSUE_HU[0]) | (hu >= _TISSUE_HU[1])
    return np.asarray(outside | (declared & (hu > _PADDING_ABOVE_HU)))


def _undeclared_padding(hu: Array) -> Bools:
    """One value that fills the corners, and is far above bone or else is a frame round air."""
    values, counts = np.unique(hu[_CORNERS], return_counts=True)
    value, none = values[counts.argmax()], np.zeros(hu.shape, dtype=bool)
    if counts.max() < 2 or value <= _AIR_BELOW_HU:
        return none
    patch = _from_corners(hu == value)
    if value > _PADDING_ABOVE_HU:
        return patch
    if patch.sum() < _MIN_PATCH:
        return none
    rim_hu = hu[ndimage.binary_dilation(patch) & ~patch]
    frames_air = patch.mean() < 0.5 and np.mean(rim_hu <= _AIR_BELOW_HU) > 0.25
    return patch if frames_air or value >= _TISSUE_HU[1] else none


def _from_corners(pixels: Bools) -> Bools:
    """Those that are joined to a corner of the image."""
    if not pixels[_CORNERS].any():
        return np.zeros(pixels.shape, dtype=bool)
    labels, _ = ndimage.label(pixels)
    return np.asarray(pixels & np.isin(labels, labels[_CORNERS]))
