"""Compares two masks."""

from atlasseg.api.checks import check_placed
from atlasseg.api.contouring import Contour
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics import scores
from atlasseg.runtime.errors import InputError, check_type


def score(
    auto: Mask | Contour | None, reference: Mask, tolerance_mm: float = scores.SURFACE_TOLERANCE_MM
) -> scores.Scores:
    """Dice, surface Dice, distances and added path length, as `atlasseg score` gives them.

    Args:
        auto: The contour to score, on any grid. None, as a failed organ has, counts as a miss.
        reference: The contour that is taken as true. They are compared on its voxels.
        tolerance_mm: That of the surface Dice.

    Raises:
        InputError: The reference is empty, or the tolerance is negative.
    """
    if isinstance(auto, Contour):
        auto = auto.mask
    check_type("reference", reference, Mask)
    if auto is not None:
        check_type("auto", auto, Mask)
        check_placed({"auto": auto, "reference": reference})
    if reference.is_empty:
        raise InputError("the reference is empty, so there is nothing to score against")
    scores.check_tolerance(tolerance_mm)
    return scores.score(auto, reference, tolerance_mm)
