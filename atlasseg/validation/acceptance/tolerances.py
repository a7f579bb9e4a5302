"""Reads a clinic's limits for each organ and metric."""

import difflib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from atlasseg.anatomy.organs import Dictionary
from atlasseg.formats.text.toml import read_table
from atlasseg.runtime.errors import InputError

Statistic: TypeAlias = Literal["mean", "median", "worst", "share"]
DICE_DROP = 0.02
_LARGEST = 1e9
_DROP_KEYS = "dice_drop", "max_dice_drop"
_EVERY_ORGAN = "default", "defaults", "all", "*"
_STATISTICS: tuple[Statistic, ...] = "mean", "median", "worst"


@dataclass(frozen=True)
class Metric:
    """A limit on it is a `min`, a `max` or a `range`, and holds for its `usual` statistic."""

    label: str
    bound: Literal["min", "max", "range"]
    usual: Statistic = "median"


METRICS = {
    "dice": Metric("Dice", "min", "mean"),
    "surface_dice": Metric("surface Dice", "min", "mean"),
    "hausdorff_mm": Metric("Hausdorff distance, mm", "max"),
    "hd95_mm": Metric("HD95, mm", "max"),
    "mean_surface_distance_mm": Metric("mean surface distance, mm", "max"),
    "centroid_shift_mm": Metric("centroid shift, mm", "max"),
    "added_path_length_mm": Metric("added path length, mm", "max"),
    "surplus_slices": Metric("surplus slices", "max"),
    "volume_ratio": Metric("volume ratio", "range"),
}


@dataclass(frozen=True)
class Limit:
    """The statistic lies from `low` to `high`. For a share, so many of the cases do."""

    metric: str
    statistic: Statistic
    low: float | None = None
    high: float | None = None
    share: float | None = None

    def allows(self, value: float) -> bool:
        """A value on the limit is within it, whatever its last digit."""
        low, high = self.low or 0.0, math.inf if self.high is None else self.high
        return low <= round(value, 9) <= high

    @property
    def bounds(self) -> str:
        """In words."""
        if self.high is None:
            return f"at least {self.low:g}"
        return f"at most {self.high:g}" if self.low is None else f"{self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Tolerance:
    """An organ's limits, and how far its mean Dice may fall in a re-test."""

    limits: tuple[Limit, ...] = ()
    dice_drop: float | None = None

    def over(self, general: "Tolerance") -> "Tolerance":
        """These, and whatever of the general ones they do not replace."""
        limits = {(each.metric, each.statistic): each for each in (*general.limits, *self.limits)}
        drop = general.dice_drop if self.dice_drop is None else self.dice_drop
        return Tolerance(tuple(limits.values()), drop)


@dataclass(frozen=True)
class Tolerances:
    """The `default` holds for every organ, but for what its own tolerance replaces."""

    default: Tolerance = field(default_factory=Tolerance)
    organs: Mapping[str, Tolerance] = field(default_factory=dict)

    def of(self, organ: str) -> Tolerance:
        """All that holds for an organ."""
        return self.organs.get(organ, Tolerance()).over(self.default)

    def dice_drop(self, organ: str) -> float:
        """The fall in its mean Dice that a re-test allows."""
        given = self.of(organ).dice_drop
        return DICE_DROP if given is None else given

    def with_dice_drop(self, drop: float | None) -> "Tolerances":
        """With this, if given, in place of the default's."""
        if drop is None:
            return self
        return Tolerances(Tolerance(self.default.limits, _drop(drop, "--dice-drop")), self.organs)


def read_tolerances(path: Path | None, dictionary: Dictionary) -> Tolerances:
    """With no file, no limits. Raises `InputError` on any name or value that cannot be meant."""
    if path is None:
        return Tolerances()
    table = read_table(path)
    try:
        tolerances = _tolerances(table, dictionary)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if all(each == Tolerance() for each in (tolerances.default, *tolerances.organs.values())):
        raise InputError(f"{path}: has no limit. Write one such as dice = 0.8 under [Parotid_L]")
    return tolerances


