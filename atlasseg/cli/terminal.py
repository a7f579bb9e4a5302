"""Progress, messages and exit statuses. Only results go to standard output."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import rich.progress
from rich.console import Console

from atlasseg.runtime.progress import Progress

SOME_CASE_FAILED, UNUSABLE = 1, 2
_LOG_SECONDS = 30.0


def console(*, stderr: bool = False) -> Console:
    """Markup is off, so that a name with brackets stays as it is."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


def printable(text: str) -> str:
    """Without the control characters by which a name could steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def say(text: str) -> None:
    console().print(printable(text))


def warn(text: str) -> None:
    console(stderr=True).print(printable(text))


class _Bars(Progress):
    def __init__(self, bars: rich.progress.Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, rich.progress.TaskID] = {}

    def start(self, stage: str, total: int) -> None:
        self._tasks[stage] = self._bars.add_task(stage, total=total)

    def advance(self, stage: str, steps: int = 1) -> None:
        self._bars.advance(self._tasks[stage], steps)

    def notice(self, text: str) -> None:
        self._bars.console.print(printable(text))


class _Log(Progress):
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
            left = timedelta(seconds=round((now - start) * (total - done) / done))
            warn(f"{stage}: {done}/{total}" + f", about {left} left" * (done < total))
            self._last_line = now

    def notice(self, text: str) -> None:
        warn(text)


@contextmanager
def shown_progress() -> Iterator[Progress]:
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield _Log()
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
