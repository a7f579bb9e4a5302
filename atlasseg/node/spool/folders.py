"""The spool's files. Only their owner can open them, and a power cut leaves each whole."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel

from atlasseg.node.spool.arrival import DIGITS
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.locking import LOCKS, locked

_DRAFTS = ".atlasseg-drafts"


@dataclass(frozen=True)
class Folders:
    """A folder for each series, under its key."""

    root: Path

    def keys(self) -> list[str]:
        """Of every series that the spool has had."""
        return [path.name for path in self.root.glob("[0-9a-f]" * DIGITS)]

    def images(self, key: str) -> Path:
        """The folder of a series' objects."""
        return self.root / key / "images"

    def record(self, key: str) -> Path:
        """The file of its `Series`."""
        return self.root / key / "series.json"

    def contoured(self, key: str) -> Path:
        """The file of its `Contoured`."""
        return self.root / key / "contoured.json"

    def structure_set(self, key: str) -> Path:
        """The copy that is sent, so that the results can be moved meanwhile."""
        return self.root / key / "rtstruct.dcm"

    def checksums(self, key: str) -> dict[str, str]:
        """Of a series' objects, by file name."""
        paths = self.images(key).glob("*.dcm")
        return {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:DIGITS] for path in paths}

    @contextmanager
    def draft(self, content: bytes) -> Iterator[Path]:
        """A file that is on the disk, for `place` to move within the block."""
        path = self.root / _DRAFTS / uuid4().hex
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield path
        finally:
            path.unlink(missing_ok=True)

    def place(self, draft: Path, path: Path) -> None:
        """Move a draft to its place in one step."""
        self._make(path.parent)
        draft.replace(path)
        _flush(path.parent)

    def write(self, path: Path, content: bytes | BaseModel) -> None:
        """Write a file or a record in one step."""
        raw = content if isinstance(content, bytes) else content.model_dump_json(indent=1).encode()
        with self.draft(raw) as draft:
            self.place(draft, path)

    def _make(self, folder: Path) -> None:
        if folder != self.root and not folder.is_dir():
            self._make(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            _flush(folder.parent)


def _flush(folder: Path) -> None:
    """A file's name is in its folder. Windows cannot flush one, and journals the change itself."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def open_folders(root: Path) -> Iterator[Folders]:
    """Make the spool if need be, and hold it against a second node."""
    with ExitStack() as stack:
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            names = {path.name for path in root.iterdir()} - {*LOCKS, "lost+found"}
            if names and _DRAFTS not in names:
                raise InputError(f"spool: {root} holds other files. Name a new or empty folder")
            root.chmod(0o700)
            (root / _DRAFTS).mkdir(mode=0o700, exist_ok=True)
            stack.enter_context(locked(root, busy="another node is using this spool"))
            for draft in (root / _DRAFTS).iterdir():
                draft.unlink()
        except OSError as error:
            raise InputError(f"spool: {root} cannot be written to ({error.strerror})") from error
        yield Folders(root)


def free_bytes(folder: Path) -> int:
    """On the folder's disk."""
    return shutil.disk_usage(folder).free
