"""Reads and writes the record in a case's output folder."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from atlasseg.contouring.results import CaseResult, Origin

_Record = TypeVar("_Record", bound=Origin)

RESULT = "result.json"
# Still says whose folder it is if the result has been lost.
_ORIGIN = ".atlasseg-scan.json"


def write_result(folder: Path, result: CaseResult) -> None:
    """Into the case's own folder."""
    (folder / RESULT).write_text(result.model_dump_json(indent=2), encoding="utf-8")
    origin = result.model_dump_json(include=set(Origin.model_fields))
    (folder / _ORIGIN).write_text(origin, encoding="utf-8")


def read_result(folder: Path) -> CaseResult | None:
    """None unless the folder has a whole result."""
    return _read(folder / RESULT, CaseResult)


def read_origin(folder: Path) -> Origin | None:
    """The scan that the folder's contours were drawn on, if it is output of ours."""
    return read_result(folder) or _read(folder / _ORIGIN, Origin)


def _read(path: Path, kind: type[_Record]) -> _Record | None:
    try:
        return kind.model_validate_json(path.read_bytes()) if path.is_file() else None
    except (OSError, ValidationError):
        return None
