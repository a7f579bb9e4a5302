"""Which organs a run draws."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.runtime.errors import InputError


@dataclass(frozen=True)
class OrganPlan:
    """The organs to give back, and those to make.

    These are also a union's parts, what a tube joins, and the other of a pair to compare with.
    `outlined` come from the scan's skin, and `fused` from the atlases.
    """

    wanted: tuple[Organ, ...]
    fused: tuple[Organ, ...]
    outlined: tuple[Organ, ...]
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
    needed |= present & {dictionary[n].joins or dictionary[n].twin or "" for n in needed}
    made = [organ for organ in dictionary if organ.name in needed]
    # A tube comes after the organ that it joins.
    fused = sorted((o for o in made if not o.is_body), key=lambda o: o.joins is not None)
    return OrganPlan(
        tuple(wanted),
        fused=tuple(fused),
        outlined=tuple(organ for organ in made if organ.is_body),
        is_whole_library=not asked,
    )
