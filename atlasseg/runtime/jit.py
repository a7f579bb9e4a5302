"""How the hot loops are compiled."""

import hashlib
import inspect
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

from atlasseg.runtime.cache.folder import can_write_in, private_cache

_P = ParamSpec("_P")
_R = TypeVar("_R")

_log = logging.getLogger(__name__)
_NUMBA_SETTINGS: Any = numba.config
# All that vectorising needs, without the flags that assume there is no NaN or infinity.
_FAST_MATH = {"afn", "arcp", "contract", "nsz", "reassoc"}


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile for one thread, cache on disk, and let go of the GIL while running."""
    chosen, package = _NUMBA_SETTINGS.CACHE_DIR, Path(inspect.getfile(function)).parent
    folder = _cache_folder(chosen, package)
    if folder is not None and (digest := _imported_kernels(function)):
        folder = str(Path(folder or package / "__pycache__", digest))
    compiled = numba.njit(
        cache=folder is not None,
        nogil=True,
        error_model="numpy",
        fastmath=_FAST_MATH,
        # Else a called kernel exists twice, rounding differently, and the run that compiles takes
        # another copy than the runs that load the cache.
        forceinline=True,
    )
    # Numba reads this as it wraps a function, and the program around us may have kernels too.
    _NUMBA_SETTINGS.CACHE_DIR = folder
    try:
        return cast("Callable[_P, _R]", compiled(function))
    finally:
        _NUMBA_SETTINGS.CACHE_DIR = chosen


def _imported_kernels(function: Callable[..., object]) -> str:
    """A digest of their files, or nothing. Numba notices edits to a kernel's own file only."""
    kernels = filter(numba.extending.is_jitted, function.__globals__.values())
    files = {inspect.getfile(each.py_func) for each in kernels} - {inspect.getfile(function)}
    sources = b"".join(Path(file).read_bytes() for file in sorted(files))
    return hashlib.sha256(sources).hexdigest()[:16] if files else ""


@cache
def _cache_folder(chosen: str, package: Path) -> str | None:
    """Numba's setting: "" is beside the source. None means that there is no safe place.

    What is cached is code, and Numba's own last resort does not ask who else can write there.
    """
    if chosen and can_write_in(Path(chosen)):
        return chosen
    if can_write_in(package / "__pycache__"):
        return ""
    if folder := private_cache():
        return str(folder / "kernels")
    _log.info("No private folder can be written, so %s is compiled for each run", package.name)
    return None
