"""The `[registration]` and `[selection]` tables of a recipe."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from atlasseg.anatomy.organs import RegionName
from atlasseg.imaging.contrast import GreyWindow
from atlasseg.imaging.length import Length
from atlasseg.runtime.settings import Settings

Count = Annotated[int, Field(ge=0, le=2000, strict=True)]


def _not_too_fine(length: Length) -> Length:
    if length.value < 2:
        raise ValueError(f"must be at least 2 mm or 2 voxels, got {length.model_dump()}")
    return length


def _no_finer_than_the_scan(length: Length) -> Length:
    if length.unit == "voxel" and length.value < 1:
        raise ValueError(f"must be at least 1 voxel, got {length.model_dump()}")
    return length


Voxel = Annotated[Length, AfterValidator(_no_finer_than_the_scan)]


class AffineLevel(Settings):
    """One level of block matching: rigid steps, and then affine ones."""

    voxel: Voxel
    rigid_steps: Count = 0
    affine_steps: Count = 0


class SplineLevel(Settings):
    """One level of the B-spline's descent, or the refinement round an organ."""

    voxel: Voxel
    node_spacing: Annotated[Length, AfterValidator(_not_too_fine)]
    steps: Count
    bending_mm2: Annotated[float, Field(ge=0)]
    stretching: Annotated[float, Field(ge=0)] = 0.0
    unfold: bool = True
    variance_floor: Annotated[float, Field(ge=1e-4, le=1)] = 0.003
    min_gain: Annotated[float, Field(ge=0, le=1)] = 0.0


class Region(Settings):
    """How the organs of one region are registered on sharp scans.

    Each takes its `count` best atlases. If `shared`, those of one side have one registration.
    With `network`, the corrector has a network for them as well as trees.
    """

    name: RegionName
    levels: Annotated[tuple[SplineLevel, ...], Field(min_length=1)]
    window: GreyWindow = "soft"
    count: Annotated[int, Field(ge=1, strict=True)] = 24
    shared: bool = False
    network: bool = False


class Refinement(SplineLevel):
    """The second registration: this one level, or on sharp scans that of the organ's region."""

    regions: tuple[Region, ...] = ()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [region.name for region in self.regions]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"the region {min(twice)} is given twice")
        return self


class RegistrationSettings(Settings):
    """The levels, coarse to fine, and the least similarity that counts as a match.

    Among fewer atlases than `mirror_below`, each sharp one is registered mirrored as well.
    """

    affine: Annotated[tuple[AffineLevel, ...], Field(min_length=1)]
    spline: Annotated[tuple[SplineLevel, ...], Field(min_length=1)]
    # A stiffer registration gives a lower similarity for a true match and a false one alike.
    min_similarity: Annotated[float, Field(ge=0, le=1)] = 0.55
    mirror_below: Annotated[int, Field(ge=0, strict=True)] = 0

    @property
    def detail_mm(self) -> float:
        """No level looks at smaller voxels than these."""
        levels: tuple[AffineLevel | SplineLevel, ...] = (*self.affine, *self.spline)
        return min(level.voxel.least_mm for level in levels)


class AllAtlases(Settings):
    """No selection: every atlas is registered."""

    method: Literal["all"] = "all"


class MostSimilar(Settings):
    """The `count` atlases most like the target in the start pose."""

    method: Literal["likeness"] = "likeness"
    count: Annotated[int, Field(ge=1, strict=True)]


class ByTemplate(Settings):
    """The `count` atlases most like the target, as seen from their mean image.

    Their registrations start from the target's to that image, and run only these `levels`, or
    with none the registration's last.
    """

    method: Literal["template"] = "template"
    count: Annotated[int, Field(ge=1, strict=True)]
    levels: tuple[SplineLevel, ...] = ()


class Embedding(Settings):
    """For each organ, the `count` atlases nearest in a locally linear embedding of shapes."""

    method: Literal["lle"] = "lle"
    count: Annotated[int, Field(ge=1, strict=True)]
    neighbours: Annotated[int, Field(ge=2, strict=True)] = 23
    dimensions: Annotated[int, Field(ge=1, strict=True)] = 11

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        if self.dimensions >= self.neighbours:
            raise ValueError(
                f"dimensions ({self.dimensions}) must be fewer than neighbours ({self.neighbours})"
            )
        return self


SelectionSettings: TypeAlias = Annotated[
    AllAtlases | MostSimilar | ByTemplate | Embedding, Field(discriminator="method")
]
