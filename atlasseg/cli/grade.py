"""The `atlasseg grade` commands."""

from pathlib import Path
from typing import Annotated

import typer

from atlasseg.cli import options
from atlasseg.cli.commands import command, command_group
from atlasseg.cli.printing import print_table
from atlasseg.cli.terminal import say, shown_progress

_PREPARE = "grade prepare cases --auto results --out study"
_ANALYSE = "grade analyse grades.csv --key study/key.json --out findings"

app = command_group("The blind grading study.", _PREPARE, _ANALYSE)


@command(app, _PREPARE)
def prepare(
    cases: Annotated[list[Path], typer.Argument(metavar="CASE...", help="With manual contours.")],
    auto: Annotated[
        list[Path], typer.Option(metavar="DIR", help="An output of segment. Repeatable.")
    ],
    out: options.Out,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Repeats a shuffle. Keep it long and secret.")
    ] = None,
    organ: options.Organs = None,
    *,
    reading: options.Reading,
) -> None:
    """Make coded structure sets, a grading page and the key."""
    from atlasseg.grading.prepare import GRADERS, KEY, prepare_study

    site, choices = reading.read_site(), reading.choices()
    with shown_progress() as progress:
        key = prepare_study(cases, auto, out, organ or (), site, choices, seed, progress)
    sittings = max(entry.sitting for entry in key.entries)
    say(f"{len(key.entries)} structure sets in {sittings} sittings, of {', '.join(key.roi_names)}")
    say(f"Give the graders: {out / GRADERS}\nKeep from them:   {out / KEY}")


@command(app, _ANALYSE)
def analyse(
    sheets: Annotated[
        list[Path], typer.Argument(metavar="SHEET...", help="The graders' CSV files.")
    ],
    key: Annotated[Path, typer.Option(metavar="FILE", help="The key.json from prepare.")],
    out: options.Out,
) -> None:
    """Report the grades, and the time saved."""
    from atlasseg.grading.analyse import analyse_study

    analysis = analyse_study(sheets, key, out)
    print_table(
        ("Grader", "Organ", "Version", "A", "B", "C", "p against manual"),
        (
            (t.grader, t.organ, t.version, *map(str, t.counts), "" if t.p is None else f"{t.p:.3g}")
            for t in analysis.grades
        ),
    )
    for s in analysis.as_good_as_manual:
        say(
            f"{s.grader} graded {s.version} as well as manual or better in {s.share:.1%} of "
            f"{s.pairs} pairs (95% lower bound: {s.t_bound:.1%} by t, {s.exact_bound:.1%} exact)"
        )
    for t in analysis.time_saved:
        how = "with editing" if t.edited else "as drawn"
        say(f"{t.version}, {t.organ}, {how}: {t.saved:.0%} of {t.scratch_mean_s:.0f} s saved")
    for notice in analysis.notices:
        say(f"Note: {notice}")
    say(f"Report: {out / 'report.html'}")
