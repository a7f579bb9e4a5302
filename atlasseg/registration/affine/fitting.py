"""Fits a rigid or affine matrix to pairs of points, half of which may be wrong."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import apply_affine
from atlasseg.runtime.errors import RegistrationError

Fit: TypeAlias = Callable[[Floats, Floats], Floats]

_MIN_PAIRS = 16
_MAX_ROUNDS = 10
# Along a direction in which the points spread no further than this, the fit stays near rigid.
# A thin scan would otherwise get any scale at all across its slices.
_RIGID_PULL_MM = 8.0


def fit_rigid(source: Floats, destination: Floats) -> Floats:
    """The rotation and translation with the least squared error."""
    centre, aim = source.mean(axis=0), destination.mean(axis=0)
    return _about(nearest_rotation((destination - aim).T @ (source - centre)), centre, aim)


def fit_affine(source: Floats, destination: Floats) -> Floats:
    """The affine matrix with the least squared error, pulled slightly towards the rigid one."""
    centre, aim = source.mean(axis=0), destination.mean(axis=0)
    cross = (destination - aim).T @ (source - centre)
    pull = len(source) * _RIGID_PULL_MM**2
    scatter = (source - centre).T @ (source - centre) + pull * np.eye(3)
    return _about((cross + pull * nearest_rotation(cross)) @ np.linalg.inv(scatter), centre, aim)


def fit_trimmed(source: Floats, destination: Floats, fit: Fit) -> Floats:
    """Least trimmed squares: refit on the better half of the pairs until that stops helping."""
    if len(source) < _MIN_PAIRS:
        raise RegistrationError("the two scans have too little anatomy in common")
    matrix, error = fit(source, destination), np.inf
    for _ in range(_MAX_ROUNDS):
        squares = np.square(apply_affine(matrix, source) - destination).sum(axis=1)
        kept = np.argpartition(squares, len(squares) // 2)[: len(squares) // 2]
        previous, error = error, squares[kept].sum()
        if error >= 0.98 * previous:
            break
        matrix = fit(source[kept], destination[kept])
    return matrix


def nearest_rotation(linear: Floats) -> Floats:
    """The rotation closest to a 3×3 matrix; never a reflection."""
    left, _, right = np.linalg.svd(linear)
    left[:, 2] *= np.sign(np.linalg.det(left @ right))
    return np.asarray(left @ right)


def _about(linear: Floats, centre: Floats, aim: Floats) -> Floats:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, aim - linear @ centre
    return matrix
