"""Writes the tables, the record and the page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from atlasseg.formats.text.tables import write_csv
from atlasseg.metrics.dose.comparison import DOSE_COLUMNS, OrganDose, dose_row
from atlasseg.reports.charts import control_chart
from atlasseg.reports.dvh import dvh_charts
from atlasseg.reports.pages import render
from atlasseg.runtime.output.records import write_record
from atlasseg.validation.edits import summaries
from atlasseg.validation.edits.changes import LEAST_EDIT_MM
from atlasseg.validation.edits.records import (
    DIRECTIONS,
    CaseEdits,
    Edits,
    LeftOut,
    OrganEdit,
    Trend,
)

OUTPUTS = TABLE, LEFT_OUT, RECORD, REPORT = "edits.csv", "left_out.csv", "edits.json", "report.html"
_NESTED = {"slices_z_mm", "added_cc", "removed_cc", "dose"}
_OF_CASE = "date", "patient_id", "approved", "approval", "software_version", "recipe"
_KINDS = "added", "removed"
_COLUMNS = (
    "case", "organ", *(key for key in OrganEdit.model_fields if key not in _NESTED),
    "where", "edited_slices", "slices_z_mm", "added_cc", "removed_cc",
    *(f"{kind}_{direction}_cc" for kind in _KINDS for direction in DIRECTIONS),
    "beyond_limits", *_OF_CASE,
)  # fmt: skip
# A direction is named in words if it has this share of all the volume that changed.
_NOTABLE_SHARE = 0.15
_MAX_DVH_CASES = 12
_LABELS = {
    "added_path_length_mm": "Added path length (mm)",
    "surface_changed_percent": "Surface changed (%)",
}


def write_outputs(folder: Path, edits: Edits) -> None:
    """All of `OUTPUTS`."""
    doses = {case.case: _doses(case) for case in edits.cases if case.dose_file}
    write_csv(folder / TABLE, (*_COLUMNS, *(DOSE_COLUMNS if doses else ())), _rows(edits))
    write_csv(folder / LEFT_OUT, list(LeftOut.model_fields), map(dict, edits.left_out))
    write_record(folder / RECORD, edits)
    page = render(
        "edits.html",
        edits=edits,
        charts={name: list(_charts(name, edits)) for name in edits.organs},
        changes=list(_changes(edits.cases)),
        date_sources=Counter(case.date_source for case in edits.cases),
        doses=doses,
        dvhs=_dvhs(doses),
        directions=DIRECTIONS,
        where=where,
        share=summaries.share,
        rules=summaries,
        least_edit_mm=LEAST_EDIT_MM,
    )
    (folder / REPORT).write_text(page, encoding="utf-8")


def where(added_cc: dict[str, float], removed_cc: dict[str, float]) -> str:
    """The main edits in words, with the largest first."""
    volumes_cc = {f"added {key}": cc for key, cc in added_cc.items()}
    volumes_cc |= {f"removed {key}": cc for key, cc in removed_cc.items()}
    least_cc = min(_NOTABLE_SHARE * sum(volumes_cc.values()), max(volumes_cc.values(), default=0))
    ordered = sorted(volumes_cc, key=volumes_cc.__getitem__, reverse=True)
    return ", ".join(words for words in ordered if volumes_cc[words] >= least_cc)


def _rows(edits: Edits) -> Iterator[dict[str, object]]:
    for case in edits.cases:
        common = case.model_dump(include={"case", *_OF_CASE}) | {"date": f"{case.date:%Y-%m-%d}"}
        for name, each in case.organs.items():
            row = common | each.model_dump(exclude=_NESTED) | {"organ": name}
            row["where"] = where(each.added_cc, each.removed_cc)
            row["edited_slices"] = len(each.slices_z_mm)
            if each.slices_z_mm:
                row["slices_z_mm"] = "z = " + " ".join(f"{z:g}" for z in each.slices_z_mm)
            if each.is_compared:
                for kind, volumes_cc in zip(_KINDS, (each.added_cc, each.removed_cc), strict=True):
                    row[f"{kind}_cc"] = round(sum(volumes_cc.values()), 4)
                    row |= {f"{kind}_{key}_cc": volumes_cc.get(key, 0) for key in DIRECTIONS}
            if each.was_drawn and edits.organs[name].trends:
                row["beyond_limits"] = case.case in edits.organs[name].beyond
            yield row | (dose_row(each.dose) if each.dose else {})


def _doses(case: CaseEdits) -> dict[str, OrganDose]:
    return {name: each.dose for name, each in case.organs.items() if each.dose}


def _dvhs(doses: dict[str, dict[str, OrganDose]]) -> dict[str, Sequence[str]]:
    """Of the organs whose dose moved, in the cases where that matters most."""
    moved = {
        case: {name: each for name, each in organs.items() if each.auto != each.reference}
        for case, organs in doses.items()
    }

    def weight(case: str) -> tuple[int, float]:
        records = moved[case].values()
        largest_gy = max((abs(each.difference.mean_gy or 0) for each in records), default=0)
        return sum(len(each.changed_verdicts) for each in records), largest_gy

    worst = sorted(moved, key=weight, reverse=True)[:_MAX_DVH_CASES]
    return {case: dvh_charts(moved[case]) for case in worst if moved[case]}


def _changes(cases: Sequence[CaseEdits]) -> Iterator[tuple[CaseEdits, str]]:
    """Each case that was contoured otherwise than the one before it, and how."""
    for before, after in pairwise(cases):
        differences = [
            f"{words} {old} to {new}"
            for words, old, new in (
                ("software", before.software_version, after.software_version),
                ("recipe", before.recipe, after.recipe),
                ("library", before.library, after.library),
            )
            if old and new and old != new
        ]
        if differences:
            yield after, "; ".join(differences)


def _charts(name: str, edits: Edits) -> Iterator[tuple[str, str, Trend | None]]:
    """Each measure that was not always zero: its label, its picture and its limits."""
    by_name = {case.case: case for case in edits.cases if name in case.organs}
    courses = summaries.courses({key: case.organs[name] for key, case in by_name.items()})
    for measure, values in courses.items():
        if len(values) < 2 or not any(values.values()):
            continue
        cases, trend = [by_name[key] for key in values], edits.organs[name].trends.get(measure)
        changed = {case.case for case, _ in _changes(cases)}
        picture = control_chart(
            list(values.values()),
            [f"{case.date:%Y-%m-%d}" for case in cases],
            (trend.lower, trend.centre, trend.upper) if trend else (),
            signals=[n for n, key in enumerate(values) if trend and key in trend.beyond],
            changes=[n for n, key in enumerate(values) if key in changed],
            baseline=trend.baseline if trend else 0,
            label=_LABELS[measure],
        )
        yield _LABELS[measure], picture, trend
