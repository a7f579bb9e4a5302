"""The lines under `[constraints]` in a site file, such as `Parotid = "mean <= 26 Gy"`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from atlasseg.anatomy.naming import names_planning_aid, organ_named
from atlasseg.anatomy.organs import Dictionary
from atlasseg.contouring.derived.definitions import Derived, needed_for, organs_in
from atlasseg.metrics.dose.constraints import Constraint, Unit
from atlasseg.runtime.errors import InputError

_NUMBER = r"[0-9]*\.?[0-9]+"
_FORM = re.compile(
    rf"""( d?(?P<mean>mean)(dose)? | d?(?P<max>max)(imum)?(dose)?
         | d(?P<volume>{_NUMBER})(?P<volume_unit>%|cc) | v(?P<dose>{_NUMBER})(?P<dose_unit>c?gy)?
         ) (?P<sign><=?) (?P<limit>{_NUMBER}) (?P<unit>c?gy|%|cc)""",
    re.VERBOSE,
)
_EXAMPLES = '"mean <= 26 Gy", "max < 4500 cGy", "D2% <= 54 Gy", "D0.03cc <= 45 Gy" or "V30Gy < 50%"'
# No organ has a limit above this, so a larger number is in cGy.
_MAX_GY = 200


def constraints_of(
    table: Mapping[str, object], dictionary: Dictionary, derived: Sequence[Derived]
) -> tuple[Constraint, ...]:
    """Each once, in the file's order. Raises `InputError` on an unknown organ or form."""
    found: list[Constraint] = []
    for key, value in table.items():
        try:
            limits = [parse_constraint(t) for t in (value if isinstance(value, list) else [value])]
            if structure := next((each for each in derived if each.is_named(key)), None):
                found += [_on_derived(limit, structure, derived) for limit in limits]
            else:
                organs = _organs(key, dictionary)
                found += [replace(limit, organ=organ) for limit in limits for organ in organs]
        except InputError as error:
            raise InputError(f"constraints.{key}: {error}") from error
    return tuple(dict.fromkeys(found))


def _on_derived(limit: Constraint, structure: Derived, derived: Sequence[Derived]) -> Constraint:
    """A PRV is grown from each contour of its organ. Other structures need more than that."""
    name, (first, *others) = structure.organ.name, structure.parts
    if first.organs and not others:
        return replace(limit, organ=first.name, derived=name, margin=structure.margin)
    organs = organs_in(needed_for([name], derived))
    return replace(limit, organ=organs[0].name if organs else name, derived=name)


def _organs(name: str, dictionary: Dictionary) -> list[str]:
    """A paired organ without its side, or in the plural, is each of the two."""
    stems = name, re.sub(r"(?i)s$", "", name), re.sub(r"(?i)es?$", "", name)
    for names in [name], *([f"{stem} L", f"{stem} R"] for stem in stems):
        organs = [organ.name for each in names if (organ := organ_named(each, dictionary))]
        if len(set(organs)) == len(names):
            return organs
    if names_planning_aid(name):
        raise InputError(f"is not an organ, and there is no table [derived.{name}] that makes it")
    return [dictionary.require(name).name]


def parse_constraint(text: object) -> Constraint:
    """One limit, of no organ as yet. Raises `InputError` unless it has a known form."""
    plain = re.sub(r"[\s_]", "", str(text).lower()).replace("≤", "<=")
    # TG-263 puts the limit's unit in brackets, as in D0.03cc[Gy] <= 45.
    plain = re.sub(r"\[([^][]+)\](<.*[0-9])$", r"\2\1", plain)
    if not (match := _FORM.fullmatch(re.sub("cm[3³]|ml", "cc", plain))):
        raise InputError(f"must be an upper limit with its unit, as {_EXAMPLES}; got {text!r}")
    if bool(match["dose"]) == match["unit"].endswith("gy"):
        units = "% or cc" if match["dose"] else "Gy or cGy"
        raise InputError(f"the limit of {text!r} must be in {units}")
    (limit, unit), is_strict = _quantity(match["limit"], match["unit"]), match["sign"] == "<"
    if match["mean"] or match["max"]:
        return Constraint("", "mean" if match["mean"] else "max", limit, is_strict=is_strict)
    if match["dose"]:
        dose = _quantity(match["dose"], match["dose_unit"] or "gy")
        return Constraint("", "V", limit, unit, *dose, is_strict)
    volume = _quantity(match["volume"], match["volume_unit"])
    return Constraint("", "D", limit, unit, *volume, is_strict)


def _quantity(number: str, unit: str) -> tuple[float, Unit]:
    if unit == "cc":
        return float(number), "cc"
    if unit == "%":
        if float(number) > 100:
            raise InputError(f"{number}% is more than the whole organ")
        return float(number), "%"
    if (gy := float(number) / (100 if unit == "cgy" else 1)) > _MAX_GY:
        raise InputError(f"{gy:g} Gy is more than any organ's limit. Is it in cGy?")
    return gy, "Gy"
