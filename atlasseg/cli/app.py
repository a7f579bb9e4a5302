"""The `atlasseg` command. Each one imports its workflow late, so that `--help` is quick."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from atlasseg import __version__
from atlasseg.cli import ceph, grade, options, printing
from atlasseg.cli.terminal import (
    SOME_CASE_FAILED,
    UNUSABLE,
    open_terminal,
    say,
    shown_progress,
    warn,
)
from atlasseg.contouring.results import CaseResult
from atlasseg.runtime.errors import InputError, explained

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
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
    """Contours head-and-neck organs at risk on planning CT. Not a medical device."""


@app.command()
def demo(
    out: options.Out, workers: options.Workers = None, verbose: options.Verbose = False
) -> None:
    """Run the whole job on synthetic patients, offline."""
    from atlasseg.metrics.scores import SURFACE_TOLERANCE_MM
    from atlasseg.runtime.cluster.tasks import Compute
    from atlasseg.workflows.demo import run_demo

    with shown_progress() as progress:
        done = run_demo(out, Compute(workers), progress)
    printing.print_result(done.result)
    say("\nAgainst the true organs:")
    printing.print_scores(done.comparison, SURFACE_TOLERANCE_MM)
    say("\nThe data is synthetic, so these scores say nothing of accuracy on real patients.")
    say(f"RTSTRUCT: {done.folder / 'rtstruct.dcm'}\nPicture:  {done.folder / 'report.html'}")
    raise typer.Exit(SOME_CASE_FAILED * done.result.failed)


@app.command()
def segment(
    cases: Annotated[list[Path], typer.Argument(metavar="CASE...", help="Cases, or batches.")],
    atlases: options.Atlases,
    out: options.Out,
    pipeline: options.Pipeline = "default",
    organ: options.Organs = None,
    site: options.SiteFile = None,
    series: options.Series = None,
    structure_set: options.StructureSets = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    verbose: options.Verbose = False,
) -> None:
    """Contour one case or many."""
    from atlasseg.workflows.segment import segment

    chosen = options.gathered(pipeline, organ, site, series, structure_set, workers, scheduler)
    with shown_progress() as progress:
        results = segment(cases, atlases, out, chosen, progress, printing.print_result)
    _end_batch(results, "contoured", out)


@app.command()
def check(
    cases: Annotated[list[Path], typer.Argument(metavar="CASE...", help="Contoured cases.")],
    atlases: options.Atlases,
    out: options.Out,
    limits: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output of validate.")
    ] = None,
    pipeline: options.Pipeline = "default",
    organ: options.Organs = None,
    site: options.SiteFile = None,
    series: options.Series = None,
    structure_set: options.StructureSets = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    verbose: options.Verbose = False,
) -> None:
    """Give a second opinion on the contours that a case has."""
    from atlasseg.workflows.check import check

    chosen = options.gathered(pipeline, organ, site, series, structure_set, workers, scheduler)
    with shown_progress() as progress:
        results = check(cases, atlases, out, chosen, limits, progress, printing.print_result)
    _end_batch(results, "checked", out)


def _end_batch(results: Sequence[CaseResult], verb: str, out: Path) -> None:
    failed = [result.case for result in results if result.failed]
    say(f"\n{len(results) - len(failed)} of {len(results)} cases {verb}; see {out / 'index.html'}")
    if failed:
        warn(f"Failed: {', '.join(failed)}")
        raise typer.Exit(SOME_CASE_FAILED)


@app.command()
def audit(
    library: options.Library,
    out: options.Out,
    organ: options.Organs = None,
    site: options.SiteFile = None,
    series: options.Series = None,
    structure_set: options.StructureSets = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    verbose: options.Verbose = False,
) -> None:
    """Find what is wrong or uneven in an atlas library."""
    from atlasseg.workflows.audit import audit

    chosen = options.gathered("default", organ, site, series, structure_set, workers, scheduler)
    with shown_progress() as progress:
        printing.print_audit(audit(library, out, chosen, progress))
    say(f"\nReport: {out / 'report.html'}")


@app.command()
def score(
    auto: Path,
    reference: Path,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    tolerance_mm: Annotated[float, typer.Option(help="Of the surface Dice.")] = 2.0,
    organ: options.Organs = None,
    site: options.SiteFile = None,
    series: options.Series = None,
    structure_set: options.StructureSets = None,
    verbose: options.Verbose = False,
) -> None:
    """Compare two sets of contours. An organ that AUTO lacks scores Dice 0."""
    from atlasseg.formats.text.site import read_site
    from atlasseg.workflows.score import compare

    choices = options.choices(series, structure_set)
    comparison = compare(auto, reference, organ or (), read_site(site), choices, tolerance_mm)
    printing.print_namings(comparison)
    if as_json:
        print(printing.scores_as_json(comparison, tolerance_mm))
    else:
        printing.print_scores(comparison, tolerance_mm)


@app.command()
def validate(
    library: options.Library,
    out: options.Out,
    pipeline: options.Pipelines = None,
    target: Annotated[list[str] | None, typer.Option(help="Only this case. Repeatable.")] = None,
    organ: options.Organs = None,
    site: options.SiteFile = None,
    series: options.Series = None,
    structure_set: options.StructureSets = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    verbose: options.Verbose = False,
) -> None:
    """Contour each patient of a library from the others, and report the scores."""
    from atlasseg.formats.text.recipes import read_recipe
    from atlasseg.validation.validate import validate

    chosen = options.gathered("default", organ, site, series, structure_set, workers, scheduler)
    recipes = [read_recipe(name) for name in pipeline or ()]
    with shown_progress() as progress:
        results = validate(library, out, recipes, target or (), chosen, progress)
    printing.print_validation(results)
    say(f"\nScores: {out / 'scores.csv'}\nReport: {out / 'report.html'}")
    raise typer.Exit(SOME_CASE_FAILED * any(result.error for result in results))


class Form(StrEnum):
    NIFTI = "nifti"
    DICOM = "dicom"
    SEG = "seg"
    SLICER = "slicer"


@app.command()
def convert(
    case: Path,
    out: options.Out,
    to: Annotated[Form, typer.Option(case_sensitive=False, help="The form to write.")],
    site: options.SiteFile = None,
    series: options.Series = None,
    structure_set: options.StructureSets = None,
    verbose: options.Verbose = False,
) -> None:
    """Write a case, image and contours, as NIfTI, an RTSTRUCT, a DICOM SEG or a .seg.nrrd."""
    from atlasseg.formats.text.site import read_site
    from atlasseg.workflows.convert import convert

    choices = options.choices(series, structure_set)
    with shown_progress() as progress:
        converted = convert(case, out, to.value, read_site(site), choices, progress)
    printing.print_converted(converted)
    say(f"Written to {out}")


class DataSet(StrEnum):
    DEEPMIND = "deepmind"
    OPENKBP = "openkbp"


@app.command()
def fetch(
    data_set: DataSet,
    out: options.Out,
    patient: Annotated[list[str] | None, typer.Option(help="Only this one. Repeatable.")] = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Another server.")] = None,
    verbose: options.Verbose = False,
) -> None:
    """Download a public atlas library. Run it again to resume."""
    from atlasseg.workflows.fetch import fetch_deepmind, fetch_openkbp

    fetch_set = fetch_deepmind if data_set is DataSet.DEEPMIND else fetch_openkbp
    with shown_progress() as progress:
        fetched = fetch_set(out, patient or (), mirror, progress)
    say(f"{fetched.credit}{len(fetched.patients)} patients of {data_set} are in {out}")
    for name, reason in fetched.failures.items():
        warn(f"{name} failed: {reason}")
    raise typer.Exit(SOME_CASE_FAILED * bool(fetched.failures))


def main() -> None:
    # The cores belong to the workers; idle BLAS threads here would spin on them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A batch system stops a job with SIGTERM, which should tidy up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    open_terminal()
    try:
        app(prog_name="atlasseg")
    except Exception as error:
        logging.getLogger(__name__).exception("Error: %s", explained(error))
        sys.exit(UNUSABLE if isinstance(error, InputError) else SOME_CASE_FAILED)
