"""Fits ROI names into a file whose character set is the CT's."""

from pydicom import Dataset
from pydicom.charset import convert_encodings, decode_bytes, encode_string
from pydicom.valuerep import TEXT_VR_DELIMS

from atlasseg.anatomy.spelling import without_accents
from atlasseg.formats.dicom.files import text

_WIDER_SETS = ("ISO_IR 100", "ISO_IR 192")
_MAX_NAME = 64


def plain_text(words: str, limit: int) -> str:
    """In ASCII, which reads the same in every character set, and cut to `limit` characters."""
    plain = without_accents(words).replace("\\", "/")
    return "".join(c if " " <= c <= "~" else "?" for c in plain)[:limit]


def admit_names(dataset: Dataset) -> list[str]:
    """Make a structure set able to hold its ROIs' names. Returns notices on any that had to change.

    The character set may widen only if that leaves the patient's own bytes as the CT has them.
    """
    rois = dataset.StructureSetROISequence
    names = "".join(text(roi, "ROIName") for roi in rois)
    if _holds(dataset.get("SpecificCharacterSet"), names):
        return []
    if all(str(element.value).isascii() for element in dataset if element.VR != "SQ"):
        dataset.SpecificCharacterSet = next(each for each in _WIDER_SETS if _holds(each, names))
        return []
    notices = []
    for roi in rois:
        if not _holds(dataset.SpecificCharacterSet, name := text(roi, "ROIName")):
            roi.ROIName = plain_text(name, _MAX_NAME)
            notices.append(f"{name!r} is written as {roi.ROIName!r}, in the CT's character set")
    return notices


def _holds(character_set: str | None, words: str) -> bool:
    if words.isascii() or not character_set:
        return words.isascii()
    encodings = convert_encodings(character_set)
    try:
        return decode_bytes(encode_string(words, encodings), encodings, TEXT_VR_DELIMS) == words
    except UnicodeError:
        return False
