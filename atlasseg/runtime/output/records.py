"""The JSON files that one run writes and a later one reads, each the dump of a pydantic model."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from atlasseg.runtime.errors import reading
from atlasseg.runtime.output.folder import is_intact

_Record = TypeVar("_Record", bound=BaseModel)


def write_record(path: Path, record: BaseModel, only: set[str] | None = None) -> None:
    """Write all of the record's fields, or `only` these."""
    path.write_text(record.model_dump_json(indent=2, include=only), encoding="utf-8")


def read_record(path: Path, kind: type[_Record]) -> _Record | None:
    """None if the file is missing, damaged or of another kind: its work is then done again."""
    try:
        return _parsed(path, kind) if path.is_file() else None
    except (OSError, UnicodeError, ValidationError):
        return None


def require_record(path: Path, kind: type[_Record], remedy: str) -> _Record:
    """A record that the user named. If it cannot be read, an `InputError` gives the `remedy`."""
    with reading(path, remedy):
        return _parsed(path, kind)


def reusable_record(path: Path, kind: type[_Record], inputs_digest: str) -> _Record | None:
    """The record, if its `inputs_digest` is this one and its folder is as we left it."""
    record = read_record(path, kind)
    if record and dict(record)["inputs_digest"] == inputs_digest and is_intact(path.parent):
        return record
    return None


def _parsed(path: Path, kind: type[_Record]) -> _Record:
    # Notepad may have added a byte order mark.
    return kind.model_validate_json(path.read_text(encoding="utf-8-sig"))
