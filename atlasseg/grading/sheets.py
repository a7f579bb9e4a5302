"""Reads graders' sheets, as the grading page or a spreadsheet saves them."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.anatomy.spelling import spelling
from atlasseg.formats.text.tables import Table, read_tables
from atlasseg.grading.corrections import Moment, Statement, standing
from atlasseg.grading.study import GRADES, Entry, Key, Rating
from atlasseg.runtime.errors import InputError

COLUMNS = ("grader", "code", "organ", "grade", "grading_s", "editing_s", "scratch_s", "graded_at")
# The page also saves when each time was typed, and what it could not read as one.
_TYPED_AT = {"editing_s": "editing_at", "scratch_s": "scratch_at"}
_REFUSED = {"editing_s": "editing_refused", "scratch_s": "scratch_refused"}
PAGE_COLUMNS = (*COLUMNS, *_TYPED_AT.values(), *_REFUSED.values())
_NEEDED = ("code", "organ", "grade")
_TIMES = ("grading_s", "editing_s", "scratch_s")
_BLANKS = ("", "-", "na", "n/a", "none", "null", "nan")
# Of an ISO date that ends with the day, the hour, the minute, the second, or a fraction of one.
_PRECISIONS_S = (86400, 3600, 60, 1, 1e-6)
_ISO_PARTS = re.compile(r"[\dW-]+(?:.(\d\d)(:?\d\d)?(:?\d\d)?([.,]\d+)?)?")


@dataclass(frozen=True)
class _Row:
    """`statements` has, by column, the grade and the times that this row gives."""

    grader: str
    entry: Entry
    organ: str
    statements: Mapping[str, Statement]


def read_sheets(paths: Sequence[Path], key: Key) -> list[Rating]:
    """One rating for each grader and contour, whatever the order of the files and their rows.

    A row that stands twice, as in a sheet saved after each sitting, counts once. Of two values that
    differ, the later one counts.
    """
    by_contour = defaultdict(list)
    for row in _filled_rows(sorted(set(paths)), key):
        by_contour[row.grader.casefold(), row.entry.code, row.organ].append(row)
    spellings: dict[str, str] = {}
    ratings = [
        _rating(spellings.setdefault(grader, rows[0].grader), rows)
        for (grader, _, _), rows in by_contour.items()
    ]
    if not any(rating.grade for rating in ratings):
        raise InputError("the sheets hold no grade")
    return ratings


def _filled_rows(paths: Sequence[Path], key: Key) -> Iterator[_Row]:
    for path in paths:
        if not (tables := read_tables(path, set(_NEEDED).issubset)):
            raise InputError(f"{path}: has no header line with the columns {', '.join(_NEEDED)}")
        is_namesake = sum(other.stem == path.stem for other in paths) > 1
        file_name = str(path.with_suffix("")) if is_namesake else path.stem
        sheets = [list(_rows(table, key)) for table in tables]
        filled = [rows for rows in sheets if any(row.statements for row in rows)]
        # Worksheets may be one grader's sittings, or several graders' sheets.
        if len(filled) > 1 and any(row.statements and not row.grader for row in chain(*filled)):
            raise InputError(
                f"{path}: has grades in {len(filled)} worksheets, and not all say whose they are. "
                "Write the name at the top of each one's grader column"
            )
        for row in chain(*sheets):
            name = " ".join(unicodedata.normalize("NFC", row.grader or file_name).split())
            yield replace(row, grader=name)


def _rows(table: Table, key: Key) -> Iterator[_Row]:
    """The grader is blank until the table names one."""
    _check_header(table)
    entries, grader = {entry.code: entry for entry in key.entries}, ""
    for line, cells in table.rows:
        # People write their name once, at the top of the column.
        grader = cells.get("grader", "").removeprefix("'") or grader
        place = f"{table.source}, line {line}"
        try:
            if entry := _entry(cells, entries):
                organ = _organ(cells["organ"], entry, key)
                yield _Row(grader, entry, organ, _statements(cells, place))
        except ValueError as error:
            raise InputError(f"{place}: {error}") from error


def _check_header(table: Table) -> None:
    source, header = table.source, table.header
    for name in header:
        if name in PAGE_COLUMNS and header.count(name) > 1:
            raise InputError(f"{source}: has two columns named {name}. Keep one")
        if name not in PAGE_COLUMNS and re.match("grading|edit|scratch", name):
            raise InputError(f"{source}: has a column {name}; times go in {', '.join(_TIMES)}")


def _entry(cells: Mapping[str, str], entries: Mapping[str, Entry]) -> Entry | None:
    """None for a remark or a total."""
    code = cells["code"].upper()
    has_grade = cells["grade"].casefold() not in _BLANKS
    has_time = any(cells.get(name, "").casefold() not in _BLANKS for name in _TIMES)
    is_total = any(re.match(r"(?i)(total|sum|mean|average)\b", cell) for cell in cells.values())
    if not has_grade and code not in entries and (is_total or not has_time):
        return None
    if not code:
        raise ValueError("it has no code; put a time on any row of that organ")
    if code not in entries:
        raise ValueError(f"the code {code!r} is not in the key")
    return entries[code]


def _statements(cells: Mapping[str, str], place: str) -> dict[str, Statement]:
    """A blank cell says nothing, unless the page has dated it: then the time was taken back."""
    graded_at = _moment(cells.get("graded_at", ""))
    found = {}
    if cells["grade"].casefold() not in _BLANKS:
        if cells["grade"].upper() not in GRADES:
            raise ValueError(f"the grade must be A, B or C, got {cells['grade']!r}")
        found["grade"] = Statement(cells["grade"].upper(), graded_at, place)
    for name in _TIMES:
        seconds, typed_at, refused = _seconds(cells.get(name, ""), name), None, ""
        if name in _TYPED_AT:
            typed_at = _moment(cells.get(_TYPED_AT[name], ""))
            refused = cells.get(_REFUSED[name], "").removeprefix("'")
        if seconds is not None:
            found[name] = Statement(seconds, typed_at or graded_at, place)
        elif typed_at or refused:
            found[name] = Statement(None, typed_at or graded_at, place, refused)
    return found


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
    if not math.isfinite(seconds := float(number[1].replace(",", "."))):
        raise ValueError(f"{column} is too large to be a time, got {text!r}")
    return seconds


def _moment(text: str) -> Moment | None:
    """Any other form of date could have its day and month either way round."""
    try:
        start = datetime.fromisoformat(text)
    except ValueError:
        return None
    parts = _ISO_PARTS.match(text)
    assert parts is not None
    return Moment(start, timedelta(seconds=_PRECISIONS_S[parts.lastindex or 0]))


def _rating(grader: str, rows: Sequence[_Row]) -> Rating:
    entry, organ = rows[0].entry, rows[0].organ
    values: dict[str, Any] = {"grade": None}
    notices: list[str] = []
    for name in "grade", *_TIMES:
        if given := [row.statements[name] for row in rows if name in row.statements]:
            subject = f"{grader}'s {name} for {entry.code} {organ}"
            latest = _latest(given, subject, name)
            values[name] = latest.value
            notices += _notices(given, latest, subject)
    moments = (row.statements["grade"].made for row in rows if "grade" in row.statements)
    graded_at = sorted({moment.start.replace(tzinfo=None) for moment in moments if moment})
    return Rating(
        grader, entry, organ, **values, graded_at=tuple(graded_at), notices=tuple(notices)
    )


def _latest(given: Sequence[Statement], subject: str, column: str) -> Statement:
    first, *others = standing(given)
    for other in others:
        if other.value != first.value:
            dates = f"{_TYPED_AT[column]} or graded_at" if column in _TYPED_AT else "graded_at"
            cause = (
                "their dates do not tell" if first.made and other.made else "one has no ISO date"
            )
            raise InputError(
                f"{other.place}: {subject} is {_shown(other)}, but {first.place} has another "
                f"{column}, {_shown(first)}. Nothing says which is later, since {cause}. Delete "
                f"the wrong one, or date both in {dates}, in the form 2024-05-31 14:30"
            )
    return first


def _notices(given: Sequence[Statement], latest: Statement, subject: str) -> Iterator[str]:
    if earlier := sorted(
        {_shown(each) for each in given if each.value not in (latest.value, None)}
    ):
        yield f"{subject} was corrected from {' and '.join(earlier)} to {_shown(latest)}"
    if latest.refused:
        yield f"{subject} is left out: the page could not read {latest.refused!r} as a time"


def _shown(statement: Statement) -> str:
    if isinstance(statement.value, float):
        return f"{statement.value:.10g}"
    return statement.value or "blank"
