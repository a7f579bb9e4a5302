"""A file of the cache, mapped into memory."""

import mmap
import sys
from typing import Any


class MappedFile(mmap.mmap):
    """Nobody changes its arrays, so any page can be dropped and read again."""


def let_go(array: Any) -> None:
    """If an array lies in such a file, give back the pages that were read.

    A step takes a small part of each of many atlases, but the system maps far more round it.
    """
    while (base := getattr(array, "base", None)) is not None:
        array = base
    # Windows has no such call, and takes the pages back when it needs them.
    if sys.platform != "win32" and isinstance(file := getattr(array, "obj", None), MappedFile):
        file.madvise(mmap.MADV_DONTNEED)
