"""Reads and writes the record in a case's output folder."""

from pathlib import Path

from atlasseg.contouring.results import CaseResult, Origin
from atlasseg.runtime.output.records import read_record, write_record

RESULT = "result.json"
# Still says whose folder it is if the result has been lost.
_ORIGIN = ".atlasseg-scan.json"


def write_result(folder: Path, result: CaseResult) -> None:
    """Into the case's own folder."""
    write_record(folder / RESULT, result)
    write_record(folder / _ORIGIN, result, only=set(Origin.model_fields))


def read_result(folder: Path) -> CaseResult | None:
    """None unless the folder has a whole result."""
    return read_record(folder / RESULT, CaseResult)


def read_origin(folder: Path) -> Origin | None:
    """The scan that the folder's contours were drawn on, if it is output of ours."""
    return read_result(folder) or read_record(folder / _ORIGIN, Origin)
