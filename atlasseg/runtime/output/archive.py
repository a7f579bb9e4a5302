"""Keeps a whole copy of an output folder's record, under its date, before a run replaces it."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from atlasseg.runtime.errors import AtlassegError
from atlasseg.runtime.output.folder import COMMAND_FILE, OutputFolder

_EARLIER = "earlier"
_DISCARDED = ".atlasseg-discarded"


def earlier_records(output: OutputFolder) -> list[Path]:
    """The folders that `copy_aside` has made."""
    return sorted(output.path.glob(f"{_EARLIER}/[!.]*"))


def copy_aside(output: OutputFolder, names: Collection[str]) -> Path:
    """The folder that holds these files and folders. It appears in one step, and only once."""
    with _reporting(output):
        files = _files_in(output.path, names)
        for earlier in earlier_records(output):
            if all(is_copy(earlier / file, output.path / file) for file in files):
                return earlier
        shelf = OutputFolder(output.path / _EARLIER)
        written = datetime.fromtimestamp(max((output.path / f).stat().st_mtime for f in files))
        dated = (f"{written:%Y-%m-%d}_{n}" for n in count(1))
        name = next(name for name in dated if not (shelf.path / name).exists())
        with shelf.folder(name) as copy:
            # The last keeps other commands from writing their own report over the record.
            for file in *files, Path(COMMAND_FILE):
                (copy / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(output.path / file, copy / file)
        return shelf.path / name


def move_aside(output: OutputFolder, names: Collection[str]) -> Path:
    """As `copy_aside`, and only then do the originals go, so one of the two is always whole."""
    earlier, discarded = copy_aside(output, names), output.path / _DISCARDED
    with output.files(replacing=names.__contains__):
        pass
    with _reporting(output):
        # Half a folder would block its own replacement, so each goes out of sight in one step.
        for folder in filter(Path.is_dir, (output.path / name for name in names)):
            shutil.rmtree(discarded, ignore_errors=True)
            folder.rename(discarded)
        shutil.rmtree(discarded, ignore_errors=True)
    return earlier


def is_copy(copy: Path, original: Path) -> bool:
    """Whether the first file is there, with the bytes of the second."""
    return copy.is_file() and copy.read_bytes() == original.read_bytes()


def _files_in(folder: Path, names: Collection[str]) -> list[Path]:
    paths = (path for name in names for path in (folder / name, *(folder / name).rglob("*")))
    return [path.relative_to(folder) for path in paths if path.is_file()]


@contextmanager
def _reporting(output: OutputFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AtlassegError(
            f"{output.path}: its earlier record cannot be put aside ({error}). Choose another --out"
        ) from error
