"""Files that only their owner can read."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory


def write_private(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Write `path` in one step, such that no other user can open it at any moment.

    Without `sync`, a power cut may leave it damaged.

    Windows ignores a file's mode. From Python 3.11.10 and 3.12.4 it gives a temporary folder to its
    owner and the administrators alone; a file made there inherits that, and keeps it when renamed.
    """
    with TemporaryDirectory(prefix=".atlasseg-private-", dir=path.parent) as folder:
        draft = Path(folder) / path.name
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        draft.replace(path)
