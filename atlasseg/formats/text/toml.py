"""Reads a TOML file into validated settings."""

import re
import tomllib
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from atlasseg.formats.text.files import read_text
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.settings import Settings

_S = TypeVar("_S", bound=Settings)
_MAX_BYTES = 200_000
_REMEDY = "It must be a TOML file saved as UTF-8"


def read_table(file: Traversable) -> dict[str, Any]:
    """A TOML file's contents. Raises `InputError` if it is not TOML, or is far too large."""
    with reading(file, _REMEDY):
        return tomllib.loads(read_text(file, _MAX_BYTES, _REMEDY))


def validated(table: dict[str, Any], kind: type[_S], source: object, context: object = None) -> _S:
    """The table as settings, or an `InputError` that names `source` and each wrong key."""
    try:
        return kind.model_validate(table, context=context)
    except ValidationError as error:
        raise InputError(f"{source}: {'; '.join(map(_explain, error.errors()))}") from error


def _explain(fault: ErrorDetails) -> str:
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
    # pydantic puts the chosen method in the path, where the file has no such table.
    key = re.sub(r"^(fusion|selection)\.\w+\.", r"\1.", key)
    if fault["type"] == "extra_forbidden":
        return f"unknown key {key}"
    if fault["type"] == "missing":
        return f"{key} is missing"
    rule = fault["msg"].removeprefix("Value error, ")
    value = "" if fault["type"] == "value_error" else f", got {fault['input']!r}"
    return f"{key}: {rule}{value}" if key else rule
