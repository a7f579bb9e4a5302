"""What the graders' ratings show."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from atlasseg.grading.study import GAP_DAYS, GRADES, MANUAL, Key, Rating
from atlasseg.metrics.statistics import lower_bound, rank_sum_p, signed_rank_p, t_lower_bound

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)
ALL = "all"


@dataclass(frozen=True)
class Tally:
    """`p` is of the signed-rank test against the manual contours' grades."""

    grader: str
    organ: str
    version: str
    counts: tuple[int, ...]
    p: float | None


@dataclass(frozen=True)
class Share:
    """Of the pairs, those graded at least as well as manual, with one-sided 95% lower bounds.

    A missed organ is a pair in which the automatic contour is worse.
    """

    grader: str
    version: str
    pairs: int
    missed: int
    share: float
    t_bound: float
    exact_bound: float


@dataclass(frozen=True)
class DiceByGrade:
    """Against manual contours graded A. The tests are rank-sum: A against B, and both against C."""

    grader: str
    organ: str
    version: str
    counts: tuple[int, ...]
    medians: tuple[float | None, ...]
    a_b_p: float | None
    ab_c_p: float | None


@dataclass(frozen=True)
class TimeSaved:
    """Grading, and any editing, against drawing from scratch. `p` is of the rank-sum test."""

    organ: str
    version: str
    edited: bool
    count: int
    mean_s: float
    scratch_count: int
    scratch_mean_s: float
    saved: float
    p: float


@dataclass(frozen=True)
class Analysis:
    """What a study found: the contents of analysis.json."""

    grades: tuple[Tally, ...]
    as_good_as_manual: tuple[Share, ...]
    dice_by_grade: tuple[DiceByGrade, ...]
    time_saved: tuple[TimeSaved, ...]
    notices: tuple[str, ...]


def analyse(ratings: Sequence[Rating], key: Key) -> Analysis:
    """Unblind the ratings, and compare each version with the manual contours."""
    graded = [rating for rating in ratings if rating.grade]
    manual = {_subject(rating): rating for rating in graded if rating.entry.version == MANUAL}
    pairs = [
        (rating, manual[_subject(rating)])
        for rating in graded
        if rating.entry.version != MANUAL and _subject(rating) in manual
    ]
    return Analysis(
        tuple(_tallies(graded, pairs)),
        tuple(_shares(graded, pairs, key)),
        tuple(_dice_by_grade([auto for auto, by_hand in pairs if by_hand.grade == "A"])),
        tuple(_time_saved(ratings)),
        (
            *_notices(graded, key),
            *sorted(notice for rating in ratings for notice in rating.notices),
        ),
    )


def _subject(rating: Rating) -> tuple[str, str, str]:
    return rating.grader, rating.entry.case, rating.organ


def _cell(rating: Rating) -> tuple[str, str, str]:
    return rating.grader, rating.organ, rating.entry.version


def _rank(rating: Rating) -> int:
    """Lower is better."""
    return GRADES.index(rating.grade)


def _grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(sorted(groups.items(), key=lambda group: repr(group[0])))


def _tallies(graded: Sequence[Rating], pairs: Sequence[tuple[Rating, Rating]]) -> Iterator[Tally]:
    paired = _grouped(pairs, lambda pair: _cell(pair[0]))
    for cell, ratings in _grouped(graded, _cell).items():
        ranks = np.array([[_rank(rating) for rating in pair] for pair in paired.get(cell, [])])
        counts = tuple(sum(rating.grade == grade for rating in ratings) for grade in GRADES)
        yield Tally(*cell, counts, signed_rank_p(*ranks.T) if len(ranks) else None)


def _shares(
    graded: Sequence[Rating], pairs: Sequence[tuple[Rating, Rating]], key: Key
) -> Iterator[Share]:
    seen = {(rating.grader, rating.entry.case) for rating in graded}
    for (grader, version), group in _grouped(
        pairs, lambda p: (p[0].grader, p[0].entry.version)
    ).items():
        theirs = (e for e in key.entries if e.version == version and (grader, e.case) in seen)
        missed = sum(len(entry.missed) for entry in theirs)
        good = [_rank(auto) <= _rank(by_hand) for auto, by_hand in group] + [False] * missed
        bounds = t_lower_bound(good), lower_bound(sum(good), len(good))
        yield Share(grader, version, len(good), missed, float(np.mean(good)), *bounds)


def _dice_by_grade(ratings: Sequence[Rating]) -> Iterator[DiceByGrade]:
    cells = _grouped(ratings, _cell) | _grouped(ratings, lambda m: (m.grader, ALL, m.entry.version))
    for cell, group in cells.items():
        a, b, c = dice = [[m.entry.dice[m.organ] for m in group if m.grade == g] for g in GRADES]
        yield DiceByGrade(
            *cell,
            counts=tuple(map(len, dice)),
            medians=tuple(float(np.median(values)) if values else None for values in dice),
            a_b_p=rank_sum_p(a, b) if a and b else None,
            ab_c_p=rank_sum_p(a + b, c) if a + b and c else None,
        )


def _time_saved(ratings: Sequence[Rating]) -> Iterator[TimeSaved]:
    """A contour graded B or C counts only once it has an editing time."""
    timed = [
        rating
        for rating in ratings
        if rating.entry.version != MANUAL
        and rating.grading_s is not None
        and (rating.grade == "A" or rating.editing_s)
    ]
    for cell, group in _grouped(
        timed, lambda m: (m.organ, m.entry.version, bool(m.editing_s))
    ).items():
        if scratch := [
            rating.scratch_s for rating in ratings if rating.organ == cell[0] and rating.scratch_s
        ]:
            spent = [(rating.grading_s or 0) + (rating.editing_s or 0) for rating in group]
            mean_s, scratch_s = float(np.mean(spent)), float(np.mean(scratch))
            saved, p = 1 - mean_s / scratch_s, rank_sum_p(spent, scratch)
            yield TimeSaved(*cell, len(spent), mean_s, len(scratch), scratch_s, saved, p)


def _notices(graded: Sequence[Rating], key: Key) -> Iterator[str]:
    total = sum(len(entry.dice) for entry in key.entries)
    for grader, ratings in _grouped(graded, lambda rating: rating.grader).items():
        if len(ratings) < total:
            yield f"{grader} graded {len(ratings)} of the {total} contours"
        if undated := sum(not rating.graded_at for rating in ratings):
            yield f"{undated} of {grader}'s grades have no ISO date to check the gap by"
        for case, same in _grouped(ratings, lambda rating: rating.entry.case).items():
            days = sorted({(when.date(), m.entry.code) for m in same for when in m.graded_at})
            if any(x != y and (b - a).days < GAP_DAYS for (a, x), (b, y) in pairwise(days)):
                yield f"{grader} graded two versions of {case} under {GAP_DAYS} days apart"
