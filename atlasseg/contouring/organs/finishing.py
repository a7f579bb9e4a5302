"""Takes one organ from its refined atlases to a verdict: draft, correct, mend and judge."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.learning.knowledge import Advice
from atlasseg.contouring.learning.signs import signs_of
from atlasseg.contouring.organs.contributions import gains_of
from atlasseg.contouring.organs.drafting import Draft, draft_organ
from atlasseg.contouring.organs.mending import broken_rules, mended, mended_tube
from atlasseg.contouring.organs.refining import Refined, RefinedOrgans
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.results import DiceEstimate, Finding
from atlasseg.contouring.verdicts.contents import Contents, Quartiles, quartiles_hu
from atlasseg.contouring.verdicts.evidence import Evidence, gather
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import Contoured, failed, judge, with_findings
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.planes.specks import despeckled
from atlasseg.imaging.scans import Scans, WorkingScan
from atlasseg.imaging.volumes import Image, Mask


@dataclass(frozen=True, eq=False)
class Fused:
    """A contour that is yet to be judged, on a window of the target's reoriented grid."""

    mask: Mask
    evidence: Evidence
    broken_rules: tuple[Finding, ...]
    notices: tuple[str, ...]
    gains: Mapping[str, dict[str, float]] = field(default_factory=dict)


def fuse_organ(
    organ: Organ,
    scans: Scans,
    atlases: Sequence[Atlas],
    refined: RefinedOrgans,
    recipe: Recipe,
    advice: Advice,
    neighbours: Sequence[Contoured],
    references: Mapping[str, Mask] | None = None,
) -> Fused | Finding:
    """The contour with its evidence, or why there is none.

    The target's own `references` serve only to say, once it is made, what each atlas added.
    """
    own = refined[organ.name]
    if isinstance(draft := draft_organ(organ, scans, atlases, own, recipe), Finding):
        return draft
    chances = draft.chances(advice.correctors)
    better = draft.corrected(chances) if chances and organ.kind in advice.winners else None
    # A doubtful contour, with its findings, is of more use than none.
    support = better if better and not draft.cut(better).is_empty else draft.uncorrected()
    if (mask := draft.cut(support)).is_empty:
        return _why_empty(draft)
    near = {each.organ.name: each.mask for each in neighbours if each.mask}
    mask, added = _under_the_rules(draft, mask, near, recipe)
    if (mask := as_exported(mask, draft.target)).is_empty:
        return finding(Code.BETWEEN_SLICES)
    joined = [near[name] for name in (organ.joins, *organ.between) if name in near]
    mask = despeckled(mask, joined).trimmed()
    fusion = replace(draft.fusion, support=support)
    evidence = replace(
        gather(mask, draft.labels, fusion, draft.lenders, draft.target, added),
        unrefined=len(own.faults),
        contents=Contents(quartiles_hu(scans[max(scans)].hu, mask), _library_hu(draft, atlases)),
        is_corrected=support is better,
        estimate=_estimate(draft, chances, advice, recipe) if recipe.review.estimate else None,
    )
    reference = references.get(organ.name) if references else None
    gains = gains_of(draft, reference) if reference else {}
    broken = tuple(broken_rules(organ, mask, near))
    return Fused(mask, evidence, broken, _notices(organ, own), gains)


def judge_organ(organ: Organ, scans: Scans, fused: Fused | Finding, recipe: Recipe) -> Contoured:
    """The organ with its status and findings."""
    if isinstance(fused, Finding):
        return failed(organ, fused)
    target = scans[recipe.local_detail_mm]
    judged = judge(organ, fused.mask, fused.evidence, target, recipe.review)
    return replace(
        with_findings(judged, fused.broken_rules), notices=fused.notices, gains=fused.gains
    )


def as_exported(mask: Mask, target: WorkingScan) -> Mask:
    """The trimmed mask as an RTSTRUCT on the CT's planes holds it, so that the two agree."""
    return target.stack.on_planes(mask.trimmed()) if target.stack else mask.trimmed()


def _library_hu(draft: Draft, atlases: Sequence[Atlas]) -> list[Quartiles]:
    measures = {atlas.entry.name: atlas.entry.measures for atlas in atlases}
    return [
        measures[each.atlas][each.organ_name(draft.organ)].quartiles_hu for each in draft.lenders
    ]


def _estimate(
    draft: Draft, chances: Sequence[Image], advice: Advice, recipe: Recipe
) -> DiceEstimate | None:
    calibration = advice.calibration(draft.organ.kind, draft.slice_mm, is_sharp=draft.is_sharp)
    if calibration is None:
        return None
    # The signs change with the number of atlases. A region limits that, and else we must.
    if not draft.is_sharp and len(draft.lenders) > calibration.lender_count:
        draft = draft.from_fewer(calibration.lender_count, recipe)
    return calibration.estimate(signs_of(draft, chances))


def _why_empty(draft: Draft) -> Finding:
    vote, best = draft.on_scan(draft.fusion.vote), next(iter(draft.lenders.values()))
    most_lie_outside = float(vote.voxels.sum()) * vote.grid.voxel_cc < best.mask.volume_cc / 4
    return finding(Code.OUTSIDE_SCAN if most_lie_outside else Code.NO_CONSENSUS)


def _under_the_rules(
    draft: Draft, mask: Mask, neighbours: Mapping[str, Mask], recipe: Recipe
) -> tuple[Mask, Mask | None]:
    organ, vote, added = draft.organ, draft.on_scan(draft.fusion.vote), None
    if recipe.anatomy.mend:
        mask, added = mended(organ, mask, vote, neighbours)
    if organ.tube and recipe.tubes.enabled:
        return mended_tube(organ, mask, vote, neighbours, apart=recipe.anatomy.mend)
    return mask, added


def _notices(organ: Organ, refined: Refined) -> tuple[str, ...]:
    return tuple(
        f"{organ.name}: the refinement of {count} of {len(refined.deformations)} atlases failed, "
        f"and their first registration stands ({fault})"
        for fault, count in Counter(refined.faults).items()
    )
