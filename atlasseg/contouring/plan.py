"""Which organs a run draws."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.contouring.derived.definitions import Derived, needed_for, organs_in
from atlasseg.runtime.errors import InputError


@dataclass(frozen=True)
class OrganPlan:
    """The organs to give back, and those to make.

    These are also a union's parts, the neighbours that an organ is fitted to, and its twin.
    `outlined` come from the scan's skin, and `fused` from the atlases, which have the `lent`.
    `derived` are made last, from those that are wanted.
    """

    wanted: tuple[Organ, ...]
    fused: tuple[Organ, ...]
    outlined: tuple[Organ, ...]
    lent: tuple[Organ, ...]
    is_whole_library: bool
    derived: tuple[Derived, ...] = ()


def plan_organs(
    asked: Sequence[Organ],
    dictionary: Dictionary,
    lent: Collection[str],
    derived: Sequence[Derived] = (),
) -> OrganPlan:
    """With none asked for: every organ that is `lent`, a site's body, and all that is `derived`.

    To ask for a derived structure is also to ask for its parts.
    """
    derived = _derived_for(asked, dictionary, derived)
    parts = organs_in(derived)
    # A derived structure may use the body though the site has no table for it.
    known = list(dict.fromkeys([*dictionary, *parts]))
    present = set(lent) | {organ.name for organ in known if organ.is_body}
    offered = [organ for organ in known if present & set(organ.parts or [organ.name])]
    if asked and not (derived or set(asked) & set(offered)):
        names = ", ".join(organ.name for organ in asked)
        raise InputError(f"no atlas has {names}. The library has {', '.join(sorted(present))}")
    chosen = {*asked, *set(parts).intersection(offered)} if asked else set(offered)
    wanted = [organ for organ in known if organ in chosen]
    needed = {name for organ in wanted for name in organ.parts or [organ.name]}
    needed |= present & {organ.twin or "" for organ in known if organ.name in needed}
    all_lent = tuple(organ for organ in dictionary if organ.name in lent)
    return OrganPlan(
        tuple(wanted),
        fused=_after_their_neighbours(
            [o for o in dictionary if o.name in needed and not o.is_body], all_lent
        ),
        outlined=tuple(organ for organ in known if organ.name in needed and organ.is_body),
        lent=all_lent,
        is_whole_library=not asked,
        derived=derived,
    )


def _derived_for(
    asked: Sequence[Organ], dictionary: Dictionary, derived: Sequence[Derived]
) -> tuple[Derived, ...]:
    """One that is asked for by name is exported, even if it is meant only to serve others."""
    names = {organ.name for organ in asked if not dictionary.get(organ.name)}
    if others := names - {each.organ.name for each in derived}:
        raise InputError(
            f"{min(others)} is a derived structure, and this command takes only organs"
        )
    exported = names if asked else {each.organ.name for each in derived if each.export}
    return tuple(
        replace(each, export=True) if each.organ.name in names else each
        for each in needed_for(exported, derived)
    )


def _after_their_neighbours(organs: Sequence[Organ], lent: Sequence[Organ]) -> tuple[Organ, ...]:
    """The organs, each after those of its neighbours that are lent."""
    ordered: list[Organ] = []
    for organ in organs:
        neighbours = [each for each in lent if each.name in organ.neighbours]
        ordered += [*_after_their_neighbours(neighbours, lent), organ]
    return tuple(dict.fromkeys(ordered))
