"""Forecasts what more cases of an organ would gain, from its Dice against library size."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from atlasseg.contouring.atlases.library import Library
from atlasseg.workflows.tending.patients import MIN_PATIENTS, Mean
from atlasseg.workflows.tending.targets import Target, patient_of

GOAL = 0.01
# Dice is fitted as a - b / (atlases + 2), which of the shapes tried foretold OpenKBP best.
_OFFSET = 2
_MIN_SIZES = 4
# No forecast goes beyond so many times the atlases that there are.
_REACH = 3
# Screening alone leaves more of the atlases than this.
_MOST_SHARE = 0.8


@dataclass(frozen=True)
class Forecast:
    """`more_cases` would gain 0.01 of Dice. It is None where `advice` cannot say so."""

    organ: str
    atlases: int
    more_cases: int | None
    advice: str


def forecasts(
    targets: Sequence[Target], library: Library, asked: Collection[str], selects: float = math.inf
) -> Iterator[Forecast]:
    """For each organ that was fused from several atlases, which no union is.

    The recipe `selects` at most so many atlases for a target.
    """
    fused, fit = {organ for each in targets for organ in each.gains}, library.fit_organs()
    for organ in sorted(fused.intersection(asked or fused)):
        curves = [(patient_of(case, library), c) for case, c in curves_of(targets, organ).items()]
        atlases = sum(organ in each for each in fit.values())
        yield _forecast(organ, atlases, slope_of(curves), min(selects, _seats(targets, organ)))


def _seats(targets: Sequence[Target], organ: str) -> float:
    """How many atlases vote on the organ, if the recipe already leaves many of them out."""
    counts = [
        (len({*chain(*each.gains[organ].values())}), each.library_sizes[organ])
        for each in targets
        if organ in each.library_sizes and organ in each.gains
    ]
    voters, offered = np.median(counts, axis=0) if counts else (0, 0)
    return float(voters) if voters < _MOST_SHARE * offered else math.inf


def curves_of(targets: Sequence[Target], organ: str) -> dict[str, dict[int, float]]:
    """By case, the organ's Dice at each library size.

    Only the whole library has the corrector, whose gain must not pass for the effect of size.
    """
    cases = [each for each in targets if organ in each.library_sizes and organ in each.counted]
    is_corrected = any(each.counted[organ].result.corrected for each in cases)
    return {
        each.case: {size: dice[organ] for size, dice in each.by_size.items() if organ in dice}
        | ({} if is_corrected else {each.library_sizes[organ]: each.counted[organ].dice})
        for each in cases
    }


def slope_of(curves: Sequence[tuple[Hashable, Mapping[int, float]]]) -> Mean | None:
    """The b of the fitted curve, from each patient's Dice by size. None with too few sizes."""
    slopes = [
        (patient, -float(np.polyfit([*map(_lack, dice)], [*dice.values()], 1)[0]))
        for patient, dice in curves
        if len(dice) >= _MIN_SIZES
    ]
    return Mean.of(slopes) if slopes else None


def gain_between(slope: float, fewer: int, more: int) -> float:
    """The Dice that the fitted curve gains from one number of atlases to another."""
    return slope * (_lack(fewer) - _lack(more))


def _forecast(organ: str, atlases: int, slope: Mean | None, seats: float) -> Forecast:
    """In words, with a number only if the curve surely rises and gets there within reach.

    The curve rises mostly because more atlases vote. Beyond the recipe's `seats` it is a ceiling.
    """
    if not (slope and (bounds := slope.interval())):
        needs = f"{_MIN_SIZES} library sizes for each of {MIN_PATIENTS} patients"
        return Forecast(organ, atlases, None, f"Too few points to tell: it takes {needs}.")
    (low, high), most = bounds, (_REACH - 1) * atlases
    more, fewest, latest = (_cases_to_goal(b, atlases, most) for b in (slope.value, high, low))
    if fewest and atlases + (more or most) > seats:
        advice = (
            f"At least {fewest} more would be needed to gain {GOAL} of Dice, and even many more "
            f"may not: the recipe uses only {seats:.0f} atlases for a target."
        )
        return Forecast(organ, atlases, None, advice)
    if more and low > 0:
        spread = f"{fewest} to {latest or f'over {most}'}"
        advice = f"About {more} more ({spread}) would gain {GOAL} of Dice."
        return Forecast(organ, atlases, more, advice)
    gain, least, best = (gain_between(b, atlases, atlases + most) for b in (slope.value, low, high))
    if best < GOAL:
        advice = f"More of the same would not help: even {most} more would gain under {GOAL}."
    else:
        advice = f"Unclear: {most} more would gain about {gain:z.3f} ({least:z.3f} to {best:z.3f})."
    return Forecast(organ, atlases, None, advice)


def _cases_to_goal(slope: float, atlases: int, most: int) -> int | None:
    if gain_between(slope, atlases, atlases + most) < GOAL:
        return None
    return math.ceil(1 / (_lack(atlases) - GOAL / slope) - _OFFSET - atlases)


def _lack(atlases: int) -> float:
    return 1 / (atlases + _OFFSET)
