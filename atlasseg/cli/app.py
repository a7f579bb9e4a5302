"""The `atlasseg` command. Each one imports its workflow late, so that `--help` is quick."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from atlasseg import __version__
from atlasseg.cli import ceph, edits, grade, node, options, printing
from atlasseg.cli.commands import command, command_group
from atlasseg.cli.doses import print_doses
from atlasseg.cli.terminal import (
    SOME_CASE_FAILED,
    UNUSABLE,
    open_terminal,
    say,
    shown_progress,
    warn,
)
from atlasseg.runtime.errors import InputError, explained
from atlasseg.runtime.garbage import collect_seldom

if TYPE_CHECKING:
    from atlasseg.contouring.results import CaseResult

app = command_group(
    "Contours head-and-neck organs at risk on planning CT. Not a medical device.",
    "demo --out demo",
    "segment demo/patient --atlases demo/library --out results",
)
app.add_typer(grade.app, name="grade")
app.add_typer(ceph.app, name="ceph")


def _show_version(asked: bool) -> None:
    if asked:
        say(f"atlasseg {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    verbose: options.Verbose = False,
) -> None:
    """The options that may come before the command."""


@command(app, "demo --out demo")
def demo(out: options.Out, workers: options.Workers = None) -> None:
    """Run the whole job on synthetic patients, offline."""
    from atlasseg.runtime.cluster.tasks import Compute
    from atlasseg.workflows.demo import run_demo

    with shown_progress() as progress:
        done = run_demo(out, Compute(workers), progress)
    printing.print_result(done.result, truth=done.comparison)
    say("\nThe data is synthetic, so these scores say nothing of accuracy on real patients.")
    say(f"RTSTRUCT: {done.folder / 'rtstruct.dcm'}\nPicture:  {done.folder / 'report.html'}")
    if done.result.failed:
        raise typer.Exit(SOME_CASE_FAILED)


@command(
    app,
    "segment patient --atlases library --out results",
    "segment cases --atlases library --organ Parotid_L --out results",
)
def segment(
    cases: Annotated[list[Path], typer.Argument(metavar="CASE...", help="Cases, or batches.")],
    atlases: options.Atlases,
    out: options.Out,
    pipeline: options.Pipeline = "default",
    merge: options.Merge = False,
    *,
    shared: options.OnLibrary,
) -> None:
    """Contour one case or many."""
    from atlasseg.workflows.segment import segment

    chosen = replace(shared.options(pipeline), merge=merge)
    with shown_progress() as progress:
        results = segment(cases, atlases, out, chosen, progress)
    _end_batch(results, "contoured", out)


@command(app, "check patient --atlases library --limits validation --out checked")
def check(
    cases: Annotated[list[Path], typer.Argument(metavar="CASE...", help="Contoured cases.")],
    atlases: options.Atlases,
    out: options.Out,
    limits: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output of validate.")
    ] = None,
    pipeline: options.Pipeline = "default",
    *,
    shared: options.OnLibrary,
) -> None:
    """Give a second opinion on the contours that a case has."""
    from atlasseg.workflows.check import check

    chosen = shared.options(pipeline)
    with shown_progress() as progress:
        results = check(cases, atlases, out, chosen, limits, progress)
    _end_batch(results, "checked", out)


@command(app, "replan week4 --prior planning --out replanned")
def replan(
    case: Annotated[Path, typer.Argument(help="The patient's new CT.")],
    prior: Annotated[
        Path, typer.Option(metavar="CASE", help="The same patient's earlier CT, with its contours.")
    ],
    out: options.Out,
    *,
    shared: options.OnLibrary,
) -> None:
    """Carry every ROI of a patient's earlier CT to a new one."""
    from atlasseg.workflows.replan.run import replan

    chosen = shared.options()
    with shown_progress() as progress:
        result = replan(case, prior, out, chosen, progress)
    _end_batch([result], "replanned", out)


def _end_batch(results: Sequence["CaseResult"], verb: str, out: Path) -> None:
    printing.print_results(results)
    failed = [result.case for result in results if result.failed]
    say(f"\n{len(results) - len(failed)} of {len(results)} cases {verb}; see {out / 'index.html'}")
    if failed:
        warn(f"Failed: {', '.join(failed)}")
        raise typer.Exit(SOME_CASE_FAILED)


@command(app, "audit library --validation validation --out audit")
def audit(
    library: options.Library,
    out: options.Out,
    validation: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="What validate wrote for this library. Ranks the atlases by what they add, and "
            "says how many more cases would help.",
        ),
    ] = None,
    *,
    shared: options.OnLibrary,
) -> None:
    """Find what is wrong or uneven in an atlas library."""
    from atlasseg.cli.tending import print_tending
    from atlasseg.workflows.audit import audit

    chosen = shared.options()
    with shown_progress() as progress:
        result = audit(library, out, chosen, progress, validation=validation)
    printing.print_audit(result)
    print_tending(result)
    say(f"\nReport: {out / 'report.html'}")


