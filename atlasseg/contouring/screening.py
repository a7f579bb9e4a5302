"""Which registered atlases are fit to lend their contours, and whether enough of them are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mode

import numpy as np

from atlasseg.contouring.alignment import Alignment
from atlasseg.contouring.verdicts.wording import AtlasCode, Omission, omission

_MAX_BELOW_MEDIAN = 0.15
# When nearly all atlases fail, the few that pass have most likely been lucky.
_MIN_SHARE_USED = 0.2


def screen(alignments: Sequence[Alignment], least: float) -> list[Alignment]:
    """The same list, with each atlas omitted that matches poorly."""
    poor = poor_matches(
        {a.atlas: a.registration.similarity for a in alignments if a.registration}, least
    )
    return [replace(a, omitted=poor.get(a.atlas, a.omitted)) for a in alignments]


def poor_matches(similarities: Mapping[str, float], least: float) -> dict[str, Omission]:
    """The atlases to drop, each with its reason."""
    plausible = [value for value in similarities.values() if value >= least]
    typical = float(np.median(plausible)) if plausible else 0.0
    limit = max(least, typical - _MAX_BELOW_MEDIAN)
    return {
        name: omission(AtlasCode.POOR_MATCH, similarity=value, limit=limit)
        for name, value in similarities.items()
        if not value >= limit
    }


@dataclass(frozen=True)
class Match:
    """An alignment without its deformation, which is small enough to fetch."""

    omitted: Omission | None
    similarity: float | None = None
    turned: str = ""


def matches_of(alignments: Sequence[Alignment]) -> dict[str, Match]:
    """How each atlas matched."""
    return {
        a.atlas: Match(a.omitted, a.registration.similarity if a.registration else None, a.turned)
        for a in alignments
    }


def enough_matched(used: int, tried: int) -> bool:
    """Whether so many of the atlases tried show that the scan is of the library's kind."""
    return used >= max(1.0, _MIN_SHARE_USED * tried)


def refusal(matches: Collection[Match]) -> str:
    """Why a scan that the atlases matched like this gets no contours; empty if it does."""
    tried = [
        each for each in matches if not (each.omitted and each.omitted.code is AtlasCode.SAME_SCAN)
    ]
    if not tried:
        return "the library holds no atlas but this scan itself"
    used = sum(not match.omitted for match in tried)
    if len(turns := [match.turned for match in tried if match.turned]) > used:
        return (
            f"its orientation is wrong: against {len(turns)} of {len(tried)} atlases it is stored "
            f"{mode(turns)}. Export it again with its true orientation"
        )
    if not enough_matched(used, len(tried)):
        return (
            f"only {used} of {len(tried)} atlases match the scan, so it is not a head "
            "and neck as the library knows them, or its orientation is wrong"
        )
    return ""
