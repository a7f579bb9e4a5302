import math

import numpy as np
import pytest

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


def test_the_one_sided_bound():
    assert lower_bound(20, 20) == pytest.approx(0.05 ** (1 / 20))
    assert lower_bound(1, 20) == pytest.approx(1 - 0.95 ** (1 / 20))
    assert lower_bound(0, 20) == 0
