"""Compares two masks, by their shapes and by the dose that they get."""

from collections.abc import Sequence

from atlasseg.api.cases import Case, full_path
from atlasseg.api.checks import check_placed
from atlasseg.api.contouring import Contour
from atlasseg.formats import doses
from atlasseg.formats.subjects import Subject, subject_of_series
from atlasseg.formats.text.constraints import parse_constraint
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics import scores
from atlasseg.metrics.dose.comparison import OrganDose, compare_dose
from atlasseg.metrics.dose.distribution import Dose
from atlasseg.runtime.errors import InputError, check_type
from atlasseg.runtime.paths import AnyPath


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
    auto = _checked(auto, reference)
    scores.check_tolerance(tolerance_mm)
    return scores.score(auto, reference, tolerance_mm)


def read_dose(path: AnyPath, case: Case) -> Dose:
    """Read the RT Dose of a case. Its `notices` say what is doubtful about it.

    Args:
        path: The RT Dose file.
        case: The case that it was computed on. Unless that is DICOM, this cannot be checked.

    Raises:
        InputError: It is not a 3-D dose in Gy, or is of another patient or frame of reference.
    """
    check_type("case", case, Case)
    series = case.read_from.series if case.read_from else None
    return doses.read_dose(full_path(path), subject_of_series(series) if series else Subject())


def score_dose(
    auto: Mask | Contour | None, reference: Mask, dose: Dose, constraints: Sequence[str] = ()
) -> OrganDose:
    """The mean, maximum, D2% and D0.03cc in each of two masks, and their differences.

    Args:
        auto: The contour to score, on any grid. None, as a failed organ has, gets no figures.
        reference: The contour that is taken as true.
        dose: From `read_dose`.
        constraints: Limits to judge both by, such as `["mean <= 26 Gy"]`.

    Raises:
        InputError: The reference is empty, or a constraint cannot be read.
    """
    check_type("dose", dose, Dose)
    texts = [constraints] if isinstance(constraints, str) else constraints
    limits = [parse_constraint(text) for text in texts]
    return compare_dose(dose, _checked(auto, reference), reference, limits)


def _checked(auto: Mask | Contour | None, reference: Mask) -> Mask | None:
    if isinstance(auto, Contour):
        auto = auto.mask
    check_type("reference", reference, Mask)
    if auto is not None:
        check_type("auto", auto, Mask)
        check_placed({"auto": auto, "reference": reference})
    if reference.is_empty:
        raise InputError("the reference is empty, so there is nothing to score against")
    return auto
