"""Results as text."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from atlasseg.cli.terminal import console, printable, say, warn

if TYPE_CHECKING:
    from atlasseg.contouring.atlases.rules import Flaw
    from atlasseg.contouring.results import CaseResult
    from atlasseg.validation.scores import CaseScores
    from atlasseg.workflows.audit import Audit
    from atlasseg.workflows.convert import Converted
    from atlasseg.workflows.score import Comparison

_MAX_NOTES = 8
_MAX_CASES_NAMED = 3
_SCORE_COLUMNS = {
    "Dice": ("dice", ".3f"),
    "HD mm": ("hausdorff_mm", ".1f"),
    "HD95 mm": ("hd95_mm", ".1f"),
    "Mean mm": ("mean_surface_distance_mm", ".2f"),
    "Surface Dice": ("surface_dice", ".3f"),
    "APL mm": ("added_path_length_mm", ".0f"),
}


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A plain table. A long cell is folded, and never cut."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table, soft_wrap=False)


def print_results(results: Sequence["CaseResult"]) -> None:
    """One table: of a lone case's organs, or of a batch's cases."""
    if len(results) == 1:
        print_result(results[0])
        return
    say("")
    _print_filled_columns([_case_row(result) for result in results])
    for result in results:
        if result.failed:
            say(f"{result.case}: FAILED: {result.error}")
    _print_batch_notes(results)


def _case_row(result: "CaseResult") -> dict[str, str]:
    def organs(status: str) -> list[str]:
        return [name for name, organ in result.organs.items() if organ.status == status]

    return {
        "Case": result.case,
        "Patient": result.patient_id,
        "Status": result.status,
        "Organs ok": f"{len(organs('ok'))} of {len(result.organs)}" if result.organs else "",
        "To review": ", ".join(organs("review")),
        "Failed": ", ".join(organs("failed")),
    }


def _print_batch_notes(results: Sequence["CaseResult"]) -> None:
    """Each note once. The rarest come first, since they single a case out."""
    cases_of: dict[str, list[str]] = {}
    for result in results:
        for notice in result.notices:
            cases_of.setdefault(notice, []).append(result.case)
    for notice, cases in sorted(cases_of.items(), key=lambda pair: len(pair[1]))[:_MAX_NOTES]:
        subject = ", ".join(cases) if len(cases) <= _MAX_CASES_NAMED else f"{len(cases)} cases"
        say(f"Note on {subject}: {notice}")
    if len(cases_of) > _MAX_NOTES:
        say(f"Further notes ({len(cases_of) - _MAX_NOTES}) are in the cases' reports")


def print_result(result: "CaseResult", truth: "Comparison | None" = None) -> None:
    """A case's organs and notes, with their scores against the `truth` if that is known."""
    heading = result.case
    if result.series_uid:
        heading += f" (patient {result.patient_id}, {result.study_date})"
    if result.failed:
        heading += f": FAILED: {result.error}"
    say(f"\n{heading}")
    rows = []
    for name, organ in result.organs.items():
        scores = truth.organs.get(name) if truth else None
        dice = organ.dice_with_automatic
        change = organ.carriage.volume_change if organ.carriage else None
        rows.append(
            {
                "Organ": organ.roi_name if result.prior else name,
                "Status": organ.status,
                "cm³": f"{organ.volume_cc:.2f}",
                "Change": "" if change is None else f"{change:+.0%}",
                "Dice": "" if dice is None else f"{dice:.2f}",
                "Likely Dice": str(organ.estimate or ""),
                "Atlases": "" if result.prior else str(organ.atlas_count),
                "Dice with truth": f"{scores.dice:.3f}" if scores else "",
                "HD95 mm": f"{scores.hd95_mm:.1f}" if scores else "",
                "Reasons": "; ".join(organ.reasons),
            }
        )
    _print_filled_columns(rows)
    for notice in result.notices:
        say(f"Note: {notice}")


