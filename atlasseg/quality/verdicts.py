"""Gives each contour a status, with no reference to compare it with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atlasseg.anatomy.organs import Organ
from atlasseg.anatomy.sides import contradicts
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import union
from atlasseg.imaging.volumes import Mask
from atlasseg.results import OrganResult

MIN_ATLASES = 3
_MAX_FOLDED_SHARE = 0.001
_EDGES = (("right", "left"), ("front", "back"), ("lower", "upper"))


@dataclass(frozen=True)
class Evidence:
    """How a contour came about. `atlas_count` is the median number that voted inside it."""

    atlas_count: int
    folded_share: float = 0.0
    converged: bool = True
    beyond_atlases: bool = False


@dataclass(frozen=True, eq=False)
class Contoured:
    """An organ's verdict and, unless it failed, its mask."""

    organ: Organ
    result: OrganResult
    mask: Mask | None = None


def failed(organ: Organ, *reasons: str) -> Contoured:
    return Contoured(organ, OrganResult(status="failed", reasons=reasons, roi_name=organ.roi_name))


def judge(organ: Organ, mask: Mask, evidence: Evidence, scan: Grid, body: Mask) -> Contoured:
    """`scan` is the upright grid of the slices that show the patient."""
    if mask.is_empty:
        return failed(organ, "the atlases agree on no voxel of it")
    if contradicts(organ.side, mask, body):
        return failed(organ, f"the contour is not on the patient's {organ.side}")
    reasons = (*_doubts(evidence), *(f"cut by the scan's {e} edge" for e in _edges_met(mask, scan)))
    result = OrganResult(
        status="review" if reasons else "ok",
        reasons=reasons,
        volume_cc=round(mask.volume_cc, 3),
        roi_name=organ.roi_name,
        atlas_count=evidence.atlas_count,
        folded_share=evidence.folded_share,
    )
    return Contoured(organ, result, mask)


def _doubts(evidence: Evidence) -> list[str]:
    count, folded = evidence.atlas_count, evidence.folded_share
    doubts = {
        f"rests on only {count} atlas{'es' * (count != 1)}": count < MIN_ATLASES,
        f"the registrations fold in {folded:.1%} of it": folded > _MAX_FOLDED_SHARE,
        "the fusion did not settle": not evidence.converged,
        "it stops where the atlases' scans stop, and may go on": evidence.beyond_atlases,
    }
    return [doubt for doubt, holds in doubts.items() if holds]


def _edges_met(mask: Mask, scan: Grid) -> list[str]:
    corners = np.round(scan.to_index(mask.trimmed().grid.corners_mm))
    met = zip(corners.min(axis=0) <= 0, corners.max(axis=0) + 1 >= scan.shape, strict=True)
    return [
        name for names, ends in zip(_EDGES, met, strict=True) for name in np.compress(ends, names)
    ]


def judge_union(organ: Organ, parts: Sequence[Contoured]) -> Contoured:
    """A union is as good as its worst part; with a part missing it would mislead."""
    reasons = tuple(f"{p.organ.name}: {reason}" for p in parts for reason in p.result.reasons)
    masks = [part.mask for part in parts if part.mask]
    if len(masks) < len(parts):
        return failed(organ, *reasons)
    mask = union(masks)
    result = OrganResult(
        status="review" if reasons else "ok",
        reasons=reasons,
        volume_cc=round(mask.volume_cc, 3),
        roi_name=organ.roi_name,
        atlas_count=min(part.result.atlas_count for part in parts),
        folded_share=max(part.result.folded_share for part in parts),
    )
    return Contoured(organ, result, mask)
