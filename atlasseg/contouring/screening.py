"""Which registered atlases are fit to vote."""

from collections.abc import Mapping

import numpy as np

_MAX_BELOW_MEDIAN = 0.15
# When nearly all atlases fail, the few that pass have most likely been lucky.
_MIN_SHARE_USED = 0.2


def enough_matched(used: int, tried: int) -> bool:
    return used >= max(1.0, _MIN_SHARE_USED * tried)


def poor_matches(similarities: Mapping[str, float], least: float) -> dict[str, str]:
    """The atlases to drop, each with its reason."""
    plausible = [value for value in similarities.values() if value >= least]
    typical = float(np.median(plausible)) if plausible else 0.0
    limit = max(least, typical - _MAX_BELOW_MEDIAN)
    return {
        name: f"it matches the scan poorly (similarity {value:.2f}, under {limit:.2f})"
        for name, value in similarities.items()
        if not value >= limit
    }
