"""Takes from masks' file names what only says whose or what they are: `case_01_OAR_Brainstem`."""

import re
from collections.abc import Callable, Sequence, Set
from itertools import product

from atlasseg.anatomy.naming import names_planning_aid
from atlasseg.formats.layout.words import key_of

_BREAK = re.compile(r"[\s_.-]+")


def without_shared_prefix(
    stems: Sequence[str], own_words: Set[str], is_organ: Callable[[str], object]
) -> list[str]:
    """Each stem, less the prefix that makes most of them organs.

    A lone file shares a prefix only with its case's name, whose words are `own_words`.
    """
    starts = (stem[: found.end()] for stem in stems[:1] for found in _BREAK.finditer(stem))
    prefixes = [start for start in starts if all(stem.startswith(start) for stem in stems)]
    if len(stems) == 1:
        prefixes = [prefix for prefix in prefixes if own_words >= set(key_of(prefix))]
    # `PRV_Brainstem` beside `PRV_Cord` is still no organ.
    options = [
        [_shortened(stem, prefix, own_words, is_organ) for stem in stems]
        for prefix in ("", *prefixes)
        if not names_planning_aid(prefix)
    ]
    return max(options, key=lambda names: sum(bool(is_organ(name)) for name in names))


def _shortened(
    stem: str, prefix: str, own_words: Set[str], is_organ: Callable[[str], object]
) -> str:
    """Without the prefix and, if that makes it an organ, `mask` or the case's name at its ends."""
    if is_organ(stem):
        return stem
    rest = stem.removeprefix(prefix) or stem
    breaks = list(_BREAK.finditer(rest))
    starts = [0, *(each.end() for each in breaks if not key_of(rest[: each.start()]))]
    ends = [each for each in reversed(breaks) if _is_only_case(rest[each.end() :], own_words)]
    stops = [len(rest), *(each.start() for each in ends)]
    trials = (rest[start:stop] for start, stop in product(starts, stops))
    return next(filter(is_organ, trials), rest)


def _is_only_case(ending: str, own_words: Set[str]) -> bool:
    """A bare number may be the case's by chance, and `Brainstem_03` is a margin."""
    words = set(key_of(ending))
    is_number = bool(words) and all(map(str.isdecimal, words))
    return own_words >= words and not is_number and not names_planning_aid(ending)
