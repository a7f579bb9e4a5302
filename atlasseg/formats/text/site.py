"""A site's names, colours, organs, labels, derived structures, constraints and form of holes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from atlasseg.anatomy.naming import names_body, names_target
from atlasseg.anatomy.organs import (
    Dictionary,
    Organ,
    core_organs,
    further_organs,
    standard_dictionary,
)
from atlasseg.anatomy.spelling import Spelling, spelling
from atlasseg.contouring.derived.definitions import Derived
from atlasseg.formats.text.constraints import constraints_of
from atlasseg.formats.text.derived import DerivedTables, definitions
from atlasseg.formats.text.toml import read_table, validated
from atlasseg.formats.text.values import Colour, RoiName
from atlasseg.imaging.planes.drawing import Holes
from atlasseg.metrics.dose.constraints import Constraint
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.settings import Settings

_NEW_ORGAN_COLOUR = "#ffffff"


def _organ_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(f"must be letters, digits, _ and -, as it names a file; got {name!r}")
    return name


def _labels(table: object) -> dict[int, str]:
    if not isinstance(table, dict):
        raise ValueError(f'must be a table of lines such as 1 = "Brainstem", got {table!r}')
    names: dict[int, str] = {}
    for key, value in table.items():
        number, name = _label(key, value)
        if names.setdefault(number, name) != name:
            raise ValueError(f"{number} is named both {names[number]!r} and {name!r}. Keep one")
    return {number: name for number, name in sorted(names.items()) if number}


def _label(key: str, value: object) -> tuple[int, str]:
    """`1 = "Brainstem"`, or `Brainstem = 1` as nnU-Net has it."""
    number, name = (key, value) if key.isdecimal() else (str(value), key)
    if number.isdecimal() and isinstance(name, str) and name.strip():
        return int(number), name.strip()
    raise ValueError(
        f'each line must be a number and a name, as in 1 = "Brainstem"; got {key} = {value!r}'
    )


class _OrganTable(Settings):
    name: RoiName | None = None
    colour: Colour | None = None
    type: Literal["ORGAN", "AVOIDANCE", "CONTROL", "CAVITY", "EXTERNAL"] | None = None
    fma: Annotated[int, Field(gt=0)] | None = None
    tube: bool | None = None
    bone: bool | None = None
    aliases: tuple[str, ...] = ()
    union: tuple[str, ...] = ()


class _SiteFile(Settings):
    holes: Holes = "keyhole"
    ignore: tuple[str, ...] = ()
    labels: Annotated[dict[int, str], BeforeValidator(_labels)] = Field(default={})
    organs: dict[Annotated[str, AfterValidator(_organ_name)], _OrganTable] = Field(default={})
    derived: DerivedTables = Field(default={})
    constraints: dict[str, object] = Field(default={})


@dataclass(frozen=True)
class Site:
    """`labels` names the numbers of a label map that does not name them itself. It lacks 0.

    Each of `derived` comes after those that it uses.
    """

    dictionary: Dictionary = field(default_factory=standard_dictionary)
    holes: Holes = "keyhole"
    labels: Mapping[int, str] = field(default_factory=dict)
    # The repr is in the key of a prepared atlas, on which these have no bearing.
    derived: tuple[Derived, ...] = field(default=(), repr=False)
    constraints: tuple[Constraint, ...] = field(default=(), repr=False)

    def constraints_on(self, organ: str) -> tuple[Constraint, ...]:
        """The limits on the dose to the organ of this standard name, or to what is made of it."""
        return tuple(each for each in self.constraints if each.organ == organ)

    def require(self, name: str) -> Organ:
        """The organ or the derived structure that a user asked for."""
        for each in self.derived:
            if each.is_named(name):
                return each.organ
        return self.dictionary.require(name)

    def new_organs(self) -> list[str]:
        """Worth showing, since a misspelt table makes a new organ."""
        standard = standard_dictionary()
        return [o.name for o in self.dictionary if not (o.parts or standard.get(o.name))]


def read_site(path: Path | None) -> Site:
    """With no file, the standard names."""
    if path is None:
        return Site()
    file = validated(read_table(path), _SiteFile, path)
    try:
        dictionary = Dictionary(_with_unions(_organs(file)), file.ignore, further_organs())
        derived = definitions(file.derived, dictionary)
        constraints = constraints_of(file.constraints, dictionary, derived)
        return Site(dictionary, file.holes, file.labels, derived, constraints)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _organs(file: _SiteFile) -> list[Organ]:
    standard = standard_dictionary()
    organs = {organ.name: organ for organ in core_organs()}
    # What a site says of a name outranks the standard aliases: "Canal" may mean the cord there.
    claimed = {
        spelling(alias)
        for key, table in file.organs.items()
        for alias in (*table.aliases, table.name or key)
        if alias != key
    }
    done: dict[str, str] = {}
    for key, table in file.organs.items():
        _check_is_anatomy(key, table)
        base = standard.find_exactly(key) or standard.get(key) or _new_organ(key, table)
        if done.setdefault(base.name.casefold(), key) != key:
            raise InputError(f"organs.{done[base.name.casefold()]} and organs.{key} are one organ")
        # A site that has a table for the orbit has its own idea of one, of whatever size.
        organs[base.name] = replace(_customised(base, table, claimed), if_eyeball=None)
    changed = set(done)
    aliases = {spelling(alias) for table in file.organs.values() for alias in table.aliases}
    return [
        organ if name.casefold() in changed else _customised(organ, _OrganTable(), claimed)
        for name, organ in organs.items()
        if name.casefold() in changed or spelling(name) not in aliases
    ]


def _check_is_anatomy(key: str, table: _OrganTable) -> None:
    """A union is made from this patient's organs, so it may have any name."""
    names = () if table.union else (key, table.name or key, *table.aliases)
    if target := next(filter(names_target, names), None):
        raise InputError(
            f"organs.{key}: {target!r} is a tumour or a target volume, not an organ. Atlases "
            "would draw other patients' on this one. Remove it"
        )
    if table.type == "EXTERNAL" and standard_dictionary().find_exactly(key):
        raise InputError(f"organs.{key}: only the patient's outline can have the type EXTERNAL")


