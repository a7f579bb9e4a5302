"""The commissioning report of a leave-one-out validation."""

from collections.abc import Mapping, Sequence

from atlasseg.imaging.volumes import Image, Mask
from atlasseg.quality.summaries import WHOLE, column, contrasts, dice_by_size, summaries, tabulated
from atlasseg.quality.validation import CaseScores, Scored
from atlasseg.recipe import Recipe
from atlasseg.reports.charts import box_plots, curves
from atlasseg.reports.pages import render
from atlasseg.reports.pictures import VIEWS, Overlay, Picture, around, middle_index, picture

_WORST_COUNT = 10
_PLOTTED = {"dice": "Dice", "hausdorff_mm": "Hausdorff distance, mm", "hd95_mm": "HD95, mm"}


def worst_of(scores: Sequence[Scored], pipeline: str) -> list[Scored]:
    fair = [each for each in scores if each.pipeline == pipeline and not each.reference_flaw]
    return sorted(fair, key=lambda each: each.main.dice)[:_WORST_COUNT]


def pictures_of(ct: Image, auto: Mask | None, reference: Mask) -> list[Picture]:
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
    atlas_count: int,
    library_digest: str,
    unused: Mapping[str, str],
) -> str:
    table, first = tabulated(results), [r for r in results if r.pipeline == recipes[0].name]
    plotted = {organ: scores for organ, scores in table.items() if not organ.endswith(WHOLE)}
    plots = {
        label: box_plots(
            {o: {p: column(s, key) for p, s in by.items()} for o, by in plotted.items()}, label
        )
        for key, label in _PLOTTED.items()
        if plotted
    }
    lines = dice_by_size(first)
    return render(
        "validation.html",
        recipes=recipes,
        case_count=len(first),
        atlas_count=atlas_count,
        library_digest=library_digest,
        summaries=summaries(table),
        contrasts=list(contrasts(table)),
        plots=plots,
        curve=curves(lines, "Atlases that vote", "Mean Dice") if lines else "",
        curve_cases=sum(bool(result.by_size) for result in first),
        worst=worst,
        failures=[result for result in results if result.error],
        flawed=[each for result in first for each in result.organs if each.reference_flaw],
        unused=unused,
    )
