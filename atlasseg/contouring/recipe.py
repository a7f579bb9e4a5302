"""A recipe: every setting that decides a contour."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from atlasseg.anatomy.organs import Organ
from atlasseg.fusion.settings import FusionSettings, Steps, TubeSettings
from atlasseg.registration.settings import (
    AllAtlases,
    ByTemplate,
    Refinement,
    Region,
    RegistrationSettings,
    SelectionSettings,
    SplineLevel,
)
from atlasseg.runtime.settings import Settings
from atlasseg.runtime.text import as_text

_FEW_ATLASES = 12


def _folder_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\]", name):
        raise ValueError(f"names a folder, so it must not be blank or hold a slash; got {name!r}")
    return as_text(name)


class ReviewLimits(Settings):
    """Where an organ is flagged for review. These limits change no mask."""

    # Set on half of OpenKBP, to flag under a quarter of its organs; see docs/accuracy.md.
    min_agreement: float = Field(default=0.54, ge=0, le=1)
    min_similarity: float = Field(default=0.45, ge=-1, le=1)
    estimate: bool = False


class AnatomySettings(Settings):
    """Whether a contour is mended to the dictionary's rules. It is flagged by them in any case."""

    mend: bool = False


class Recipe(Settings):
    """The tables of a recipe file, one for each step of the method."""

    name: Annotated[str, AfterValidator(_folder_name)]
    registration: RegistrationSettings
    selection: SelectionSettings = AllAtlases()
    refinement: Refinement | None = None
    fusion: FusionSettings
    tubes: TubeSettings = TubeSettings()
    anatomy: AnatomySettings = AnatomySettings()
    review: ReviewLimits = ReviewLimits()

    @property
    def corrects(self) -> bool:
        """Whether a corrector is to be learned. It acts only on organs that have a region."""
        return self.fusion.corrector and bool(self.refinement and self.refinement.regions)

    @property
    def levels_from_template(self) -> tuple[SplineLevel, ...]:
        """What is left of a registration that starts from the template; nothing if none does."""
        if not isinstance(self.selection, ByTemplate):
            return ()
        return self.selection.levels or self.registration.spline[-1:]

    @property
    def first_registration(self) -> object:
        """Equal for two recipes that register an atlas to a scan alike."""
        return self.registration, self.levels_from_template

    @property
    def is_brief(self) -> bool:
        """Whether it takes only a second or two for a scan, once the library is prepared."""
        few = isinstance(self.selection, ByTemplate) and self.selection.count <= _FEW_ATLASES
        return few and not (self.review.estimate or (self.refinement and self.refinement.regions))

    def region_of(self, organ: Organ) -> Region | None:
        """How the organ is refined on sharp scans, if the recipe says."""
        name = "bone" if organ.bone else organ.region
        regions = self.refinement.regions if self.refinement else ()
        return next((region for region in regions if region.name == name), None)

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
