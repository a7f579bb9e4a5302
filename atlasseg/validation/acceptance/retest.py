"""Compares each organ's contours and scores with a baseline's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice, on_one_grid
from atlasseg.validation.acceptance.baseline import Baseline
from atlasseg.validation.acceptance.tolerances import Tolerances
from atlasseg.validation.acceptance.verdict import Moved, OrganRetest
from atlasseg.validation.records import Record
from atlasseg.validation.scores import CaseScores, Scored, main_dice

# A Dice that is worked out again from stored masks agrees with the table's to this.
_SAME_DICE = 1e-3


@dataclass(frozen=True)
class _Pair:
    """One contour then and now. `across` is as `OrganRetest.dice_across`."""

    case: str
    before: float
    after: float
    across: float
    moved: Moved | None = None
    is_unseen: bool = False


def retest_organs(
    baseline: Baseline,
    record: Record,
    results: Sequence[CaseScores],
    names: Mapping[str, str],
    tolerances: Tolerances,
) -> dict[str, OrganRetest]:
    """Of each organ that the baseline has in the shared cases. `names` are its names for those.

    A reference that counted then counts now, even if it has since become plainly wrong.
    """
    retests = {}
    for organ in sorted({organ for case, organ in baseline.dice if case in names.values()}):
        pairs, lost = [], []
        for result in results:
            if (before := baseline.dice.get((names.get(result.case, ""), organ))) is None:
                continue
            if now := next((each for each in result.organs if each.organ == organ), None):
                pairs.append(_compared(now, before, names[result.case], baseline, record))
            elif result.error:
                pairs.append(_Pair(result.case, before, 0.0, 0.0))
            else:
                lost.append(result.case)
        retests[organ] = _summed(pairs, lost, tolerances.dice_drop(organ))
    return retests


def failings(retest: OrganRetest) -> Iterator[str]:
    """Why the organ fails its re-test, if it does."""
    before, after, across = retest.dice_before, retest.dice_after, retest.dice_across
    if before is None or after is None:
        yield "the baseline has it, and this run does not"
        return
    allowed = f"by over the {retest.allowed_drop:g} allowed"
    if round(before - after, 9) > retest.allowed_drop:
        yield f"it got worse: mean Dice fell from {before:.3f} to {after:.3f}, {allowed}"
    elif across is not None and round(before - across, 9) > retest.allowed_drop:
        yield (
            "its references have changed, and between one run's contours and the other's "
            f"references mean Dice fell from {before:.3f} to {across:.3f}, {allowed}"
        )
    if (lost := len(retest.lost)) >= retest.cases:
        yield f"its reference is gone in {lost} of the baseline's {lost + retest.cases} cases"


def _summed(pairs: Sequence[_Pair], lost: Sequence[str], allowed_drop: float) -> OrganRetest:
    if not pairs:
        return OrganRetest(cases=0, allowed_drop=allowed_drop, lost=tuple(lost))
    moved = sorted((each.moved for each in pairs if each.moved), key=lambda each: each.overlap)
    has_new_references = any(each.reference_changed for each in moved)
    return OrganRetest(
        cases=len(pairs),
        allowed_drop=allowed_drop,
        dice_before=fmean(each.before for each in pairs),
        dice_after=fmean(each.after for each in pairs),
        dice_across=fmean(each.across for each in pairs) if has_new_references else None,
        lost=tuple(lost),
        unseen=tuple(each.case for each in pairs if each.is_unseen),
        moved=tuple(moved),
    )


def _compared(now: Scored, before: float, name: str, baseline: Baseline, record: Record) -> _Pair:
    """In leave-one-out, atlases that are all spoilt alike still agree. The other run's do not."""
    after, is_tube = now.main.dice, now.trimmed is not None
    auto, reference = record.masks(now)
    old_auto = baseline.mask(name, now.organ)
    if old_auto is None and before > 0:
        return _Pair(now.case, before, after, after, is_unseen=True)
    if old_reference := baseline.mask(name, now.organ, reference=True):
        is_new = _overlap(reference, old_reference) < 1
        across = main_dice(auto, old_reference, tube=is_tube)
    else:
        across = main_dice(old_auto, reference, tube=is_tube)
        is_new = abs(across - before) > _SAME_DICE
    overlap, shift_mm = _overlap(auto, old_auto), None
    if auto and old_auto:
        shift_mm = float(np.linalg.norm(auto.centre_mm() - old_auto.centre_mm()))
    moved = Moved(
        case=now.case,
        dice_before=before,
        dice_after=after,
        overlap=overlap,
        shift_mm=shift_mm,
        reference_changed=is_new,
    )
    has_moved = is_new or overlap < 1
    return _Pair(now.case, before, after, across if is_new else after, moved if has_moved else None)


def _overlap(first: Mask | None, second: Mask | None) -> float:
    """Their Dice, which is 1 for two misses."""
    return dice(*on_one_grid(first, second)) if first and second else float(first is second)
