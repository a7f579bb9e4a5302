"""One case's report.html."""

from collections.abc import Sequence

from atlasseg.imaging.volumes import Image
from atlasseg.quality.verdicts import Contoured
from atlasseg.reports.pages import render
from atlasseg.reports.pictures import VIEWS, Overlay, Picture, around, middle_index, picture
from atlasseg.results import WORST_FIRST, CaseResult

_SAME_LEVEL_MM = 4.0


def case_report(result: CaseResult, ct: Image, organs: Sequence[Contoured]) -> str:
    overlays = [Overlay(organ.mask, organ.organ.colour) for organ in organs if organ.mask]
    return render(
        "case.html",
        result=result,
        organs=sorted(organs, key=lambda organ: WORST_FIRST.index(organ.result.status)),
        pictures=_stills(around(ct, [overlay.mask for overlay in overlays]), overlays),
    )


def _stills(ct: Image, overlays: Sequence[Overlay]) -> list[Picture]:
    """A slice in each plane through the middle, and an axial one through every organ."""
    if not overlays:
        return [picture(ct, (), v, n // 2) for v, n in zip(VIEWS, ct.grid.shape, strict=True)]
    indices = [sorted(middle_index(ct, each.mask, view) for each in overlays) for view in VIEWS]
    levels: list[int] = []
    for k in reversed(indices[2]):
        if not levels or (levels[-1] - k) * ct.grid.spacing_mm[2] > _SAME_LEVEL_MM:
            levels.append(k)
    middles = [picture(ct, overlays, VIEWS[a], indices[a][len(overlays) // 2]) for a in (0, 1)]
    return middles + [picture(ct, overlays, "axial", k) for k in levels]
