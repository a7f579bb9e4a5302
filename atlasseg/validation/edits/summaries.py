"""What the cases say together: each organ's figures and trend, our flags, and the next atlases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from statistics import median

import numpy as np
from scipy import stats

from atlasseg.imaging.arrays import Floats
from atlasseg.validation.edits.records import (
    DIRECTIONS,
    Candidate,
    CaseEdits,
    Foresight,
    Measure,
    OrganEdit,
    OrganSummary,
    Share,
    Trend,
)

# Three standard deviations, in mean moving ranges of two: 3 / 1.128.
_LIMIT = 2.66
FULL_BASELINE, LEAST_BASELINE, RUN = 20, 5, 8
MAJOR_SURFACE_DICE = 0.9
_MAX_CANDIDATES = 20


def summarise(cases: Sequence[CaseEdits]) -> dict[str, OrganSummary]:
    """The cases must be in the order of their dates."""
    names = dict.fromkeys(name for case in cases for name in case.organs)
    found = {
        name: _summary({case.case: case.organs[name] for case in cases if name in case.organs})
        for name in names
    }
    return dict(sorted(found.items(), key=lambda pair: (not pair[1].cases, pair[0])))


def _summary(by_case: Mapping[str, OrganEdit]) -> OrganSummary:
    fates = [each.status for each in by_case.values()]
    compared = {case: each for case, each in by_case.items() if each.is_compared}
    drawn = sum(each.was_drawn for each in by_case.values())

    def middle(key: str) -> float | None:
        return round(median(getattr(e, key) for e in compared.values()), 4) if compared else None

    return OrganSummary(
        cases=drawn,
        untouched=fates.count("untouched"),
        edited=fates.count("edited"),
        deleted=fates.count("deleted"),
        added=fates.count("added"),
        untouched_share=fates.count("untouched") / drawn if drawn else None,
        median_added_path_length_mm=middle("added_path_length_mm"),
        median_surface_dice=middle("surface_dice"),
        median_dice=middle("dice"),
        median_volume_change_percent=middle("volume_change_percent"),
        added_cc=_means([each.added_cc for each in compared.values()]),
        removed_cc=_means([each.removed_cc for each in compared.values()]),
        trends={key: t for key, values in courses(by_case).items() if (t := trend(values))},
    )


def _means(volumes_cc: Sequence[Mapping[str, float]]) -> dict[str, float]:
    totals = {key: sum(each.get(key, 0.0) for each in volumes_cc) for key in DIRECTIONS}
    return {key: round(total / len(volumes_cc), 4) for key, total in totals.items() if total}


def courses(by_case: Mapping[str, OrganEdit]) -> dict[Measure, dict[str, float]]:
    """What is charted of one organ. Deleting adds no path, so only the surface shows that."""
    drawn = [(case, each) for case, each in by_case.items() if each.was_drawn]
    lengths_mm = {case: e.added_path_length_mm or 0.0 for case, e in drawn if e.is_compared}
    percents = {case: 100 * (1 - (each.surface_dice or 0.0)) for case, each in drawn}
    return {"added_path_length_mm": lengths_mm, "surface_changed_percent": percents}


def trend(by_case: Mapping[str, float]) -> Trend | None:
    """Shewhart's individuals chart. None with too few cases for limits.

    The baseline is the first half of the cases, up to 20, so that a drift does not widen its own
    limits. A baseline case beyond them is taken out once, and they are worked out again.
    """
    names, values = list(by_case), np.array(list(by_case.values()))
    if len(values) < LEAST_BASELINE:
        return None
    early = values[: min(FULL_BASELINE, max(LEAST_BASELINE, len(values) // 2))]
    centre, reach = _limits(early)
    usual = early[np.abs(early - centre) <= reach]
    # Where nearly all were untouched, the few edits are all that is known of the spread.
    if len(usual) >= LEAST_BASELINE and np.ptp(usual):
        centre, reach = _limits(usual)
    later = zip(names[len(early) :], values[len(early) :] > centre + 1e-6, strict=True)
    runs = [list(run) for is_over, run in groupby(later, key=lambda pair: pair[1]) if is_over]
    return Trend(
        baseline=len(early),
        centre=round(centre, 2),
        lower=round(max(centre - reach, 0), 2),
        upper=round(centre + reach, 2),
        beyond=tuple(n for n, value in by_case.items() if abs(value - centre) > reach + 1e-6),
        shifts=tuple(run[0][0] for run in runs if len(run) >= RUN),
    )


def _limits(values: Floats) -> tuple[float, float]:
    return float(values.mean()), _LIMIT * float(np.abs(np.diff(values)).mean())


def is_changed(organ: OrganEdit) -> bool:
    """Whether the clinician edited or deleted our contour."""
    return not organ.untouched


def is_much_changed(organ: OrganEdit) -> bool:
    """Whether a tenth of the surface moved by more than the tolerance, or all was deleted."""
    return (organ.surface_dice or 0.0) < MAJOR_SURFACE_DICE


def foresight(cases: Sequence[CaseEdits], is_edited: Callable[[OrganEdit], bool]) -> Foresight:
    """Over every contour that we drew."""
    drawn = [each for case in cases for each in case.organs.values() if each.was_drawn]
    cells = [(each.auto_status == "review", is_edited(each)) for each in drawn]
    hits, alarms, misses, passes = (
        cells.count((flagged, edited)) for flagged in (True, False) for edited in (True, False)
    )
    return Foresight(
        flagged_edited=hits,
        flagged_not_edited=alarms,
        unflagged_edited=misses,
        unflagged_not_edited=passes,
        sensitivity=share(hits, hits + misses),
        specificity=share(passes, passes + alarms),
        positive_predictive_value=share(hits, hits + alarms),
    )


def share(count: int, of: int) -> Share:
    """Of none, it could be anything."""
    if not of:
        return Share(count=0, of=0, value=None, low=0, high=1)
    low, high = stats.binomtest(count, of).proportion_ci()
    return Share(count=count, of=of, value=count / of, low=round(low, 4), high=round(high, 4))


def candidates(cases: Sequence[CaseEdits], failed: Sequence[tuple[str, str]]) -> list[Candidate]:
    """Those with the most that we did not know, after the scans on which we `failed` outright."""
    found = [
        Candidate(case=case, approved=approved, reason="we drew nothing on this scan")
        for case, approved in failed
    ]
    for case in sorted(cases, key=_worth, reverse=True):
        if _worth(case):
            reason = "; ".join(_reasons(case))
            found.append(Candidate(case=case.case, approved=case.approved, reason=reason))
    return found[:_MAX_CANDIDATES]


def _worth(case: CaseEdits) -> float:
    """In organs: one for each that we lacked, and for each edited one the share that was wrong."""
    return sum(
        1 - ((each.surface_dice or 0.0) + (each.dice or 0.0)) / 2
        for each in case.organs.values()
        if each.status in ("edited", "added")
    )


def _reasons(case: CaseEdits) -> Iterator[str]:
    added = {name: each for name, each in case.organs.items() if each.status == "added"}
    if failed := [name for name, each in added.items() if each.auto_status]:
        yield f"has {', '.join(failed)}, on which we failed"
    if lacking := [name for name, each in added.items() if not each.auto_status]:
        yield f"has {', '.join(lacking)}, which we did not draw"
    edited = {n: e for n, e in case.organs.items() if e.status == "edited"}
    for words, is_much in ("much edited", True), ("slightly edited", False):
        if some := [
            f"{name} (surface Dice {each.surface_dice:.2f})"
            for name, each in edited.items()
            if is_much_changed(each) == is_much
        ]:
            yield f"{words}: {', '.join(some)}"
