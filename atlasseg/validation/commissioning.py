"""Writes what a validation found."""

from collections.abc import Sequence
from pathlib import Path

from atlasseg.contouring.plan import OrganPlan
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.limits import Limits, fit
from atlasseg.formats.text.tables import write_csv
from atlasseg.metrics.differences import Differences
from atlasseg.reports.pictures import Picture
from atlasseg.runtime.output.records import require_record, write_record
from atlasseg.runtime.progress import Progress
from atlasseg.validation.acceptance.judging import Criteria, judge
from atlasseg.validation.acceptance.verdict import Verdict
from atlasseg.validation.cohort import Tested
from atlasseg.validation.doses import Doses, changed_verdicts, compare_doses
from atlasseg.validation.records import CONTENTS, SCORES, VERDICT, Record
from atlasseg.validation.references import uncounted
from atlasseg.validation.report import Material, pictured, pictures_of, validation_report
from atlasseg.validation.scores import CaseScores, Scored
from atlasseg.workflows.options import Options
from atlasseg.workflows.site_limits import LIMITS, REPORT

_MIN_CASES = 10


def write_commissioning(
    record: Record,
    results: Sequence[CaseScores],
    plan: OrganPlan,
    tested: Tested,
    criteria: Criteria,
    options: Options,
    progress: Progress,
) -> None:
    """Write the table, the limits, the verdict and the report of all the results.

    A report of these very results stays as it is, with the date under which it was signed.
    """
    scores = [each for result in results for each in result.organs]
    doses = compare_doses(scores, record, tested, options, progress)
    rows = [each.row() | doses.cells(each) for each in scores]
    rows += [_failure_row(result) for result in results if result.error and not result.organs]
    contents = record.contents({result.case for result in results})
    with record.output.files() as folder:
        if not record.has_reported(contents):
            dosed = doses.counted(scores, record.recipes[0].name)
            verdict = judge(record, results, criteria, changed_verdicts(dosed))
            pictures = _pictures(pictured(scores, verdict.recipe), record, tested, options)
            material = _material(tested, contents.cases, plan, doses)
            report = validation_report(
                results, record.recipes, pictures, material, contents, verdict, dosed
            )
            (folder / REPORT).write_text(report, encoding="utf-8")
            write_record(folder / VERDICT, verdict)
        columns = ["case", "organ", "pipeline", "dice", *(key for row in rows for key in row)]
        write_csv(folder / SCORES, list(dict.fromkeys(columns)), rows)
        write_record(folder / LIMITS, fitted_limits(scores, record.recipes))
        write_record(folder / CONTENTS, contents)


def read_verdict(folder: Path) -> Verdict:
    """That of a finished validation."""
    return require_record(folder / VERDICT, Verdict, "Run `atlasseg validate` again")


def _failure_row(result: CaseScores) -> dict[str, object]:
    """Of a case whose organs are unknown, since it could not be read."""
    place = {"case": result.case, "pipeline": result.pipeline}
    return {**place, "dice": 0.0, "status": "failed", "reasons": result.error}


def _material(tested: Tested, cases: Sequence[str], plan: OrganPlan, doses: Doses) -> Material:
    library = tested.library
    entries = [
        each
        for each in tested.cases.entries.values()
        if each.name in cases or (each.fault and not tested.is_cohort)
    ]
    doubts = [(e.name, str(n)) for e in entries for n in e.namings if n.doubtful and n.organ]
    doubts += [
        (first, f"is counted apart from {', '.join(others)}, though they are one patient")
        for first, *others in tested.repeated
    ]
    return Material(
        atlas_count=len(library.atlases),
        lent=library.organs,
        unused={each.name: each.fault for each in library.entries.values() if each.fault},
        uncounted=uncounted({each.name: each.namings for each in entries}, plan.wanted),
        notices=sorted(
            [*doubts, *doses.notices, *((e.name, notice) for e in entries for notice in e.notices)]
        ),
    )


def _pictures(
    shown: Sequence[Scored], record: Record, tested: Tested, options: Options
) -> dict[tuple[str, str], list[Picture]]:
    """By case and organ. Each scan is read again, since the workers keep only a coarse copy."""
    pictures: dict[tuple[str, str], list[Picture]] = {}
    for case in sorted({each.case for each in shown}):
        ct = tested.read(case, options).ct.reoriented()
        own = {each.organ: each for each in shown if each.case == case}
        pictures |= {(case, o): pictures_of(ct, *record.masks(each)) for o, each in own.items()}
    return pictures


def fitted_limits(scores: Sequence[Scored], recipes: Sequence[Recipe] = ()) -> Limits:
    """The limits for `check`, for each recipe and organ with enough cases."""
    found: dict[str, dict[str, list[Differences]]] = {each.pipeline: {} for each in scores}
    for each in scores:
        if each.differences and not each.reference_flaw:
            found[each.pipeline].setdefault(each.organ, []).append(each.differences)
    return Limits(
        pipelines={
            name: {organ: fit(cases) for organ, cases in organs.items() if len(cases) >= _MIN_CASES}
            for name, organs in found.items()
        },
        recipes={recipe.name: recipe.model_dump(mode="json") for recipe in recipes},
    )
