"""What a derived structure is made of."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

from atlasseg.anatomy.naming import names_body, organ_named
from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.anatomy.suffixes import stands_for
from atlasseg.imaging.margins.margin import Margin

Preference: TypeAlias = Literal["automatic", "physician"]


@dataclass(frozen=True)
class Part:
    """Some `organs`, or else another derived structure, or else the case's own ROIs of this name.

    There are several organs where the name is a union's.
    """

    name: str
    organs: tuple[Organ, ...] = ()
    is_derived: bool = False

    @property
    def is_roi(self) -> bool:
        """Whether only the case's own contours can give it."""
        return not (self.organs or self.is_derived)

    def matches(self, roi_name: str) -> bool:
        """In any case, and with `*` for any text."""
        pattern = re.sub(r"[?[]", r"[\g<0>]", self.name.casefold())
        return fnmatchcase(roi_name.strip().casefold(), pattern)


@dataclass(frozen=True)
class Derived:
    """The union `of` some parts, with a `margin`, cut to lie `within` each, `minus` others.

    `organ` has its name, colour and type. `prefer` says whose contour of an organ is used where
    there are two. One that is not to `export` only serves others.
    """

    organ: Organ
    of: tuple[Part, ...]
    margin: Margin = field(default_factory=Margin)
    within: tuple[Part, ...] = ()
    minus: tuple[Part, ...] = ()
    prefer: Preference = "automatic"
    export: bool = True

    @property
    def parts(self) -> tuple[Part, ...]:
        """All that it needs."""
        return *self.of, *self.within, *self.minus

    def is_named(self, name: str) -> bool:
        """Whether a user's word is its table's name or its ROI's, in any case."""
        own = self.organ.name.casefold(), self.organ.roi_name.casefold()
        return name.strip().casefold() in own

    def is_called(self, roi_name: str) -> bool:
        """Whether an ROI has its name, in any case, or with the suffix of a merge."""
        return stands_for(roi_name.strip().casefold(), self.organ.roi_name.casefold())

    def draws_on(self, pattern: Part) -> bool:
        """Whether it is made from what a `*` takes, as a ring is from a PTV."""
        return pattern in self.parts or any(pattern.matches(part.name) for part in self.of)


def needed_for(names: Collection[str], derived: Sequence[Derived]) -> tuple[Derived, ...]:
    """Those of these names, and all that they use. Each of `derived` comes after its parts."""
    needed = set(names)
    for each in reversed(derived):
        if each.organ.name in needed:
            needed |= {part.name for part in each.parts if part.is_derived}
    return tuple(each for each in derived if each.organ.name in needed)


def organs_in(derived: Sequence[Derived]) -> list[Organ]:
    """The organs that they are made from, each once."""
    return list(dict.fromkeys(o for each in derived for part in each.parts for o in part.organs))


def may_be_part(derived: Sequence[Derived], dictionary: Dictionary, roi_name: str) -> bool:
    """Whether one of a case's own ROIs is worth reading for these structures."""
    parts = [part for each in derived for part in each.parts]
    organs = organs_in(derived)
    named = organ_named(roi_name, dictionary)
    # An orbit may turn out to be the eye.
    names = {named.name, named.if_eyeball} if named else set()
    is_organ = any(o.name in names or (o.is_body and names_body(roi_name)) for o in organs)
    return is_organ or any(part.is_roi and part.matches(roi_name) for part in parts)