def _tolerances(file: Mapping[str, object], dictionary: Dictionary) -> Tolerances:
    """One side's table comes before that of both sides, wherever they stand in the file."""
    found: dict[tuple[str, ...], Tolerance] = {}
    loose = Tolerance()
    for name, table in _tables(file):
        if not name:
            loose = _tolerance(table, "default").over(loose)
            continue
        organs = () if name.casefold() in _EVERY_ORGAN else _organs(name, dictionary)
        if organs in found:
            raise InputError(f"{' and '.join(organs) or 'the default'} has two tables. Keep one")
        found[organs] = _tolerance(table, name)
    by_organ: dict[str, Tolerance] = {}
    for organs in sorted(found, key=len, reverse=True):
        by_organ |= {o: found[organs].over(by_organ.get(o, Tolerance())) for o in organs}
    return Tolerances(found.get((), Tolerance()).over(loose), dict(sorted(by_organ.items())))


def _tables(file: Mapping[str, object]) -> Iterator[tuple[str, Mapping[str, object]]]:
    """Lines above the first table are a table with no name."""
    loose = {}
    for key, value in file.items():
        if not isinstance(value, dict) or key.casefold() in METRICS:
            loose[key] = value
        elif key.casefold() == "organs":
            yield from _tables(value)
        else:
            yield key, value
    if loose:
        yield "", loose


def _organs(name: str, dictionary: Dictionary) -> tuple[str, ...]:
    """A name without a side means both, unless it is exactly that of an organ."""
    if organ := dictionary.find_exactly(name):
        return (organ.name,)
    for stem in name, name.removesuffix("s"):
        left = dictionary.find(f"{stem} L")
        if left and left.twin and not dictionary.find(name):
            return left.name, left.twin
    if not dictionary.find(name) and (near := dictionary.suggest(f"{name} L")) and near.twin:
        raise InputError(f"{name!r} is not a known organ; did you mean {near.name[:-2]}?")
    return (dictionary.require(name).name,)


def _tolerance(table: Mapping[str, object], name: str) -> Tolerance:
    limits: dict[tuple[str, Statistic], Limit] = {}
    drop = None
    for key, value in table.items():
        place = f"{key} of [{name}]"
        if key.casefold() in _DROP_KEYS:
            drop = _drop(value, place)
            continue
        for limit in _limits(_metric(key.casefold(), place), value, place):
            if limits.setdefault((limit.metric, limit.statistic), limit) is not limit:
                raise InputError(f"[{name}] limits the {limit.statistic} {limit.metric} twice")
    return Tolerance(tuple(limits.values()), drop)


def _metric(key: str, place: str) -> str:
    """A tube is always judged trimmed, and a key may say which way its limit goes."""
    for name, metric in METRICS.items():
        if key in (name, f"trimmed_{name}", f"{metric.bound}_{name}", f"{name}_{metric.bound}"):
            return name
    near = difflib.get_close_matches(key, [*METRICS, _DROP_KEYS[0]], n=1)
    remedy = f"did you mean {near[0]}?" if near else f"use one of {', '.join(METRICS)}"
    raise InputError(f"{place} is not a known metric; {remedy}")


def _limits(metric: str, value: object, place: str) -> Iterator[Limit]:
    usual = METRICS[metric].usual
    forms = dict(value) if isinstance(value, dict) and value else {usual: value}
    if forms.keys() >= {"limit", "share"}:
        share = _number(forms.pop("share"), f"the share in {place}", most=1)
        yield Limit(metric, "share", *_bounds(metric, forms.pop("limit"), place), share)
    named: dict[str, Statistic] = {each: each for each in _STATISTICS}
    # Beside a statistic, a `min` or a `max` could as well mean the worst case.
    if len(forms) == 1:
        named[METRICS[metric].bound] = usual
    for key, bound in forms.items():
        if key not in named:
            raise InputError(
                f"{place} has {key!r}. It takes mean, median, worst, or both limit and share"
            )
        yield Limit(metric, named[key], *_bounds(metric, bound, place))


def _bounds(metric: str, value: object, place: str) -> tuple[float | None, float | None]:
    if METRICS[metric].bound == "min":
        return _number(value, place, most=1), None
    if METRICS[metric].bound == "max":
        return None, _number(value, place)
    ends = [_number(end, place) for end in value] if isinstance(value, list) else []
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"{place} must be a range such as [0.8, 1.2], got {value!r}")
    return ends[0], ends[1]


def _drop(value: object, place: str) -> float:
    return _number(value, place, most=1)


def _number(value: object, place: str, most: float = _LARGEST) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= most:
        return float(value)
    span = "of 0 or more" if most == _LARGEST else f"from 0 to {most:g}"
    raise InputError(f"{place} must be a number {span}, got {value!r}")
