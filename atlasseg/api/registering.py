"""Registers one CT to another, in the calling process."""

from threadpoolctl import threadpool_limits

from atlasseg.api.cases import without_stack
from atlasseg.api.checks import check_ct
from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.text.recipes import as_recipe
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import Image
from atlasseg.imaging.warping.deformation import Deformation
from atlasseg.registration.orientation import wrong_orientation
from atlasseg.registration.prepare import prepare
from atlasseg.registration.register import FAILURES, Registration
from atlasseg.registration.register import register as register_scans
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.runtime.errors import RegistrationError
from atlasseg.runtime.paths import AnyPath


def register(fixed: Image, moving: Image, recipe: AnyPath | Recipe = "default") -> Deformation:
    """Register two head-and-neck CTs in Hounsfield units, as an atlas is registered to a scan.

    The result maps points of `fixed` to `moving`, so its `warp` brings `moving` and its contours
    onto `fixed`. Only the body within 105 mm of the midline is matched; the shoulders just follow.

    Args:
        fixed: The CT that stays as it is.
        moving: The CT to bring onto it, of the same patient or another.
        recipe: The name of a built-in recipe, or a recipe file. Its `[registration]` table is used.

    Raises:
        InputError: An image is no usable CT, or the recipe cannot be used.
        RegistrationError: The two match under the recipe's `min_similarity`, or one is the wrong
            way round.
    """
    settings = as_recipe(recipe).registration
    # One thread adds up in one order, so the result is the same on any number of cores.
    with threadpool_limits(1):
        target = _prepared(fixed, "the fixed image", settings)
        atlas = _prepared(moving, "the moving image", settings)
        found = _matched(target, atlas, settings)
    return Deformation.from_spline(found.deformation, fixed.grid, moving.grid)


def _prepared(ct: Image, name: str, settings: RegistrationSettings) -> WorkingScan:
    check_ct(ct, name)
    image, stack = without_stack(ct)
    return prepare(image, settings.detail_mm, stack)


def _matched(
    fixed: WorkingScan, moving: WorkingScan, settings: RegistrationSettings
) -> Registration:
    try:
        found = register_scans(fixed, moving, settings)
    except FAILURES as error:
        _check_orientation(fixed, moving, settings, 0.0)
        raise RegistrationError(f"the registration failed: {error}") from error
    _check_orientation(fixed, moving, settings, found.similarity)
    if not found.similarity >= settings.min_similarity:
        raise RegistrationError(
            f"the two images match poorly (similarity {found.similarity:.2f}, under "
            f"{settings.min_similarity:.2f}). Both must be CTs of the head and neck"
        )
    return found


def _check_orientation(
    fixed: WorkingScan, moving: WorkingScan, settings: RegistrationSettings, similarity: float
) -> None:
    if turned := wrong_orientation(fixed, moving, settings, similarity):
        raise RegistrationError(f"one image is {turned} to the other. Correct its orientation")
