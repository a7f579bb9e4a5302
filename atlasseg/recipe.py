"""A recipe: every setting that decides a contour."""

from atlasseg.fusion.settings import FusionSettings
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.runtime.settings import Settings


class Recipe(Settings):
    name: str
    registration: RegistrationSettings
    fusion: FusionSettings
