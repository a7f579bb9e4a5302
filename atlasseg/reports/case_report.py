"""One case's report.html, and a batch's index of them."""

from collections.abc import Sequence
from functools import partial

from atlasseg.contouring.results import WORST_FIRST, CaseResult
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.imaging.volumes import Image
from atlasseg.reports.pages import render
from atlasseg.reports.pictures import SIDES, VIEWS, View, around, close_up, middle_index
from atlasseg.reports.viewer import Layer, links, viewer_data

_SAME_LEVEL_MM = 4.0


def case_report(
    result: CaseResult, ct: Image, organs: Sequence[Contoured], automatic: Sequence[Contoured]
) -> str:
    """`automatic` runs beside `organs`; where they are other contours, they are drawn dashed."""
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
    overlays = [overlay for layer in layers for overlay in layer.overlays]
    near = around(ct, [overlay.mask for overlay in overlays], also_mm=places_mm(organs))
    return render(
        "case.html",
        result=result,
        organs=[each for each, _ in pairs],
        sides=SIDES,
        viewer=viewer_data(near, layers),
        links=partial(links, near.grid),
        is_paired=any(layer.dashed for layer in layers),
        pictures=[close_up(near, overlays, *at) for at in still_planes(near, layers)],
    )


def places_mm(organs: Sequence[Contoured]) -> list[tuple[float, ...]]:
    """Every point that a finding leads to, and that the viewer must therefore hold."""
    return [point for each in organs for found in each.result.findings for point in found.points_mm]


def batch_index(results: Sequence[CaseResult]) -> str:
    """The page that lists a batch's cases, the worst first."""

    def badness(result: CaseResult) -> tuple[int, ...]:
        statuses = [organ.status for organ in result.organs.values()]
        return result.failed, statuses.count("failed"), statuses.count("review")

    return render("index.html", results=sorted(results, key=badness, reverse=True))


def still_planes(ct: Image, layers: Sequence[Layer]) -> list[tuple[View, int]]:
    """A slice in each plane through the middle, and an axial one through every organ."""
    if not layers:
        return [(view, size // 2) for view, size in zip(VIEWS, ct.grid.shape, strict=True)]
    indices = [sorted(middle_index(ct, each.mask, view) for each in layers) for view in VIEWS]
    levels: list[int] = []
    for k in reversed(indices[2]):
        if not levels or (levels[-1] - k) * ct.grid.spacing_mm[2] > _SAME_LEVEL_MM:
            levels.append(k)
    planes = [(VIEWS[axis], indices[axis][len(layers) // 2]) for axis in (0, 1)]
    return planes + [("axial", k) for k in levels]
