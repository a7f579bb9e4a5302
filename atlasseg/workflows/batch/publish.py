"""Writes one case's output, and the summary of a folder of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import RootModel

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.results import CaseResult, Identity, OrganResult
from atlasseg.formats.cases import Case, write_masks
from atlasseg.formats.dicom.conformance import why_unreferable
from atlasseg.formats.dicom.contours.rtstruct_writer import Provenance, write_rtstruct
from atlasseg.formats.result_files import RESULT, read_result, write_result
from atlasseg.formats.text.tables import write_csv
from atlasseg.imaging.planes.drawing import Holes
from atlasseg.reports.case_report import batch_index, case_report
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.output.records import read_record, write_record
from atlasseg.workflows.batch.jobs import Judged
from atlasseg.workflows.batch.labelling import as_drawn

BATCH_FILES = SUMMARY, INDEX = "summary.csv", "index.html"
_FAILURES = ".atlasseg-failures.json"
_Failures = RootModel[list[CaseResult]]
_COLUMNS = (
    "case", "organ", "status", "volume_cc", "atlas_count", "reasons", "slices_z_mm", "patient_id",
    "study_date", "series_uid", "pipeline", "dice_with_automatic", "estimated_dice",
    "estimated_dice_low", "estimated_dice_high", "earlier_volume_cc", "volume_change",
)  # fmt: skip


def identity_of(case: Case) -> Identity:
    """Whose scan a case is, as far as its files say."""
    if case.series is None:
        return Identity()
    file = case.series.file
    return Identity(
        patient_id=file.text("PatientID"),
        study_date=file.text("StudyDate"),
        series_uid=file.text("SeriesInstanceUID"),
    )


def write_case(
    folder: Path,
    case: Case,
    judged: Judged,
    result: CaseResult,
    made: Provenance,
    holes: Holes,
) -> CaseResult:
    """Returns the result as it was written, with any notices that writing gave rise to."""
    drawn = as_drawn(judged.automatic)
    masks = {each.organ.name: each.mask for each in drawn}
    write_masks(folder, case.ct.grid, masks, automatic=masks.keys())
    if case.series and drawn:
        path = folder / "rtstruct.dcm"
        if fault := why_unreferable(case.series):
            notices = [f"only masks were written, and no RTSTRUCT, since the CT {fault}"]
        elif judged.merged_with:
            from atlasseg.formats.dicom.contours.merging import write_merged

            merged = write_merged(path, case.series, judged.merged_with, drawn, made, holes)
            judged, notices = _as_written(judged, merged.organs), list(merged.notices)
        else:
            notices = write_rtstruct(path, case.series, drawn, made, holes)
        organs = {each.organ.name: each.result for each in judged.organs}
        result = result.model_copy(
            update={"organs": organs, "notices": (*result.notices, *notices)}
        )
    report = case_report(result, case.ct, judged.organs, judged.automatic)
    (folder / "report.html").write_text(report, encoding="utf-8")
    write_result(folder, result)
    return result


def _as_written(judged: Judged, written: Mapping[str, Organ]) -> Judged:
    """Under the names that the RTSTRUCT has."""
    organs = []
    for each in judged.organs:
        organ = written.get(each.organ.name, each.organ)
        result = each.result.model_copy(update={"roi_name": organ.roi_name})
        organs.append(replace(each, organ=organ, result=result))
    return replace(judged, organs=tuple(organs), automatic=tuple(organs))


def stored_result(output: OutputFolder, name: str) -> CaseResult | None:
    """What an earlier run left for a case, if it is all still there."""
    result = _own_result(output.path / name)
    return result if result and output.is_whole(name) else None


def stored_results(folder: Path) -> list[CaseResult]:
    """Of every case in an output folder."""
    return list(filter(None, (_own_result(path.parent) for path in folder.glob(f"*/{RESULT}"))))


def _own_result(folder: Path) -> CaseResult | None:
    """None for a copy that someone has made under another name."""
    result = read_result(folder)
    return result if result and result.case.casefold() == folder.name.casefold() else None


def write_summary(output: OutputFolder, results: Sequence[CaseResult]) -> None:
    """Of this run's results, and of what earlier runs into the folder made or failed to make."""
    stored = [result for result in stored_results(output.path) if output.is_whole(result.case)]
    names, sources = {each.case for each in results}, {each.source for each in results}
    # A failure stands beside the result under its name, which may be another patient's.
    failures = [
        f for f in _earlier_failures(output) if f.case not in names and f.source not in sources
    ]
    failures += [result for result in results if not result.inputs_digest]
    ordered = sorted([*stored, *failures], key=lambda result: result.case)
    with output.files() as staging:
        write_csv(staging / SUMMARY, _COLUMNS, (row for each in ordered for row in _rows(each)))
        (staging / INDEX).write_text(batch_index(ordered), encoding="utf-8")
        write_record(staging / _FAILURES, _Failures(failures))


def _earlier_failures(output: OutputFolder) -> list[CaseResult]:
    """Cases that could not even be read have no folder to keep their result in."""
    stored = read_record(output.path / _FAILURES, _Failures)
    return stored.root if stored else []


def _rows(result: CaseResult) -> list[dict[str, object]]:
    common = result.model_dump(include={"case", *Identity.model_fields})
    common["pipeline"] = result.recipe.get("name", "")
    whole_case = [common | {"status": "failed", "reasons": result.error}] if result.failed else []
    return whole_case + [
        common
        | organ.model_dump(include={"status", "volume_cc", "atlas_count", "dice_with_automatic"})
        | {"organ": name, "reasons": "; ".join(organ.reasons), "slices_z_mm": _slices(organ)}
        | organ.estimate_columns()
        | (organ.carriage.model_dump(include=set(_COLUMNS)) if organ.carriage else {})
        for name, organ in result.organs.items()
    ]


def _slices(organ: OrganResult) -> str:
    positions = sorted({z for each in organ.findings for z in each.z_mm})
    return "z = " + " ".join(f"{z:g}" for z in positions) if positions else ""
