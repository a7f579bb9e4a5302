"""The `[registration]` and `[selection]` tables of a recipe."""

from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, Field

from atlasseg.imaging.length import Length
from atlasseg.runtime.settings import Settings

Count = Annotated[int, Field(ge=0, le=2000, strict=True)]


def _not_too_fine(length: Length) -> Length:
    if length.value < 2:
        raise ValueError(f"must be at least 2 mm or 2 voxels, got {length.model_dump()}")
    return length


class AffineLevel(Settings):
    voxel: Length
    rigid_steps: Count = 0
    affine_steps: Count = 0


class SplineLevel(Settings):
    voxel: Length
    node_spacing: Annotated[Length, AfterValidator(_not_too_fine)]
    steps: Count
    bending_mm2: Annotated[float, Field(ge=0)]
    stretching: Annotated[float, Field(ge=0)] = 0.0
    unfold: bool = True


class RegistrationSettings(Settings):
    affine: Annotated[tuple[AffineLevel, ...], Field(min_length=1)]
    spline: Annotated[tuple[SplineLevel, ...], Field(min_length=1)]
    # A stiffer registration gives a lower similarity for a true match and a false one alike.
    min_similarity: Annotated[float, Field(ge=0, le=1)] = 0.55

    @property
    def detail_mm(self) -> float:
        """No level looks at smaller voxels than these."""
        levels: tuple[AffineLevel | SplineLevel, ...] = (*self.affine, *self.spline)
        return min(level.voxel.least_mm for level in levels)


class AllAtlases(Settings):
    method: Literal["all"] = "all"


class Likeness(Settings):
    """The `count` atlases most like the target in the start pose."""

    method: Literal["likeness"] = "likeness"
    count: Annotated[int, Field(ge=1, strict=True)]


class Embedding(Settings):
    """For each organ, the `count` atlases nearest in a locally linear embedding of shapes."""

    method: Literal["lle"] = "lle"
    count: Annotated[int, Field(ge=1, strict=True)]
    neighbours: Annotated[int, Field(ge=2, strict=True)] = 23
    dimensions: Annotated[int, Field(ge=1, strict=True)] = 11


SelectionSettings: TypeAlias = Annotated[
    AllAtlases | Likeness | Embedding, Field(discriminator="method")
]
