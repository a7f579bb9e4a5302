"""The task for one target and one atlas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasseg.contouring.results import NOT_SELECTED
from atlasseg.contouring.screening import poor_matches
from atlasseg.imaging.scans import WorkingScan
from atlasseg.registration.orientation import wrong_orientation
from atlasseg.registration.register import Registration, register
from atlasseg.registration.repeats import is_copy, is_copy_anywhere
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.runtime.errors import RegistrationError
from atlasseg.workflows.batch.atlases import Atlas

SAME_SCAN = "it is this very scan"


@dataclass(frozen=True)
class Selection:
    """For each organ, the atlases that are to vote on it."""

    by_organ: Mapping[str, frozenset[str]]

    def __contains__(self, atlas: str) -> bool:
        return any(atlas in names for names in self.by_organ.values())


@dataclass(frozen=True, eq=False)
class Alignment:
    """One atlas's registration, or the reason why it is dropped.

    `turned` says how the two scans lie to each other, if one of them is the wrong way round.
    """

    atlas: str
    registration: Registration | None = None
    fault: str = ""
    turned: str = ""


def align(
    target: WorkingScan,
    atlas: Atlas,
    settings: RegistrationSettings,
    choices: Sequence[Selection] = (),
) -> Alignment:
    """With `choices`, an atlas that none of them has is not registered."""
    name = atlas.entry.name
    if choices and not any(name in choice for choice in choices):
        return Alignment(name, fault=NOT_SELECTED)
    scan, registration, fault = atlas.scans[settings.detail_mm], None, ""
    try:
        registration = register(target, scan, settings)
    except (RegistrationError, np.linalg.LinAlgError) as error:
        fault = f"its registration failed: {error}"
    # The recipe's registration may be too stiff to bend, so a second one has the last word.
    if registration and is_copy(target, scan, registration) and is_copy_anywhere(target, scan):
        return Alignment(name, fault=SAME_SCAN)
    similarity = registration.similarity if registration else 0.0
    if turned := wrong_orientation(target, scan, settings, similarity):
        return Alignment(name, fault=f"its orientation is {turned} to the scan's", turned=turned)
    return Alignment(name, registration, fault)


def screened(alignments: Sequence[Alignment], choice: Selection, least: float) -> list[Alignment]:
    """The same list, with a fault on each atlas that was not chosen or that matches poorly."""
    chosen = [
        a if a.atlas in choice else Alignment(a.atlas, fault=NOT_SELECTED) for a in alignments
    ]
    poor = poor_matches(
        {a.atlas: a.registration.similarity for a in chosen if a.registration}, least
    )
    return [replace(a, fault=poor.get(a.atlas, a.fault)) for a in chosen]


@dataclass(frozen=True)
class Match:
    """An alignment without its deformation, which is small enough to fetch."""

    fault: str
    similarity: float | None = None
    turned: str = ""


def outcomes(alignments: Sequence[Alignment]) -> dict[str, Match]:
    """How each atlas matched."""
    return {
        a.atlas: Match(a.fault, a.registration.similarity if a.registration else None, a.turned)
        for a in alignments
    }
