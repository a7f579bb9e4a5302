"""Ranks a library's atlases by the Dice that they added to a validation's targets."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from atlasseg.contouring.atlases.library import Library
from atlasseg.workflows.tending.patients import Mean
from atlasseg.workflows.tending.targets import Target, patient_of

ALL_ORGANS = "All organs"
# That any of an organ's atlases is called harmful by chance; and as much for helpful.
_RISK = 0.05
# A smaller change in Dice is not worth acting on, however sure it is.
_LEAST_GAIN = 0.001

Verdict: TypeAlias = Literal["helpful", "harmful", "unclear", "never used"]
# A target's patient, and the gain from each atlas that was used for it.
_Gains: TypeAlias = tuple[tuple[str, ...], Mapping[str, float]]


@dataclass(frozen=True)
class Standing:
    """One atlas for one organ. It was `used` for so many of the `targets` that it could serve.

    `gain` is the mean over all of those, and `low` to `high` its 95% interval.
    """

    rank: int
    atlas: str
    gain: float
    low: float | None
    high: float | None
    used: int
    targets: int
    verdict: Verdict


def ranking(
    targets: Sequence[Target], library: Library, asked: Collection[str]
) -> dict[str, list[Standing]]:
    """For all organs together and then for each, the atlases from the best to the worst."""
    scored = {organ for each in targets for organ in each.gains}
    organs = sorted(scored.intersection(asked or scored))
    patients, fit = [patient_of(each.case, library) for each in targets], library.fit_organs()
    by_target = [_by_contour(each) for each in targets]
    ranked = {}
    if len(organs) > 1:
        overall = (_overall(each, organs) for each in targets)
        gains = [pair for pair in zip(patients, overall, strict=True) if pair[1]]
        ranked[ALL_ORGANS] = _ranked(gains, {name for name in fit if fit[name] & {*organs}})
    for organ in organs:
        gains = [(p, g[organ]) for p, g in zip(patients, by_target, strict=True) if organ in g]
        ranked[organ] = _ranked(gains, {name for name in fit if organ in fit[name]})
    return {organ: standings for organ, standings in ranked.items() if standings}


def _by_contour(target: Target) -> dict[str, dict[str, float]]:
    """By the atlases' own organ. One of a pair may have added to both sides of the target."""
    found: dict[str, dict[str, float]] = {}
    for by_contour in target.gains.values():
        for contour, gains in by_contour.items():
            found[contour] = _added([found.get(contour, {}), gains])
    return found


def _overall(target: Target, organs: Collection[str]) -> dict[str, float]:
    """What each atlas added to the mean Dice of a target's organs."""
    counted = [_added([*each.values()]) for organ, each in target.gains.items() if organ in organs]
    return {atlas: total / len(counted) for atlas, total in _added(counted).items()}


def _added(gains: Sequence[Mapping[str, float]]) -> dict[str, float]:
    atlases = {atlas for each in gains for atlas in each}
    return {atlas: sum(each.get(atlas, 0) for each in gains) for atlas in atlases}


def _ranked(gains: Sequence[_Gains], having: set[str]) -> list[Standing]:
    used = Counter(atlas for _, each in gains for atlas in each)
    served = {atlas: list(_served(gains, atlas)) for atlas in sorted(having | used.keys())}
    means = {atlas: Mean.of(values) for atlas, values in served.items() if values}
    standings = []
    for rank, (atlas, mean) in enumerate(sorted(means.items(), key=lambda m: -m[1].value), 1):
        low, high = mean.interval() or (None, None)
        verdict = _verdict(mean, len(means)) if used[atlas] else "never used"
        counts = used[atlas], len(served[atlas])
        standings.append(Standing(rank, atlas, mean.value, low, high, *counts, verdict))
    return standings


def _served(gains: Sequence[_Gains], atlas: str) -> Iterator[tuple[tuple[str, ...], float]]:
    """It adds nothing where it is not chosen, and is never offered to its own patient."""
    for patient, each in gains:
        if atlas in each or atlas not in patient:
            yield patient, each.get(atlas, 0.0)


def _verdict(mean: Mean, atlas_count: int) -> Verdict:
    """Among many atlases some would look bad by chance, so the risk is shared between them."""
    if abs(mean.value) < _LEAST_GAIN or not (bounds := mean.interval(2 * _RISK / atlas_count)):
        return "unclear"
    low, high = bounds
    return "harmful" if high < 0 else "helpful" if low > 0 else "unclear"
