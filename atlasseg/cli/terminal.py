"""Progress, messages and exit statuses. Only results go to standard output."""

import codecs
import io
import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import rich.progress
from rich.console import Console

from atlasseg.runtime.progress import Progress
from atlasseg.runtime.text import as_text

SOME_CASE_FAILED, UNUSABLE = 1, 2
_LOG_SECONDS = 30.0
_log = logging.getLogger("atlasseg")
# Our own signs that some code pages lack. A minus must never become a question mark.
_PLAINER = {"−": "-", "×": "x", "²": "2", "³": "3", "±": "+-", "°": " deg", "→": "->", "…": "..."}


class _Messages(logging.Handler):
    """Shows warnings and errors; if verbose, all that is logged, with its tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record) if self.level == logging.DEBUG else record.getMessage()
        # While progress bars are shown, this stream is one that prints above them.
        print(printable(text), file=sys.stderr, flush=True)


_MESSAGES = _Messages(logging.WARNING)


def open_terminal() -> None:
    """Show what is logged, and let no character stop a stream that is in a code page."""
    codecs.register_error("atlasseg.plainer", _plainer)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="atlasseg.plainer")
    _log.addHandler(_MESSAGES)


def _plainer(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    sign = error.object[error.start]
    return _PLAINER.get(sign, ascii(sign)[1:-1]), error.start + 1


def be_verbose(asked: bool) -> bool:
    """The callback of `--verbose`."""
    if asked:
        _log.setLevel(logging.DEBUG)
        _MESSAGES.setLevel(logging.DEBUG)
    return asked


def console(*, stderr: bool = False) -> Console:
    """Markup is off, so that a name with brackets stays as it is."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


def printable(text: str) -> str:
    """Without the control characters by which a name could steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", as_text(text))


def say(text: str) -> None:
    """Print a line of the results, on standard output."""
    console().print(printable(text))


def warn(text: str) -> None:
    """Print a line on standard error."""
    console(stderr=True).print(printable(text))


class _Notices(Progress):
    def notice(self, text: str) -> None:
        _log.warning("%s", text)


class _Bars(_Notices):
    def __init__(self, bars: rich.progress.Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, rich.progress.TaskID] = {}

    def start(self, stage: str, total: int) -> None:
        self._tasks[stage] = self._bars.add_task(stage, total=total)

    def advance(self, stage: str, steps: int = 1) -> None:
        self._bars.advance(self._tasks[stage], steps)


class _Lines(_Notices):
    """A plain line now and then, for a log file."""

    def __init__(self) -> None:
        self._stages: dict[str, tuple[int, int, float]] = {}
        self._last_line = time.monotonic()

    def start(self, stage: str, total: int) -> None:
        self._stages[stage] = 0, total, time.monotonic()

    def advance(self, stage: str, steps: int = 1) -> None:
        before, total, start = self._stages[stage]
        done, now = before + steps, time.monotonic()
        self._stages[stage] = done, total, start
        if steps and (done == total or now - self._last_line > _LOG_SECONDS):
            line = f"{stage}: {done}/{total}"
            if done < total:
                left = timedelta(seconds=round((now - start) * (total - done) / done))
                line += f", about {left} left"
            warn(line)
            self._last_line = now


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Bars in a terminal, and a line now and then where the output goes to a file."""
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield _Lines()
        return
    columns = (
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with rich.progress.Progress(
        *columns, console=errors, redirect_stdout=console().is_terminal
    ) as bars:
        yield _Bars(bars)
