"""Gives each contour a status, with no reference to compare it with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from atlasseg.anatomy.organs import Organ
from atlasseg.anatomy.sides import contradicts
from atlasseg.contouring.recipe import ReviewLimits
from atlasseg.contouring.results import Finding, OrganResult
from atlasseg.contouring.verdicts.contents import Contents, unlike_library, unlike_twin
from atlasseg.contouring.verdicts.coverage import beyond_the_data
from atlasseg.contouring.verdicts.evidence import Evidence, Profile
from atlasseg.contouring.verdicts.findings import breaks, finding, of_part, slices_near
from atlasseg.contouring.verdicts.shape import edges_met, pieces
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.arrays import Ints
from atlasseg.imaging.planes.specks import despeckled
from atlasseg.imaging.resample import union
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import Image, Mask

MIN_ATLASES = 3
_FULL_AGREEMENT_CC = 10.0
# So many standard deviations of the library's own volumes, within these bounds.
_VOLUME_SPREADS, _VOLUME_RATIO_LIMITS = 2.5, (1.9, 3.0)
_MAX_FOLDED_SHARE = 0.001
_MAX_MENDED_MM = 6.0
# A tube leaves most scans at the bottom, which matters only if the scan ends early.
_MIN_TUBE_SHARE = 0.75
_METAL_MM = 10.0
# Fillings are always beside the mandible, which shows through their streaks. A plate is larger.
_PLATE_MM, _PLATE_CC = 2.0, 1.0
_WORST_SLICES = 3


@dataclass(frozen=True, eq=False)
class Contoured:
    """An organ's verdict, its mask unless it failed, and the atlases' plain vote round it.

    `notices` are of what went wrong on the way without casting doubt on it. In a validation,
    `gains` says what each atlas added to its Dice.
    """

    organ: Organ
    result: OrganResult
    mask: Mask | None = None
    vote: Image | None = None
    contents: Contents | None = None
    notices: tuple[str, ...] = ()
    gains: Mapping[str, dict[str, float]] = field(default_factory=dict)


def failed(organ: Organ, why: Finding) -> Contoured:
    """An organ with no contour."""
    return Contoured(organ, verdict(organ, None, [why]))


def verdict(
    organ: Organ, mask: Mask | None, findings: Sequence[Finding], **figures: Any
) -> OrganResult:
    """With no mask an organ has failed, and with any finding it needs review."""
    return OrganResult(
        status="failed" if mask is None else "review" if findings else "ok",
        reasons=tuple(each.reason for each in findings),
        findings=tuple(findings),
        volume_cc=round(mask.volume_cc, 3) if mask else 0.0,
        roi_name=organ.roi_name,
        **figures,
    )


def judge(
    organ: Organ, mask: Mask, evidence: Evidence, target: WorkingScan, limits: ReviewLimits
) -> Contoured:
    """`mask` is trimmed, on the target's reoriented lattice."""
    if contradicts(organ.side, mask, target.body):
        return failed(organ, finding(Code.WRONG_SIDE, side=str(organ.side)))
    cuts = [*_cuts(organ, mask, evidence, target), *beyond_the_data(mask, target)]
    if cuts or evidence.atlas_count < MIN_ATLASES:
        # The trials say nothing of an organ that is only partly there, or hardly known.
        evidence = replace(evidence, estimate=None)
    findings = [
        *_on_the_atlases(mask, evidence, limits.min_agreement),
        *_on_the_mending(organ, evidence.mended),
        *cuts,
        *_on_the_match(mask, evidence.similarity, limits.min_similarity),
        *_on_metal(organ, mask, target),
        *(unlike_library(mask, evidence.contents) if evidence.contents else ()),
        *_on_the_size(organ, mask, evidence, is_cut=bool(cuts)),
        *breaks(organ, mask),
    ]
    result = verdict(
        organ,
        mask,
        findings,
        atlas_count=evidence.atlas_count,
        folded_share=evidence.folded_share,
        agreement=round(evidence.agreement.whole, 3),
        low_agreement=round(evidence.low_agreement, 3),
        similarity=round(evidence.similarity.whole, 3),
        corrected=evidence.is_corrected,
        estimate=evidence.estimate,
        median_hu=evidence.contents.own[1] if evidence.contents else None,
    )
    return Contoured(organ, result, mask, evidence.vote, evidence.contents)


def against_twin(own: Contoured, twin: Contoured | None) -> Contoured:
    """The verdict on one of a pair, once the other is known."""
    if not (own.mask and own.contents and twin and twin.contents):
        return own
    return with_findings(own, list(unlike_twin(own.mask, own.contents, twin.contents)))


def with_findings(contoured: Contoured, more: Sequence[Finding]) -> Contoured:
    """The verdict with these doubts added."""
    if not more:
        return contoured
    earlier, findings = contoured.result, (*contoured.result.findings, *more)
    changes = {
        "status": "review" if earlier.status == "ok" else earlier.status,
        "findings": findings,
        "reasons": tuple(each.reason for each in findings),
    }
    return replace(contoured, result=earlier.model_copy(update=changes))


