"""Reads the worksheets of an .xlsx file as the text that a CSV of each would hold."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from atlasseg.formats.text.files import read_bytes
from atlasseg.runtime.errors import InputError, reading

_REMEDY = "Save it as an Excel workbook (.xlsx) with no password, or as CSV UTF-8"
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_UNPACKED_BYTES = 64_000_000
_MAX_CELLS = 4_000_000


def is_workbook(path: Path) -> bool:
    """Of any kind, by its first bytes and whatever its name."""
    with reading(path, _REMEDY):
        # A pipe can be read only once.
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(4) in (_ZIP, _OLD_OFFICE)


def read_worksheets(path: Path, max_bytes: int) -> dict[str, list[list[str]]]:
    """The rows of each worksheet that is neither hidden nor empty, under its title."""
    # Most runs never need it, and it is slow to load.
    import openpyxl

    with reading(path, _REMEDY), warnings.catch_warnings():
        # It warns of what it would lose on saving, such as a cell's list of choices.
        warnings.filterwarnings("ignore", module="openpyxl")
        content = _checked_content(path, max_bytes)
        # A formula and its saved value cannot be had from one reading.
        saved, typed = (
            openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
            for data_only in (True, False)
        )
        sheets, room = {}, _MAX_CELLS
        for sheet in saved.worksheets:
            if sheet.sheet_state == "visible":
                rows = _filled(zip(_cells(sheet), _cells(typed[sheet.title]), strict=True), room)
                room -= len(rows) + sum(map(len, rows))
                sheets[sheet.title] = rows
    return {title: rows for title, rows in sheets.items() if any(rows)}


def _checked_content(path: Path, max_bytes: int) -> bytes:
    content = read_bytes(path, max_bytes)
    if content.startswith(_OLD_OFFICE):
        raise InputError(f"{path}: is an old .xls workbook, or has a password. {_REMEDY}")
    with ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path}: is an .ods file or another kind of archive. {_REMEDY}")
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path}: is too large. The limit is {_MAX_UNPACKED_BYTES / 1e6:g} MB when "
                "unpacked. Copy the table into a new workbook"
            )
    return content


def _cells(sheet: Any) -> Iterator[Any]:
    # Some programs state too small a size, and the rows beyond it would be lost.
    sheet.reset_dimensions()
    yield from sheet.iter_rows()


def _filled(pairs: Iterable[tuple[Any, Any]], max_cells: int) -> list[list[str]]:
    """Rows of one width, as a spreadsheet saves them. An empty row has no cells."""
    rows, width, filled, seen = [], 0, 0, 0
    for saved, typed in pairs:
        row = list(map(_text, saved, typed))
        seen += len(row) + 1
        while row and not row[-1]:
            row.pop()
        rows.append(row)
        if row:
            width, filled = max(width, len(row)), filled + 1
        if max(seen, width * filled) > max_cells:
            raise ValueError(f"its tables span more than {_MAX_CELLS:,} cells")
    return [row + [""] * (width - len(row)) if row else row for row in rows]


def _text(saved: Any, typed: Any) -> str:
    value = saved.value
    if value is None:
        # A program that writes a formula does not work it out. That is not a blank.
        is_unknown = typed.data_type == "f" and saved.data_type != "str"
        return f"{saved.coordinate}: a formula with no saved value" if is_unknown else ""
    if isinstance(value, datetime):
        return _date(value, _codes(saved.number_format))
    if isinstance(value, time | timedelta):
        return _clock(value, _codes(saved.number_format))
    if isinstance(value, float):
        # As text, 1.234 could be a thousand. As a number it cannot, and one more digit shows that.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", f"{value:.15g}")
    return str(value)


def _codes(number_format: str) -> str:
    """Without quoted text, locales and colours, so that h and s are hours and seconds."""
    return re.sub(r'"[^"]*"|\\.|\[(?![hms]+\])[^\]]*\]', "", number_format.lower())


def _date(value: datetime, codes: str) -> str:
    """No more exact than it was typed, since its precision decides which of two is the later."""
    if value.second or value.microsecond or "s" in codes:
        return value.isoformat(" ")
    if value.hour or value.minute or "h" in codes:
        return value.isoformat(" ", "minutes")
    return value.date().isoformat()


def _clock(value: time | timedelta, codes: str) -> str:
    """A typed 0:45 is stored as 45 minutes, so it has three parts only where it shows them."""
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    minutes, seconds = divmod(round(value.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    if "s" not in codes:
        return f"{hours}:{minutes:02d}"
    if "h" not in codes:
        return f"{minutes:02d}:{seconds:02d}"
    return f"{hours}:{minutes:02d}:{seconds:02d}"
