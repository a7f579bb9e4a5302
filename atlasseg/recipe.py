"""A recipe: every setting that decides a contour."""

from atlasseg.fusion.settings import FusionSettings, TubeSettings
from atlasseg.registration.settings import (
    AllAtlases,
    RegistrationSettings,
    SelectionSettings,
    SplineLevel,
)
from atlasseg.runtime.settings import Settings


class Recipe(Settings):
    name: str
    registration: RegistrationSettings
    selection: SelectionSettings = AllAtlases()
    refinement: SplineLevel | None = None
    fusion: FusionSettings
    tubes: TubeSettings = TubeSettings()
