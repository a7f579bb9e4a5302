"""The `[fusion]` and `[tubes]` tables of a recipe."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from atlasseg.imaging.length import Length
from atlasseg.runtime.settings import Settings

_REACH = 0.25


class Vote(Settings):
    method: Literal["vote"] = "vote"


class _Estimation(Settings):
    prior: Literal["uniform", "vote"] = "uniform"
    soft_labels: bool = False
    cut: Literal["half", "volume"] = "half"
    mrf: Annotated[float, Field(ge=0, le=4)] = 0.0
    contrast: Annotated[float, Field(ge=0, le=4)] = 0.0

    @model_validator(mode="after")
    def _check_contrast(self) -> Self:
        if self.contrast and self.cut != "volume":
            raise ValueError('contrast needs cut = "volume"')
        return self


class Staple(_Estimation):
    method: Literal["staple"] = "staple"


class Steps(_Estimation):
    method: Literal["steps"] = "steps"
    top: Annotated[int, Field(ge=1, strict=True)]
    sigma: Length
    context: Length | None = None
    ranking: Literal["lncc", "patch"] = "lncc"
    weighting: Annotated[float, Field(ge=0, le=4)] = 0.0


class TubeSettings(Settings):
    """`reach` is the share of the atlases that must run as far down as the result."""

    enabled: bool = True
    reach: Annotated[float, Field(gt=0, le=1)] = _REACH

    @model_validator(mode="after")
    def _check_reach(self) -> Self:
        if self.reach != _REACH and not self.enabled:
            raise ValueError("reach needs enabled = true")
        return self


FusionSettings: TypeAlias = Annotated[Vote | Staple | Steps, Field(discriminator="method")]
