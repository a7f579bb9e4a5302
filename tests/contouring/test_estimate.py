"""The estimate of Dice and the choice of a corrector, on made-up trials whose law is known."""

import numpy as np
import pytest

from atlasseg.contouring.learning.estimate import Signs, Trial, calibrate
from atlasseg.contouring.learning.knowledge import Advice, Fold, Knowledge, winning_kinds

# Each kind's volume, and what its usual Dice lacks of 1.01.
KINDS = {"Parotid": (25.0, 0.16), "Brainstem": (25.0, 0.12), "OpticNrv": (0.6, 0.26)}


def trials(seed, patients, gain=0.0):
    """What the Dice lacks goes with certainty to the power 0.8, and not with likeness."""
    random, made = np.random.default_rng(seed), []
    for n in range(patients):
        for kind, (volume_cc, lack) in KINDS.items():
            doubt, other, luck = random.normal(0, [0.3, 0.3, 0.1])
            dice = 1.01 - lack * np.exp(0.8 * doubt + luck)
            signs = Signs(*(1.01 - lack / 2 * np.exp([doubt, other])))
            made.append(Trial((f"p{n}",), kind, True, 3, volume_cc, dice, dice + gain, signs, 11))
    return made


def test_a_seventh_of_new_contours_are_flagged_among_the_large_and_among_the_small():
    calibrations = {kind: calibrate(kind, trials(0, 600), ()) for kind in KINDS}
    for kinds in ("Parotid", "Brainstem"), ("OpticNrv",):
        found = [calibrations[t.kind].estimate(t.signs) for t in trials(1, 2000) if t.kind in kinds]
        assert np.mean([each.dice < each.limit for each in found]) == pytest.approx(0.15, abs=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_on_new_patients_the_range_holds_eight_in_ten_and_the_worst_are_flagged(kind):
    calibration = calibrate(kind, trials(0, 600), ())
    new = [trial for trial in trials(1, 4000) if trial.kind == kind]
    found, dice = [calibration.estimate(t.signs) for t in new], np.array([t.dice for t in new])
    flagged = np.array([each.dice < each.limit for each in found])
    assert calibration.slopes == pytest.approx([0.8, 0.1], abs=0.05)
    assert found[0].usual == pytest.approx(1.01 - KINDS[kind][1], abs=0.015)
    held = [each.low <= true <= each.high for each, true in zip(found, dice, strict=True)]
    assert np.mean(held) == pytest.approx(0.8, abs=0.07)
    # No rule can do better than one that knows the law, and flags as many.
    by_the_law = np.argsort(np.argsort([t.signs.certainty for t in new])) < flagged.sum()
    worst = dice < np.quantile(dice, 0.1)
    assert flagged[worst].mean() == pytest.approx(by_the_law[worst].mean(), abs=0.05)


def test_a_contour_far_worse_than_any_trial_is_flagged_even_if_the_trials_tell_nothing():
    alike = [Trial((f"p{n}",), "Eye", True, 3, 8, 0.9, 0.9, Signs(0.9, 0.9), 11) for n in range(12)]
    usual, bad = map(calibrate("Eye", alike, ()).estimate, (Signs(0.9, 0.9), Signs(0.0, 0.0)))
    assert usual.limit < usual.dice == 0.9
    assert 0 <= bad.dice < 0.5


def test_the_estimate_is_of_the_contour_that_is_given():
    plain, better = (calibrate("Parotid", trials(0, 20, 0.05), won) for won in ((), ["Parotid"]))
    signs = Signs(0.93, 0.93)
    assert better.estimate(signs).dice - plain.estimate(signs).dice == pytest.approx(0.05, abs=0.01)


def test_there_is_no_estimate_from_three_patients_or_from_another_resolution():
    assert calibrate("Parotid", trials(0, 3), ()) is None
    assert Advice([], trials(0, 20)).calibration("Parotid", 3, is_sharp=True)
    assert Advice([], trials(0, 20)).calibration("Parotid", 3, is_sharp=False) is None
    assert Advice([], trials(0, 20)).calibration("Parotid", 5, is_sharp=True) is None


@pytest.mark.parametrize(
    ("gains", "wins"),
    [
        ([0.01] * 6, True),
        ([0.01] * 5, False),
        ([0.3] + [-0.01] * 9, False),
        ([-0.3] + [0.01] * 9, False),
    ],
)
def test_a_corrector_must_win_on_average_and_in_most_of_six_patients_or_more(gains, wins):
    made = [
        Trial((f"p{n}",), "Eye", True, 3, 8, 0.6, 0.6 + gain, Signs(1, 1), 11)
        for n, gain in enumerate(gains)
    ]
    assert winning_kinds(made) == ({"Eye"} if wins else set())


def test_a_patient_of_the_library_gets_only_what_never_saw_them():
    folds = Fold(frozenset({"p0", "p2"}), "first"), Fold(frozenset({"p1", "p3"}), "second")
    knowledge = Knowledge(frozenset({"p0", "p1", "p2", "p3"}), folds, tuple(trials(0, 4)))
    assert knowledge.advice([]).correctors == ["first", "second"]
    assert knowledge.advice(["not learned from"]).correctors == ["first", "second"]
    assert knowledge.advice(["p1"]).correctors == ["second"]
    assert {trial.patient[0] for trial in knowledge.advice(["p1"]).trials} == {"p0", "p2", "p3"}
    assert knowledge.advice(["p0", "p1"]).correctors == []
