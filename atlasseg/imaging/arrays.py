"""Array types, and the separable product behind splines, smoothing and rescaling."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

# A smaller product is done sooner than its zeros are found.
_DENSE_COLUMNS, _DENSE_PRODUCTS = 32, 4_000_000
_BLOCK_ROWS = 16
_CACHED_VALUES = 1 << 18


class Banded:
    """A (new, old) matrix whose entries lie near a diagonal, as those of splines and blurs do.

    It is multiplied in blocks of rows, each without the columns in which it has only zeros.
    `vectors` says how many it is to be applied to.
    """

    def __init__(self, matrix: Floats, vectors: int) -> None:
        self._count, self._blocks = len(matrix), [(slice(None), slice(None), matrix)]
        if matrix.shape[1] > _DENSE_COLUMNS and vectors * matrix.size > _DENSE_PRODUCTS:
            self._blocks = list(_blocks(matrix))

    def along_rows(self, values: Floats, out: Floats | None = None) -> Floats:
        """Applied to the last axis."""
        out = np.empty((*values.shape[:-1], self._count), values.dtype) if out is None else out
        source, into = values.reshape(-1, values.shape[-1]), out.reshape(-1, self._count)
        for rows, columns, block in self._blocks:
            np.matmul(source[:, columns], block.T, out=into[:, rows])
        return out

    def along_columns(self, values: Floats) -> Floats:
        """Applied to the last axis but one."""
        out = np.empty((*values.shape[:-2], self._count, values.shape[-1]), values.dtype)
        for rows, columns, block in self._blocks:
            np.matmul(block, values[..., columns, :], out=out[..., rows, :])
        return out


def _blocks(matrix: Floats) -> Iterator[tuple[slice, slice, Floats]]:
    starts = range(0, len(matrix), _BLOCK_ROWS)
    used = np.logical_or.reduceat(matrix != 0, starts)
    ends = used.argmax(axis=1).tolist(), (used.shape[1] - used[:, ::-1].argmax(axis=1)).tolist()
    for start, first, stop in zip(starts, *ends, strict=True):
        rows, columns = slice(start, start + _BLOCK_ROWS), slice(first, stop)
        yield rows, columns, matrix[rows, columns]


def along_axes(values: Array, matrices: Sequence[Floats | None]) -> Floats:
    """Apply one (new, old) matrix to each of the last three axes, in the matrices' precision.

    An axis with None stays as it is.
    """
    first, second, third = matrices
    precision = next((each.dtype for each in matrices if each is not None), np.dtype(np.float32))
    result: Floats = np.asarray(values, precision, order="C")
    if third is not None:
        result = Banded(third, result.size // third.shape[1]).along_rows(result)
    if second is not None:
        result = Banded(second, result.size // second.shape[1]).along_columns(result)
    if first is not None:
        *lead, x, y, z = result.shape
        result = Banded(first, result.size // x).along_columns(result.reshape(*lead, x, y * z))
        result = result.reshape(*lead, -1, y, z)
    return result


def each_vector(matrix: Floats, vectors: Floats) -> Floats:
    """Apply a 3×3 matrix to vectors of shape (3, ...), in their precision."""
    return (matrix.astype(vectors.dtype) @ vectors.reshape(3, -1)).reshape(vectors.shape)


def copy_in_rows(values: Array) -> Array:
    """A copy of a volume whose last axis runs fastest in memory, as a file's does not."""
    if values.size < _CACHED_VALUES or abs(values.strides[0]) >= abs(values.strides[2]):
        return values.copy()
    # All at once, each value would miss the processor's cache.
    copy = np.empty(values.shape, values.dtype)
    for j in range(values.shape[1]):
        copy[:, j] = values[:, j].copy(order="K")
    return copy


def cosine(first: Floats, second: Floats) -> float:
    """Of the angle between two vectors; 0 if one is blank."""
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def read_only(values: Array) -> Array:
    """The same array, locked, so that nobody changes a value that others share."""
    values.flags.writeable = False
    return values
