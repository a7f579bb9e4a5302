"""Summaries and tests of scores, in which a miss is Dice 0 or an infinite distance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_RESAMPLES = 4000
# Ranks only need a miss to be worse than any distance, and equal to another miss.
_MISSED = 1e9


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


def median_of(values: ArrayLike) -> Estimate:
    """With a percentile bootstrap interval. Its ends are real values, and may be infinite."""
    medians = np.median(_resampled(values), axis=1)
    low, high = np.quantile(medians, [0.025, 0.975], method="nearest")
    return Estimate(float(np.median(np.asarray(values))), float(low), float(high))


def _resampled(values: ArrayLike) -> np.ndarray:
    sample = np.asarray(values, dtype=float)
    return np.random.default_rng(0).choice(sample, (_RESAMPLES, len(sample)))


def rank_sum_p(first: ArrayLike, second: ArrayLike) -> float:
    """Wilcoxon's two-sided rank-sum test, which ignores that the scores come in pairs."""
    a, b = np.minimum(first, _MISSED), np.minimum(second, _MISSED)
    return 1.0 if np.ptp(np.append(a, b)) == 0 else float(stats.mannwhitneyu(a, b).pvalue)


def signed_rank_p(first: ArrayLike, second: ArrayLike) -> float:
    """Wilcoxon's two-sided signed-rank test. Equal pairs are dropped."""
    differences = np.minimum(first, _MISSED) - np.minimum(second, _MISSED)
    differences = differences[differences != 0]
    return float(stats.wilcoxon(differences).pvalue) if len(differences) > 1 else 1.0


def lower_bound(successes: int, trials: int) -> float:
    """Clopper and Pearson's one-sided 95% bound on a share."""
    return float(stats.beta.ppf(0.05, successes, trials - successes + 1)) if successes else 0.0


def t_lower_bound(outcomes: ArrayLike) -> float:
    """The one-sided 95% bound on a share from Student's t, as Hoang Duc et al. give it."""
    values = np.asarray(outcomes, dtype=float)
    if len(values) < 2:
        return 0.0
    return max(0.0, float(values.mean() - stats.t.ppf(0.95, len(values) - 1) * stats.sem(values)))
