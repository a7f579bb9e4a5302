"""The `[fusion]` and `[tubes]` tables of a recipe."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from atlasseg.imaging.length import Length
from atlasseg.runtime.settings import Settings

_REACH = 0.25
_MAX_SMOOTHING_MM = 1.8
_PRIOR_BLUR = 1.3
# That of a scanner's noise, about 8 HU, in a windowed image.
_VARIANCE_FLOOR = 0.001


class _Fusion(Settings):
    # No contour is surer than this, so finer voxels would only cost time.
    voxel: Length = Length.model_validate("1.2 mm")
    corrector: bool = False

    @model_validator(mode="after")
    def _check_voxel(self) -> Self:
        if self.voxel.value > 10:
            raise ValueError(
                f"voxel must be at most 10 mm or voxels, got {self.voxel.model_dump()}"
            )
        return self


class Vote(_Fusion):
    """Majority voting: organ wherever half of the atlases or more say so."""

    method: Literal["vote"] = "vote"


class _Estimation(_Fusion):
    prior: Literal["uniform", "vote"] = "uniform"
    soft_labels: bool = False
    cut: Literal["half", "volume"] = "half"
    mrf: Annotated[float, Field(ge=0, le=4)] = 0.0
    contrast: Annotated[float, Field(ge=0, le=4)] = 0.0
    max_smoothing_mm: Annotated[float, Field(ge=0, le=10)] = _MAX_SMOOTHING_MM
    prior_blur: Annotated[float, Field(ge=0, le=4)] = _PRIOR_BLUR

    @model_validator(mode="after")
    def _check_cut(self) -> Self:
        if self.contrast and self.cut != "volume":
            raise ValueError('contrast needs cut = "volume"')
        if self.max_smoothing_mm != _MAX_SMOOTHING_MM and self.cut != "volume":
            raise ValueError('max_smoothing_mm needs cut = "volume"')
        if self.prior_blur != _PRIOR_BLUR and not (self.contrast and self.max_smoothing_mm):
            raise ValueError("prior_blur needs a contrast and a max_smoothing_mm above 0")
        return self


class Staple(_Estimation):
    """STAPLE: each atlas counts by its estimated sensitivity and specificity."""

    method: Literal["staple"] = "staple"


class Steps(_Estimation):
    """STEPS: STAPLE on the `top` atlases that are locally most like the target."""

    method: Literal["steps"] = "steps"
    top: Annotated[int, Field(ge=1, strict=True)]
    sigma: Length
    context: Length | None = None
    ranking: Literal["lncc", "patch"] = "lncc"
    weighting: Annotated[float, Field(ge=0, le=4)] = 0.0
    variance_floor: Annotated[float, Field(ge=1e-6, le=1)] = _VARIANCE_FLOOR

    @model_validator(mode="after")
    def _check_floor(self) -> Self:
        if self.variance_floor != _VARIANCE_FLOOR and self.ranking != "patch":
            raise ValueError('variance_floor needs ranking = "patch"')
        return self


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
