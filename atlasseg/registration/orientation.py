"""Notices a scan whose file gives it the wrong orientation, such as one stored upside down.

Left and right cannot be told apart this way, since a mirrored head is still a head.
"""

from dataclasses import replace
from itertools import permutations, product
from typing import TypeVar

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import Volume
from atlasseg.registration.affine.start import best_shift, pattern_on_world
from atlasseg.registration.prepare import at_level
from atlasseg.registration.register import FAILURES, register
from atlasseg.registration.settings import RegistrationSettings

_V = TypeVar("_V", bound=Volume)

# The coarse search tries no nods, so the right way round may lose to the stored one by a little.
_WORTH_TRYING = 0.9
# Past this lead, the stored way's similarity is that of a scrap of overlap, and proves nothing.
_FAR_AHEAD = 1.5
_CLEAR_GAIN = 0.02
_VOXEL_MM = 14.0
# Each order of the axes, with the second and third either way. The first is the stored one.
_TURNS = [
    np.diag([1.0, front, top, 1.0])[:, [*order, 3]]
    for order, front, top in product(permutations(range(3)), (1, -1), (1, -1))
]
_WORDS = {
    (1, -1): "upside down (head and feet exchanged)",
    (-1, 1): "back to front (as when prone is taken for supine)",
    (-1, -1): "upside down and back to front",
}


def wrong_orientation(
    target: WorkingScan, atlas: WorkingScan, settings: RegistrationSettings, similarity: float
) -> str:
    """How the two lie to each other, if they match better turned; otherwise empty.

    `similarity` is what their registration reached as they are stored.
    """
    fixed, moving = (at_level(pattern_on_world(s.windowed), _VOXEL_MM) for s in (target, atlas))
    stored, *others = (best_shift(_turned(fixed, turn), moving)[0] for turn in _TURNS)
    if max(others) < _WORTH_TRYING * stored:
        return ""
    turn = _TURNS[1 + int(np.argmax(others))]
    try:
        reached = register(_scan_turned(target, turn), atlas, settings).similarity
    except FAILURES:
        return ""
    is_better = reached > similarity + _CLEAR_GAIN or max(others) > _FAR_AHEAD * stored
    if not (is_better and reached >= settings.min_similarity):
        return ""
    return _WORDS.get((turn[1, 1], turn[2, 2]), "on its side or on end (two axes exchanged)")


def _turned(volume: _V, turn: Floats) -> _V:
    return replace(volume, grid=Grid(volume.grid.shape, turn @ volume.grid.affine)).reoriented()


def _scan_turned(scan: WorkingScan, turn: Floats) -> WorkingScan:
    """As far as registration reads it."""
    return replace(scan, body=_turned(scan.body, turn), windowed=_turned(scan.windowed, turn))
