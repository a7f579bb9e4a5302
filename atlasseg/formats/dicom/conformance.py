"""Where a CT keeps a structure set on it from being valid, or from meeting IHE-RO's profile."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset, config
from pydicom.charset import python_encoding
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from atlasseg.anatomy.suffixes import MAX_NAME
from atlasseg.formats.dicom.ct.scattered import SHARED_UIDS
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.formats.dicom.files import text
from atlasseg.imaging.planes.drawing import Contour
from atlasseg.runtime.errors import InputError

_IHE_MAX_CONTOURS = 100
_IHE_Z_MM = 0.01


def why_unreferable(series: Series) -> str:
    """What keeps any valid structure set or segmentation from referring to it; empty if nothing."""
    for keyword in SHARED_UIDS:
        if "" in (uids := series.uids(keyword)):
            return f"has no {keyword}"
        if len(uids) > 1:
            return f"has slices that differ in {keyword}"
    images = {(plane.file.text("SOPInstanceUID"), plane.frame) for plane in series.planes}
    if len(images) < len(series.planes):
        return "has slices with the SOPInstanceUID of other slices"
    return "has a slice with no SOPInstanceUID" if "" in series.uids("SOPInstanceUID") else ""


def check_referable(series: Series) -> None:
    """Raise `InputError` if no structure set can refer to this CT."""
    if fault := why_unreferable(series):
        raise InputError(
            f"{series.file.path}: the CT {fault}, so no structure set can refer to it. "
            "Export the CT again"
        )


def departures(dataset: Dataset, series: Series, contours: Sequence[list[Contour]]) -> list[str]:
    """The ways in which a structure set on this CT departs from the IHE-RO profile."""
    planes = [contour.plane for drawn in contours for contour in drawn]
    first, character_set = series.planes[0], text(dataset, "SpecificCharacterSet")
    rules = {
        "the CT's slices are not axial": np.abs(first.steps_mm[:, 2]) @ first.shape > _IHE_Z_MM,
        "the CT is a multi-frame image": first.frame is not None,
        "the CT is a Secondary Capture": series.file.is_capture,
        f"its character set is {character_set}": character_set not in ("", "ISO_IR 100"),
        f"a slice has over {_IHE_MAX_CONTOURS} contours": np.bincount(planes, minlength=1).max()
        > _IHE_MAX_CONTOURS,
    }
    notices = [f"the RTSTRUCT is outside IHE-RO's profile: {why}" for why in rules if rules[why]]
    notices += inherited_faults(series, "RTSTRUCT")
    names = [roi.ROIName for roi in dataset.StructureSetROISequence]
    if long := [name for name in names if len(name) > MAX_NAME]:
        notices.append(f"some systems cut ROI names to 16 characters: {', '.join(long)}")
    return notices


def inherited_faults(series: Series, kind: str) -> list[str]:
    """A notice, if a file of this kind must copy values from the CT that are not valid."""
    if invalid := _invalid_values(series):
        return [f"the {kind} repeats the CT's {', '.join(invalid)}, which DICOM forbids"]
    return []


def _invalid_values(series: Series) -> list[str]:
    identity = series.patient_and_study()
    invalid = [key for key, value in identity.items() if not _is_valid(key, value)]
    declared = np.atleast_1d(series.file.header.get("SpecificCharacterSet") or "")
    if not set(declared) <= python_encoding.keys() - {"ISO_IR 6"}:
        invalid.append("SpecificCharacterSet")
    return invalid


def _is_valid(keyword: str, value: str) -> bool:
    try:
        validate_value(dictionary_VR(keyword), value, config.RAISE)
    except ValueError:
        return False
    undecodable = "\N{REPLACEMENT CHARACTER}" in value
    return not undecodable and (keyword != "PatientSex" or value in ("", "M", "F", "O"))
