"""Measures the signs of a draft, from which its Dice is estimated."""

from collections.abc import Sequence

import numpy as np

from atlasseg.contouring.learning.estimate import Signs
from atlasseg.contouring.organs.drafting import Draft
from atlasseg.contouring.verdicts.evidence import overlaps
from atlasseg.imaging.volumes import Image, Mask

_BEST_ATLASES = 3


def signs_of(draft: Draft, chances: Sequence[Image]) -> Signs:
    """With each corrector's chances alone, as in a trial: their mean would seem less certain."""
    support = draft.fusion.support
    each = [_signs(draft, draft.corrected([chance]), chance) for chance in chances]
    return Signs(*np.mean(each or [_signs(draft, support, support)], axis=0).tolist())


def _signs(draft: Draft, support: Image, chance: Image) -> Signs:
    inside = support.voxels >= 0.5
    if not inside.any():
        return Signs(0.0, 0.0)
    expected_dice = 2 * chance.voxels[inside].sum() / (inside.sum() + chance.voxels.sum())
    best = np.sort(overlaps(draft.labels, Mask(support.grid, inside)))[-_BEST_ATLASES:]
    return Signs(float(expected_dice), float(best.mean()))
