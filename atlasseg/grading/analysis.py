"""What the graders' marks show."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from atlasseg.grading.study import GAP_DAYS, GRADES, MANUAL, Key, Mark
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
    grades: tuple[Tally, ...]
    as_good_as_manual: tuple[Share, ...]
    dice_by_grade: tuple[DiceByGrade, ...]
    time_saved: tuple[TimeSaved, ...]
    notices: tuple[str, ...]


def analyse(marks: Sequence[Mark], key: Key) -> Analysis:
    graded = [mark for mark in marks if mark.grade]
    manual = {_subject(mark): mark for mark in graded if mark.entry.version == MANUAL}
    pairs = [
        (mark, manual[_subject(mark)])
        for mark in graded
        if mark.entry.version != MANUAL and _subject(mark) in manual
    ]
    return Analysis(
        tuple(_tallies(graded, pairs)),
        tuple(_shares(graded, pairs, key)),
        tuple(_dice_by_grade([auto for auto, by_hand in pairs if by_hand.grade == "A"])),
        tuple(_time_saved(marks)),
        (*_notices(graded, key), *sorted(notice for mark in marks for notice in mark.notices)),
    )


def _subject(mark: Mark) -> tuple[str, str, str]:
    return mark.grader, mark.entry.case, mark.organ


def _cell(mark: Mark) -> tuple[str, str, str]:
    return mark.grader, mark.organ, mark.entry.version


def _rank(mark: Mark) -> int:
    """Lower is better."""
    return GRADES.index(mark.grade)


def _grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(sorted(groups.items(), key=lambda group: repr(group[0])))


def _tallies(graded: Sequence[Mark], pairs: Sequence[tuple[Mark, Mark]]) -> Iterator[Tally]:
    paired = _grouped(pairs, lambda pair: _cell(pair[0]))
    for cell, marks in _grouped(graded, _cell).items():
        ranks = np.array([[_rank(mark) for mark in pair] for pair in paired.get(cell, [])])
        counts = tuple(sum(mark.grade == grade for mark in marks) for grade in GRADES)
        yield Tally(*cell, counts, signed_rank_p(*ranks.T) if len(ranks) else None)


def _shares(
    graded: Sequence[Mark], pairs: Sequence[tuple[Mark, Mark]], key: Key
) -> Iterator[Share]:
    seen = {(mark.grader, mark.entry.case) for mark in graded}
    for (grader, version), group in _grouped(
        pairs, lambda p: (p[0].grader, p[0].entry.version)
    ).items():
        theirs = (e for e in key.entries if e.version == version and (grader, e.case) in seen)
        missed = sum(len(entry.missed) for entry in theirs)
        good = [_rank(auto) <= _rank(by_hand) for auto, by_hand in group] + [False] * missed
        bounds = t_lower_bound(good), lower_bound(sum(good), len(good))
        yield Share(grader, version, len(good), missed, float(np.mean(good)), *bounds)


def _dice_by_grade(marks: Sequence[Mark]) -> Iterator[DiceByGrade]:
    cells = _grouped(marks, _cell) | _grouped(marks, lambda m: (m.grader, ALL, m.entry.version))
    for cell, group in cells.items():
        a, b, c = dice = [[m.entry.dice[m.organ] for m in group if m.grade == g] for g in GRADES]
        yield DiceByGrade(
            *cell,
            counts=tuple(map(len, dice)),
            medians=tuple(float(np.median(values)) if values else None for values in dice),
            a_b_p=rank_sum_p(a, b) if a and b else None,
            ab_c_p=rank_sum_p(a + b, c) if a + b and c else None,
        )


def _time_saved(marks: Sequence[Mark]) -> Iterator[TimeSaved]:
    """A contour graded B or C counts only once it has an editing time."""
    timed = [
        mark
        for mark in marks
        if mark.entry.version != MANUAL
        and mark.grading_s is not None
        and (mark.grade == "A" or mark.editing_s)
    ]
    for cell, group in _grouped(
        timed, lambda m: (m.organ, m.entry.version, bool(m.editing_s))
    ).items():
        if scratch := [
            mark.scratch_s for mark in marks if mark.organ == cell[0] and mark.scratch_s
        ]:
            spent = [(mark.grading_s or 0) + (mark.editing_s or 0) for mark in group]
            mean_s, scratch_s = float(np.mean(spent)), float(np.mean(scratch))
            saved, p = 1 - mean_s / scratch_s, rank_sum_p(spent, scratch)
            yield TimeSaved(*cell, len(spent), mean_s, len(scratch), scratch_s, saved, p)


def _notices(graded: Sequence[Mark], key: Key) -> Iterator[str]:
    total = sum(len(entry.dice) for entry in key.entries)
    for grader, marks in _grouped(graded, lambda mark: mark.grader).items():
        if len(marks) < total:
            yield f"{grader} graded {len(marks)} of the {total} contours"
        if undated := sum(not mark.graded_at for mark in marks):
            yield f"{undated} of {grader}'s grades have no ISO date to check the gap by"
        for case, same in _grouped(marks, lambda mark: mark.entry.case).items():
            days = sorted({(when.date(), m.entry.code) for m in same for when in m.graded_at})
            if any(x != y and (b - a).days < GAP_DAYS for (a, x), (b, y) in pairwise(days)):
                yield f"{grader} graded two versions of {case} under {GAP_DAYS} days apart"
