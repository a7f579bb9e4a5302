"""Writes what a validation found."""

from collections.abc import Sequence

from atlasseg.formats.cases import read_case
from atlasseg.formats.image_files import read_mask
from atlasseg.formats.sources import Source
from atlasseg.formats.tables import write_csv
from atlasseg.imaging.resample import union
from atlasseg.quality.limits import LIMITS, fitted_limits
from atlasseg.quality.validation import CaseScores, Scored
from atlasseg.recipe import Recipe
from atlasseg.reports.pictures import Picture
from atlasseg.reports.validation_report import pictures_of, validation_report, worst_of
from atlasseg.runtime.output import OutputFolder
from atlasseg.workflows.library import Library
from atlasseg.workflows.options import Options

OUTPUTS = ("scores.csv", "report.html", LIMITS)
RECORD = "scores.json"


def record_folder(output: OutputFolder, pipeline: str) -> OutputFolder:
    """Where each case's scores and masks are kept as soon as they are done."""
    return OutputFolder(output.path / "cases" / pipeline)


def write_commissioning(
    output: OutputFolder,
    results: Sequence[CaseScores],
    recipes: Sequence[Recipe],
    library: Library,
    sources: Sequence[Source],
    options: Options,
) -> None:
    scores = [each for result in results for each in result.organs]
    rows, paths = [each.row() for each in scores], {source.name: source for source in sources}
    worst = [
        (each, _pictures(each, paths[each.case], library, output, options))
        for each in worst_of(scores, recipes[0].name)
    ]
    unused = {name: entry.fault for name, entry in library.entries.items() if entry.fault}
    report = validation_report(
        results, recipes, worst, len(library.atlases), library.digest, unused
    )
    with output.files() as folder:
        write_csv(folder / "scores.csv", list(rows[0]), rows)
        (folder / "report.html").write_text(report, encoding="utf-8")
        (folder / LIMITS).write_text(
            fitted_limits(scores).model_dump_json(indent=2), encoding="utf-8"
        )


def _pictures(
    scored: Scored, source: Source, library: Library, output: OutputFolder, options: Options
) -> list[Picture]:
    """The scan is read again, since the workers keep only a coarse copy."""
    organ = options.site.dictionary[scored.organ]
    namings = library.entries[source.name].namings
    names = {naming.name for naming in namings if naming.organ in (organ.parts or [organ.name])}
    path = record_folder(output, scored.pipeline).path / scored.case / f"{organ.name}.nii.gz"
    case = read_case(source, options.choices, names.__contains__, by_reference=True)
    reference = union([structure.mask for structure in case.structures if structure.mask])
    return pictures_of(case.ct, read_mask(path) if path.exists() else None, reference)
