"""Reads and writes traced points: a text file for each image, or one table for all."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from atlasseg.ceph.clinical.layout import LANDMARKS
from atlasseg.ceph.engine.pose import Points
from atlasseg.ceph.radiographs import image_name
from atlasseg.formats.dicom.files import is_hidden
from atlasseg.formats.text.tables import Table, column_name, read_lines, read_tables
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.progress import Progress

MAX_LANDMARKS = 500
_CLASS_LINES = 8
_NAMES_SHOWN = 10
_IMAGE_COLUMNS = ("image", "image_path", "image_name", "file", "filename", "file_name", "id")
_NUMBERS = {column_name(name): n for n, name in enumerate(LANDMARKS, start=1)}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NO_NUMBER = re.compile(r"|nan|n/?a|none|null|inf|#[A-Z/0]+[!?]|#N/A", re.IGNORECASE)
_AXIS_COLUMN = re.compile(r"([xy])_?(\d+)|l?(\d+)_?([xy])")


def write_points(path: Path, pixels: Points) -> None:
    """One `x,y` line for each landmark, and `nan,nan` for one that was not found."""
    lines = ("nan,nan\n" if np.isnan(p) else f"{p.real:.2f},{p.imag:.2f}\n" for p in pixels)
    path.write_text("".join(lines), encoding="utf-8")


def read_points(path: Path) -> dict[str, Points]:
    """Each image's points in pixels, from a folder of .txt files, one such file, or a table.

    A landmark with no place is NaN.
    """
    if path.is_dir():
        with reading(path, "Check its permissions"):
            files = [each for each in sorted(path.iterdir()) if _is_point_file(each)]
        found = [(image_name(file.stem), _listed(file)) for file in files]
    elif tables := read_tables(path, _is_header):
        found = list(_tabled(path, tables).items())
    else:
        found = [(image_name(path.stem), _listed(path))]
    if not found:
        raise InputError(f"{path}: holds no points. Give a folder of .txt files, or a table")
    _check_alike(found, path)
    return dict(found)


def namesakes(tracings: Collection[str], images: Collection[str]) -> dict[str, str]:
    """The name of each image's tracing, for those that have one."""
    by_key, keys = {_key(name): name for name in tracings}, {name: _key(name) for name in images}
    if len(set(keys.values())) < len(keys) or len(by_key) < len(tracings):
        by_key, keys = {name: name for name in tracings}, {name: name for name in images}
    return {name: by_key[key] for name, key in keys.items() if key in by_key}


def matched(
    tracings: Mapping[str, Points], images: Collection[str], progress: Progress
) -> dict[str, Points]:
    """The tracings of these images, under the images' names and in their order."""
    found = namesakes(tracings, images)
    spare = sorted(tracings.keys() - found.values())
    for what, names in ("no points", [n for n in images if n not in found]), ("no image", spare):
        if names:
            shown = ", ".join(names[:_NAMES_SHOWN])
            if len(names) > _NAMES_SHOWN:
                shown += ", …"
            progress.notice(f"Left out, with {what} ({len(names)}): {shown}")
    return {image: tracings[name] for image, name in found.items()}


def _key(name: str) -> str:
    """A spreadsheet saves the name 001 as 1."""
    return name.lstrip("0") if name.isdecimal() else name.casefold()


def _is_point_file(path: Path) -> bool:
    is_note = re.match(r"(?i)readme|licen[sc]e|source\.|notes?\.", path.name)
    return path.suffix.lower() == ".txt" and not (is_hidden(path.name) or is_note)


def _check_alike(found: Sequence[tuple[str, Points]], path: Path) -> None:
    usual, seen = np.bincount([len(points) for _, points in found]).argmax(), set()
    for name, points in found:
        if name.casefold() in seen:
            raise InputError(f"{path}: has {name!r} twice, in different letter case. Keep one")
        if len(points) != usual:
            raise InputError(f"{path}: {name!r} has {len(points)} points, and others have {usual}")
        seen.add(name.casefold())
    if usual > MAX_LANDMARKS:
        raise InputError(f"{path}: has {usual} landmarks an image; the limit is {MAX_LANDMARKS}")


def _listed(path: Path) -> Points:
    """Lines of x and y. The challenge's files end with eight classes, which are not read."""
    lines = [(n, cells) for n, line in enumerate(read_lines(path), 1) if (cells := _cells(line))]
    if len(lines) > 2 * MAX_LANDMARKS:
        raise InputError(
            f"{path}: has {len(lines)} lines and no header; the limit is {MAX_LANDMARKS} landmarks"
        )
    while lines and _is_title(lines[0][1]):
        line, cells = lines.pop(0)
        if [cell.lower() for cell in cells] == ["y", "x"]:
            raise InputError(f"{path}, line {line}: each line must be x and then y")
    tail = [cells for _, cells in lines[len(LANDMARKS) :]]
    if len(tail) == _CLASS_LINES and all(len(cells) == 1 for cells in tail):
        del lines[len(LANDMARKS) :]
    if not lines:
        raise InputError(
            f"{path}: has no line of x,y, and no header with the columns image, landmark, x and y"
        )
    return np.array([_point(cells, f"{path}, line {line}") for line, cells in lines])


