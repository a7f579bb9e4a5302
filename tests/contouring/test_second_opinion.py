"""What `check` says of a contour that differs from ours, and the limits behind it."""

from functools import partial

import numpy as np
import pytest
from support import phantom

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.contouring.verdicts.judge import Contoured, verdict
from atlasseg.contouring.verdicts.limits import Limits, fit, limit_for
from atlasseg.contouring.verdicts.second_opinion import second_opinion
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.differences import Differences


def reasons_against(name, change, own=None):
    """For a contour that differs from ours by this change of its voxels alone."""
    organ, mask = standard_dictionary()[name], phantom(100).masks[name]
    mask = Mask(mask.grid.padded(8), np.pad(mask.voxels, 8))
    ours = Contoured(organ, verdict(organ, mask, [], atlas_count=9), mask.trimmed())
    drawn = Mask(mask.grid, change(mask.voxels.copy())).trimmed()
    opinion = second_opinion(drawn, ours, [], limit_for(organ, own or {}), mask)
    return "; ".join(opinion.result.reasons)


@pytest.mark.parametrize("organ", ["Parotid_L", "Brainstem"])
@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ((0, 0, 3), "too high: it fits the automatic contour better 9 mm lower"),
        ((0, 0, -3), "too low: it fits the automatic contour better 9 mm higher"),
        ((0, 2, 3), "too high"),
        ((2, 0, -3), "too low"),
    ],
)
def test_a_shift_out_of_the_slices_is_caught(organ, steps, words):
    assert words in reasons_against(organ, lambda voxels: np.roll(voxels, steps, (0, 1, 2)))


def test_an_oblique_shift_does_not_slip_between_the_two_limits():
    own = {"Parotid_L": Differences(0.9, 5.5, 1, 1, 3.0, 20, 20)}
    found = [
        bool(reasons_against("Parotid_L", partial(np.roll, shift=steps, axis=(0, 1, 2)), own))
        for steps in [(0, 2, 0), (0, 0, -1), (0, 2, -1)]
    ]
    assert found == [False, False, True]


def test_one_slice_up_is_no_finding():
    assert not reasons_against("Parotid_L", lambda voxels: np.roll(voxels, 1, 2))


@pytest.mark.parametrize(
    ("organ", "step", "reasons"),
    [
        ("Parotid_L", 1, "its top runs on 15 mm beyond ours"),
        ("Parotid_L", -1, "its bottom runs on 15 mm beyond ours"),
        ("SpinalCord", 1, "its top runs on 15 mm beyond ours"),
        ("SpinalCord", -1, ""),
    ],
)
def test_only_a_tubes_bottom_may_run_on(organ, step, reasons):
    def run_on(voxels):
        last = np.flatnonzero(voxels.any(axis=(0, 1)))[::step][-1]
        voxels[..., last + step * np.arange(1, 6)] = voxels[..., last, None]
        return voxels

    assert reasons_against(organ, run_on) == reasons


def test_a_larynx_may_have_its_epiglottis():
    larynx, parotid = (limit_for(standard_dictionary()[n], {}) for n in ("Larynx", "Parotid_L"))
    assert parotid.extra_top_mm < 18 < larynx.extra_top_mm


def test_limits_that_say_nothing_of_height_leave_it_to_the_built_in_ones():
    stored = {"mismatch": 0.9, "axial_shift_mm": 7, "missed_top_share": 1, "missed_bottom_share": 1}
    own = Limits.model_validate({"pipelines": {"fast": {"Parotid_L": stored}}}).pipelines["fast"]
    assert not reasons_against("Parotid_L", lambda voxels: np.roll(voxels, 1, 2), own)
    assert "too high" in reasons_against("Parotid_L", lambda voxels: np.roll(voxels, 3, 2), own)


@pytest.mark.parametrize(
    ("kept", "words"), [(0.7, None), (0.2, "bottom may be missing"), (1, "mm off")]
)
def test_a_cord_may_stop_early_but_not_be_a_stump_or_stray(kept, words):
    cord, organ = phantom(100).masks["SpinalCord"].trimmed(), standard_dictionary()["SpinalCord"]
    drawn = Mask(cord.grid.padded(6), np.pad(cord.voxels, 6))
    drawn.voxels[..., : 6 + round((1 - kept) * cord.grid.shape[2])] = False
    if kept == 1:
        drawn.voxels[..., 20:30] = np.roll(drawn.voxels[..., 20:30], 4, axis=0)
    ours = Contoured(organ, verdict(organ, cord, [], atlas_count=9), cord)
    opinion = second_opinion(drawn.trimmed(), ours, [], limit_for(organ, {}), cord)
    assert any(words in r for r in opinion.result.reasons) if words else not opinion.result.reasons


def test_a_few_bad_contours_do_not_loosen_fitted_limits():
    random = np.random.default_rng(0)
    usual = [Differences(m, 2, 0, 0) for m in random.normal(0.3, 0.04, 200)]
    limit = fit(usual).mismatch
    assert 0.36 < limit < 0.45
    assert fit([*usual, *[Differences(1, 50, 1, 1)] * 6]).mismatch == pytest.approx(limit, abs=0.02)
