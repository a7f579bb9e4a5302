"""Reduces the name of a structure to what tells one organ from another."""

import re
import unicodedata
from typing import Literal, NamedTuple, TypeAlias

Side: TypeAlias = Literal["left", "right"]

_SIDE_WORDS: dict[Side, tuple[str, ...]] = {
    "left": ("l", "lt", "left", "li", "links", "g", "gauche", "sx", "sin", "izq"),
    "right": ("r", "rt", "right", "re", "rechts", "d", "droit", "droite", "dx", "dex", "der"),
}
_SIDE_OF = {word: side for side, words in _SIDE_WORDS.items() for word in words}
# A single letter counts at the front alone, or "cochlear" would be the right cochlea.
_GLUED = (r"(left|right|lt|rt)(.+)", r"([lr])(.+)", r"(?=.+(left|right|lt|rt)$)(.+)\1")


class Spelling(NamedTuple):
    """A name without case, accents or separators, and the side that it gives."""

    stem: str
    side: Side | None


def spelling(name: str) -> Spelling:
    """Case, accents, separators and the word for a side make no difference. All else does."""
    words, side = parted(name)
    return Spelling(_joined(words), side)


def parted(name: str) -> tuple[list[str], Side | None]:
    """The other words, and the side. A name with two words for a side has none."""
    words = words_of(name)
    sides = [word for word in words if word in _SIDE_OF]
    if len(sides) != 1:
        return words, None
    return [word for word in words if word not in sides], _SIDE_OF[sides[0]]


def readings(name: str) -> list[Spelling]:
    """The spelling, then other ways to read it: `lparotid` may have a side, `G_lottis` none."""
    joined = _joined(words_of(name))
    glued = (re.fullmatch(pattern, joined) for pattern in _GLUED)
    sided = [Spelling(match[2], _SIDE_OF[match[1]]) for match in glued if match]
    return [spelling(name), Spelling(joined, None), *sided]


def _joined(words: list[str]) -> str:
    """`Constrictor_S` is the superior one, and not the plural."""
    if words[-2:] in (["constrictor", "s"], ["eye", "s"], ["lip", "s"]):
        return "".join(words[:-1]) + "_s"
    return "".join(words)


def without_accents(text: str) -> str:
    """The bare letters, so that `Parótida` is `Parotida`."""
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def words_of(name: str) -> list[str]:
    """In lower case and without accents, parted at separators and where the case changes."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", without_accents(name))
    return re.findall(r"[^\s_.,()\[\]-]+", spaced.casefold())
