"""Where a library has too few atlases for something that the method would do with more."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.learning.course import MIN_PATIENTS, MIN_PATIENTS_TO_CORRECT
from atlasseg.contouring.learning.estimate import MIN_PATIENTS_TO_ESTIMATE
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.judge import MIN_ATLASES


@dataclass(frozen=True)
class Shortage:
    """So many `more` cases would end the `loss`. With no `organ`, it is the whole library's."""

    organ: str
    count: int
    more: int
    loss: str


def shortages(
    library: Library, dictionary: Dictionary, asked: Collection[str], recipe: Recipe
) -> list[Shortage]:
    """By the limits of a recipe that learns. Contours that are left out do not count."""
    found, fit, patients = [], library.fit_organs(), len(library.patients)
    if patients < MIN_PATIENTS:
        loss = "nothing is learned, so there is no corrector and no estimate of Dice"
        found.append(Shortage("", patients, MIN_PATIENTS - patients, loss))
    for organ in (dictionary[name] for name in sorted(asked or library.organs)):
        if organ.name in library.organs or not (organ.parts or organ.is_body):
            limits = _limits(organ, fit, library, recipe)
            found += [
                Shortage(organ.name, n, least - n, loss) for n, least, loss in limits if n < least
            ]
    return found


def _limits(
    organ: Organ, fit: Mapping[str, set[str]], library: Library, recipe: Recipe
) -> Iterator[tuple[int, int, str]]:
    """What the organ has, what it needs, and what it lacks with fewer."""
    if not (own := {name for name in fit if organ.name in fit[name]}):
        yield 0, 1, "it cannot be drawn"
        return
    # One side of a pair stands in for the other: in learning, and mirrored in a small library.
    either = own | {name for name in fit if organ.twin in fit[name]}
    is_mirrored = organ.mirrors and len(fit) < recipe.registration.mirror_below
    yield len(either if is_mirrored else own), MIN_ATLASES, "every contour is flagged for review"
    if len(library.patients) < MIN_PATIENTS:
        return
    yield _patients(either, library), MIN_PATIENTS_TO_ESTIMATE, "it has no estimate of Dice"
    sharp = {name for name in fit if library.entries[name].is_sharp}
    if sharp and recipe.region_of(organ) and not organ.tube:
        loss = "it has no corrector, for which only sharp scans count"
        yield _patients(either & sharp, library), MIN_PATIENTS_TO_CORRECT, loss


def _patients(atlases: set[str], library: Library) -> int:
    return sum(not atlases.isdisjoint(group) for group in library.patients)
