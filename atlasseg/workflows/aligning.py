"""The task for one target and one atlas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasseg.imaging.scans import Prepared
from atlasseg.quality.atlases import poor_matches
from atlasseg.registration.register import Registration, register
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.results import NOT_SELECTED
from atlasseg.runtime.errors import RegistrationError
from atlasseg.workflows.library import Atlas


@dataclass(frozen=True)
class Choice:
    """For each organ, the atlases that are to vote on it."""

    voters: Mapping[str, frozenset[str]]

    def __contains__(self, atlas: str) -> bool:
        return any(atlas in names for names in self.voters.values())


@dataclass(frozen=True, eq=False)
class Alignment:
    """One atlas's registration, or the reason why it is dropped."""

    atlas: str
    registration: Registration | None = None
    fault: str = ""


def align(
    target: Prepared, atlas: Atlas, settings: RegistrationSettings, choices: Sequence[Choice] = ()
) -> Alignment:
    """With `choices`, an atlas that none of them has is not registered."""
    name = atlas.entry.name
    if choices and not any(name in choice for choice in choices):
        return Alignment(name, fault=NOT_SELECTED)
    try:
        return Alignment(name, register(target, atlas.scans[settings.detail_mm], settings))
    except (RegistrationError, np.linalg.LinAlgError) as error:
        return Alignment(name, fault=f"its registration failed: {error}")


def screened(alignments: Sequence[Alignment], choice: Choice, least: float) -> list[Alignment]:
    """The same list, with a fault on each atlas that was not chosen or that matches poorly."""
    chosen = [
        a if a.atlas in choice else Alignment(a.atlas, fault=NOT_SELECTED) for a in alignments
    ]
    poor = poor_matches(
        {a.atlas: a.registration.similarity for a in chosen if a.registration}, least
    )
    return [replace(a, fault=poor.get(a.atlas, a.fault)) for a in chosen]


def outcomes(alignments: Sequence[Alignment]) -> dict[str, tuple[str, float | None]]:
    """Each atlas's fault and similarity, which are small enough to fetch."""
    return {
        a.atlas: (a.fault, a.registration.similarity if a.registration else None)
        for a in alignments
    }
