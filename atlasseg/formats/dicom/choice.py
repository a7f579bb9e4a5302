"""Picks the CT and the structure set of a folder. Where there are several, the user picks."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.dicom.files import DicomFile, lenient, text
from atlasseg.formats.dicom.planes import Plane
from atlasseg.formats.dicom.rtstruct import referenced_series
from atlasseg.formats.dicom.series import group_planes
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
    file = planes[0].file
    keys = "SeriesInstanceUID", "SeriesNumber", "SeriesDescription"
    return _matches(choice, file, keys, file.path.parent)


def names_structure_set(choice: str, file: DicomFile) -> bool:
    keys = "SOPInstanceUID", "SeriesInstanceUID", "StructureSetLabel"
    return _matches(choice, file, keys, file.path)


def _matches(choice: str, file: DicomFile, keys: Sequence[str], path: Path) -> bool:
    parts = Path(choice).parts
    by_path = path.absolute().parts[-len(parts) :] == parts or real_path(Path(choice)) == real_path(
        path
    )
    return by_path or choice.strip().casefold() in {file.text(key).casefold() for key in keys} - {
        ""
    }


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
    preferred = [file for file in found if theirs and not _is_ours(file)]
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


def _is_ours(file: DicomFile) -> bool:
    is_automatic = file.text("StructureSetLabel") == AUTOMATIC_LABEL
    is_unapproved = file.text("ApprovalStatus") != "APPROVED"
    return is_automatic and is_unapproved and file.text("Manufacturer") == MANUFACTURER


def choose_series(
    files: Sequence[DicomFile], choices: Choices, folder: Path, drawn_on: DicomFile | None = None
) -> list[Plane]:
    """A structure set given as `drawn_on` settles the matter if it refers to just one series."""
    found = group_planes(files)
    if not found:
        kinds = ", ".join(sorted({file.text("Modality") for file in files} - {""}))
        raise InputError(
            f"{folder}: holds no CT series{f', only {kinds}' if kinds else ''}. "
            "Export the planning CT's slices into it"
        )
    if drawn_on:
        with reading(drawn_on.path), lenient():
            uids = {text(item, "SeriesInstanceUID") for item in referenced_series(drawn_on.header)}
        found = [each for each in found if each[0].file.text("SeriesInstanceUID") in uids] or found
    left = [planes for planes in found if any(names_series(c, planes) for c in choices.series)]
    if len(left := left or found) > 1:
        raise InputError(
            f"{folder}: holds {len(left)} CT series. Choose one with --series and its UID, number, "
            f"description or folder:{_listed([_describe(planes, folder) for planes in left])}"
        )
    return left[0]


def _describe(planes: Sequence[Plane], folder: Path) -> str:
    file = planes[0].file
    return (
        f"{file.text('SeriesInstanceUID')} (number {file.text('SeriesNumber') or 'none'}, "
        f"{file.text('SeriesDescription')!r}, {len(planes)} slices, "
        f"in {file.path.parent.relative_to(folder.parent)})"
    )


def _listed(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MAX_LISTED} more"] * (len(lines) > _MAX_LISTED)
    return "".join(f"\n  {line}" for line in [*lines[:_MAX_LISTED], *more])