@command(app, "score results/patient patient --organ Parotid_L")
def score(
    auto: Annotated[Path, typer.Argument(help="A case, a result, an RTSTRUCT or a mask file.")],
    reference: Annotated[
        Path, typer.Argument(help="The contours taken as true, in any such form.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    tolerance_mm: Annotated[float, typer.Option(help="Of the surface Dice.")] = 2.0,
    organ: options.Organs = None,
    dose: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An RTDOSE, to measure on both contours.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write a report, with any DVH plots.")
    ] = None,
    *,
    reading: options.Reading,
) -> None:
    """Compare two sets of contours. An organ that AUTO lacks scores Dice 0."""
    from atlasseg.workflows.score import compare

    site, choices = reading.read_site(), reading.choices()
    comparison = compare(auto, reference, organ or (), site, choices, tolerance_mm, dose)
    printing.print_namings(comparison)
    if out:
        from atlasseg.workflows.score_report import write_report

        warn(f"Report: {write_report(comparison, auto, reference, tolerance_mm, out)}")
    if as_json:
        print(printing.scores_as_json(comparison, tolerance_mm))
    else:
        printing.print_scores(comparison, tolerance_mm)
        print_doses(comparison.doses)
        if dose and not out:
            say("For the DVH plots, add --out DIR.")


@command(
    app,
    "validate library --pipeline default --pipeline vote --out validation",
    "validate library --cohort cases --tolerances tolerances.toml --out validation",
    "validate library --baseline validation --out retest",
)
def validate(
    library: options.Library,
    out: options.Out,
    pipeline: options.Pipelines = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="CASE", help="Only this case. Repeatable.")
    ] = None,
    cohort: Annotated[
        Path | None,
        typer.Option(metavar="CASES", help="Test on these other patients, not by leave-one-out."),
    ] = None,
    tolerances: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Limits that each organ must pass.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An earlier validation to compare with.")
    ] = None,
    dice_drop: Annotated[
        float | None,
        typer.Option(
            metavar="DICE", help="How far mean Dice may fall from the baseline's (default 0.02)."
        ),
    ] = None,
    *,
    shared: options.OnLibrary,
) -> None:
    """Measure a library's accuracy, and write a record to sign."""
    from atlasseg.formats.text.recipes import read_recipe
    from atlasseg.validation.acceptance.wording import verdict_lines
    from atlasseg.validation.commissioning import read_verdict
    from atlasseg.validation.validate import validate

    chosen = shared.options()
    recipes = [read_recipe(name) for name in pipeline or ()]
    with shown_progress() as progress:
        results = validate(
            *(library, out, recipes, target or (), chosen, progress),
            cohort=cohort,
            tolerances=tolerances,
            baseline=baseline,
            dice_drop=dice_drop,
        )
    printing.print_validation(results)
    verdict = read_verdict(out)
    for line in verdict_lines(verdict):
        say(line)
    say(f"\nScores: {out / 'scores.csv'}\nReport: {out / 'report.html'}")
    if verdict.status == "fail" or any(result.error for result in results):
        raise typer.Exit(SOME_CASE_FAILED)


command(app, "edits results approved --out edits")(edits.edits)
command(app, "serve --config node.toml")(node.serve)


class Form(StrEnum):
    """What `convert` can write."""

    NIFTI = "nifti"
    DICOM = "dicom"
    SEG = "seg"
    SLICER = "slicer"


@command(app, "convert patient --to nifti --out library/patient")
def convert(
    case: Annotated[Path, typer.Argument(help="A folder, an image file or an archive.")],
    out: options.Out,
    to: Annotated[Form, typer.Option(case_sensitive=False, help="The form to write.")],
    *,
    reading: options.Reading,
) -> None:
    """Write a case in another form.

    The image and the contours become NIfTI, an RTSTRUCT, a DICOM SEG or a .seg.nrrd.
    """
    from atlasseg.workflows.convert import convert

    site, choices = reading.read_site(), reading.choices()
    with shown_progress() as progress:
        converted = convert(case, out, to.value, site, choices, progress)
    printing.print_converted(converted)
    say(f"Written to {out}")


class DataSet(StrEnum):
    """The public libraries that `fetch` knows."""

    DEEPMIND = "deepmind"
    OPENKBP = "openkbp"


@command(app, "fetch openkbp --out library")
def fetch(
    data_set: DataSet,
    out: options.Out,
    patient: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this one. Repeatable.")
    ] = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Another server.")] = None,
) -> None:
    """Download a public atlas library. Run it again to resume."""
    from atlasseg.workflows.fetch import fetch_deepmind, fetch_openkbp

    fetch_set = fetch_deepmind if data_set is DataSet.DEEPMIND else fetch_openkbp
    with shown_progress() as progress:
        fetched = fetch_set(out, patient or (), mirror, progress)
    say(f"{fetched.credit}{len(fetched.patients)} patients of {data_set} are in {out}")
    for name, reason in fetched.failures.items():
        warn(f"{name} failed: {reason}")
    if fetched.failures:
        raise typer.Exit(SOME_CASE_FAILED)


def main() -> None:
    """Run the command line. A fault becomes one message and an exit status."""
    # The cores belong to the workers; idle BLAS threads here would spin on them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A batch system stops a job with SIGTERM, which should tidy up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    collect_seldom()
    open_terminal()
    try:
        app(prog_name="atlasseg")
    except Exception as error:
        logging.getLogger(__name__).exception("Error: %s", explained(error))
        sys.exit(UNUSABLE if isinstance(error, InputError) else SOME_CASE_FAILED)