def _new_organ(key: str, table: _OrganTable) -> Organ:
    is_body = any(map(names_body, (key, table.name or key)))
    roi_type = "EXTERNAL" if is_body else "ORGAN"
    # TG-263 names bones so, which gives the default for a table that has no `bone` key.
    return Organ(key, key, _NEW_ORGAN_COLOUR, roi_type=roi_type, bone=key.startswith("Bone"))


def _customised(organ: Organ, table: _OrganTable, claimed: set[Spelling]) -> Organ:
    kept = tuple(alias for alias in organ.aliases if spelling(alias) not in claimed)
    for alias in *table.aliases, table.name or organ.name:
        standard = standard_dictionary().find_exactly(alias)
        if organ.side and {spelling(alias).side, standard and standard.side} - {organ.side, None}:
            raise InputError(f"{alias!r} cannot name {organ.name}, which is on the other side")
    return replace(
        organ,
        roi_name=table.name or organ.roi_name,
        colour=table.colour or organ.colour,
        roi_type=table.type or organ.roi_type,
        # A union is not the organ that the standard code stands for.
        fma=table.fma or (None if table.union else organ.fma),
        aliases=kept + table.aliases,
        parts=table.union,
        tube=organ.tube if table.tube is None else table.tube,
        bone=organ.bone if table.bone is None else table.bone,
    )


def _with_unions(organs: list[Organ]) -> list[Organ]:
    """Each union's parts under their own names. An orbit that is a part stays an orbit."""
    dictionary = Dictionary(organs, further=further_organs())
    parts = {o.name: tuple(dictionary.require(part).name for part in o.parts) for o in organs}
    for union, names in parts.items():
        if any(dictionary[name].parts for name in names):
            raise InputError(f"the union {union} must be of organs, not of other unions")
    used = {name for names in parts.values() for name in names}
    return [
        replace(o, parts=parts[o.name], if_eyeball=None if o.name in used else o.if_eyeball)
        for o in organs
    ]
