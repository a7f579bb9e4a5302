"""The EM of STAPLE and STEPS (Warfield et al., 2004; Cardoso et al., 2013), for one organ.

It estimates each atlas's sensitivity and specificity together with the truth, judging an atlas only
where it is among those fused. Sums are in double precision, and products are sums of logarithms.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from atlasseg.fusion.labels import ABSTAIN, FULL, RankedLabels
from atlasseg.imaging.arrays import Floats

_FIRST_PERFORMANCE = 0.95
_PSEUDOCOUNT = 1e-4
_MAX_PASSES = 16
_MIN_PASSES = 3
_TOLERANCE = 0.01

# How much each possible share says "background" and "organ". An abstention says neither.
_SAYS = np.stack([1 - np.arange(ABSTAIN + 1) / FULL, np.arange(ABSTAIN + 1) / FULL], axis=1)
_SAYS[ABSTAIN] = 0


@dataclass(frozen=True, eq=False)
class Estimate:
    """The log odds of organ at each voxel, and whether the EM settled within its passes."""

    log_odds: Floats
    converged: bool


def estimate(labels: RankedLabels, prior: Callable[[Floats | None], Floats | float]) -> Estimate:
    """The odds of organ at each voxel. `prior` gives log odds from the last pass's chances."""
    count = int(labels.atlases.max()) + 1
    # One index into a table of (atlas, share) serves both steps.
    codes = labels.atlases.astype(np.int32) * len(_SAYS) + labels.shares
    ranks, size = list(zip(codes, labels.weights, strict=True)), count * len(_SAYS)
    first = np.where(np.eye(2), _FIRST_PERFORMANCE, 1 - _FIRST_PERFORMANCE)
    confusion = np.tile(first, (count, 1, 1))
    seen = sum(np.bincount(code, weight, size) for code, weight in ranks)
    chance: Floats | None = None
    performance = 0.0
    for passes in range(1, _MAX_PASSES + 1):
        evidence = (np.log(confusion[:, 1] / confusion[:, 0]) @ _SAYS.T).ravel()
        log_odds = np.asarray(
            sum(weight * evidence[code] for code, weight in ranks) + prior(chance)
        )
        chance = np.asarray(expit(log_odds))
        organ = sum(np.bincount(code, weight * chance, size) for code, weight in ranks)
        tally = np.stack([np.maximum(seen - organ, 0), organ]).reshape(2, count, -1) @ _SAYS
        confusion = tally.swapaxes(0, 1) + _PSEUDOCOUNT
        confusion /= confusion.sum(axis=2, keepdims=True)
        previous, performance = performance, float(np.trace(confusion, axis1=1, axis2=2).mean())
        if passes >= _MIN_PASSES and abs(performance - previous) <= _TOLERANCE * previous:
            return Estimate(log_odds, converged=True)
    return Estimate(log_odds, converged=False)
