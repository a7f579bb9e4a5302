"""Which registered atlases are fit to vote."""

from collections.abc import Mapping

import numpy as np

# Heads register to heads at 0.45 and more; a pelvis, a chest or an upturned head stays under 0.35.
MIN_SIMILARITY = 0.35
_MIN_SHARE_OF_MEDIAN = 0.7


def poor_matches(similarities: Mapping[str, float]) -> dict[str, str]:
    """The atlases to drop, each with its reason."""
    plausible = [value for value in similarities.values() if value >= MIN_SIMILARITY]
    typical = float(np.median(plausible)) if plausible else 0.0
    limit = max(MIN_SIMILARITY, _MIN_SHARE_OF_MEDIAN * typical)
    return {
        name: f"it matches the scan poorly (similarity {value:.2f}, under {limit:.2f})"
        for name, value in similarities.items()
        if not value >= limit
    }
