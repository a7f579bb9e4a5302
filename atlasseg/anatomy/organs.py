"""The organ dictionary: which organs there are, and what clinics call them."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, Literal, TypeAlias

from atlasseg.anatomy.spelling import Side, Spelling, readings, spelling
from atlasseg.anatomy.wording import Gist, gist, gists, plain
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.errors import InputError

RegionName: TypeAlias = Literal[
    "orbit", "chiasm", "ear", "brainstem", "spine", "gland", "bone", "large", "other"
]
_SIDES: dict[str, Side] = {"_L": "left", "_R": "right"}
_BY_SIDE = {"colour", "fma", "if_eyeball", "inside", "between"}


@dataclass(frozen=True)
class Organ:
    """`name` names files and results. `roi_name` is what the planning system shows.

    A `tube` runs down the neck to wherever its contour was stopped, and `joins` an organ above it.
    Only a plate's worth of metal in a `bone` is flagged.
    Its `region` says how it is registered on sharp scans. If it `mirrors`, it is its own or its
    twin's mirror image. It lies `inside` an organ, `apart_from` one, or runs `between` two.
    One `in_pieces` may rightly have several. A chest scan may show one that is not `in_head`.
    A structure of this name that is the size of an eyeball is the organ `if_eyeball`.
    """

    name: str
    roi_name: str
    colour: str
    fma: int | None = None
    aliases: tuple[str, ...] = ()
    roi_type: str = "ORGAN"
    parts: tuple[str, ...] = ()
    tube: bool = False
    bone: bool = False
    joins: str | None = None
    in_pieces: bool = False
    in_head: bool = True
    if_eyeball: str | None = None
    region: RegionName = "other"
    mirrors: bool = False
    inside: str | None = None
    apart_from: str | None = None
    between: tuple[str, ...] = ()

    @property
    def side(self) -> Side | None:
        """The patient's side that its name gives, if any."""
        return spelling(self.name).side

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
    def kind(self) -> str:
        """What it has in common with its twin, and with no other organ."""
        return f"{self.name[:-2]}_L/R" if self.twin else self.name

    @property
    def neighbours(self) -> tuple[str, ...]:
        """The organs that must be drawn first, since this one is fitted to them."""
        named = self.joins, self.inside, self.apart_from, *self.between
        return tuple(dict.fromkeys(name for name in named if name))

    def unless_outline(self) -> "Organ":
        """For a structure set that already has an outline of the patient, and may have only one."""
        return replace(self, roi_type="ORGAN") if self.roi_type == "EXTERNAL" else self

    @property
    def rgb(self) -> tuple[int, ...]:
        """The colour as red, green and blue, from 0 to 255."""
        return tuple(bytes.fromhex(self.colour.removeprefix("#")))


class Dictionary:
    """Finds an organ by an alias, or another wording of one. A near miss is only a suggestion.

    The `further` organs have no exact alias, and each gives way to an organ that takes its name.
    """

    def __init__(
        self, organs: Iterable[Organ], ignored: Iterable[str] = (), further: Iterable[Organ] = ()
    ) -> None:
        self._organs = {organ.name: organ for organ in organs}
        self.ignored = frozenset(name.strip().casefold() for name in ignored)
        self._spellings: dict[Spelling, Organ] = {}
        for organ in self:
            for alias in organ.name, organ.roi_name, *organ.aliases:
                known = self._spellings.setdefault(spelling(alias), organ)
                if known is not organ:
                    raise InputError(f"{alias!r} would name both {known.name} and {organ.name}")
        self._organs |= {o.name: o for o in further if not self.find_exactly(o.name)}

    def __repr__(self) -> str:
        return f"<Dictionary {self._digest}>"

    @cached_property
    def _digest(self) -> str:
        """Of all that decides which structure is which organ, as a colour does not."""
        organs = [replace(organ, colour="") for organ in self]
        return joint_digest(organs, sorted(self.ignored), len(self._spellings))

    def __iter__(self) -> Iterator[Organ]:
        return iter(self._organs.values())

    def __getitem__(self, name: str) -> Organ:
        return self._organs[name]

    def get(self, name: str | None) -> Organ | None:
        """The organ whose own name this is."""
        return self._organs.get(name or "")

    def find_exactly(self, name: str) -> Organ | None:
        """By an alias alone, as a site file's keys are looked up."""
        known = (self._spellings.get(reading) for reading in readings(name))
        return next(filter(None, known), None)

    def find(self, name: str) -> Organ | None:
        """By an alias, or else by any wording of a standard organ."""
        if organ := self.find_exactly(name) or self.find_exactly(plain(name)):
            return organ
        keys: list[Spelling | Gist] = [*readings(plain(name)), gist(name)]
        if standard := next(filter(None, map(_wordings().get, keys)), None):
            return self.get(standard) or self.find_exactly(standard)
        return None

    def suggest(self, name: str) -> Organ | None:
        """The organ whose name is nearest, if one is near and on the same side."""
        stem, side = spelling(plain(name))
        spellings = {spelling(organ.name): organ for organ in self} | self._spellings
        stems = [known.stem for known in spellings if known.side == side]
        near = difflib.get_close_matches(stem, stems, n=1, cutoff=0.8)
        return spellings[Spelling(near[0], side)] if near else None

    def require(self, name: str) -> Organ:
        """The organ that a user asked for."""
        if organ := self.find(name):
            return organ
        near = self.suggest(name)
        remedy = f"did you mean {near.name}?" if near else "a site file can define it"
        raise InputError(f"{name!r} is not a known organ; {remedy}")


@cache
def standard_dictionary() -> Dictionary:
    """The organs of the head and neck, under their TG-263 names."""
    return Dictionary(core_organs(), further=further_organs())


def core_organs() -> list[Organ]:
    """Those that a site file's key can name by an alias."""
    return [_organ(name, entry) for name, entry in _entries().items() if "aliases" in entry]


def further_organs() -> list[Organ]:
    """Those that a site file's key names only letter for letter."""
    return [_organ(name, entry) for name, entry in _entries().items() if "aliases" not in entry]


@cache
def _entries() -> dict[str, dict[str, Any]]:
    table = tomllib.loads(files(__package__).joinpath("organs.toml").read_text(encoding="utf-8"))
    entries = dict(table["single"])
    for stem, entry in table["paired"].items():
        for n, (suffix, side) in enumerate(_SIDES.items()):
            own = {key: entry[key][n] for key in entry.keys() & _BY_SIDE}
            for key in entry.keys() & {"aliases", "also"}:
                own[key] = [f"{alias} {side}" for alias in entry[key]]
            entries[stem + suffix] = entry | own
    return entries


def _organ(name: str, entry: Mapping[str, Any]) -> Organ:
    fields = {key: value for key, value in entry.items() if key != "also"}
    lists = {key: tuple(entry.get(key, ())) for key in ("aliases", "between")}
    return Organ(name, name, **{"mirrors": True, **fields, **lists})


@cache
def _wordings() -> dict[Spelling | Gist, str]:
    """The name of the standard organ that each stands for."""
    found: dict[Spelling | Gist, str] = {}
    for name, entry in _entries().items():
        aliases = [name, *entry.get("aliases", ()), *entry.get("also", ())]
        keys: list[Spelling | Gist] = [*map(spelling, aliases), *gists(aliases)]
        for key in keys:
            if found.setdefault(key, name) != name:
                raise ValueError(f"{key} would name both {found[key]} and {name}")
    return found
