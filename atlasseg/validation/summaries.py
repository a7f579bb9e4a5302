"""A validation's scores by organ and recipe, and the tests between recipes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

import numpy as np

from atlasseg.metrics.dose.comparison import FIGURES, OrganDose
from atlasseg.metrics.scores import Scores
from atlasseg.metrics.statistics import (
    Estimate,
    mean_of,
    median_of,
    rank_sum_p,
    signed_rank_p,
    t_mean_of,
)
from atlasseg.validation.scores import CaseScores, Scored

# Organ, then recipe; the cases are in the same order under each recipe.
Table: TypeAlias = dict[str, dict[str, list[Scores]]]
WHOLE = " (whole)"


def tabulated(results: Sequence[CaseScores]) -> Table:
    """A tube stands twice: down to the reference's end, and whole. Our failures all count."""
    table: Table = {}
    for each in (each for result in results for each in result.organs if not each.reference_flaw):
        table.setdefault(each.organ, {}).setdefault(each.pipeline, []).append(each.main)
        if each.trimmed:
            table.setdefault(each.organ + WHOLE, {}).setdefault(each.pipeline, []).append(
                each.whole
            )
    return dict(sorted(table.items()))


def column(scores: Sequence[Scores], key: str) -> list[float]:
    """One score, such as `dice`, of each contour."""
    return [getattr(each, key) for each in scores]


@dataclass(frozen=True)
class Summary:
    """One organ under one recipe, over all cases. `under_half` counts a Dice below 0.5."""

    organ: str
    pipeline: str
    cases: int
    missed: int
    under_half: int
    dice: Estimate
    surface_dice: Estimate
    hausdorff_mm: Estimate
    hd95_mm: Estimate
    volume_ratio: Estimate


def summaries(table: Table) -> list[Summary]:
    """One for each organ and recipe."""
    return [
        Summary(
            organ,
            pipeline,
            cases=len(scores),
            missed=sum(each.volume_cc == 0 for each in scores),
            under_half=sum(each.dice < 0.5 for each in scores),
            dice=mean_of(column(scores, "dice")),
            surface_dice=mean_of(column(scores, "surface_dice")),
            hausdorff_mm=median_of(column(scores, "hausdorff_mm")),
            hd95_mm=median_of(column(scores, "hd95_mm")),
            volume_ratio=median_of([each.volume_cc / each.reference_volume_cc for each in scores]),
        )
        for organ, recipes in table.items()
        for pipeline, scores in recipes.items()
    ]


@dataclass(frozen=True)
class Bias:
    """One organ's mean error, ours less the reference. A miss has no volume, and no position.

    `shift_mm` is to the left, posterior and superior, over the contours that were `drawn`.
    """

    organ: str
    cases: int
    drawn: int
    volume_cc: Estimate
    volume_percent: Estimate
    shift_mm: tuple[Estimate, ...]


def biases(scores: Sequence[Scored]) -> list[Bias]:
    """Of each organ among one recipe's scores."""
    fair = [each for each in scores if not each.reference_flaw]
    organs = sorted({each.organ for each in fair})
    return [_bias([each for each in fair if each.organ == organ]) for organ in organs]


def _bias(scores: Sequence[Scored]) -> Bias:
    mains = [each.main for each in scores]
    ours, theirs = (np.array(column(mains, key)) for key in ("volume_cc", "reference_volume_cc"))
    shifts_mm = [each.shift_mm for each in scores if each.shift_mm]
    return Bias(
        scores[0].organ,
        cases=len(scores),
        drawn=len(shifts_mm),
        volume_cc=t_mean_of(ours - theirs),
        volume_percent=t_mean_of(100 * (ours / theirs - 1)),
        shift_mm=tuple(map(t_mean_of, zip(*shifts_mm, strict=True))),
    )


@dataclass(frozen=True)
class DoseError:
    """One figure's difference between the two contours, in the cases where both have it."""

    cases: int
    mean_gy: Estimate
    largest_gy: float


def dose_errors(cases: Collection[Mapping[str, OrganDose]]) -> dict[str, list[DoseError | None]]:
    """By organ, one for each of the dose's `FIGURES`."""
    return {
        organ: [
            _dose_error([getattr(case[organ].difference, key) for case in cases if organ in case])
            for key in FIGURES
        ]
        for organ in sorted({organ for case in cases for organ in case})
    }


def _dose_error(differences_gy: Sequence[float | None]) -> DoseError | None:
    known = [each for each in differences_gy if each is not None]
    return DoseError(len(known), t_mean_of(known), max(known, key=abs)) if known else None


@dataclass(frozen=True)
class Contrast:
    """The first recipe's mean Dice less the second's, and p-values as (rank-sum, signed-rank)."""

    organ: str
    first: str
    second: str
    gain: Estimate
    dice_p: tuple[float, float]
    hausdorff_p: tuple[float, float]


def contrasts(table: Table) -> Iterator[Contrast]:
    """Compare each two recipes on each organ, case by case."""
    for organ, recipes in table.items():
        for (first, ours), (second, theirs) in combinations(recipes.items(), 2):
            dice, distance = (
                (column(ours, k), column(theirs, k)) for k in ("dice", "hausdorff_mm")
            )
            yield Contrast(
                organ,
                first,
                second,
                gain=mean_of(np.subtract(*dice)),
                dice_p=(rank_sum_p(*dice), signed_rank_p(*dice)),
                hausdorff_p=(rank_sum_p(*distance), signed_rank_p(*distance)),
            )


@dataclass(frozen=True)
class Curve:
    """An organ's mean Dice by the number of atlases that have it, each over the same cases."""

    cases: int
    dice: dict[float, float]


def dice_by_size(results: Sequence[CaseScores]) -> dict[str, Curve]:
    """Of each organ that the library has, in the results that were made with fewer atlases too."""
    lines: dict[str, list[dict[int, float]]] = {}
    for result in results:
        for each in result.organs:
            if each.organ in result.library_sizes and not each.reference_flaw:
                fewer = {n: d[each.organ] for n, d in result.by_size.items() if each.organ in d}
                whole = {result.library_sizes[each.organ]: each.main.dice}
                lines.setdefault(each.organ, []).append(fewer | whole)
    return {organ: _curve(cases) for organ, cases in sorted(lines.items()) if any(map(max, cases))}


def _curve(cases: Sequence[dict[int, float]]) -> Curve:
    """A patient who is there twice has fewer atlases, so the last point is at their mean number."""
    shared = sorted(set(cases[0]).intersection(*cases))
    dice = {float(size): float(np.mean([case[size] for case in cases])) for size in shared}
    size, last = np.mean([max(case.items()) for case in cases], axis=0)
    return Curve(len(cases), dice | {float(size): float(last)})
