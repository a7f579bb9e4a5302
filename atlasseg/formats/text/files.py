"""Reads a user's text file, unless it is far too large to be what it should be."""

import io
from importlib.resources.abc import Traversable

from atlasseg.runtime.errors import InputError, reading


def read_bytes(file: Traversable, max_bytes: int) -> bytes:
    """Call inside `reading`."""
    with file.open("rb") as stream:
        content = stream.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(
            f"{file}: is too large. The limit for such a file is {max_bytes / 1e6:g} MB"
        )
    return content


def read_text(file: Traversable, max_bytes: int, remedy: str) -> str:
    """The file as UTF-8. `remedy` tells the user what to do if it is not that."""
    with reading(file, remedy):
        return io.TextIOWrapper(io.BytesIO(read_bytes(file, max_bytes)), "utf-8-sig").read()
