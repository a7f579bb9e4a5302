"""Reads CSV as people save it, and writes CSV that a spreadsheet shows as it is."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from atlasseg.formats.text_files import read_text
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.text import as_text

_REMEDY = "Save it as CSV UTF-8"
_MAX_BYTES = 8_000_000
_MAX_TITLE_LINES = 1000
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Table:
    """The columns' names as `column_name` spells them, and each row with its line number."""

    header: list[str]
    rows: list[tuple[int, dict[str, str]]]


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


def read_lines(path: Path) -> list[str]:
    return io.StringIO(read_text(path, _MAX_BYTES, _REMEDY)).readlines()


def read_table(path: Path, is_header: Callable[[Sequence[str]], bool]) -> Table | None:
    """The rows under the first line that is a header, with whichever separator makes it one."""
    lines = read_lines(path)
    for separator in ",;\t|":
        rows = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), start=1)
        with reading(path, _REMEDY):
            for _, cells in islice(rows, _MAX_TITLE_LINES):
                if is_header(header := [column_name(cell) for cell in cells]):
                    return _table(path, header, [(n, row) for n, row in rows if row != cells])
    return None


def _table(path: Path, header: list[str], rows: Iterable[tuple[int, list[str]]]) -> Table:
    filled = [(line, [*map(str.strip, row)]) for line, row in rows if "".join(row).strip()]
    for line, row in filled:
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: has more cells than the header")
    padding = [""] * len(header)
    return Table(header, [(n, dict(zip(header, row + padding, strict=False))) for n, row in filled])


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """With a byte order mark, without which Excel reads UTF-8 in the local code page."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)


def _cell(value: object) -> object:
    """A name that starts like a formula gets the apostrophe that keeps it text."""
    if not isinstance(value, str):
        return value
    return as_text(f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value)
