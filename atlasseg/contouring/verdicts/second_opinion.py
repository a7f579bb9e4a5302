"""Judges a contour that someone else drew, against ours."""

from collections.abc import Iterator, Sequence

import numpy as np

from atlasseg.anatomy.sides import contradicts
from atlasseg.contouring.results import Finding
from atlasseg.contouring.verdicts.findings import breaks, finding
from atlasseg.contouring.verdicts.judge import MIN_ATLASES, Contoured, verdict
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.differences import Differences, differences, rise_mm, slice_shifts_mm
from atlasseg.metrics.scores import dice, on_one_grid

_SAME_ORGAN_DICE = 0.4
_WORST_SLICES = 3
# As a share of its limit. A shift that passes the ellipse has one such part at least.
_WORTH_NAMING = 0.7
_LEAST_LIMIT_MM = 1e-3


def second_opinion(
    drawn: Mask, ours: Contoured, others: Sequence[Contoured], limit: Differences, body: Mask
) -> Contoured:
    """`drawn` is reoriented and trimmed. It fails if it is plainly another organ or side."""
    organ = ours.organ
    if contradicts(organ.side, drawn, body):
        wrong = [finding(Code.WRONG_SIDE, drawn, [drawn.grid.shape[2] // 2], side=str(organ.side))]
    else:
        wrong = list(_another_organ(drawn, ours, others))
    findings, figures = [*wrong, *breaks(organ, drawn)], {}
    if ours.mask is None:
        findings.append(finding(Code.NOTHING_TO_COMPARE, cause=ours.result.reasons[0]))
    else:
        found = differences(drawn, ours.mask, tube=organ.tube)
        figures = {"dice_with_automatic": round(1 - found.mismatch, 3)}
        if not wrong:
            findings += _beyond(found, limit, *on_one_grid(ours.mask, drawn))
            findings += _at_the_ends(found, limit, drawn)
        if ours.result.atlas_count < MIN_ATLASES:
            findings.append(finding(Code.WEAK_COMPARISON, count=ours.result.atlas_count))
    result = verdict(organ, drawn, findings, atlas_count=ours.result.atlas_count, **figures)
    return Contoured(organ, result.model_copy(update={"status": "failed"} if wrong else {}), drawn)


def _another_organ(drawn: Mask, ours: Contoured, others: Sequence[Contoured]) -> Iterator[Finding]:
    if ours.mask and dice(ours.mask, drawn) >= _SAME_ORGAN_DICE / 2:
        return
    for other in others:
        if other.mask and other is not ours and dice(other.mask, drawn) >= _SAME_ORGAN_DICE:
            middle = [drawn.grid.shape[2] // 2]
            yield finding(Code.ANOTHER_ORGAN, drawn, middle, organ=other.organ.roi_name)
            return


def _beyond(found: Differences, limit: Differences, ours: Mask, drawn: Mask) -> Iterator[Finding]:
    """Both masks are on one grid."""
    our_areas, areas = (mask.voxels.sum(axis=(0, 1)) for mask in (ours, drawn))
    if found.mismatch > limit.mismatch:
        apart = np.where(areas > 0, (ours.voxels ^ drawn.voxels).sum(axis=(0, 1)), 0)
        worst = np.argsort(-apart, kind="stable")[:_WORST_SLICES]
        yield finding(Code.LOW_DICE, drawn, worst, dice=1 - found.mismatch)
    # The two limits are the half-axes of an ellipse, so that no oblique shift slips between them.
    axial = found.axial_shift_mm / max(limit.axial_shift_mm, _LEAST_LIMIT_MM)
    vertical = found.vertical_shift_mm / max(limit.vertical_shift_mm, _LEAST_LIMIT_MM)
    if np.hypot(axial, vertical) <= 1:
        return
    if axial > _WORTH_NAMING:
        pull = np.linalg.norm(slice_shifts_mm(drawn, ours), axis=1) * np.minimum(areas, our_areas)
        worst = np.argsort(-pull, kind="stable")[:_WORST_SLICES]
        yield finding(Code.AXIAL_SHIFT, drawn, worst, shift_mm=found.axial_shift_mm)
    if vertical > _WORTH_NAMING:
        code = Code.TOO_HIGH if rise_mm(drawn, ours) > 0 else Code.TOO_LOW
        ends = np.unique(np.flatnonzero(areas)[[0, -1]])
        yield finding(code, drawn, ends, shift_mm=found.vertical_shift_mm)


def _at_the_ends(found: Differences, limit: Differences, drawn: Mask) -> Iterator[Finding]:
    first, last = np.flatnonzero(drawn.voxels.any(axis=(0, 1)))[[0, -1]]
    ends = (
        ("top", found.missed_top_share, limit.missed_top_share, last + 1),
        ("bottom", found.missed_bottom_share, limit.missed_bottom_share, first - 1),
    )
    for end, share, most, k in ends:
        if share > most:
            yield finding(Code.END_MISSING, drawn, [k], end=end, share=share)
    overruns = (
        ("top", found.extra_top_mm, limit.extra_top_mm, last),
        ("bottom", found.extra_bottom_mm, limit.extra_bottom_mm, first),
    )
    for end, length_mm, most_mm, k in overruns:
        if length_mm > most_mm:
            yield finding(Code.END_OVERRUNS, drawn, [k], end=end, length_mm=length_mm)
