"""How far a clinician's contour may differ from ours before a second look is worth it."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from atlasseg.anatomy.organs import Organ
from atlasseg.metrics.differences import Differences
from atlasseg.quality.validation import Scored
from atlasseg.recipe import Recipe

LIMITS = "limits.json"
MIN_CASES = 10
# A limit is this many robust standard deviations above the median, which a few bad contours in the
# library cannot move, and is never tighter than the floor.
_SPREADS = 3.0
_FLOOR = Differences(0.35, 4.0, 0.1, 0.15, 3.5, 10.5, 10.5)
_CEILING = Differences(0.9, 7.0, 0.3, 0.5, 6.0, 13.0, 13.0)
# Where a tube stops is a matter of choice, until little of it is left.
_TUBE_BOTTOM_SHARE = 0.6

# Fitted on half of OpenKBP. Other organs, most of them small, get the last.
_BUILT_IN = {
    "Brainstem": Differences(0.35, 4.0, 0.121, 0.15, 3.5, 10.5, 10.5),
    "SpinalCord": Differences(0.35, 4.0, 0.1, 0.5, 3.5, 10.5, 10.5),
    "Bone_Mandible": Differences(0.35, 4.0, 0.1, 0.15, 3.5, 10.5, 10.5),
    "Esophagus": Differences(0.715, 7.0, 0.179, 0.499, 5.5, 10.5, 10.5),
    "Parotid_L": Differences(0.444, 6.593, 0.1, 0.15, 3.5, 10.5, 10.5),
    "Parotid_R": Differences(0.477, 6.426, 0.1, 0.15, 3.5, 10.5, 10.5),
    "Larynx": Differences(0.458, 4.0, 0.3, 0.223, 6.0, 10.5, 10.5),
}
_ANY_ORGAN = Differences(0.7, 6.0, 0.3, 0.4, 5.0, 10.5, 10.5)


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
    return replace(limit, missed_bottom_share=_TUBE_BOTTOM_SHARE) if organ.tube else limit


def fitted_limits(scores: Sequence[Scored], recipes: Sequence[Recipe] = ()) -> Limits:
    found: dict[str, dict[str, list[Differences]]] = {each.pipeline: {} for each in scores}
    for each in scores:
        if each.differences and not each.reference_flaw:
            found[each.pipeline].setdefault(each.organ, []).append(each.differences)
    return Limits(
        pipelines={
            name: {organ: fit(cases) for organ, cases in organs.items() if len(cases) >= MIN_CASES}
            for name, organs in found.items()
        },
        recipes={recipe.name: recipe.model_dump(mode="json") for recipe in recipes},
    )


def fit(cases: Sequence[Differences]) -> Differences:
    middle, upper = np.quantile([astuple(each) for each in cases], [0.5, 0.84], axis=0)
    limits = np.clip(middle + _SPREADS * (upper - middle), astuple(_FLOOR), astuple(_CEILING))
    return Differences(*(round(float(limit), 3) for limit in limits))
