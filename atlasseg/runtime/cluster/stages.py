"""Waits for the tasks of one stage, and shows how far it has come."""

from collections.abc import Iterable

from atlasseg.runtime.progress import Progress
from atlasseg.runtime.scheduling import Pending, Runner


def wait_for(
    runner: Runner, tasks: Iterable[Pending[object]], progress: Progress, stage: str
) -> None:
    """Advance a stage that has begun by one step for each task, as it ends or fails."""
    for _ in runner.as_done(tasks):
        progress.advance(stage)
