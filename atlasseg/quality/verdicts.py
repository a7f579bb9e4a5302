"""Gives each contour a status, with no reference to compare it with."""

from collections.abc import Sequence
from dataclasses import dataclass

from atlasseg.anatomy.organs import Organ
from atlasseg.anatomy.sides import contradicts
from atlasseg.imaging.resample import union
from atlasseg.imaging.scans import Prepared
from atlasseg.imaging.volumes import Mask
from atlasseg.quality.evidence import Evidence
from atlasseg.quality.shape import edges_met
from atlasseg.results import OrganResult

MIN_ATLASES = 3
_MAX_FOLDED_SHARE = 0.001


@dataclass(frozen=True, eq=False)
class Contoured:
    """An organ's verdict and, unless it failed, its mask."""

    organ: Organ
    result: OrganResult
    mask: Mask | None = None
    evidence: Evidence | None = None


def failed(organ: Organ, *reasons: str) -> Contoured:
    return Contoured(organ, OrganResult(status="failed", reasons=reasons, roi_name=organ.roi_name))


def judge(organ: Organ, mask: Mask, evidence: Evidence, target: Prepared) -> Contoured:
    scan, body = target.grid, target.body
    if contradicts(organ.side, mask, body):
        return failed(organ, f"the contour is not on the patient's {organ.side}")
    reasons = (*_doubts(evidence), *(f"cut by the scan's {e} edge" for e in edges_met(mask, scan)))
    result = OrganResult(
        status="review" if reasons else "ok",
        reasons=reasons,
        volume_cc=round(mask.volume_cc, 3),
        roi_name=organ.roi_name,
        atlas_count=evidence.atlas_count,
        folded_share=evidence.folded_share,
    )
    return Contoured(organ, result, mask, evidence)


def _doubts(evidence: Evidence) -> list[str]:
    count, folded = evidence.atlas_count, evidence.folded_share
    doubts = {
        f"rests on only {count} atlas{'es' * (count != 1)}": count < MIN_ATLASES,
        f"the registrations fold in {folded:.1%} of it": folded > _MAX_FOLDED_SHARE,
        "the fusion did not settle": not evidence.converged,
        "it stops where the atlases' scans stop, and may go on": evidence.beyond_atlases,
    }
    return [doubt for doubt, holds in doubts.items() if holds]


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
