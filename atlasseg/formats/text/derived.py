"""The tables under `[derived]` in a site file."""

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from atlasseg.anatomy.naming import names_body, organ_named
from atlasseg.anatomy.organs import Dictionary, Organ, standard_dictionary
from atlasseg.anatomy.suffixes import as_compared
from atlasseg.contouring.derived.definitions import Derived, Part, Preference
from atlasseg.formats.text.values import Colour, RoiName
from atlasseg.imaging.margins.margin import Margin
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.paths import is_device_name
from atlasseg.runtime.settings import Settings

_MAX_DERIVED = 100
_MAX_MARGIN_MM = 100
_LENGTH = re.compile(r"\s*([-+]?[0-9]*\.?[0-9]+)\s*([mc]m)\s*")
_PLAIN_COLOUR = "#ff9933"
_BODY = Organ("Body", "Body", "#ffffff", roi_type="EXTERNAL")


def _length_mm(value: object) -> float:
    match = _LENGTH.fullmatch(str(value).lower().replace("−", "-"))
    if match is None:
        raise ValueError(
            f'must be a length with its unit, such as "5 mm" or "-0.3 cm"; got {value!r}'
        )
    mm = round(float(match[1]) * (10 if match[2] == "cm" else 1), 6)
    if abs(mm) > _MAX_MARGIN_MM:
        raise ValueError(f"must be {_MAX_MARGIN_MM} mm at most, got {value!r}")
    return mm


def _margin(value: object) -> Margin:
    if not (isinstance(value, dict) and value):
        return Margin.even(_length_mm(value))
    if unknown := value.keys() - {"all", *Margin._fields}:
        raise ValueError(f"{min(unknown)!r} must be all, or one of {', '.join(Margin._fields)}")
    return Margin(*(_length_mm(value.get(way, value.get("all", "0 mm"))) for way in Margin._fields))


def _names(value: object) -> tuple[str, ...]:
    names = value if isinstance(value, list) else [value]
    if not (names and all(isinstance(name, str) and name.strip(" *") for name in names)):
        raise ValueError(f'must be one name or more, as in ["SpinalCord"]; got {value!r}')
    return tuple(str(name).strip() for name in names)


def _file_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_+-]{0,63}", name) or is_device_name(name):
        raise ValueError(
            f"{name!r} cannot name a file. Use up to 64 letters, digits, _, + and -, and give any "
            "other name for the planning system as `name`"
        )
    return name


_Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
_RoiType = Literal[
    "AVOIDANCE", "CONTROL", "ORGAN", "CAVITY", "EXTERNAL", "GTV", "CTV", "PTV", "BOLUS",
    "DOSE_REGION", "TREATED_VOLUME", "IRRAD_VOLUME",
]  # fmt: skip


class _Table(Settings):
    of: _Names
    margin: Annotated[Margin, PlainValidator(_margin)] = Margin()
    within: _Names = ()
    minus: _Names = ()
    prefer: Preference = "automatic"
    export: bool = True
    name: RoiName | None = None
    colour: Colour | None = None
    type: _RoiType | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: object) -> object:
        if not isinstance(table, dict):
            raise ValueError(
                f'must be a table with a line such as of = ["Brainstem"]; got {table!r}'
            )
        if unknown := table.keys() - cls.model_fields.keys():
            raise ValueError(
                f"unknown key {min(unknown)}; the keys are {', '.join(cls.model_fields)}"
            )
        return table


DerivedTables = Annotated[
    dict[Annotated[str, AfterValidator(_file_name)], _Table], Field(max_length=_MAX_DERIVED)
]


def definitions(tables: Mapping[str, _Table], dictionary: Dictionary) -> tuple[Derived, ...]:
    """In the file's order, but each after its parts. Raises `InputError` on a cycle or a clash."""
    _check_names(tables, dictionary)
    keys = {
        name.casefold(): key for key, table in tables.items() for name in (key, table.name or key)
    }
    derived = {key: _derived(key, table, keys, dictionary) for key, table in tables.items()}
    uses = {key: [p.name for p in each.parts if p.is_derived] for key, each in derived.items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        cycle = " uses ".join(reversed(error.args[1]))
        raise InputError(f"a derived structure cannot be made from itself: {cycle}") from error
    ordered: dict[str, Derived] = {}
    while len(ordered) < len(derived):
        ready = next(k for k in derived if k not in ordered and ordered.keys() >= set(uses[k]))
        ordered[ready] = derived[ready]
    return tuple(ordered.values())


def _check_names(tables: Mapping[str, _Table], dictionary: Dictionary) -> None:
    owners = {as_compared(n): o.name for o in dictionary for n in (o.name, o.roi_name)}
    for key, table in tables.items():
        for name in key, table.name or key:
            organ = organ_named(name, dictionary) or organ_named(name, standard_dictionary())
            if organ := organ or (_body(dictionary) if name.casefold() == "body" else None):
                raise InputError(
                    f"derived.{key}: {name!r} is a name of {organ.name}, and would be read back as "
                    "that. Give it a name of its own"
                )
        for name in key, table.name or key:
            # Only the planning system cuts names short.
            compared = as_compared(name) if name == (table.name or key) else name.casefold()
            if owners.setdefault(compared, key) != key:
                raise InputError(
                    f"derived.{key}: {name!r} cannot be told from the name of {owners[compared]}. "
                    "Names must differ in their first 16 characters, and not only in case"
                )
    if len(outlines := [key for key, table in tables.items() if table.type == "EXTERNAL"]) > 1:
        raise InputError(f"only one of {' and '.join(outlines)} can have the type EXTERNAL")


def _derived(key: str, table: _Table, keys: Mapping[str, str], dictionary: Dictionary) -> Derived:
    of, within, minus = (
        tuple(_part(name, keys, dictionary) for name in names)
        for names in (table.of, table.within, table.minus)
    )
    name = table.name or key
    is_bare = "margin" not in table.model_fields_set and all(part.organs for part in of)
    if is_bare and re.search(r"PRV_?0*[1-9]", name.upper()):
        raise InputError(
            f'derived.{key}: is named as a PRV, but has no line such as margin = "5 mm"'
        )
    first = next((o for part in of for o in part.organs if not o.is_body), None)
    colour = table.colour or (_paler(first) if first else _PLAIN_COLOUR)
    organ = Organ(key, name, colour, roi_type=table.type or _usual_type(name, first))
    return Derived(organ, of, table.margin, within, minus, table.prefer, table.export)


def _part(name: str, keys: Mapping[str, str], dictionary: Dictionary) -> Part:
    if key := keys.get(name.casefold()):
        return Part(key, is_derived=True)
    organ = None if "*" in name else organ_named(name, dictionary)
    if organ := organ or (_body(dictionary) if names_body(name) else None):
        return Part(organ.name, tuple(dictionary[part] for part in organ.parts) or (organ,))
    return Part(name)


def _body(dictionary: Dictionary) -> Organ:
    return next((organ for organ in dictionary if organ.is_body), _BODY)


def _paler(organ: Organ) -> str:
    """So that it is seen to belong to its organ, and can be told from it."""
    return "#" + bytes((value + 255) // 2 for value in organ.rgb).hex()


def _usual_type(name: str, first: Organ | None) -> str:
    if "PRV" in name.upper() or first:
        return "AVOIDANCE"
    target = re.fullmatch(r"([GCP]TV)(?!.*(RING|SHELL)).*", name.upper())
    return target[1] if target else "CONTROL"
