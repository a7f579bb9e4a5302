"""Limited-memory BFGS in single precision, with a fixed budget of evaluations."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.runtime.jit import kernel

# Gives its value and its gradient at a point.
Cost: TypeAlias = Callable[[Floats], tuple[float, Floats]]

_MEMORY = 6


def minimise(
    objective: Cost,
    start: Floats,
    evaluations: int,
    max_move: float,
    least_gain: float = 0.0,
) -> Floats:
    """The best point found. No coordinate moves further than `max_move` in one step.

    It stops early once two steps together have lowered the value by less than `least_gain`.
    """
    point, (value, gradient) = start, objective(start)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
    scale = max_move / 2 / max(float(np.abs(gradient).max()), 1e-20)
    step, gains = -scale * gradient, [np.inf, np.inf]
    for _ in range(evaluations):
        step *= min(1.0, max_move / max(float(np.abs(step).max()), 1e-20))
        trial = point + step
        trial_value, trial_gradient = objective(trial)
        if not trial_value < value:
            step *= 0.3
            continue
        gains.append(value - trial_value)
        if sum(gains[-2:]) < least_gain:
            return trial
        change = trial_gradient - gradient
        curvature = float(np.vdot(step, change))
        if curvature > 0:
            history.append((step, change, curvature))
            scale = curvature / float(np.vdot(change, change))
        point, value, gradient = trial, trial_value, trial_gradient
        step = _direction(gradient, history, scale)
    return point


def _direction(
    gradient: Floats,
    history: Sequence[tuple[Floats, Floats, float]],
    scale: float,
) -> Floats:
    """Nocedal's two-loop recursion."""
    direction, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(float(np.vdot(step, direction)) / curvature)
        _add(direction.reshape(-1), np.float32(-shares[-1]), change.reshape(-1))
    direction *= scale
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        factor = share - float(np.vdot(change, direction)) / curvature
        _add(direction.reshape(-1), np.float32(factor), step.reshape(-1))
    return direction


@kernel
def _add(total: Floats, factor: np.float32, values: Floats) -> None:
    for i in range(total.size):
        total[i] += factor * values[i]
