"""How the hot loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

_P = ParamSpec("_P")
_R = TypeVar("_R")

# All that vectorising needs, without the flags that assume there is no NaN or infinity.
_FAST_MATH = {"afn", "arcp", "contract", "nsz", "reassoc"}


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile for one thread, cache on disk, and let go of the GIL while running.

    Numba's cache notices edits to a kernel's own file only, so a kernel calls no kernel from
    another module.
    """
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
    return cast("Callable[_P, _R]", compiled(function))
