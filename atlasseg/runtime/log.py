"""The log that a run keeps in its output folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from atlasseg.runtime.errors import InputError
from atlasseg.runtime.version import software

LOG = "atlasseg.log"
_log = logging.getLogger("atlasseg")


class _LogFile(logging.FileHandler):
    """A log that cannot be written, as on a full disk, must not stop the work."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logged_in(folder: Path, command: str) -> Iterator[None]:
    """Add all that atlasseg logs to the folder's log, and whatever ends the run early."""
    file = _LogFile(folder / LOG, encoding="utf-8", delay=True, errors="backslashreplace")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    level = _log.level
    _log.setLevel(logging.DEBUG)
    _log.addHandler(file)
    try:
        yield
    except InputError as error:
        _log.info("%s is refused: %s", command, error)
        raise
    except BaseException:
        _log.info("%s ends early, with %s", command, software(), exc_info=True)
        raise
    finally:
        _log.removeHandler(file)
        _log.setLevel(level)
        file.close()
