"""Which organs a run draws."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.runtime.errors import InputError


@dataclass(frozen=True)
class OrganPlan:
    """The organs to give back, and those to make.

    These are also a union's parts, the neighbours that an organ is fitted to, and its twin.
    `outlined` come from the scan's skin, and `fused` from the atlases, which have the `lent`.
    """

    wanted: tuple[Organ, ...]
    fused: tuple[Organ, ...]
    outlined: tuple[Organ, ...]
    lent: tuple[Organ, ...]
    is_whole_library: bool


def plan_organs(asked: Sequence[Organ], dictionary: Dictionary, lent: Collection[str]) -> OrganPlan:
    """With none asked for, every organ that is `lent`, and the body if the site has one."""
    present = set(lent) | {organ.name for organ in dictionary if organ.is_body}
    offered = [organ for organ in dictionary if present & set(organ.parts or [organ.name])]
    if asked and not set(asked) & set(offered):
        names = ", ".join(organ.name for organ in asked)
        raise InputError(f"no atlas has {names}. The library has {', '.join(sorted(present))}")
    wanted = [organ for organ in dictionary if organ in asked] or offered
    needed = {name for organ in wanted for name in organ.parts or [organ.name]}
    needed |= present & {dictionary[name].twin or "" for name in needed}
    all_lent = tuple(organ for organ in dictionary if organ.name in lent)
    return OrganPlan(
        tuple(wanted),
        fused=_after_their_neighbours(
            [o for o in dictionary if o.name in needed and not o.is_body], all_lent
        ),
        outlined=tuple(organ for organ in dictionary if organ.name in needed and organ.is_body),
        lent=all_lent,
        is_whole_library=not asked,
    )


def _after_their_neighbours(organs: Sequence[Organ], lent: Sequence[Organ]) -> tuple[Organ, ...]:
    """The organs, each after those of its neighbours that are lent."""
    ordered: list[Organ] = []
    for organ in organs:
        neighbours = [each for each in lent if each.name in organ.neighbours]
        ordered += [*_after_their_neighbours(neighbours, lent), organ]
    return tuple(dict.fromkeys(ordered))
