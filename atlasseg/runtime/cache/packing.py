"""Our frozen values as files whose arrays can be mapped into memory. They hold no pickle.

A file is a checksum, the length of a JSON text, that text, and then the arrays that it points to.
"""

import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Hashable
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from atlasseg.runtime.cache.mapping import MappedFile

_HEAD = struct.Struct("<IQ")
_ARRAY = "<array>"
_ALIGN_BYTES = 64
_MAP_FROM_BYTES = 1 << 20
# The large files that this process has found whole, each as it was then.
_checked: set[tuple[object, ...]] = set()


def packed(value: object) -> bytes:
    """Of dataclasses, collections, plain values and arrays."""
    arrays = bytearray()

    def plain(part: Any) -> object:
        if isinstance(part, np.ndarray):
            place = {_ARRAY: [len(arrays), part.dtype.str, part.shape]}
            arrays.extend(_aligned(part.tobytes(), 0))
            return place
        if isinstance(part, np.generic):
            return part.item()
        if isinstance(part, frozenset):
            return sorted(part)
        return {each.name: getattr(part, each.name) for each in fields(part)}

    text = _aligned(json.dumps([value], default=plain).encode(), _HEAD.size)
    return b"".join([_HEAD.pack(zlib.crc32(arrays, zlib.crc32(text)), len(text)), text, arrays])


def _aligned(content: bytes, start: int) -> bytes:
    return content + b" " * (-(start + len(content)) % _ALIGN_BYTES)


def unpacked(path: Path, kind: Hashable, *, mapped: bool = False) -> Any:
    """The value, of this type. A damaged file raises, and not always the same error.

    If `mapped`, a large one's arrays stay in the file, so it is only for a moment's use.
    """
    content = _content(path, mapped)
    start = _HEAD.size + _HEAD.unpack_from(content)[1]

    def with_arrays(part: dict[str, Any]) -> object:
        if _ARRAY not in part:
            return part
        offset, dtype, shape = part[_ARRAY]
        return np.frombuffer(content, dtype, math.prod(shape), start + offset).reshape(shape)

    plain = json.loads(content[_HEAD.size : start], object_hook=with_arrays)
    return _adapter(kind).validate_python(plain)[0]


def _content(path: Path, mapped: bool) -> bytearray | MappedFile:
    """It can be written to, since Numba compiles anew for arrays that cannot. The file never is."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        identity = path, status.st_ino, status.st_size, status.st_mtime_ns
        mapped = mapped and status.st_size >= _MAP_FROM_BYTES
        if not (mapped and identity in _checked):
            _check(file)
        if not mapped:
            file.seek(0)
            return bytearray(file.read())
        _checked.add(identity)
        return MappedFile(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _check(file: BinaryIO) -> None:
    """It is read, and not mapped, so that the parts which nobody needs take no memory."""
    (stated, _), found = _HEAD.unpack(file.read(_HEAD.size)), 0
    for chunk in iter(partial(file.read, _MAP_FROM_BYTES), b""):
        found = zlib.crc32(chunk, found)
    if found != stated:
        raise ValueError("its checksum is wrong")


@cache
def _adapter(kind: Any) -> TypeAdapter[list[Any]]:
    """A dataclass takes no settings from outside, but a list of them does."""
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))
