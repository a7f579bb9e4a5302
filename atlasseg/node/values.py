"""The kinds of value in a node's file."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo

_SECONDS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_BYTES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_MAX_AE_TITLE = 16


def _quantity(units: Mapping[str, int], example: str, text: object) -> float:
    match = re.fullmatch(r"\s*(\d{0,6}\.?\d{1,6})\s*([a-z]+)\s*", str(text).lower())
    if not match or match[2] not in units or not float(match[1]):
        raise ValueError(f"must be {example}, and above zero, got {text!r}")
    return float(match[1]) * units[match[2]]


def in_words(seconds: float) -> str:
    """A time as a node's file would give it."""
    unit = next((u for u in ("days", "h", "min") if seconds >= 2 * _SECONDS[u]), "s")
    return f"{seconds / _SECONDS[unit]:.3g} {unit}"


def _ae_title(text: str) -> str:
    title = text.strip(" ")
    if not re.fullmatch(rf"[ -\[\]-~]{{1,{_MAX_AE_TITLE}}}", title):
        raise ValueError(
            f"must be 1 to {_MAX_AE_TITLE} ASCII characters with no backslash, got {text!r}"
        )
    return title


def _host(text: str) -> str:
    with suppress(ValueError):
        return str(ip_address(text))
    labels = text.removesuffix(".").split(".")
    if labels[-1].isdigit() or not all(re.fullmatch(r"[\w-]{1,63}", x, re.ASCII) for x in labels):
        raise ValueError(f"must be one IP address or host name, got {text!r}")
    return text


def _place(text: object, info: ValidationInfo) -> Path:
    # In double quotes, TOML reads the "\t" of "C:\temp" as a tab.
    if not isinstance(text, str) or not text.strip() or re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"must be a path, in single quotes if it has backslashes, got {text!r}")
    return folder_of(info) / text


def folder_of(info: ValidationInfo) -> Path:
    """The folder of the file that is being read."""
    return Path(info.context or "")


_TIME, _SIZE = 'a time such as "30 s", "10 min" or "7 days"', 'a size such as "500 MB" or "2 GB"'
Seconds: TypeAlias = Annotated[float, PlainValidator(partial(_quantity, _SECONDS, _TIME))]
Bytes: TypeAlias = Annotated[float, PlainValidator(partial(_quantity, _BYTES, _SIZE))]
AeTitle: TypeAlias = Annotated[str, AfterValidator(_ae_title)]
Host: TypeAlias = Annotated[str, AfterValidator(_host)]
Port: TypeAlias = Annotated[int, Field(ge=1, le=65535, strict=True)]
Count: TypeAlias = Annotated[int, Field(ge=1, le=1000, strict=True)]
Place: TypeAlias = Annotated[Path, PlainValidator(_place)]
