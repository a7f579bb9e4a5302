"""Keeps two runs from writing to one folder."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from atlasseg.runtime.errors import InputError

LOCKS = _LOCK, _MARKER = ".atlasseg-lock", ".atlasseg-lock-marker"
# What a network share answers if it keeps no locks.
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(
    folder: Path, busy: str = "another run is writing there. Wait for it to end"
) -> Iterator[None]:
    """Make the folder if need be, and hold it. `busy` is what is said if another has it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _acquired(folder)
    except filelock.Timeout as error:
        raise InputError(f"{folder}: {busy}") from error
    except OSError as error:
        raise InputError(f"--out {folder}: cannot be written to ({error.strerror})") from error
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()


def _acquired(folder: Path) -> filelock.BaseFileLock:
    lock: filelock.BaseFileLock = filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        # This one is a file with our process's number, so a dead run's is broken.
        lock = filelock.SoftFileLock(folder / _MARKER, timeout=1)
        lock.acquire()
    return lock
