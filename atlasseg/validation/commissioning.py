"""Writes what a validation found."""

from collections.abc import Sequence

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.limits import Limits, fit
from atlasseg.formats.cases import read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.images.files import read_mask
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.formats.text.tables import write_csv
from atlasseg.imaging.resample import union
from atlasseg.metrics.differences import Differences
from atlasseg.reports.pictures import Picture
from atlasseg.runtime.output.records import write_record
from atlasseg.validation.records import CONTENTS, SCORES, Record
from atlasseg.validation.references import uncounted
from atlasseg.validation.report import Material, pictures_of, validation_report, worst_of
from atlasseg.validation.scores import CaseScores, Scored
from atlasseg.workflows.site_limits import LIMITS, REPORT

_MIN_CASES = 10


def write_commissioning(
    record: Record,
    results: Sequence[CaseScores],
    wanted: Sequence[Organ],
    library: Library,
    sources: Sequence[Source],
    site: Site,
    choices: Choices,
) -> None:
    """Write the report, the table and the limits of all the results."""
    scores = [each for result in results for each in result.organs]
    rows, paths = [each.row() for each in scores], {source.name: source for source in sources}
    worst = [
        (each, _pictures(each, paths[each.case], library, record, site, choices))
        for each in worst_of(scores, record.recipes[0].name)
    ]
    contents = record.contents({result.case for result in results})
    material = _material(library, contents.cases, wanted)
    report = validation_report(results, record.recipes, worst, material, record.software)
    limits = fitted_limits(scores, record.recipes)
    with record.output.files() as folder:
        write_csv(folder / SCORES, list(rows[0]), rows)
        (folder / REPORT).write_text(report, encoding="utf-8")
        write_record(folder / LIMITS, limits)
        write_record(folder / CONTENTS, contents)


def _material(library: Library, cases: Sequence[str], wanted: Sequence[Organ]) -> Material:
    entries = [each for each in library.entries.values() if each.name in cases or each.fault]
    doubts = [(e.name, str(n)) for e in entries for n in e.namings if n.doubtful and n.organ]
    return Material(
        atlas_count=len(library.atlases),
        library_digest=library.digest,
        unused={each.name: each.fault for each in entries if each.fault},
        uncounted=uncounted({each.name: each.namings for each in entries}, wanted),
        notices=sorted([*doubts, *((e.name, notice) for e in entries for notice in e.notices)]),
    )


def _pictures(
    scored: Scored, source: Source, library: Library, record: Record, site: Site, choices: Choices
) -> list[Picture]:
    """The scan is read again, since the workers keep only a coarse copy."""
    organ, entry = site.dictionary[scored.organ], library.entries[source.name]
    drawn = [organ.name] if organ.name in entry.measures else organ.parts
    names = {naming.name for naming in entry.namings if naming.organ in drawn}
    path = record.folder(scored.pipeline).path / scored.case / f"{organ.name}.nii.gz"
    case = read_case(source, choices, names.__contains__, site, as_atlas=True)
    reference = union([structure.mask for structure in case.structures if structure.mask])
    return pictures_of(case.ct, read_mask(path) if path.exists() else None, reference)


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
