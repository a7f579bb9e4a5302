"""The organ dictionary: which organs there are, and what clinics call them."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

from atlasseg.anatomy.spelling import Side, Spelling, readings, spelling
from atlasseg.runtime.errors import InputError

_SIDES: dict[str, Side] = {"_L": "left", "_R": "right"}


@dataclass(frozen=True)
class Organ:
    """`name` names files and results. `roi_name` is what the planning system shows.

    A `tube` runs down the neck to wherever its contour was stopped, and `joins` an organ above it.
    One `in_pieces` may rightly have several. A chest scan may show one that is not `in_head`.
    """

    name: str
    roi_name: str
    colour: str
    fma: int | None = None
    aliases: tuple[str, ...] = ()
    roi_type: str = "ORGAN"
    parts: tuple[str, ...] = ()
    tube: bool = False
    joins: str | None = None
    in_pieces: bool = False
    in_head: bool = True

    @property
    def side(self) -> Side | None:
        return spelling(self.name).side

    @property
    def is_bone(self) -> bool:
        return self.name.startswith("Bone")

    @property
    def is_body(self) -> bool:
        """Whether this is the patient's outline, which comes from the CT and not from atlases."""
        return self.roi_type == "EXTERNAL" and not self.parts

    @property
    def twin(self) -> str | None:
        """The name of the same organ on the other side."""
        other = {"_L": "_R", "_R": "_L"}.get(self.name[-2:])
        return other and self.name[:-2] + other

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.colour.removeprefix("#")))


class Dictionary:
    """Finds an organ by an exact alias. A near miss is only ever a suggestion."""

    def __init__(self, organs: Iterable[Organ], ignored: Iterable[str] = ()) -> None:
        self._organs = {organ.name: organ for organ in organs}
        self.ignored = frozenset(name.strip().casefold() for name in ignored)
        self._spellings: dict[Spelling, Organ] = {}
        for organ in self:
            for alias in organ.name, organ.roi_name, *organ.aliases:
                known = self._spellings.setdefault(spelling(alias), organ)
                if known is not organ:
                    raise InputError(f"{alias!r} would name both {known.name} and {organ.name}")

    def __iter__(self) -> Iterator[Organ]:
        return iter(self._organs.values())

    def __getitem__(self, name: str) -> Organ:
        return self._organs[name]

    def find(self, name: str) -> Organ | None:
        known = (self._spellings.get(reading) for reading in readings(name))
        return next(filter(None, known), None)

    def suggest(self, name: str) -> Organ | None:
        """The organ whose name is nearest, if one is near and on the same side."""
        stem, side = spelling(name)
        stems = [known.stem for known in self._spellings if known.side == side]
        near = difflib.get_close_matches(stem, stems, n=1, cutoff=0.8)
        return self._spellings[Spelling(near[0], side)] if near else None

    def require(self, name: str) -> Organ:
        """The organ that a user asked for."""
        if organ := self.find(name):
            return organ
        near = self.suggest(name)
        remedy = f"did you mean {near.name}?" if near else "a site file can define it"
        raise InputError(f"{name!r} is not a known organ; {remedy}")


@cache
def standard_dictionary() -> Dictionary:
    """The TG-263 organs of the head and neck."""
    table = tomllib.loads(files(__package__).joinpath("organs.toml").read_text(encoding="utf-8"))
    organs = [_organ(name, entry) for name, entry in table["single"].items()]
    for stem, entry in table["paired"].items():
        for n, (suffix, side) in enumerate(_SIDES.items()):
            aliases = [f"{alias} {side}" for alias in entry["aliases"]]
            own = {"aliases": aliases, "colour": entry["colour"][n], "fma": entry["fma"][n]}
            organs.append(_organ(stem + suffix, entry | own))
    return Dictionary(organs)


def _organ(name: str, entry: dict[str, Any]) -> Organ:
    return replace(Organ(name, name, **entry), aliases=tuple(entry["aliases"]))