def _print_filled_columns(rows: Sequence[dict[str, str]]) -> None:
    if rows:
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        print_table(columns, ([row[column] for column in columns] for row in rows))


def print_converted(converted: "Converted") -> None:
    """What each structure was written as."""
    pairs = zip(converted.namings, converted.written_as, strict=True)
    if converted.namings:
        rows = ((naming.name, name or "(left out)", naming.note) for naming, name in pairs)
        print_table(("Structure", "Written as", "Note"), rows)
    for notice in converted.notices:
        say(f"Note: {notice}")


def print_scores(comparison: "Comparison", tolerance_mm: float) -> None:
    """Each organ's scores, and what the columns mean."""
    print_table(
        ("Organ", *_SCORE_COLUMNS),
        (
            (name, *(format(getattr(scores, key), form) for key, form in _SCORE_COLUMNS.values()))
            for name, scores in comparison.organs.items()
        ),
    )
    say(
        "HD95: the larger of the two directions' area-weighted 95th percentiles. "
        f"Surface Dice: within {tolerance_mm:g} mm. APL: added path length, outside 1 mm."
    )
    if comparison.unscored:
        say(f"Not in the reference, so not scored: {', '.join(comparison.unscored)}")


def print_validation(results: Sequence["CaseScores"]) -> None:
    """Each organ's summary under each recipe, and the cases that failed."""
    from atlasseg.validation.summaries import summaries, tabulated

    rows = (
        (
            row.organ,
            row.pipeline,
            str(row.cases),
            str(row.missed),
            f"{row.dice.value:.3f}",
            f"{row.hd95_mm.value:.1f}",
            f"{row.volume_ratio.value:.2f}",
        )
        for row in summaries(tabulated(results))
    )
    columns = (
        "Organ",
        "Recipe",
        "Cases",
        "Missed",
        "Mean Dice",
        "Median HD95 mm",
        "Median volume ratio",
    )
    print_table(columns, rows)
    for result in results:
        if result.error:
            warn(f"{result.case} failed with {result.pipeline}: {result.error}")


def print_audit(audit: "Audit") -> None:
    """The findings by kind. Atlases with the same finding share a line."""
    for kind, findings in audit.by_kind().items():
        say(f"\n{kind.capitalize()} ({len(findings)})")
        for (organ, detail, left_out), atlases in _alike(findings).items():
            subject = " ".join(filter(None, [", ".join(atlases), organ]))
            line = f"  {subject}: {detail}"
            say(f"{line} [left out]" if left_out else line)
    say(f"\n{len(audit.findings)} findings in {audit.atlas_count} atlases")


def _alike(findings: Sequence["Flaw"]) -> dict[tuple[str, str, bool], list[str]]:
    groups: dict[tuple[str, str, bool], list[str]] = {}
    for each in findings:
        groups.setdefault((each.organ, each.detail, each.left_out), []).append(each.atlas)
    return groups


def print_namings(comparison: "Comparison") -> None:
    """On standard error: the structures that were renamed or left out, and any notes."""
    sides = {"Automatic": comparison.auto_namings, "Reference": comparison.reference_namings}
    for side, namings in sides.items():
        for naming in namings:
            if naming.name != naming.organ:
                warn(f"{side}: {naming}")
    for notice in comparison.notices:
        warn(f"Note: {notice}")


def scores_as_json(comparison: "Comparison", tolerance_mm: float) -> str:
    """What `score --json` prints."""
    organs = {name: asdict(scores) for name, scores in comparison.organs.items()}
    for name, record in comparison.doses.items():
        organs[name]["dose"] = record.model_dump()
    document = {
        "organs": organs,
        "unscored": comparison.unscored,
        "surface_tolerance_mm": tolerance_mm,
    }
    if dose := comparison.dose:
        document["dose"] = {"is_whole_plan": dose.is_whole_plan, "notices": dose.notices}
    # JSON has no infinity, but its readers take a number this large as one.
    return re.sub(r"(?m): Infinity(,?)$", r": 1e999\1", json.dumps(document, indent=2))
