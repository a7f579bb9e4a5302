"""The commissioning report of a validation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

from atlasseg.contouring.recipe import Recipe
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.metrics.dose.comparison import OrganDose
from atlasseg.reports.charts import box_plots, curves
from atlasseg.reports.dvh import dvh_charts
from atlasseg.reports.pages import render
from atlasseg.reports.pictures import VIEWS, Overlay, Picture, around, middle_index, picture
from atlasseg.validation.acceptance.verdict import Verdict
from atlasseg.validation.records import Contents
from atlasseg.validation.references import Uncounted
from atlasseg.validation.scores import CaseScores, Scored
from atlasseg.validation.summaries import (
    WHOLE,
    biases,
    column,
    contrasts,
    dice_by_size,
    dose_errors,
    summaries,
    tabulated,
)

_WORST_COUNT = 10
_HISTOGRAM_COUNT = 5
# With more, the names of the cases would push the signatures off the first page.
_NAMED_LETTERS = 760
_PLOTTED = {"dice": "Dice", "hausdorff_mm": "Hausdorff distance, mm", "hd95_mm": "HD95, mm"}


@dataclass(frozen=True)
class Material:
    """What a validation had to work with. `unused` and `notices` are by the case's name."""

    atlas_count: int
    lent: Collection[str]
    unused: Mapping[str, str]
    uncounted: Uncounted
    notices: Sequence[tuple[str, str]]


def pictured(scores: Sequence[Scored], pipeline: str) -> list[Scored]:
    """The contours of a recipe that the report shows."""
    own = [each for each in scores if each.pipeline == pipeline]
    return [*_ranked(own)[:_WORST_COUNT], *chain(*_median_and_worst(own).values())]


def _ranked(scores: Sequence[Scored]) -> list[Scored]:
    """Those with a sound reference, from the lowest Dice up."""
    fair = [each for each in scores if not each.reference_flaw]
    return sorted(fair, key=lambda each: (each.main.dice, each.case))


def _median_and_worst(scores: Sequence[Scored]) -> dict[str, tuple[Scored, Scored]]:
    """By organ. Of two middle cases, the worse is the median."""
    by_organ: dict[str, list[Scored]] = {}
    for each in _ranked(scores):
        by_organ.setdefault(each.organ, []).append(each)
    return {
        o: (ranked[(len(ranked) - 1) // 2], ranked[0]) for o, ranked in sorted(by_organ.items())
    }


def _named_count(cases: Sequence[str]) -> int:
    """All the cases if the first page has room for them, and otherwise a few."""
    letters = list(accumulate(len(case) + 2 for case in cases))
    room = _NAMED_LETTERS if letters[-1] <= _NAMED_LETTERS else _NAMED_LETTERS // 3
    return sum(total <= room for total in letters)


def _most_telling(doses: Mapping[str, Mapping[str, OrganDose]]) -> list[str]:
    """The cases with the most changed verdicts, and then with the largest error in a mean dose."""

    def weight(case: str) -> tuple[int, float]:
        organs = doses[case].values()
        errors_gy = (abs(each.difference.mean_gy or 0) for each in organs)
        return sum(len(each.changed_verdicts) for each in organs), max(errors_gy)

    return sorted(doses, key=weight, reverse=True)[:_HISTOGRAM_COUNT]


def _unknown_constraints(doses: Mapping[str, Mapping[str, OrganDose]]) -> int:
    """How many could not be judged on both contours, so that no change could show."""
    organs = (organ for case in doses.values() for organ in case.values())
    return sum("unknown" in (c.auto, c.reference) for organ in organs for c in organ.constraints)


def pictures_of(ct: Image, auto: Mask | None, reference: Mask) -> list[Picture]:
    """The automatic contour and the dashed reference, in each view through the reference."""
    overlays = [
        Overlay(reference, "#2ecc40", dashed=True),
        *([Overlay(auto, "#ff4136")] if auto else []),
    ]
    near = around(ct, [overlay.mask for overlay in overlays], margin_mm=20)
    return [picture(near, overlays, view, middle_index(near, reference, view)) for view in VIEWS]


def validation_report(
    results: Sequence[CaseScores],
    recipes: Sequence[Recipe],
    pictures: Mapping[tuple[str, str], Sequence[Picture]],
    material: Material,
    contents: Contents,
    verdict: Verdict,
    doses: Mapping[str, Mapping[str, OrganDose]],
) -> str:
    """The commissioning report, as one HTML page. `pictures` and `doses` are by case and organ."""
    table, first = tabulated(results), [r for r in results if r.pipeline == recipes[0].name]
    plotted = {organ: scores for organ, scores in table.items() if not organ.endswith(WHOLE)}
    plots = {
        label: box_plots(
            {o: {p: column(s, key) for p, s in by.items()} for o, by in plotted.items()}, label
        )
        for key, label in _PLOTTED.items()
        if plotted
    }
    by_size = dice_by_size(first)
    lines = {organ: curve.dice for organ, curve in by_size.items()}
    scores = [each for result in first for each in result.organs]
    return render(
        "validation.html",
        recipes=recipes,
        case_count=len(first),
        material=material,
        contents=contents,
        verdict=verdict,
        named_count=_named_count(contents.cases),
        biases=biases(scores),
        pictures=pictures,
        doses=doses,
        unknown_constraints=_unknown_constraints(doses),
        dose_errors=dose_errors(doses.values()),
        histograms={case: dvh_charts(doses[case]) for case in _most_telling(doses)},
        examples=_median_and_worst(scores),
        summaries=summaries(table),
        contrasts=list(contrasts(table)),
        plots=plots,
        curve=curves(lines, "Atlases that have the organ", "Mean Dice") if lines else "",
        by_size=by_size,
        worst=_ranked(scores)[:_WORST_COUNT],
        failures=[result for result in results if result.error],
        flawed=[each for each in scores if each.reference_flaw],
    )
