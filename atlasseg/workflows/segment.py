"""Contours one case or a batch."""

from pathlib import Path

from atlasseg.contouring.results import CaseResult
from atlasseg.runtime.paths import AnyPath, AnyPaths, as_paths
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.workflows.batch.jobs import Job
from atlasseg.workflows.batch.merging import MergingJob
from atlasseg.workflows.batch.run import OnResult, run_batch
from atlasseg.workflows.options import Options


def segment(
    cases: AnyPaths,
    atlases: AnyPaths,
    out: AnyPath,
    options: Options | None = None,
    progress: Progress = SILENT,
    on_result: OnResult = None,
) -> list[CaseResult]:
    """Write each case's output under `out` as soon as it is done, then the summary and index.

    Several libraries are used as one. In a batch, a case that cannot be used gets a result with
    an `error`. A lone one raises `InputError`, as does an unusable library or option.
    """
    options = options or Options()
    job = (MergingJob if options.merge else Job)(options.recipe, options.site, options.choices)
    paths = as_paths(cases), as_paths(atlases), Path(out)
    return run_batch(job, *paths, options.asked_organs(), options.compute, progress, on_result)
