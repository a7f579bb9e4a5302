"""The votes that a forest casts on a part of a radiograph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from atlasseg.ceph.engine.channels import MARGIN, integrals
from atlasseg.ceph.engine.forest import Forest
from atlasseg.ceph.engine.pose import Points, Pose, as_pairs, as_points
from atlasseg.ceph.engine.pyramid import Pyramid
from atlasseg.imaging.arrays import Floats

# In square pixels: a leaf that scatters by this much has a quarter of a vote.
_SURE_VARIANCE = 4.0
_BLUR = 1.5
_SHIFTS = 5


@dataclass(frozen=True, eq=False)
class Votes:
    """In the pixels of `frame`. `pull` is how far the forest puts the landmark from its origin."""

    frame: Pose
    points: Points
    weights: Floats
    pull: float

    @cached_property
    def histogram(self) -> tuple[Points, Floats]:
        """The place of each pixel of the frame, and the smoothed weight of the votes there."""
        pairs = np.rint(as_pairs(self.points)).astype(np.intp)
        first = pairs.min(axis=0)
        width, height = pairs.max(axis=0) - first + 1
        counts = np.bincount((pairs - first) @ [1, width], self.weights, width * height)
        image = counts.reshape(height, width).astype(float)
        smooth = ndimage.gaussian_filter(image, _BLUR, mode="constant")
        places = np.add.outer(1j * np.arange(height), np.arange(width)) + complex(*first)
        return places.ravel(), smooth.ravel()

    def best_near(self, point: complex, radius: float) -> complex:
        """The image point with most votes within `radius` frame pixels; if it has none, `point`."""
        places, weights = self.histogram
        allowed = np.where(np.abs(places - self.frame.to_frame(point)) <= radius, weights, 0)
        return complex(self.frame.to_image(places[allowed.argmax()])) if allowed.any() else point

    def mode_near(self, point: complex, sigma: float) -> complex:
        """By mean shift, to a fraction of a pixel."""
        centre = complex(self.frame.to_frame(point))
        for _ in range(_SHIFTS):
            near = self.weights * np.exp(np.abs(self.points - centre) ** 2 / (-2 * sigma**2))
            centre += near @ (self.points - centre) / max(near.sum(), 1e-20)
        return complex(self.frame.to_image(centre))

    def share_near(self, point: complex, radius: float) -> float:
        """Of all the votes, each counted alike."""
        return float(np.mean(np.abs(self.points - self.frame.to_frame(point)) <= radius))


def cast(forest: Forest, pyramid: Pyramid, frame: Pose, half: tuple[int, int], step: int) -> Votes:
    """From every `step`th pixel within half a width and half a height of the frame's origin."""
    axes = (step * np.arange(-(each // step), each // step + 1) for each in half)
    places = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    centre = np.add(half, forest.reach + MARGIN)
    shifts, variances = forest.predict(integrals(pyramid.cut(frame, *centre)), places + centre)
    weights = (_SURE_VARIANCE / (variances + _SURE_VARIANCE)) ** 2
    pull = float(abs(shifts[:, len(places) // 2].mean()))
    points = np.add(shifts, as_points(places), dtype=np.complex64)
    return Votes(frame, points.ravel(), weights.ravel(), pull)
