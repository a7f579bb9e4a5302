"""A file name and a colour for a structure that is none of the dictionary's organs."""

import re
from itertools import count

from atlasseg.anatomy.naming import organ_named
from atlasseg.anatomy.organs import Dictionary
from atlasseg.anatomy.spelling import without_accents
from atlasseg.runtime.paths import is_device_name

_COLOURS = ("#ff4136", "#2ecc40", "#3d8bff", "#ffdc00", "#ff6fb5", "#39cccc", "#ff9f1c")
_MAX_NAME = 56


def other_colour(number: int) -> str:
    """Neighbours in a list get colours that are easy to tell apart."""
    return _COLOURS[number % len(_COLOURS)]


def is_file_name(name: str) -> bool:
    """Whether every system takes the name for a file as it is."""
    is_plain = len(name) <= _MAX_NAME and re.fullmatch(r"\w([\w +^~.-]*[\w+~-])?", name, re.ASCII)
    return bool(is_plain) and not is_device_name(name.split(".")[0].strip())


def safe_name(name: str, dictionary: Dictionary, taken: set[str]) -> str:
    """A file name that is new, and that no later run will take for an organ."""
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", without_accents(name)).strip("_-")[:_MAX_NAME] or "ROI"
    candidates = (f"{stem}_{n}" if n > 1 else stem for n in count(1))
    return next(
        candidate
        for candidate in candidates
        if candidate.casefold() not in taken
        and not (dictionary.find(candidate) or organ_named(candidate, dictionary))
        and not is_device_name(candidate)
    )
