"""An image file's voxels a piece at a time, for a look that need not hold them all."""

import zlib
from collections.abc import Iterator

from atlasseg.formats.images.header import Storage

CHUNK_BYTES = 1 << 19


def chunks(storage: Storage) -> Iterator[bytes]:
    """What a compressed file unpacks to. Read to its end, this also tests the checksum."""
    with storage.file.open("rb") as file:
        file.seek(storage.offset)
        stream, packed = zlib.decompressobj(zlib.MAX_WBITS | 32), b""
        while packed := packed or file.read(CHUNK_BYTES):
            # Parallel compressors write one stream after another.
            if stream.eof:
                if not packed.startswith(b"\x1f\x8b"):
                    return
                stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
            yield stream.decompress(packed, CHUNK_BYTES)
            packed = stream.unused_data or stream.unconsumed_tail
        yield stream.flush()
        if not stream.eof:
            raise ValueError("its compressed voxels are cut short")
