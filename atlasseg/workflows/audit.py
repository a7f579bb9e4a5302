"""Finds what is wrong or uneven in an atlas library, and says how to tend it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from atlasseg.contouring.atlases.atlas import AtlasEntry
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.rules import Flaw, unevenness
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import find_cases
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.formats.text.tables import write_csv
from atlasseg.reports.pages import render
from atlasseg.runtime.cluster.tasks import start_cluster
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_folder
from atlasseg.runtime.paths import AnyPath
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.workflows.batch.atlases import load_library
from atlasseg.workflows.options import Options
from atlasseg.workflows.tending.advice import TABLES, Tending, tending, write_tables
from atlasseg.workflows.tending.shortages import Shortage, shortages
from atlasseg.workflows.tending.targets import read_validation

OUTPUTS = ("findings.csv", "atlases.csv", "report.html")


@dataclass(frozen=True)
class Audit:
    """What is left out of `segment` comes first. `codes` stand for the atlases in its results.

    `tending` is what a validation says, if one was given.
    """

    atlas_count: int
    findings: tuple[Flaw, ...]
    codes: Mapping[str, str]
    shortages: tuple[Shortage, ...] = ()
    tending: Tending | None = None

    def by_kind(self) -> dict[str, list[Flaw]]:
        """The findings under each kind, in their order."""
        kinds: dict[str, list[Flaw]] = {}
        for each in self.findings:
            kinds.setdefault(each.kind, []).append(each)
        return kinds


def audit(
    library_path: AnyPath,
    out: AnyPath,
    options: Options | None = None,
    progress: Progress = SILENT,
    *,
    validation: AnyPath | None = None,
) -> Audit:
    """Write findings.csv, atlases.csv and report.html.

    With `validation`, the output of `validate` on this library, also write ranking.csv and
    forecast.csv. Raises `InputError` if it is no validation, or one of another library.
    """
    library_path, out = Path(library_path), Path(out)
    options, sources = options or Options(), find_cases([library_path], progress)
    asked = {options.site.dictionary.require(name).name for name in options.organs}
    check_choices(options.choices, sources)
    validated = None if validation is None else read_validation(Path(validation))
    # As `segment` has them, so that either finds the atlases that the other has prepared.
    recipe = read_recipe()
    details_mm = sorted(recipe.details_mm)
    with output_folder(out, [library_path], "audit") as output:
        output.check_files([*OUTPUTS, *(TABLES if validated else ())])
        with start_cluster(options.compute, progress) as cluster:
            library = load_library(
                cluster, sources, options.site, options.choices, details_mm, progress
            )
            found = [each for each in _findings(library) if not asked or each.organ in {"", *asked}]
        if not any(entry.digest for entry in library.entries.values()):
            raise InputError(
                f"the library has no readable case: {library.entries[sources[0].name].fault}"
            )
        short = tuple(shortages(library, options.site.dictionary, asked, recipe))
        tended = tending(validated, library, asked) if validated else None
        found.sort(key=lambda each: not each.left_out)
        result = Audit(len(sources), tuple(found), library.codes, short, tended)
        # An earlier audit's ranking must not pass for this one's.
        with output.files(replacing=TABLES.__contains__) as folder:
            if tended:
                write_tables(folder, tended)
            columns = [field.name for field in fields(Flaw)]
            write_csv(folder / "findings.csv", columns, map(asdict, result.findings))
            rows = ({"code": code, "atlas": name} for name, code in library.codes.items())
            write_csv(folder / "atlases.csv", ("code", "atlas"), rows)
            (folder / "report.html").write_text(
                render("audit.html", audit=result), encoding="utf-8"
            )
    return result


def _findings(library: Library) -> Iterator[Flaw]:
    for entry in library.entries.values():
        yield from _of_atlas(entry)
    yield from library.flaws()
    for first, *others in library.patients:
        for name in others:
            what = "scan" if library.is_same_scan(name, first) else "patient"
            detail = f"it is the same {what} as {first}"
            yield Flaw(name, "", "repeated patient", detail)
    yield from unevenness({name: library.entries[name].measures for name in library.atlases})


def _of_atlas(entry: AtlasEntry) -> Iterator[Flaw]:
    if entry.fault:
        yield Flaw(entry.name, "", "unusable atlas", entry.fault, left_out=True)
    for naming in entry.namings:
        if naming.doubtful or not naming.organ:
            kind = "doubtful structure" if naming.doubtful else "name not recognised"
            kind = "side swapped" if naming.wrong_side else kind
            yield Flaw(
                entry.name, "", kind, str(naming), left_out=naming.doubtful and not naming.organ
            )
    for notice in entry.notices:
        yield Flaw(entry.name, "", "notice", notice)