def judge_body(organ: Organ, mask: Mask, target: WorkingScan) -> Contoured:
    """The outline ends with the scan at top and bottom, which is no fault."""
    cuts = [
        finding(Code.CUT_BY_SCAN, mask, [mask.grid.shape[2] // 2], edge=edge)
        for edge in edges_met(mask, target.grid)
        if edge not in ("lower", "upper")
    ]
    return Contoured(organ, verdict(organ, mask, [*cuts, *beyond_the_data(mask, target)]), mask)


def _on_the_atlases(mask: Mask, evidence: Evidence, min_agreement: float) -> Iterator[Finding]:
    if evidence.atlas_count < MIN_ATLASES:
        yield finding(Code.FEW_ATLASES, count=evidence.atlas_count)
    elif estimate := evidence.estimate:
        if estimate.dice < estimate.limit:
            worst = _worst(mask, evidence.agreement)
            yield finding(
                Code.LOW_ESTIMATE, mask, worst, dice=estimate.dice, usual_dice=estimate.usual
            )
    elif evidence.low_agreement < min_agreement * _allowance(evidence):
        worst = _worst(mask, evidence.agreement)
        yield finding(Code.ATLASES_DISAGREE, mask, worst, dice=evidence.low_agreement)
    if 2 * evidence.unrefined > len(evidence.library_cc):
        yield finding(Code.REFINEMENT_FAILED, count=evidence.unrefined)
    if evidence.folded_share > _MAX_FOLDED_SHARE:
        yield finding(Code.REGISTRATION_FOLDS, share=evidence.folded_share)
    if not evidence.converged:
        yield finding(Code.FUSION_UNSETTLED)


def _on_the_mending(organ: Organ, added: Mask | None) -> Iterator[Finding]:
    """A tube's gaps lie across the slices, and a nerve's mostly within them."""
    if added is None:
        return
    slices = np.flatnonzero(added.voxels.any(axis=(0, 1)))
    if organ.tube:
        length_mm = len(slices) * added.grid.spacing_mm[2]
    else:
        length_mm = max(
            np.linalg.norm(np.ptp(each.grid.corners_mm, axis=0)) for each in pieces(added)
        )
    if length_mm > _MAX_MENDED_MM:
        yield finding(Code.GAP_FILLED, added, slices, length_mm=length_mm)


def _allowance(evidence: Evidence) -> float:
    """A millimetre's disagreement costs a small organ more of its Dice."""
    return min(float(np.cbrt(np.median(evidence.library_cc) / _FULL_AGREEMENT_CC)), 1.0)


def _cuts(organ: Organ, mask: Mask, evidence: Evidence, target: WorkingScan) -> Iterator[Finding]:
    long_enough = organ.tube and mask.length_mm >= _MIN_TUBE_SHARE * evidence.library_length_mm
    last = mask.grid.shape[2] - 1
    for edge in edges_met(mask, target.grid):
        if not (edge == "lower" and long_enough):
            k = {"lower": 0, "upper": last}.get(edge, last // 2)
            yield finding(Code.CUT_BY_SCAN, mask, [k], edge=edge)
    if evidence.beyond_atlases and not long_enough:
        yield finding(Code.CUT_BY_ATLASES)


def _on_the_match(mask: Mask, similarity: Profile, least: float) -> Iterator[Finding]:
    if similarity.whole < least:
        worst = _worst(mask, similarity)
        yield finding(Code.UNLIKE_ATLASES, mask, worst, similarity=similarity.whole)


def _on_metal(organ: Organ, mask: Mask, target: WorkingScan) -> Iterator[Finding]:
    near = slices_near(target.metal_mm, mask, _PLATE_MM if organ.bone else _METAL_MM)
    if len(near) * target.hu.grid.voxel_cc > (_PLATE_CC if organ.bone else 0):
        yield finding(Code.METAL, mask, np.unique(near))


def _on_the_size(
    organ: Organ, mask: Mask, evidence: Evidence, *, is_cut: bool
) -> Iterator[Finding]:
    ratio = mask.volume_cc / float(np.median(evidence.library_cc))
    spread = np.log(evidence.library_cc).std()
    limit = float(np.clip(np.exp(_VOLUME_SPREADS * spread), *_VOLUME_RATIO_LIMITS))
    if organ.tube:
        # Their volumes vary with their lengths, which says nothing of their cross-sections.
        ratio, limit = ratio * evidence.library_length_mm / mask.length_mm, _VOLUME_RATIO_LIMITS[0]
    if ratio > limit or (ratio < 1 / limit and not is_cut):
        measure = "cross-section" if organ.tube else "volume"
        yield finding(Code.UNUSUAL_SIZE, measure=measure, ratio=ratio)


def _worst(mask: Mask, profile: Profile) -> Ints:
    """The slices that lose the most, so not merely the organ's tips."""
    loss = (1 - profile.slices) * mask.voxels.sum(axis=(0, 1))
    return np.argsort(-loss, kind="stable")[:_WORST_SLICES]


def judge_union(organ: Organ, parts: Sequence[Contoured]) -> Contoured:
    """A union is as good as its worst part; with a part missing it would mislead."""
    findings = [of_part(part.organ, each) for part in parts for each in part.result.findings]
    masks = [part.mask for part in parts if part.mask]
    # The parts stay whole, and the pinholes between them are filled.
    mask = union([*masks, despeckled(union(masks))]) if len(masks) == len(parts) else None
    count = min(part.result.atlas_count for part in parts)
    folded = max(part.result.folded_share for part in parts)
    return Contoured(
        organ, verdict(organ, mask, findings, atlas_count=count, folded_share=folded), mask
    )
