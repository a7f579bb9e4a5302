"""Keeps what is prepared from a library in the user's private cache.

A value's file is named by a digest of all that went into it, so it is never out of date. Whatever
happens to the files, they cost only time: a value that cannot be read is made again.
"""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

from atlasseg.runtime.cache.folder import private_cache
from atlasseg.runtime.cache.packing import packed, unpacked
from atlasseg.runtime.cluster.stages import wait_for
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.private import write_private
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.scheduling import Pending, Portable, Shelf, value_of
from atlasseg.runtime.version import software

_T = TypeVar("_T")

_log = logging.getLogger(__name__)
_DAY_S = 86400
_UNUSED_DAYS = 30
# The results need the disk more than the cache does.
_SPARE_BYTES = 1 << 30
_NOT_KEPT = "The prepared library cannot be kept, so each run is slow: the cache is full or closed"


@dataclass(frozen=True, eq=False, repr=False)
class Kept(Portable[_T]):
    """What `function` makes of the `arguments`. Each process that needs it reads the file."""

    path: str
    function: Callable[..., _T]
    arguments: tuple[object, ...]

    def __repr__(self) -> str:
        return self.path

    def result(self) -> _T:
        """From the file, which is replaced if it is damaged or gone."""
        try:
            return cast("_T", unpacked(Path(self.path), _made_by(self.function), mapped=True))
        except Exception as error:  # Damage can raise almost anything, and each means the same.
            _log.info("A file of the cache is made again: %r", error)
        try:
            value = self.function(*map(value_of, self.arguments))
        except InputError as error:
            # The cause may name a patient, and these words go into another one's result.
            raise InputError("an atlas changed while it was in use. Run again") from error
        _write(Path(self.path), value)
        return value


@dataclass(eq=False)
class DiskShelf(Shelf):
    """One run's view of the cache. The `runner` makes what is missing."""

    progress: Progress = SILENT
    _has_failed: bool = False
    _is_tidy: bool = False

    @cached_property
    def _folder(self) -> Path | None:
        cache = private_cache()
        return cache and cache / "prepared"

    def keep_each(
        self, function: Callable[..., _T], calls: Mapping[str, tuple[object, ...]], stage: str = ""
    ) -> dict[str, Pending[_T]]:
        """It waits for them. A call that raises is not kept, nor is one on a value that was not."""
        found: dict[str, Pending[_T]] = {}
        paths: dict[str, Path | None] = {}
        making: dict[str, Pending[Any]] = {}
        for name, arguments in calls.items():
            if not all(map(_is_portable, arguments)):
                found[name] = self.runner.run(function, *arguments)
                continue
            paths[name] = path = self._path(function, arguments)
            if path and _is_there(path):
                found[name] = Kept(str(path), function, arguments)
            else:
                making[name] = self.runner.read(_unless_written, path, function, *arguments)
        progress = self.progress if stage and making else SILENT
        progress.start(stage, len(making))
        wait_for(self.runner, making.values(), progress, stage)
        for name, made in making.items():
            is_kept = (path := paths[name]) and (_is_there(path) or self._was_written(made))
            found[name] = Kept(str(path), function, calls[name]) if is_kept else made
            if not path:
                self._say_not_kept()
        return {name: found[name] for name in calls}

    def value(self, make: Callable[[], _T], kind: type, *key: object) -> _T:
        """A small value that only this process can make. `key` is all that decides it."""
        path = self._path(kind, key)
        if path and _is_there(path):
            with suppress(Exception):
                return cast("_T", unpacked(path, kind))
        value = make()
        if path:
            _write(path, value)
        return value

    def tidy(self) -> None:
        """Delete what no run has wanted for a month."""
        if self._is_tidy or not self._folder:
            return
        self._is_tidy, oldest = True, time.time() - _UNUSED_DAYS * _DAY_S
        for path in self._folder.glob("*"):
            with suppress(OSError):
                if path.stat().st_mtime < oldest:
                    # A folder is what a killed run left half written.
                    shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _path(self, maker: Any, key: object) -> Path | None:
        words = repr((software(), maker.__module__, maker.__name__, key)).encode(errors="replace")
        return self._folder and self._folder / hashlib.sha256(words).hexdigest()[:40]

    def _was_written(self, made: Pending[object]) -> bool:
        """For a file that is not there: it may have been deleted since."""
        with suppress(Exception):
            if self.runner.run(isinstance, made, _Written).result():
                return True
            self._say_not_kept()
        return False

    def _say_not_kept(self) -> None:
        if not self._has_failed:
            self.progress.notice(_NOT_KEPT)
        self._has_failed = True


class _Written:
    """Stands in for a value that is in its file."""


def _is_portable(argument: object) -> bool:
    if isinstance(argument, list):
        return all(map(_is_portable, argument))
    return isinstance(argument, Portable) or not isinstance(argument, Pending)


def _made_by(function: Callable[..., object]) -> Hashable:
    return cast("Hashable", get_type_hints(function)["return"])


def _is_there(path: Path) -> bool:
    """It also marks the file as used today."""
    with suppress(OSError):
        if time.time() - path.stat().st_mtime > _DAY_S:
            with suppress(OSError):
                os.utime(path)
        return path.is_file()
    return False


def _unless_written(
    path: Path | None, function: Callable[..., _T], *arguments: object
) -> _T | _Written:
    """The value stays in memory only if the cache cannot take it."""
    value = function(*arguments)
    with suppress(OSError):
        if path and shutil.disk_usage(path.parents[1]).free > _SPARE_BYTES and _write(path, value):
            return _Written()
    return value


def _write(path: Path, value: object) -> bool:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, packed(value), sync=False)
    except OSError as error:
        _log.info("A file of the cache could not be written: %r", error)
        return False
    return True
