"""Carries the contours of a patient's earlier CT to a new one."""

from dataclasses import replace
from pathlib import Path

from atlasseg.contouring.replanning.method import Replanned, carry_over
from atlasseg.contouring.replanning.remaking import with_remade
from atlasseg.contouring.results import CaseResult, Origin
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import find_case
from atlasseg.imaging.cases import Fingerprint
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Image
from atlasseg.registration.same_patient import PatientScan, prepare_patient
from atlasseg.runtime.cluster.tasks import start_cluster
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import OutputFolder, output_folder
from atlasseg.runtime.paths import AnyPath
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.scheduling import Runner
from atlasseg.workflows.batch.case_names import check_apart, folder_name
from atlasseg.workflows.batch.publish import BATCH_FILES, write_summary
from atlasseg.workflows.batch.reuse import origin_of, reusable
from atlasseg.workflows.options import Options
from atlasseg.workflows.replan.job import Replan, read_replan
from atlasseg.workflows.replan.publish import write_replan

_STAGE = "Replan"


def replan(
    case: AnyPath,
    prior: AnyPath,
    out: AnyPath,
    options: Options | None = None,
    progress: Progress = SILENT,
) -> CaseResult:
    """Write the case's output under `out`, as `segment` does. The recipe plays no part.

    Raises `InputError` if a case cannot be used, or the two have different patient IDs. If the
    scans themselves do not match, the result has an `error`.
    """
    options, paths = options or Options(), [Path(case), Path(prior)]
    source, prior_source = sources = [find_case(path, progress) for path in paths]
    check_choices(options.choices, sources)
    with output_folder(Path(out), paths, "replan") as output:
        output.check_files(BATCH_FILES)
        check_apart([source], paths, output.path)
        job = read_replan(source, prior_source, options)
        fresh = _unfinished(output, job)
        if fresh.case != source.name:
            progress.notice(f"{source.name} is another case's output, so this is {fresh.case}")
        if result := reusable(output, fresh, progress):
            progress.notice(f"{result.case}: already done with these inputs")
        else:
            progress.start(_STAGE, 2)
            with start_cluster(options.compute, progress, is_brief=True) as cluster:
                replanned = _replanned(job, cluster)
                progress.advance(_STAGE)
                with output.folder(fresh.case) as folder:
                    judged = _finished(fresh, replanned)
                    result = write_replan(folder, job, replanned, judged, cluster)
            progress.advance(_STAGE)
        write_summary(output, [result])
    return result


def _unfinished(output: OutputFolder, job: Replan) -> CaseResult:
    scan, earlier_scan = Fingerprint.of(job.new.ct), Fingerprint.of(job.earlier.ct)
    origin, notices = origin_of(job.new, scan), list(job.notices())
    if scan.is_same_scan(earlier_scan):
        notices.append("the new CT and the prior are the same scan")
    return CaseResult(
        command="replan",
        case=folder_name(output, job.new.source, origin, (), Origin.is_same_scan),
        inputs_digest=job.digest(),
        notices=tuple(notices),
        prior=origin_of(job.earlier, earlier_scan),
        **origin.model_dump(),
    )


def _replanned(job: Replan, runner: Runner) -> Replanned:
    new, earlier = (
        runner.run(_prepared, runner.send(case.ct), case.stack, str(case.source.path))
        for case in (job.new, job.earlier)
    )
    found = carry_over(runner, new, earlier, [r for r in job.rois if not r.structure.is_blank])
    if not (found.pair and job.derived):
        return found
    making = job.derived, job.site.dictionary, job.new.planes
    return replace(found, rois=with_remade(job.rois, found.rois, found.pair, *making))


def _prepared(ct: Image, stack: Stack | None, place: str) -> PatientScan:
    try:
        return prepare_patient(ct, stack)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _finished(fresh: CaseResult, replanned: Replanned) -> CaseResult:
    contours = [roi.contoured for roi in replanned.rois]
    found = {
        "error": replanned.error,
        "organs": {each.organ.name: each.result for each in contours},
        "notices": (*fresh.notices, *(notice for each in contours for notice in each.notices)),
    }
    return fresh.model_copy(update=found)