def _is_title(cells: Sequence[str]) -> bool:
    """Words, unless they end as a point does or stand for a number that is missing."""
    is_point = re.search(r"\d [-+]?[\d.,]+$", " ".join(cells)) or _NO_NUMBER.fullmatch(cells[0])
    return bool(re.match(r"#|[^\W\d_]", cells[0])) and not is_point


def _cells(line: str) -> list[str]:
    """A comma separates only where nothing else does, as it may be a decimal mark."""
    if re.search(r"[;\t|]", line):
        cells = re.split(r"[;\t|]", line)
    else:
        cells = re.findall(r'"[^"]*"|[^,\s]+' if "," in line else r"\S+", line)
    return [text for cell in cells if (text := cell.strip().strip('"').strip())]


def _point(cells: Sequence[str], where: str) -> complex:
    if len(cells) == 2 and all(map(_NO_NUMBER.fullmatch, cells)):
        return complex(np.nan, np.nan)
    if len(cells) != 2 or not all(map(_NUMBER.fullmatch, cells)):
        raise InputError(f"{where}: must be two numbers, x and y, got {' '.join(cells)[:60]!r}")
    for cell in cells:
        if re.fullmatch(r"[1-9][.,]\d{3}", cell):
            raise InputError(f"{where}: {cell} may have a thousands mark. Save it without one")
    point = complex(*(float(cell.replace(",", ".")) for cell in cells))
    if not max(abs(point.real), abs(point.imag)) < 1e6:
        raise InputError(f"{where}: {' '.join(cells)} is not a place in pixels")
    return point


def _is_header(header: Sequence[str]) -> bool:
    has_points = {"landmark", "x", "y"} <= {*header} or any(map(_AXIS_COLUMN.fullmatch, header))
    return has_points and not {*header}.isdisjoint(_IMAGE_COLUMNS)


def _tabled(path: Path, tables: Sequence[Table]) -> dict[str, Points]:
    images: dict[str, dict[int, complex]] = {}
    for where, row in _rows(tables):
        if not (name := next(row[column] for column in _IMAGE_COLUMNS if column in row)):
            raise InputError(f"{where}: names no image")
        # An apostrophe is how a name that starts like a formula is kept as text.
        name = re.sub(r"^'(?=\s*[-=+@])", "", name)
        points = images.setdefault(image_name(PureWindowsPath(name).name), {})
        for number, point in _row_points(row, where):
            if not np.array_equal(points.setdefault(number, point), point, equal_nan=True):
                raise InputError(f"{where}: gives landmark {number} of {name!r} a second place")
    first = min([1, *(min(points) for points in images.values())])
    for name, points in images.items():
        if gap := next((n for n in range(first, max(points)) if n not in points), None):
            raise InputError(f"{path}: {name!r} lacks landmark {gap}")
    return {name: np.array([each[n] for n in sorted(each)]) for name, each in images.items()}


def _rows(tables: Sequence[Table]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each with where it stands."""
    for table in tables:
        for name in table.header:
            is_read = name in ("landmark", "x", "y", *_IMAGE_COLUMNS)
            if (is_read or _AXIS_COLUMN.fullmatch(name)) and table.header.count(name) > 1:
                raise InputError(f"{table.source}: has two columns named {name}. Keep one")
        yield from ((f"{table.source}, line {line}", row) for line, row in table.rows)


def _row_points(row: Mapping[str, str], where: str) -> Iterator[tuple[int, complex]]:
    """One landmark, or all of an image's in the columns x1, y1, x2, …"""
    if {"landmark", "x", "y"} <= row.keys():
        label = column_name(row["landmark"])
        number = re.fullmatch(r"l?(\d{1,4})(_0+)?", label)
        if not (number or label in _NUMBERS):
            raise InputError(f"{where}: a landmark needs its number, got {row['landmark']!r}")
        point = _point([row["x"], row["y"]], where)
        yield int(number[1]) if number else _NUMBERS[label], point
        return
    matches = ((_AXIS_COLUMN.fullmatch(column), cell) for column, cell in row.items())
    cells = {(int(m[2] or m[3]), m[1] or m[4]): cell for m, cell in matches if m}
    for n in sorted({n for n, _ in cells}):
        yield n, _point([cells.get((n, axis), "") for axis in "xy"], f"{where}, landmark {n}")
