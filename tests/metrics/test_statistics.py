import math
from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from atlasseg.metrics.statistics import lower_bound, mean_of, median_of, rank_sum_p, signed_rank_p


def test_the_bootstrap_interval_is_near_the_normal_one():
    values = np.random.default_rng(0).normal(0.8, 0.1, 200)
    found, half_width = mean_of(values), 1.96 * values.std() / math.sqrt(200)
    assert (found.low, found.high) == pytest.approx(
        values.mean() + np.array([-1, 1]) * half_width, abs=0.002
    )


def test_misses_stay_in_a_median():
    assert median_of([1, 2, math.inf]).value == 2
    assert median_of([1, 2, math.inf]).high == median_of([1, math.inf, math.inf]).value == math.inf


def test_wilcoxons_tests_on_cases_that_can_be_counted_by_hand():
    first = np.array([10.0, 20, 30, 40, 50, 60])
    assert signed_rank_p(first + np.arange(1, 7), first) == pytest.approx(2 / 2**6)
    assert rank_sum_p(first[:3], [40, 50, math.inf]) == pytest.approx(2 / math.comb(6, 3))
    assert signed_rank_p([math.inf, 1], [math.inf, 1]) == rank_sum_p([1, 1], [1, 1]) == 1


def mid_ranks(values):
    return np.array(
        [(values < value).sum() + ((values == value).sum() + 1) / 2 for value in values]
    )


def twice_the_smaller_tail(sums, observed):
    return min(1, 2 * min(np.mean(sums <= observed), np.mean(sums >= observed)))


@pytest.mark.parametrize("seed", range(5))
def test_both_tests_are_exact_with_ties_and_equal_pairs(seed):
    random = np.random.default_rng(seed)
    first, second = random.integers(0, 3, 15), random.integers(0, 4, 15)
    differences = (first - second)[first != second]
    ranks = mid_ranks(np.abs(differences))
    sums = np.array(list(product([0, 1], repeat=len(ranks)))) @ ranks
    expected = twice_the_smaller_tail(sums, ranks[differences > 0].sum())
    assert signed_rank_p(first, second) == pytest.approx(expected)
    ranks = mid_ranks(np.append(first[:9], second[:5]))
    sums = np.sum(list(combinations(ranks, 9)), axis=1)
    expected = twice_the_smaller_tail(sums, ranks[:9].sum())
    assert rank_sum_p(first[:9], second[:5]) == pytest.approx(expected)


def test_both_tests_are_exact_up_to_100_ranks():
    # With every difference of one size, the signed-rank test is the sign test.
    tail = sum(math.comb(100, k) for k in range(31)) / 2**100
    assert signed_rank_p([1] * 70 + [-1] * 30 + [0] * 9, [0] * 109) == pytest.approx(2 * tail)
    apart = rank_sum_p(np.arange(50), np.arange(50, 100))
    assert apart * math.comb(100, 50) == pytest.approx(2)


def test_beyond_100_ranks_both_are_normal_and_corrected_for_ties_and_continuity():
    assert signed_rank_p([1] * 61 + [-1] * 40, [0] * 101) == pytest.approx(
        2 * stats.norm.sf((10.5 * 51 - 0.5) / (51 * math.sqrt(101) / 2))
    )
    first, second = np.arange(60) % 7, np.arange(41) % 5
    assert rank_sum_p(first, second) == pytest.approx(
        stats.mannwhitneyu(first, second, method="asymptotic", use_continuity=True).pvalue
    )
    assert rank_sum_p([1] * 60, [1] * 60) == 1


def test_rounding_error_breaks_no_tie():
    first, second = np.array([3, 1, 8, 9, 6, 7]), np.array([2, 2, 7, 7, 3, 8])
    assert signed_rank_p(first / 10, second / 10) == signed_rank_p(first, second)


def test_the_one_sided_bound():
    assert lower_bound(20, 20) == pytest.approx(0.05 ** (1 / 20))
    assert lower_bound(1, 20) == pytest.approx(1 - 0.95 ** (1 / 20))
    assert lower_bound(0, 20) == 0
