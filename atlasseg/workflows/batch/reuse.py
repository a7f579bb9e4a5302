"""Knows a case's output again, so that the same work is not done twice."""

from atlasseg.contouring.results import CaseResult, Origin
from atlasseg.formats.cases import Case
from atlasseg.imaging.cases import Fingerprint, joint_digest, volume_digest
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.version import software
from atlasseg.workflows.batch.case_names import place_of
from atlasseg.workflows.batch.publish import identity_of, stored_result


def origin_of(case: Case, scan: Fingerprint) -> Origin:
    """Which scan a case is, and where it was read."""
    identity = identity_of(case).model_dump()
    return Origin(source=place_of(case.source), scan_digest=scan.digest, **identity)


def inputs_digest(case: Case, *others: object) -> str:
    """Of the software, all of the CT that reaches a result, and the other inputs."""
    planes = case.series.planes if case.series else ()
    return joint_digest(
        software(),
        volume_digest(case.ct),
        case.series and case.series.patient_and_study(),
        [(plane.file.text("SOPInstanceUID"), plane.origin_mm.tolist()) for plane in planes],
        *others,
    )


def reusable(output: OutputFolder, fresh: CaseResult, progress: Progress) -> CaseResult | None:
    """An earlier run's result for these very inputs. Without one, the folder must be free."""
    stored = stored_result(output, fresh.case)
    if stored and stored.inputs_digest == fresh.inputs_digest:
        for path in output.edited_files(fresh.case):
            progress.notice(f"{path}: has been changed since, and is left as it is")
        return stored
    output.check_replaceable(fresh.case)
    return None
