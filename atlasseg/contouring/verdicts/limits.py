"""How far a clinician's contour may differ from ours before a second look is worth it."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from atlasseg.anatomy.organs import Organ
from atlasseg.metrics.differences import Differences

# A limit is this many robust standard deviations above the median, which a few bad contours in the
# library cannot move, and is never tighter than the floor.
_SPREADS = 3.0
_FLOOR = Differences(0.35, 4.0, 0.1, 0.15, 3.5, 13.0, 13.0)
_CEILING = Differences(0.9, 7.0, 0.3, 0.5, 7.0, 14.0, 14.0)
# Where a tube stops is a matter of choice, until little of it is left.
_TUBE_BOTTOM_SHARE = 0.6
# Clinicians draw the larynx with or without the epiglottis.
_LARYNX_TOP_MM = 20.0

# Fitted on half of OpenKBP. Other organs, most of them small, get the last.
_BUILT_IN = {
    "Brainstem": Differences(0.35, 4.0, 0.121, 0.15, 3.673, 13.0, 13.0),
    "SpinalCord": Differences(0.35, 4.0, 0.1, 0.5, 3.5, 13.0, 13.0),
    "Bone_Mandible": Differences(0.35, 4.0, 0.1, 0.15, 3.5, 13.0, 13.0),
    "Esophagus": Differences(0.713, 7.0, 0.191, 0.5, 7.0, 14.0, 13.0),
    "Parotid_L": Differences(0.443, 6.543, 0.1, 0.15, 3.5, 13.0, 14.0),
    "Parotid_R": Differences(0.467, 6.06, 0.1, 0.15, 3.5, 14.0, 13.0),
    "Larynx": Differences(0.469, 4.0, 0.3, 0.222, 7.0, 13.0, 13.0),
}
_ANY_ORGAN = Differences(0.7, 6.0, 0.3, 0.4, 5.0, 13.0, 13.0)


class Limits(BaseModel):
    """For each recipe and organ with enough cases. `recipes` has the settings under each name."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    pipelines: dict[str, dict[str, Differences]]
    recipes: dict[str, dict[str, Any]] = {}


def limit_for(organ: Organ, own: dict[str, Differences]) -> Differences:
    """The site's `own` limits, and the built-in ones for whatever those lack."""
    built_in = _BUILT_IN.get(organ.name, _ANY_ORGAN)
    limit = own.get(organ.name, built_in)
    limit = replace(
        limit,
        vertical_shift_mm=limit.vertical_shift_mm or built_in.vertical_shift_mm,
        extra_top_mm=limit.extra_top_mm or built_in.extra_top_mm,
        extra_bottom_mm=limit.extra_bottom_mm or built_in.extra_bottom_mm,
    )
    if organ.name == "Larynx":
        limit = replace(limit, extra_top_mm=max(limit.extra_top_mm, _LARYNX_TOP_MM))
    return replace(limit, missed_bottom_share=_TUBE_BOTTOM_SHARE) if organ.tube else limit


def fit(cases: Sequence[Differences]) -> Differences:
    """One organ's limits, from how its clinicians' contours differ from ours."""
    middle, upper = np.quantile([astuple(each) for each in cases], [0.5, 0.84], axis=0)
    limits = np.clip(middle + _SPREADS * (upper - middle), astuple(_FLOOR), astuple(_CEILING))
    return Differences(*(round(float(limit), 3) for limit in limits))
