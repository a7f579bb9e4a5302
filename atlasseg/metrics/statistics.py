"""Summaries and tests of scores, in which a miss is Dice 0 or an infinite distance."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from atlasseg.imaging.arrays import Floats, Ints

_RESAMPLES = 4000
# Ranks only need a miss to be worse than any distance, and equal to another miss.
_MISSED = 1e9
# Values are tied if they agree to this many decimals, as 0.3 - 0.2 and 0.2 - 0.1 do.
_TIE_DECIMALS = 9
# Wilcoxon's tests are exact for up to this many ranks.
_MAX_EXACT = 100


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float


def mean_of(values: ArrayLike) -> Estimate:
    """With a percentile bootstrap interval."""
    means = _resampled(values).mean(axis=1)
    return Estimate(
        float(np.mean(np.asarray(values))), *map(float, np.quantile(means, [0.025, 0.975]))
    )


def t_mean_of(values: ArrayLike) -> Estimate:
    """With Student's interval, which a few values do not make too narrow. One value has none."""
    sample = np.asarray(values, dtype=float)
    mean, reach = float(sample.mean()), math.inf
    if len(sample) > 1:
        reach = float(stats.t.ppf(0.975, len(sample) - 1) * sample.std(ddof=1)) / len(sample) ** 0.5
    return Estimate(mean, mean - reach, mean + reach)


def median_of(values: ArrayLike) -> Estimate:
    """With a percentile bootstrap interval. Its ends are real values, and may be infinite."""
    medians = np.median(_resampled(values), axis=1)
    low, high = np.quantile(medians, [0.025, 0.975], method="nearest")
    return Estimate(float(np.median(np.asarray(values))), float(low), float(high))


def _resampled(values: ArrayLike) -> np.ndarray:
    sample = np.asarray(values, dtype=float)
    return np.random.default_rng(0).choice(sample, (_RESAMPLES, len(sample)))


def rank_sum_p(first: ArrayLike, second: ArrayLike) -> float:
    """Wilcoxon's two-sided rank-sum test, which ignores that the scores come in pairs.

    Up to 100 values in all it is exact, over every way to deal their mid-ranks into the two groups.
    Beyond that it is the normal approximation, corrected for ties and continuity.
    """
    fewer, more = sorted((_rankable(first), _rankable(second)), key=len)
    ranks = _doubled_ranks(np.append(fewer, more))
    observed = int(ranks[: len(fewer)].sum())
    if len(ranks) <= _MAX_EXACT:
        return _exact_p(_sums_of_size(ranks, len(fewer)), observed)
    variance = len(fewer) * len(more) * float(ranks.var()) / (len(ranks) - 1)
    return _normal_p(observed - len(fewer) * (len(ranks) + 1), variance)


def signed_rank_p(first: ArrayLike, second: ArrayLike) -> float:
    """Wilcoxon's two-sided signed-rank test. Equal pairs are dropped.

    Up to 100 unequal pairs it is exact, over every way to give signs to their mid-ranks. Beyond
    that it is the normal approximation, corrected for ties and continuity.
    """
    differences = np.round(_rankable(first) - _rankable(second), _TIE_DECIMALS)
    differences = differences[differences != 0]
    ranks = _doubled_ranks(np.abs(differences))
    observed = int(ranks[differences > 0].sum())
    if len(ranks) <= _MAX_EXACT:
        return _exact_p(_sums_of_any_size(ranks), observed)
    return _normal_p(observed - float(ranks.sum()) / 2, float((ranks**2).sum()) / 4)


def _rankable(values: ArrayLike) -> Floats:
    return np.asarray(np.minimum(values, _MISSED), dtype=float)


def _doubled_ranks(values: Floats) -> Ints:
    """Tied values share the mean of their ranks, so twice that is a whole number."""
    return (2 * stats.rankdata(np.round(values, _TIE_DECIMALS), method="average")).astype(np.int64)


def _sums_of_any_size(ranks: Ints) -> Floats:
    """For each sum, how many subsets of the ranks have it."""
    ways = np.zeros(ranks.sum() + 1)
    ways[0] = 1
    for rank in ranks:
        ways[rank:] += ways[:-rank].copy()
    return ways


def _sums_of_size(ranks: Ints, size: int) -> Floats:
    """For each sum, how many subsets of `size` ranks have it."""
    ways = np.zeros((size + 1, ranks.sum() + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    return np.asarray(ways[size])


def _exact_p(ways: Floats, observed: int) -> float:
    """Twice the smaller tail."""
    tail = min(ways[: observed + 1].sum(), ways[observed:].sum())
    return min(1.0, float(2 * tail / ways.sum()))


def _normal_p(deviation: float, variance: float) -> float:
    """Of a sum of doubled ranks, for which the continuity correction of half a rank is 1."""
    if abs(deviation) <= 1:
        return 1.0
    return math.erfc((abs(deviation) - 1) / math.sqrt(2 * variance))


def lower_bound(successes: int, trials: int) -> float:
    """Clopper and Pearson's one-sided 95% bound on a share."""
    return float(stats.beta.ppf(0.05, successes, trials - successes + 1)) if successes else 0.0


def t_lower_bound(outcomes: ArrayLike) -> float:
    """The one-sided 95% bound on a share from Student's t, as Hoang Duc et al. give it."""
    values = np.asarray(outcomes, dtype=float)
    if len(values) < 2:
        return 0.0
    return max(0.0, float(values.mean() - stats.t.ppf(0.95, len(values) - 1) * stats.sem(values)))
