"""A validation's scores by organ and recipe, and the tests between recipes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

import numpy as np

from atlasseg.metrics.scores import Scores
from atlasseg.metrics.statistics import Estimate, mean_of, median_of, rank_sum_p, signed_rank_p
from atlasseg.quality.validation import CaseScores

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
    return [getattr(each, key) for each in scores]


@dataclass(frozen=True)
class Summary:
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


def dice_by_size(results: Sequence[CaseScores]) -> dict[str, dict[int, float]]:
    """Each organ's mean Dice against the number of atlases, up to all that voted."""
    lines: dict[str, dict[int, float]] = {}
    on_curve = [result for result in results if result.by_size]
    fair = [each for result in on_curve for each in result.organs if not each.reference_flaw]
    for organ in sorted({each.organ for each in fair}):
        full = [each for each in fair if each.organ == organ]
        most = int(np.median([each.result.atlas_count for each in full]))
        points: dict[int, list[float]] = {}
        for result in on_curve:
            for size, dice in result.by_size.items():
                if organ in dice and size < most:
                    points.setdefault(size, []).append(dice[organ])
        points[most] = [each.main.dice for each in full]
        lines[organ] = {size: float(np.mean(points[size])) for size in sorted(points)}
    return lines
