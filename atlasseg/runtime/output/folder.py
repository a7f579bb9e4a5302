"""Output that appears whole or not at all, and replaces nothing but our own unchanged files.

Each folder that we write has a hidden list of checksums, which is how we know our files again.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from atlasseg.runtime.errors import AtlassegError, InputError, reading
from atlasseg.runtime.log import LOG, logged_in
from atlasseg.runtime.output.locking import LOCKS, locked
from atlasseg.runtime.paths import real_path

_MANIFEST = ".atlasseg-files.json"
COMMAND_FILE = ".atlasseg-command"
_REPLACED = ".replaced"
_STAGING = ".atlasseg-staging-"
_log = logging.getLogger(__name__)


class OutputFolder:
    """A folder that this run alone writes to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        for leftover in path.glob(f"{_STAGING}*"):
            _discard(leftover)

    @contextmanager
    def folder(self, name: str) -> Iterator[Path]:
        """An empty folder that, if all goes well, takes the place of `name` in one step."""
        self.check_replaceable(name)
        destination = self.path / name
        with self._staging() as staging:
            new = staging / "new"
            new.mkdir()
            yield new
            written = _checksums(new)
            self.check_replaceable(name)
            for file in _files(destination).keys() - _manifest(destination).keys():
                if file in written:
                    raise _not_ours(destination / file)
                (new / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(destination / file, new / file, follow_symlinks=False)
            _write_manifest(new, {file: [checksum] for file, checksum in written.items()})
            if destination.exists():
                (staging / _REPLACED).mkdir()
                destination.rename(staging / _REPLACED / name)
            new.rename(destination)

    @contextmanager
    def files(self, *, replacing: Callable[[str], bool] = lambda _: False) -> Iterator[Path]:
        """An empty folder whose files, if all goes well, move into this one.

        Those of our older files that `replacing` names are then removed. A table that is open in
        a spreadsheet cannot be replaced on Windows, so the new one goes beside it until it can.
        """
        with self._staging() as staging:
            yield staging
            written, known = _checksums(staging), _manifest(self.path)
            stale = set(filter(replacing, known.keys() - written.keys()))
            self.check_files([*written, *stale])
            # Both checksums are ours until the move is done, wherever it may be cut off.
            both = {file: [*known.get(file, []), new] for file, new in written.items()}
            _write_manifest(self.path, known | both)
            for file in stale:
                (self.path / file).unlink(missing_ok=True)
            held = [file for file in written if not _moved(staging / file, self.path / file)]
            placed = {file: [new] for file, new in written.items() if file not in held}
            stale |= {_beside(file) for file in placed if self._removed_if_ours(_beside(file))}
            kept = {file: sums for file, sums in known.items() if file not in stale}
            _write_manifest(self.path, kept | placed)
            for file in held:
                self._put_beside(staging / file, file)

    def _put_beside(self, new: Path, file: str) -> None:
        with self.files() as staging:
            (staging / file).parent.mkdir(parents=True, exist_ok=True)
            new.rename(staging / _beside(file))
        _log.warning(
            "%s is open in another program, so the new one is %s", self.path / file, _beside(file)
        )

    def _removed_if_ours(self, file: str) -> bool:
        if (self.path / file).is_file():
            with suppress(OSError, InputError):
                _check_ours(self.path, [file])
                (self.path / file).unlink()
                return True
        return False

    def check_files(self, names: Iterable[str]) -> None:
        """Raise unless each of these files is absent, or ours and unchanged."""
        _check_ours(self.path, names)

    def check_replaceable(self, name: str) -> None:
        """Raise if `name` is a file or a link, or if one of our files in it has been edited."""
        folder = self.path / name
        if folder.is_symlink() or folder.is_file():
            raise _not_ours(folder)
        _check_ours(folder, _manifest(folder))

    def is_taken(self, name: str) -> bool:
        """Whether we have written a folder of this name, whatever is left of it."""
        return bool(_manifest(self.path / name))

    def is_whole(self, name: str) -> bool:
        """Whether a folder is ours and still has every file that we wrote, edited or not."""
        known = _manifest(self.path / name)
        return bool(known) and all(_has_content(self.path / name / file) for file in known)

    def edited_files(self, name: str) -> list[Path]:
        """Ours, but changed since."""
        folder = self.path / name
        known = {folder / file: sums for file, sums in _manifest(folder).items()}
        return [path for path in known if _has_content(path) and _checksum(path) not in known[path]]

    def foreign_files(self) -> list[str]:
        """The files in the folder that we did not write, hidden ones apart."""
        visible = (f for f in _files(self.path) if not any(p[0] == "." for p in Path(f).parts))
        return sorted(set(visible) - _manifest(self.path).keys())

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        staging = self.path / f"{_STAGING}{uuid4().hex}"
        try:
            staging.mkdir(parents=True)
            yield staging
        except OSError as error:
            raise AtlassegError(
                f"{self.path}: cannot be written to ({error.strerror or error})"
            ) from error
        finally:
            _discard(staging)


@contextmanager
def output_folder(
    path: Path, inputs: Iterable[Path] = (), command: str = ""
) -> Iterator[OutputFolder]:
    """Make and lock the folder. If it is new and nothing gets written, it goes again.

    Commands use the same file names, so a folder stays with the `command` that first wrote to it.
    Such a folder also keeps a log.
    """
    for source in inputs:
        if real_path(path).is_relative_to(real_path(source)):
            raise InputError(f"--out {path} lies in the input {source}. Choose a folder outside it")
    with ExitStack() as stack:
        stack.callback(_remove_empty, [each for each in (path, *path.parents) if not each.exists()])
        stack.enter_context(locked(path))
        try:
            _claim(path, command)
            with logged_in(path, command) if command else nullcontext():
                yield OutputFolder(path)
        except BaseException as error:
            # A refusal has said all that there is to say, but any other fault needs its log.
            _unclaim_if_unused(path, keep_log=not isinstance(error, InputError | KeyboardInterrupt))
            raise


def _unclaim_if_unused(folder: Path, *, keep_log: bool) -> None:
    if all(entry.name in (*LOCKS, COMMAND_FILE, LOG) for entry in folder.glob("*")):
        (folder / COMMAND_FILE).unlink(missing_ok=True)
        if not keep_log:
            (folder / LOG).unlink(missing_ok=True)


def _remove_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


@contextmanager
def output_file(path: Path, is_ours: Callable[[Path], bool]) -> Iterator[BinaryIO]:
    """An open draft that, if all goes well, takes the place of `path` in one step."""
    draft = path.parent / f"{_STAGING}{uuid4().hex}"

    def check() -> None:
        if os.path.lexists(path) and not (path.is_file() and is_ours(path)):
            raise _not_ours(path)

    try:
        check()
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        check()
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written to ({error.strerror})") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def is_intact(folder: Path) -> bool:
    """Whether every file that we wrote there is as we left it."""
    known = {folder / file: sums for file, sums in _manifest(folder).items()}
    return bool(known) and all(_has_content(p) and _checksum(p) in known[p] for p in known)


def _claim(folder: Path, command: str) -> None:
    with reading(folder, "Choose another --out"):
        if not (folder / COMMAND_FILE).exists() or not (
            owner := (folder / COMMAND_FILE).read_text("ascii")
        ):
            (folder / COMMAND_FILE).write_text(command, "ascii")
        elif owner != command:
            raise InputError(
                f"{folder}: holds the output of `atlasseg {owner}`. Choose another --out"
            )


def _moved(new: Path, place: Path) -> bool:
    """False if a spreadsheet holds a table there."""
    place.parent.mkdir(parents=True, exist_ok=True)
    try:
        if place.is_file() and _is_held(place):
            return False
        new.replace(place)
    except PermissionError:
        if place.suffix == ".csv" and place.is_file():
            return False
        raise
    return True


def _beside(file: str) -> str:
    return Path(file).with_stem(f"{Path(file).stem}.new").as_posix()


def _discard(staging: Path) -> None:
    """A folder that was moved aside, and whose successor never arrived, goes back first."""
    for old in staging.glob(f"{_REPLACED}/*"):
        if not (staging.parent / old.name).exists():
            old.rename(staging.parent / old.name)
    shutil.rmtree(staging, ignore_errors=True)


def _check_ours(folder: Path, names: Iterable[str]) -> None:
    known = _manifest(folder)
    for name in names:
        path = folder / name
        if name not in known and os.path.lexists(path):
            raise _not_ours(path)
        if _has_content(path) and not _is_held(path) and _checksum(path) not in known[name]:
            raise _not_ours(path, edited=True)


def _is_held(path: Path) -> bool:
    """Whether this is a table that another program keeps from being read, let alone replaced."""
    try:
        path.open("rb").close()
    except PermissionError:
        if path.suffix == ".csv":
            return True
        raise
    return False


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _not_ours(path: Path, *, edited: bool = False) -> InputError:
    cause = "has been changed since atlasseg wrote it" if edited else "was not written by atlasseg"
    return InputError(f"{path}: {cause}, so it is not replaced. Move it, or write somewhere else")


def _files(folder: Path) -> dict[str, Path]:
    paths = (path for path in folder.rglob("*") if path.is_file() or path.is_symlink())
    return {p.relative_to(folder).as_posix(): p for p in sorted(paths) if p.name != _MANIFEST}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksums(folder: Path) -> dict[str, str]:
    """Of new files, which are first forced to disk so that a power cut cannot empty them."""
    files = _files(folder)
    for path in files.values():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    return {name: _checksum(path) for name, path in files.items()}


def _manifest(folder: Path) -> dict[str, list[str]]:
    """Without a readable list, nothing in the folder is ours."""
    try:
        listed = dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return {f: sums for f, sums in listed.items() if not (Path(f).anchor or ".." in Path(f).parts)}


def _write_manifest(folder: Path, checksums: dict[str, list[str]]) -> None:
    draft = folder / f"{_MANIFEST}.new"
    draft.write_text(json.dumps(checksums), encoding="utf-8")
    draft.replace(folder / _MANIFEST)
