"""Reads graders' sheets, as the grading page or a spreadsheet saves them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.anatomy.spelling import spelling
from atlasseg.formats.tables import read_table
from atlasseg.quality.grading import GRADES, Entry, Key, Mark
from atlasseg.runtime.errors import InputError

COLUMNS = ("grader", "code", "organ", "grade", "grading_s", "editing_s", "scratch_s", "graded_at")
_NEEDED = ("code", "organ", "grade")
_TIMES = ("grading_s", "editing_s", "scratch_s")
_BLANKS = ("", "-", "na", "n/a", "none", "null", "nan")


def read_sheets(paths: Sequence[Path], key: Key) -> list[Mark]:
    """A row that stands twice, as in a sheet saved after each sitting, counts once."""
    entries = {entry.code: entry for entry in key.entries}
    marks: dict[tuple[str, str, str], Mark] = {}
    graders: dict[str, str] = {}
    for path in paths:
        is_namesake = sum(other.stem == path.stem for other in set(paths)) > 1
        grader = str(path.with_suffix("")) if is_namesake else path.stem
        for line, row in _rows(path):
            try:
                # People write their name once, at the top of the column.
                grader = row.get("grader", "").removeprefix("'") or grader
                if mark := _mark(row, graders.setdefault(grader.casefold(), grader), entries, key):
                    subject = mark.grader, mark.entry.code, mark.organ
                    marks[subject] = _merged(marks.get(subject, mark), mark)
            except ValueError as error:
                raise InputError(f"{path}, line {line}: {error}") from error
    if not any(mark.grade for mark in marks.values()):
        raise InputError("the sheets hold no grade")
    return list(marks.values())


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    if not (table := read_table(path, set(_NEEDED).issubset)):
        raise InputError(f"{path}: has no header line with the columns {', '.join(_NEEDED)}")
    _check_header(table.header, path)
    return table.rows


def _check_header(header: Sequence[str], path: Path) -> None:
    for name in header:
        if name in COLUMNS and header.count(name) > 1:
            raise InputError(f"{path}: has two columns named {name}. Keep one")
        if name not in COLUMNS and re.match("grading|edit|scratch", name):
            raise InputError(f"{path}: has a column {name}; times go in {', '.join(_TIMES)}")


def _mark(
    row: Mapping[str, str], grader: str, entries: Mapping[str, Entry], key: Key
) -> Mark | None:
    grade = row.get("grade", "")
    grade = "" if grade.casefold() in _BLANKS else grade.upper()
    code = row.get("code", "").upper()
    has_time = any(row.get(name, "").casefold() not in _BLANKS for name in _TIMES)
    is_total = any(re.match(r"(?i)(total|sum|mean|average)\b", cell) for cell in row.values())
    if not grade and code not in entries and (is_total or not has_time):
        return None
    if not code:
        raise ValueError("it has no code; put a time on any row of that organ")
    if code not in entries:
        raise ValueError(f"the code {code!r} is not in the key")
    if grade and grade not in GRADES:
        raise ValueError(f"the grade must be A, B or C, got {row['grade']!r}")
    grading_s, editing_s, scratch_s = (_seconds(row.get(name, ""), name) for name in _TIMES)
    organ = _organ(row.get("organ", ""), entries[code], key)
    known = next((each for each in GRADES if each == grade), None)
    when = _moment(row.get("graded_at", ""))
    return Mark(grader, entries[code], organ, known, grading_s, editing_s, scratch_s, when)


def _organ(name: str, entry: Entry, key: Key) -> str:
    standard = standard_dictionary().find(name)
    for organ in entry.dice:
        if spelling(name) in (spelling(organ), spelling(key.roi_names[organ])):
            return organ
    if standard and standard.name in entry.dice:
        return standard.name
    raise ValueError(f"{entry.code} has no organ {name!r}")


def _seconds(text: str, column: str) -> float | None:
    if text.casefold() in _BLANKS:
        return None
    # A spreadsheet saves a typed 1:30 as 01:30:00, so that form is refused along with it.
    if clock := re.fullmatch(r"(0+):([0-5]\d):([0-5]\d)", text):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
    number = re.fullmatch(r"\+?(\d*[.,]?\d+(?:e[+-]?\d+)?) ?s?", text, re.IGNORECASE)
    # 1,234 and 1.234 are each a thousand in some countries, and 1:30 may be minutes or hours.
    if number is None or re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", number[1]):
        raise ValueError(f"{column} must be plain seconds such as 90 or 12.5, got {text!r}")
    return float(number[1].replace(",", "."))


def _moment(text: str) -> datetime | None:
    """Any other form of date could have its day and month either way round."""
    with suppress(ValueError):
        return datetime.fromisoformat(text).replace(tzinfo=None)
    return None


def _merged(earlier: Mark, later: Mark) -> Mark:
    found: dict[str, Any] = {}
    for name in "grade", *_TIMES:
        values = {getattr(earlier, name), getattr(later, name)} - {None}
        if len(values) > 1:
            raise ValueError(
                f"{later.grader} gave {later.entry.code} {later.organ} another {name} before"
            )
        found[name] = values.pop() if values else None
    return replace(earlier, **found, graded_at=earlier.graded_at or later.graded_at)
