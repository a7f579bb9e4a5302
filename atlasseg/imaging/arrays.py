"""Array types, and the separable product behind splines, smoothing and rescaling."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]


def along_axes(values: Array, matrices: Sequence[Floats]) -> Floats:
    """Apply one (new, old) matrix to each of the last three axes, in the matrices' precision."""
    first, second, third = matrices
    result: Floats = values.astype(first.dtype, copy=False)
    *lead, x, _, z = result.shape
    result = (result.reshape(-1, z) @ third.T).reshape(*lead, x, -1, len(third))
    result = (second @ result).reshape(*lead, x, -1)
    return (first @ result).reshape(*lead, len(first), len(second), len(third))


def cosine(first: Floats, second: Floats) -> float:
    """Of the angle between two vectors; 0 if one is blank."""
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def read_only(values: Array) -> Array:
    """The same array, locked, so that nobody changes a value that others share."""
    values.flags.writeable = False
    return values
