"""The commissioning report of a leave-one-out validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from atlasseg.contouring.recipe import Recipe
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.reports.charts import box_plots, curves
from atlasseg.reports.pages import render
from atlasseg.reports.pictures import VIEWS, Overlay, Picture, around, middle_index, picture
from atlasseg.validation.references import Uncounted
from atlasseg.validation.scores import CaseScores, Scored
from atlasseg.validation.summaries import (
    WHOLE,
    column,
    contrasts,
    dice_by_size,
    summaries,
    tabulated,
)

_WORST_COUNT = 10
_PLOTTED = {"dice": "Dice", "hausdorff_mm": "Hausdorff distance, mm", "hd95_mm": "HD95, mm"}


@dataclass(frozen=True)
class Material:
    """What a validation had to work with. `unused` and `notices` are by the case's name."""

    atlas_count: int
    library_digest: str
    unused: Mapping[str, str]
    uncounted: Uncounted
    notices: Sequence[tuple[str, str]]


def worst_of(scores: Sequence[Scored], pipeline: str) -> list[Scored]:
    """A recipe's contours of lowest Dice, among those with a sound reference."""
    fair = [each for each in scores if each.pipeline == pipeline and not each.reference_flaw]
    return sorted(fair, key=lambda each: each.main.dice)[:_WORST_COUNT]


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
    worst: Sequence[tuple[Scored, Sequence[Picture]]],
    material: Material,
    software: str,
) -> str:
    """The commissioning report, as one HTML page."""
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
    return render(
        "validation.html",
        recipes=recipes,
        case_count=len(first),
        material=material,
        software=software,
        summaries=summaries(table),
        contrasts=list(contrasts(table)),
        plots=plots,
        curve=curves(lines, "Atlases that have the organ", "Mean Dice") if lines else "",
        by_size=by_size,
        worst=worst,
        failures=[result for result in results if result.error],
        flawed=[each for result in first for each in result.organs if each.reference_flaw],
    )
