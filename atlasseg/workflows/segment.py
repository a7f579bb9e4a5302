"""Contours one case or a batch."""

from collections.abc import Sequence
from pathlib import Path

from atlasseg.contouring.results import CaseResult
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.workflows.batch.jobs import Job
from atlasseg.workflows.batch.run import OnResult, run_batch
from atlasseg.workflows.options import Options


def segment(
    cases: Sequence[Path],
    atlases: Path | Sequence[Path],
    out: Path,
    options: Options | None = None,
    progress: Progress = SILENT,
    on_result: OnResult = None,
) -> list[CaseResult]:
    """Write each case's output under `out` as soon as it is done, then the summary and index.

    Several libraries are used as one. In a batch, a case that cannot be used gets a result with
    an `error`. A lone one raises `InputError`, as does an unusable library or option.
    """
    return run_batch(Job(options or Options()), cases, atlases, out, progress, on_result)
