"""Takes from masks' file names what only says whose or what they are: `case_01_OAR_Brainstem`."""

import re
from collections.abc import Callable, Sequence
from itertools import product

from atlasseg.anatomy.naming import names_planning_aid
from atlasseg.formats.layout.words import FOR_CONTOURS, key_of

_BREAK = re.compile(r"[\s_.-]+")


def without_shared_prefix(
    stems: Sequence[str], case_names: Sequence[str], is_organ: Callable[[str], object]
) -> list[str]:
    """Each stem, less the prefix that makes most of them organs.

    A lone file shares a prefix only with the `case_names`, which are its folder's and its CT's.
    """
    starts = (stem[: found.end()] for stem in stems[:1] for found in _BREAK.finditer(stem))
    prefixes = [start for start in starts if all(stem.startswith(start) for stem in stems)]
    if len(stems) == 1:
        own = {word for name in case_names for word in key_of(name)}
        prefixes = [prefix for prefix in prefixes if own.issuperset(key_of(prefix))]
    # `PRV_Brainstem` beside `PRV_Cord` is still no organ.
    options = [
        [_shortened(stem, prefix, is_organ) for stem in stems]
        for prefix in ("", *prefixes)
        if not names_planning_aid(prefix)
    ]
    return max(options, key=lambda names: sum(bool(is_organ(name)) for name in names))


def _shortened(stem: str, prefix: str, is_organ: Callable[[str], object]) -> str:
    """Without the prefix and, if that makes it an organ, a word such as `mask` at either end."""
    if is_organ(stem):
        return stem
    rest = stem.removeprefix(prefix) or stem
    words = _BREAK.split(rest)
    starts = (0, 1) if words[0].casefold() in FOR_CONTOURS else (0,)
    stops = (None, -1) if words[-1].casefold() in FOR_CONTOURS else (None,)
    trials = (_between(rest, start, stop) for start, stop in product(starts, stops))
    return next(filter(is_organ, trials), rest)


def _between(name: str, start: int, stop: int | None) -> str:
    """Some of a name's words, with the marks between them."""
    pieces = re.split(f"({_BREAK.pattern})", name)
    return "".join(pieces[2 * start : stop and 2 * stop])
