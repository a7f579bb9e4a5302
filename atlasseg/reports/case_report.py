"""One case's report.html, and a batch's index of them."""

from collections.abc import Sequence

from atlasseg.contouring.results import WORST_FIRST, CaseResult
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.imaging.volumes import Image
from atlasseg.reports.pages import render
from atlasseg.reports.pictures import SIDES, VIEWS, Overlay, View, around, middle_index, picture
from atlasseg.reports.viewer import Layer, viewer_data

_SAME_LEVEL_MM = 4.0


def case_report(
    result: CaseResult, ct: Image, organs: Sequence[Contoured], automatic: Sequence[Contoured]
) -> str:
    """`automatic` runs beside `organs`; where they are other contours, they are drawn dotted."""
    pairs = sorted(
        zip(organs, automatic, strict=True), key=lambda p: WORST_FIRST.index(p[0].result.status)
    )
    layers = [
        Layer(
            each.organ.name,
            each.organ.colour,
            each.mask,
            None if ours is each else ours.mask,
            ours.vote,
        )
        for each, ours in pairs
        if each.mask
    ]
    overlays = [Overlay(layer.mask, layer.colour) for layer in layers]
    dotted = [Overlay(layer.dashed, layer.colour, dashed=True) for layer in layers if layer.dashed]
    near = around(ct, [overlay.mask for overlay in (*overlays, *dotted)])
    return render(
        "case.html",
        result=result,
        organs=[each for each, _ in pairs],
        sides=SIDES,
        viewer=viewer_data(near, layers),
        pictures=[picture(near, overlays + dotted, *at) for at in still_planes(near, overlays)],
    )


def batch_index(results: Sequence[CaseResult]) -> str:
    """The page that lists a batch's cases, the worst first."""

    def badness(result: CaseResult) -> tuple[int, ...]:
        statuses = [organ.status for organ in result.organs.values()]
        return result.failed, statuses.count("failed"), statuses.count("review")

    return render("index.html", results=sorted(results, key=badness, reverse=True))


def still_planes(ct: Image, overlays: Sequence[Overlay]) -> list[tuple[View, int]]:
    """A slice in each plane through the middle, and an axial one through every organ."""
    if not overlays:
        return [(view, size // 2) for view, size in zip(VIEWS, ct.grid.shape, strict=True)]
    indices = [sorted(middle_index(ct, each.mask, view) for each in overlays) for view in VIEWS]
    levels: list[int] = []
    for k in reversed(indices[2]):
        if not levels or (levels[-1] - k) * ct.grid.spacing_mm[2] > _SAME_LEVEL_MM:
            levels.append(k)
    planes = [(VIEWS[axis], indices[axis][len(overlays) // 2]) for axis in (0, 1)]
    return planes + [("axial", k) for k in levels]
