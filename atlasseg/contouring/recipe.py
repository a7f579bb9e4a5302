"""A recipe: every setting that decides a contour."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from atlasseg.fusion.settings import FusionSettings, Steps, TubeSettings
from atlasseg.registration.settings import (
    AllAtlases,
    RegistrationSettings,
    SelectionSettings,
    SplineLevel,
)
from atlasseg.runtime.settings import Settings
from atlasseg.runtime.text import as_text


def _folder_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\]", name):
        raise ValueError(f"names a folder, so it must not be blank or hold a slash; got {name!r}")
    return as_text(name)


class ReviewLimits(Settings):
    """Where an organ is flagged for review. These limits change no mask."""

    # Set on half of OpenKBP, to flag under a quarter of its organs; see docs/accuracy.md.
    min_agreement: float = Field(default=0.54, ge=0, le=1)
    min_similarity: float = Field(default=0.45, ge=-1, le=1)


class Recipe(Settings):
    """The tables of a recipe file, one for each step of the method."""

    name: Annotated[str, AfterValidator(_folder_name)]
    registration: RegistrationSettings
    selection: SelectionSettings = AllAtlases()
    refinement: SplineLevel | None = None
    fusion: FusionSettings
    tubes: TubeSettings = TubeSettings()
    review: ReviewLimits = ReviewLimits()

    @property
    def local_detail_mm(self) -> float:
        """The voxels of the images on which one organ is refined and its atlases are ranked."""
        windows = [self.fusion.sigma, self.fusion.context] if isinstance(self.fusion, Steps) else []
        return min([self.finest_level_mm, *(window.least_mm for window in windows if window)])

    @property
    def details_mm(self) -> set[float]:
        """The voxel sizes at which each scan must be prepared."""
        return {self.registration.detail_mm, self.local_detail_mm}

    @property
    def finest_level_mm(self) -> float:
        """The smallest voxels that a registration is asked to run on; 0 for the scan's own."""
        refinement_mm = [self.refinement.voxel.least_mm] if self.refinement else []
        return min([self.registration.detail_mm, *refinement_mm])
