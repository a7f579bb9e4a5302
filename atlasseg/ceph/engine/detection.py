"""Finds the skull's place, size, lean and facing by trying them all."""

from itertools import product

import numpy as np

from atlasseg.ceph.engine.forest import Forest
from atlasseg.ceph.engine.pose import Pose
from atlasseg.ceph.engine.pyramid import Pyramid
from atlasseg.ceph.engine.votes import cast

# The skull's share of the image, against the share that it had in training: 0.4 to 1.7 times.
_SIZES = 1.2 ** np.arange(-5, 4)
_LEANS = np.exp(1j * np.radians([0, -14, 14]))
_STEP = 3


def detect(forest: Forest, frame: int, share: float, pyramid: Pyramid) -> list[Pose]:
    """The best pose at each size, lean and facing; the likeliest first."""
    found = []
    for size, lean, mirrored in product(share * pyramid.side * _SIZES, _LEANS, (False, True)):
        pose = Pose(size * lean, pyramid.middle, mirrored)
        # The middle of a skull that shows whole is some way from the image's edge.
        half = pyramid.size / 2 * frame / size - frame * (1 + 1j) / 6
        reach = max(round(half.real), _STEP), max(round(half.imag), _STEP)
        votes = cast(forest, pyramid, pose.scaled(1 / frame), reach, _STEP)
        places, weights = votes.histogram
        middle = complex(votes.frame.to_image(places[weights.argmax()]))
        found.append((weights.max(), pose.at(middle)))
    return [pose for _, pose in sorted(found, key=lambda each: -each[0])]
