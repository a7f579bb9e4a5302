"""Estimates a contour's Dice from its signs, by what they meant for the library's own patients.

The regression is on the logarithm of what a Dice lacks of 1. On that scale a sign means about the
same for every organ, so all organs share the slopes, and each kind has only its own usual level.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from atlasseg.contouring.results import DiceEstimate
from atlasseg.imaging.arrays import Floats

SMALL_CC = 2.5
MIN_PATIENTS_TO_ESTIMATE = 4
_RANGE = (0.1, 0.9)
_FLAGGED_SHARE = 0.15
_MIN_PEERS = 20
# However alike a library's patients are, so small a loss is no cause for doubt.
_MIN_SHORTFALL = 0.005
# Where the trials say little, a worse sign still means a somewhat worse contour.
_PRIOR_SLOPE, _PRIOR_WEIGHT, _MIN_SLOPE = 0.4, 0.5, 0.1
_ABOVE_PERFECT = 1.01


class Signs(NamedTuple):
    """What can be measured of a contour without its reference. Both are a kind of Dice.

    `certainty` is the Dice that the corrector, or else the fusion, expects by its own chances.
    `likeness` is the Dice with the three atlases whose contours fit it best. This is reverse
    classification: a good contour is like some atlas's, though not like all.
    """

    certainty: float
    likeness: float


@dataclass(frozen=True)
class Trial:
    """One contour of the library, drawn from other patients by a corrector that never saw it.

    `patient` has the names of its atlases. With no corrector, the two Dice are the same.
    """

    patient: tuple[str, ...]
    kind: str
    is_sharp: bool
    slice_mm: float
    volume_cc: float
    dice: float
    corrected_dice: float
    signs: Signs
    lender_count: int


@dataclass(frozen=True, eq=False)
class Calibration:
    """For one kind of organ. `limit` is the estimate under which a contour is flagged.

    Its trials were mostly drawn from `lender_count` atlases.
    """

    lender_count: int
    usual_signs: Floats
    usual_lack: float
    slopes: Floats
    scatter: Floats
    limit: float

    def estimate(self, signs: Signs) -> DiceEstimate:
        """With the range that held eight in ten of the library's own contours."""
        lack = self.usual_lack + float((_lack(signs) - self.usual_signs) @ self.slopes)
        high, low = _dice(lack + self.scatter).round(3)
        dice, usual = _dice([lack, self.usual_lack]).round(3)
        return DiceEstimate(dice=dice, low=low, high=high, usual=usual, limit=round(self.limit, 3))


def calibrate(kind: str, trials: Sequence[Trial], corrected: Collection[str]) -> Calibration | None:
    """None if too few patients have the organ. The `corrected` kinds have the corrector."""
    kinds = np.array([trial.kind for trial in trials])
    if len({trial.patient for trial in trials if trial.kind == kind}) < MIN_PATIENTS_TO_ESTIMATE:
        return None
    signs = _lack([trial.signs for trial in trials])
    lacks = _lack([each.corrected_dice if each.kind in corrected else each.dice for each in trials])
    # Row n averages over the trials of the same kind as trial n.
    alike = kinds[:, None] == kinds
    means = alike / alike.sum(axis=1, keepdims=True)
    usual_signs, usual_lacks = means @ signs, means @ lacks
    slopes = _slopes(signs - usual_signs, lacks - usual_lacks)
    fitted = usual_lacks + (signs - usual_signs) @ slopes
    own = int(np.argmax(kinds == kind))
    is_small = means @ [trial.volume_cc for trial in trials] < SMALL_CC
    # Small organs vary so much more that they would take all of the flags.
    peers = is_small == is_small[own]
    if peers.sum() < _MIN_PEERS:
        peers[:] = True
    shortfall = np.quantile((_dice(usual_lacks) - _dice(fitted))[peers], 1 - _FLAGGED_SHARE)
    return Calibration(
        median_high(trial.lender_count for trial in trials if trial.kind == kind),
        usual_signs[own],
        float(usual_lacks[own]),
        slopes,
        scatter=np.quantile((lacks - fitted)[peers], _RANGE),
        limit=float(_dice(usual_lacks[own]) - max(float(shortfall), _MIN_SHORTFALL)),
    )


def _slopes(signs: Floats, lacks: Floats) -> Floats:
    """Least squares, drawn towards the prior."""
    normal = signs.T @ signs + _PRIOR_WEIGHT * np.eye(signs.shape[1])
    fitted = np.linalg.solve(normal, signs.T @ lacks + _PRIOR_WEIGHT * _PRIOR_SLOPE)
    return np.asarray(np.maximum(fitted, _MIN_SLOPE))


def _lack(dice: ArrayLike) -> Floats:
    return np.asarray(np.log(_ABOVE_PERFECT - np.asarray(dice)))


def _dice(lack: ArrayLike) -> Floats:
    return np.asarray(np.clip(_ABOVE_PERFECT - np.exp(lack), 0, 1))
