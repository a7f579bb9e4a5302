"""Results as text."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from atlasseg.cli.terminal import console, printable, say, warn
from atlasseg.contouring.results import CaseResult

if TYPE_CHECKING:
    from atlasseg.contouring.atlases.rules import Flaw
    from atlasseg.validation.scores import CaseScores
    from atlasseg.workflows.audit import Audit
    from atlasseg.workflows.convert import Converted
    from atlasseg.workflows.score import Comparison

_SCORE_COLUMNS = {
    "Dice": ("dice", ".3f"),
    "HD mm": ("hausdorff_mm", ".1f"),
    "HD95 mm": ("hd95_mm", ".1f"),
    "Mean mm": ("mean_surface_distance_mm", ".2f"),
    "Surface Dice": ("surface_dice", ".3f"),
    "APL mm": ("added_path_length_mm", ".0f"),
}


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table, soft_wrap=False)


def print_result(result: CaseResult) -> None:
    identity = f" (patient {result.patient_id}, {result.study_date})" * bool(result.series_uid)
    say(f"\n{result.case}{identity}" + f": FAILED: {result.error}" * result.failed)
    rows = [
        {
            "Organ": name,
            "Status": organ.status,
            "cm³": f"{organ.volume_cc:.2f}",
            "Dice": "" if organ.dice_with_automatic is None else f"{organ.dice_with_automatic:.2f}",
            "Atlases": str(organ.atlas_count),
            "Reasons": "; ".join(organ.reasons),
        }
        for name, organ in result.organs.items()
    ]
    if rows:
        columns = [column for column in rows[0] if column != "Dice" or result.command == "check"]
        print_table(columns, ([row[column] for column in columns] for row in rows))
    for notice in result.notices:
        say(f"Note: {notice}")


def print_converted(converted: "Converted") -> None:
    pairs = zip(converted.namings, converted.written_as, strict=True)
    if converted.namings:
        rows = ((naming.name, name or "(left out)", naming.note) for naming, name in pairs)
        print_table(("Structure", "Written as", "Note"), rows)
    for notice in converted.notices:
        say(f"Note: {notice}")


def print_scores(comparison: "Comparison", tolerance_mm: float) -> None:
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
    for kind, findings in audit.by_kind().items():
        say(f"\n{kind.capitalize()} ({len(findings)})")
        for (organ, detail, left_out), atlases in _alike(findings).items():
            subject = " ".join(filter(None, [", ".join(atlases), organ]))
            say(f"  {subject}: {detail}" + " [left out]" * left_out)
    say(f"\n{len(audit.findings)} findings in {audit.atlas_count} atlases")


def _alike(findings: Sequence["Flaw"]) -> dict[tuple[str, str, bool], list[str]]:
    groups: dict[tuple[str, str, bool], list[str]] = {}
    for each in findings:
        groups.setdefault((each.organ, each.detail, each.left_out), []).append(each.atlas)
    return groups


def print_namings(comparison: "Comparison") -> None:
    sides = {"Automatic": comparison.auto_namings, "Reference": comparison.reference_namings}
    for side, namings in sides.items():
        for naming in namings:
            if naming.name != naming.organ:
                warn(f"{side}: {naming}")
    for notice in comparison.notices:
        warn(f"Note: {notice}")


def scores_as_json(comparison: "Comparison", tolerance_mm: float) -> str:
    document = {
        "organs": {name: asdict(scores) for name, scores in comparison.organs.items()},
        "unscored": comparison.unscored,
        "surface_tolerance_mm": tolerance_mm,
    }
    # JSON has no infinity, but its readers take a number this large as one.
    return re.sub(r"(?m): Infinity(,?)$", r": 1e999\1", json.dumps(document, indent=2))
