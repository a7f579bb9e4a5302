"""The `edits` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from atlasseg.cli import options
from atlasseg.cli.printing import print_table
from atlasseg.cli.terminal import SOME_CASE_FAILED, say, shown_progress, warn

if TYPE_CHECKING:
    from atlasseg.validation.edits.records import Edits, OrganSummary

_MAX_LINES = 8
_COLUMNS = "Organ", "Untouched", "Edited", "Deleted", "Added", "APL mm", "Surface Dice"


def edits(
    results: Annotated[Path, typer.Argument(help="The output of segment, replan or the node.")],
    approved: Annotated[Path, typer.Argument(help="The approved contours, as exported.")],
    out: options.Out,
    tolerance_mm: Annotated[float, typer.Option(help="Of the surface Dice.")] = 2.0,
    *,
    shared: options.OnLibrary,
) -> None:
    """Measure what clinicians changed in our contours."""
    from atlasseg.validation.edits.run import edits

    chosen = shared.options()
    with shown_progress() as progress:
        found = edits(results, approved, out, chosen, tolerance_mm, progress)
    _print_edits(found)
    say(f"\nTable:  {out / 'edits.csv'}\nReport: {out / 'report.html'}")
    if unreadable := [each for each in found.left_out if each.kind == "unreadable"]:
        warn(f"{len(unreadable)} could not be read; see {out / 'left_out.csv'}")
        raise typer.Exit(SOME_CASE_FAILED)


def _print_edits(found: "Edits") -> None:
    print_table(_COLUMNS, (_row(name, each) for name, each in found.organs.items()))
    say(
        f"\nCases paired: {len(found.cases)}. APL (added path length, beyond "
        f"{found.path_tolerance_mm:g} mm) and surface Dice are medians."
    )
    for name, each in found.organs.items():
        if each.beyond:
            say(f"{name} is beyond its control limits in {_some(each.beyond)}")
        if shifts := [case for trend in each.trends.values() for case in trend.shifts]:
            say(f"{name} has been edited more than usual for a run of cases from {shifts[0]}")
    changed = [
        f"{name} of {case.case} ({check.constraint})"
        for case in found.cases
        for name, organ in case.organs.items()
        for check in (organ.dose.changed_verdicts if organ.dose else ())
    ]
    if changed:
        say(f"An edit changes the verdict on a dose constraint: {_some(changed)}")
    notes = [f"Note on {case.case}: {notice}" for case in found.cases for notice in case.notices]
    for note in notes[:_MAX_LINES]:
        say(note)
    if len(notes) > _MAX_LINES:
        say(f"And {len(notes) - _MAX_LINES} more notes, which are in the report")
    if found.library_candidates:
        say(f"Would add most to the library: {_some([e.case for e in found.library_candidates])}")
    ordered = sorted(found.left_out, key=lambda each: each.kind != "unreadable")
    for left_out in ordered[:_MAX_LINES]:
        say(f"Left out ({left_out.kind}): {left_out}")
    if len(ordered) > _MAX_LINES:
        say(f"And {len(ordered) - _MAX_LINES} more, which are in left_out.csv")


def _row(name: str, each: "OrganSummary") -> list[str]:
    share = f"{each.untouched} of {each.cases} ({each.untouched_share:.0%})" if each.cases else ""
    medians = (each.median_added_path_length_mm, ".0f"), (each.median_surface_dice, ".3f")
    counts = map(str, (each.edited, each.deleted, each.added))
    return [name, share, *counts, *("" if v is None else format(v, form) for v, form in medians)]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LINES} more" if len(names) > _MAX_LINES else ""
    return ", ".join(names[:_MAX_LINES]) + more
