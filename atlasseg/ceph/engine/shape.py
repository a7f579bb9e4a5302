"""The statistical shape model: a mean, and the ways in which skulls differ from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from atlasseg.ceph.engine.pose import Points, Pose, as_pairs, as_points
from atlasseg.imaging.arrays import Floats

_ALIGNMENT_ROUNDS = 4
_VARIANCE_KEPT = 0.98
_PLAUSIBLE_SHARE = 0.98
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """`mean` is centred and one unit across. `covariance` is of the aligned (x, y, x, y, …)."""

    mean: Points
    covariance: Floats

    @classmethod
    def learned(cls, tracings: Sequence[Points]) -> "ShapeModel":
        """By Procrustes analysis. The mean faces and leans as most of the tracings do."""
        mean = _unit(tracings[0])
        for _ in range(_ALIGNMENT_ROUNDS):
            poses = [pose_of(mean, each) for each in tracings]
            aligned = [pose.to_frame(each) for pose, each in zip(poses, tracings, strict=True)]
            mirrored = 2 * sum(pose.mirrored for pose in poses) > len(poses)
            lean = sum(pose.turn / abs(pose.turn) for pose in poses if pose.mirrored == mirrored)
            mean = _unit(Pose(lean, 0, mirrored).to_image(np.mean(aligned, axis=0)))
        offsets = np.array([pose_of(mean, each).to_frame(each) - mean for each in tracings])
        flat = as_pairs(offsets).reshape(len(tracings), -1)
        return cls(mean, flat.T @ flat / len(flat))

    @cached_property
    def modes(self) -> Floats:
        """The main modes as rows, each one standard deviation long."""
        variances, vectors = np.linalg.eigh(self.covariance)
        smaller = np.cumsum(variances)
        kept = smaller > max((1 - _VARIANCE_KEPT) * smaller[-1], _ROUNDING)
        return np.asarray((vectors[:, kept] * np.sqrt(variances[kept])).T)

    def nearest(self, points: Points) -> Points:
        """The model's shape nearest to the points, among the 98% that are most usual."""
        pose, modes = Pose.fitted(self.mean, points), self.modes
        offsets = as_pairs(pose.to_frame(points) - self.mean).ravel()
        weights = modes @ offsets / (modes**2).sum(axis=1)
        limit = chdtri(max(len(modes), 1), 1 - _PLAUSIBLE_SHARE)
        weights /= max(1, np.sqrt(weights @ weights / limit))
        return pose.to_image(self.mean + as_points((weights @ modes).reshape(-1, 2)))


def pose_of(mean: Points, points: Points) -> Pose:
    """Mirrored only if that fits clearly better, as points on a line fit either way."""
    plain, mirrored = (Pose.fitted(mean, points, mirrored=each) for each in (False, True))
    misfits = [np.linalg.norm(pose.to_image(mean) - points) for pose in (plain, mirrored)]
    return mirrored if misfits[1] < misfits[0] / 2 - 1e-6 else plain


def span(points: Points) -> float:
    """The larger of their width and their height."""
    return float(np.ptp(as_pairs(points), axis=0).max())


def _unit(points: Points) -> Points:
    return np.asarray((points - points.mean()) / span(points))
