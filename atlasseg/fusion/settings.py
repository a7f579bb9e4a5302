"""The `[fusion]` table of a recipe."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from atlasseg.imaging.length import Length
from atlasseg.runtime.settings import Settings


class Vote(Settings):
    method: Literal["vote"] = "vote"


class _Estimation(Settings):
    prior: Literal["uniform", "vote"] = "uniform"
    soft_labels: bool = False
    mrf: Annotated[float, Field(ge=0, le=4)] = 0.0


class Staple(_Estimation):
    method: Literal["staple"] = "staple"


class Steps(_Estimation):
    method: Literal["steps"] = "steps"
    top: Annotated[int, Field(ge=1, strict=True)]
    sigma: Length
    contrast: Literal["hu", "windowed"] = "hu"


FusionSettings: TypeAlias = Annotated[Vote | Staple | Steps, Field(discriminator="method")]
