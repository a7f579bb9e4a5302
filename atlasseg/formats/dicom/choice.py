"""Picks the CT and the structure set of a folder. Where there are several, the user picks."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.dicom.ct.planes import Plane
from atlasseg.formats.dicom.ct.series import group_planes
from atlasseg.formats.dicom.files import DicomFile, lenient, text
from atlasseg.formats.dicom.references import referenced_series
from atlasseg.formats.dicom.writing import AUTOMATIC_LABEL, MANUFACTURER
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.paths import real_path

_MAX_LISTED = 12


@dataclass(frozen=True)
class Choices:
    """What the user named. A choice counts in every case that it matches."""

    series: tuple[str, ...] = ()
    structure_sets: tuple[str, ...] = ()


def names_series(choice: str, planes: Sequence[Plane]) -> bool:
    """Whether the choice is the series' UID, number, description or folder."""
    file = planes[0].file
    keys = "SeriesInstanceUID", "SeriesNumber", "SeriesDescription"
    return _matches(choice, file, keys, file.path.parent)


def names_structure_set(choice: str, file: DicomFile) -> bool:
    """Whether the choice is the structure set's UID, its series' UID, its label or its file."""
    keys = "SOPInstanceUID", "SeriesInstanceUID", "StructureSetLabel", "ContentLabel"
    return _matches(choice, file, keys, file.path)


def names_path(choice: str, path: Path) -> bool:
    """Whether the choice is this path, or its last parts."""
    parts = Path(choice).parts
    is_end = path.absolute().parts[-len(parts) :] == parts
    return is_end or real_path(Path(choice)) == real_path(path)


def _matches(choice: str, file: DicomFile, keys: Sequence[str], path: Path) -> bool:
    values = {file.text(key).casefold() for key in keys} - {""}
    return names_path(choice, path) or choice.strip().casefold() in values


def _without_copies(files: Sequence[DicomFile]) -> list[DicomFile]:
    distinct: dict[bytes, DicomFile] = {}
    for file in files:
        distinct.setdefault(hashlib.sha256(file.path.read_bytes()).digest(), file)
    return list(distinct.values())


def choose_structure_set(
    files: Sequence[DicomFile], choices: Choices, folder: Path, *, theirs: bool = False
) -> DicomFile | None:
    """With `theirs`, an unapproved one that we wrote gives way to any other."""
    found = [file for file in files if file.is_structure_set]
    named = [f for f in found if any(names_structure_set(c, f) for c in choices.structure_sets)]
    preferred = [file for file in found if theirs and not is_ours(file)]
    left = _without_copies(named or preferred or found)
    if len(left) > 1:
        lines = [
            f"{file.path.relative_to(folder)} (label {file.text('StructureSetLabel')!r}, "
            f"date {file.text('StructureSetDate') or 'unknown'}, UID {file.text('SOPInstanceUID')})"
            for file in left
        ]
        raise InputError(
            f"{folder}: holds {len(left)} structure sets. Choose one with --structure-set and its "
            f"file name, label or UID:{_listed(lines)}"
        )
    return left[0] if left else None


def is_ours(file: DicomFile) -> bool:
    """Whether its header is still that of an unapproved set of our automatic contours."""
    is_automatic = file.text("StructureSetLabel") == AUTOMATIC_LABEL
    is_unapproved = file.text("ApprovalStatus") != "APPROVED"
    return is_automatic and is_unapproved and file.text("Manufacturer") == MANUFACTURER


def choose_series(
    files: Sequence[DicomFile],
    choices: Choices,
    folder: Path,
    drawn_on: DicomFile | None = None,
    *,
    as_atlas: bool = False,
) -> list[Plane]:
    """The series that the user names, or else the one that the contours in `drawn_on` refer to.

    For an atlas the contours come first, since a choice may have been meant for the case.
    """
    found = group_planes(files)
    if not found:
        kinds = ", ".join(sorted({_kind(file) for file in files} - {""}))
        raise InputError(
            f"{folder}: holds no CT series{f', only {kinds}' if kinds else ''}. "
            "Export the planning CT's slices into it"
        )
    uids = referenced_uids(drawn_on) if drawn_on else set()
    referenced = [each for each in found if each[0].file.text("SeriesInstanceUID") in uids]
    among = referenced if as_atlas and referenced else found
    named = [planes for planes in among if any(names_series(c, planes) for c in choices.series)]
    if len(left := named or referenced or found) > 1:
        raise InputError(
            f"{folder}: holds {len(left)} CT series. Choose one with --series and its UID, number, "
            f"description or folder:{_listed([_describe(planes, folder) for planes in left])}"
        )
    return left[0]


def _kind(file: DicomFile) -> str:
    return "Secondary Captures with no positions" if file.is_capture else file.text("Modality")


def referenced_uids(file: DicomFile) -> set[str]:
    """Of the series that a structure set or a segmentation was drawn on."""
    with reading(file.path), lenient():
        return {text(item, "SeriesInstanceUID") for item in referenced_series(file.header)}


def _describe(planes: Sequence[Plane], folder: Path) -> str:
    file = planes[0].file
    return (
        f"{file.text('SeriesInstanceUID')} (number {file.text('SeriesNumber') or 'none'}, "
        f"{file.text('SeriesDescription')!r}, {len(planes)} slices, "
        f"in {file.path.parent.relative_to(folder.parent)})"
    )


def _listed(lines: Sequence[str]) -> str:
    if len(lines) > _MAX_LISTED:
        lines = [*lines[:_MAX_LISTED], f"and {len(lines) - _MAX_LISTED} more"]
    return "".join(f"\n  {line}" for line in lines)
