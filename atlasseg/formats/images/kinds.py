"""Tells a CT from contours and from any other image by a look at some of its voxels."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

import numpy as np

from atlasseg.formats.images.files import WHOLE_NUMBER, read_image_header
from atlasseg.formats.images.header import Header, Storage
from atlasseg.formats.images.stream import CHUNK_BYTES, chunks
from atlasseg.imaging.arrays import Array
from atlasseg.runtime.errors import InputError, reading

# Of the images in a clinic, only a CT has values like those of air.
_AIR_BELOW_HU = -500
_MAX_LABELS = 200
# No scan packs as tightly as this, so such a file is not unpacked to look for one.
_SPARSE_RATIO = 60


class Kind(Enum):
    """`OTHER` is an MR, a dose, a probability or a CT that is not in Hounsfield units."""

    CT = auto()
    CONTOURS = auto()
    OTHER = auto()
    UNREADABLE = auto()


def kind_of(path: Path) -> Kind:
    """Of an image file. For a CT this reads little more than one slice."""
    try:
        with reading(path):
            status = path.stat()
            return _kind_of(path, status.st_size, status.st_mtime_ns)
    except InputError:
        return Kind.UNREADABLE


@lru_cache(maxsize=1 << 16)
def _kind_of(path: Path, size: int, changed_ns: int) -> Kind:
    header, seen = read_image_header(path), set[float]()
    if header.labels:
        return Kind.CONTOURS
    for values in _samples(header):
        found = np.unique(values[np.isfinite(values) & (values != 0)])
        if found.size and found[0] < _AIR_BELOW_HU:
            return Kind.CT
        seen.update(np.rint(found).tolist())
        if len(seen) > _MAX_LABELS or (np.abs(found - np.rint(found)) > WHOLE_NUMBER).any():
            return Kind.OTHER
    return Kind.CONTOURS if min(seen, default=0) >= 0 else Kind.OTHER


def _samples(header: Header) -> Iterator[Array]:
    if (storage := header.storage) is None:
        yield header.read().ravel()
        return
    size_bytes = int(np.prod(header.grid.shape)) * storage.dtype.itemsize
    pieces = (
        _unpacked(storage, size_bytes) if storage.is_compressed else _spread(storage, size_bytes)
    )
    for piece in pieces:
        stored = np.frombuffer(piece, storage.dtype, len(piece) // storage.dtype.itemsize)
        yield stored * np.float32(storage.slope) + np.float32(storage.intercept)


def _unpacked(storage: Storage, size_bytes: int) -> Iterator[bytes]:
    """From the start, in pieces that each begin with a whole voxel."""
    is_sparse, position = size_bytes > _SPARSE_RATIO * storage.file.stat().st_size, -storage.skip
    for chunk in chunks(storage):
        yield chunk[-position if position < 0 else -position % storage.dtype.itemsize :]
        position += len(chunk)
        if is_sparse and position > 0:
            return


def _spread(storage: Storage, size_bytes: int) -> Iterator[bytes]:
    with storage.file.open("rb") as file:
        for share in 0.5, 0.0, 0.25, 0.75:
            start = int(share * size_bytes) // storage.dtype.itemsize * storage.dtype.itemsize
            file.seek(storage.offset + storage.skip + start)
            yield file.read(CHUNK_BYTES)
