"""A validation's scores by organ and recipe, and the tests between recipes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

import numpy as np

from atlasseg.metrics.scores import Scores
from atlasseg.metrics.statistics import Estimate, mean_of, median_of, rank_sum_p, signed_rank_p
from atlasseg.validation.scores import CaseScores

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
