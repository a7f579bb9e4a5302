"""Reads CSV as people save it, and writes CSV that a spreadsheet shows as it is."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg.runtime.errors import InputError, reading

_REMEDY = "Save it as CSV UTF-8"
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Table:
    """The columns' names as `column_name` spells them, and each row with its line number."""

    header: list[str]
    rows: list[tuple[int, dict[str, str]]]


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


def read_lines(path: Path) -> list[str]:
    with reading(path, _REMEDY), path.open(encoding="utf-8-sig") as file:
        return list(file)


def read_table(path: Path, is_header: Callable[[Sequence[str]], bool]) -> Table | None:
    """The rows under the first line that is a header, with whichever separator makes it one."""
    lines = read_lines(path)
    for separator in ",;\t|":
        with reading(path, _REMEDY):
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        for first, cells in enumerate(rows, start=1):
            if is_header(header := [column_name(cell) for cell in cells]):
                below = enumerate(rows[first:], start=first + 1)
                return _table(path, header, [(n, row) for n, row in below if row != cells])
    return None


def _table(path: Path, header: list[str], rows: Iterable[tuple[int, list[str]]]) -> Table:
    filled = [(line, [*map(str.strip, row)]) for line, row in rows if "".join(row).strip()]
    for line, row in filled:
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: has more cells than the header")
    padding = [""] * len(header)
    return Table(header, [(n, dict(zip(header, row + padding, strict=False))) for n, row in filled])


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)


def _as_text(value: object) -> object:
    """A name that starts like a formula gets the apostrophe that keeps it text."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
