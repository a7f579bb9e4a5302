"""Names for our ROIs beside a physician's, which a planning system must be able to tell apart."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count

from atlasseg.anatomy.organs import Dictionary
from atlasseg.imaging.cases import Author, Structure

# Some systems keep no more of a name.
MAX_NAME = 16
_SUFFIX = re.compile(r"_auto(\d*)$")


def as_compared(name: str) -> str:
    """What is left of a name in a system that ignores case and cuts names short."""
    return name.strip().casefold()[:MAX_NAME].rstrip()


def suffixed(name: str, taken: Collection[str]) -> str:
    """The name with the first suffix that is not `taken`, which has names as they are compared."""
    names = (_with_suffix(name, str(n) if n > 1 else "") for n in count(1))
    return next(each for each in names if as_compared(each) not in taken)


def stands_for(written: str, name: str) -> bool:
    """Whether `written` is this name, with or without a suffix."""
    suffix = _SUFFIX.search(written)
    return written == name or bool(suffix and written == _with_suffix(name, suffix[1]))


def _with_suffix(name: str, number: str) -> str:
    """The longest word gives way, so that a side and a margin's size are kept."""
    suffix = f"_auto{number}"
    while len(name + suffix) > MAX_NAME:
        words = re.finditer(r"[A-Za-z]{2,}", name)
        longest = max(words, key=lambda word: len(word[0]), default=None)
        end = longest.end() if longest else len(name)
        name = name[: end - 1] + name[end:]
    return name + suffix


def automatic_side(structures: Sequence[Structure], dictionary: Dictionary) -> list[Structure]:
    """Of a merged set, only ours: the latest of each, under its plain name. Of any other, all."""
    if not any(each.merge for each in structures):
        return list(structures)
    ours = [each for each in structures if each.merge or each.author is Author.ATLASSEG]
    named = {plain_name(each.name, dictionary): each for each in ours}
    return [replace(each, name=name, merge=0) for name, each in named.items()]


def plain_name(written: str, dictionary: Dictionary) -> str:
    """An organ's name without its suffix. Any other name stays as it is."""
    names = [organ.roi_name for organ in dictionary if stands_for(written, organ.roi_name)]
    return names[0] if len(names) == 1 else written
