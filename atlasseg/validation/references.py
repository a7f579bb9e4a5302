"""Accounts for every structure of a validation's cases that has no score."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from atlasseg.anatomy.naming import Naming
from atlasseg.anatomy.organs import Organ


@dataclass(frozen=True)
class Uncounted:
    """`references` has a case and a reason for each contour that may have been meant to count.

    The other two give each name, and the number of structures that have it.
    """

    references: Sequence[tuple[str, str]]
    not_asked_for: Mapping[str, int]
    not_organs: Mapping[str, int]


def uncounted(namings: Mapping[str, Sequence[Naming]], wanted: Sequence[Organ]) -> Uncounted:
    """`namings` are by case, and `wanted` are the organs that were scored."""
    scored = {name for organ in wanted for name in (organ.name, *organ.parts)}
    every = [naming for each in namings.values() for naming in each]
    return Uncounted(
        [(case, reason) for case, each in namings.items() for reason in _left_out(each, wanted)],
        Counter(sorted(n.organ for n in every if n.organ and n.organ not in scored)),
        Counter(sorted(str(n) for n in every if not (n.organ or n.doubtful))),
    )


def _left_out(namings: Sequence[Naming], wanted: Sequence[Organ]) -> Iterator[str]:
    yield from (str(naming) for naming in namings if naming.doubtful and not naming.organ)
    present = {naming.organ for naming in namings}
    for union in (organ for organ in wanted if organ.name not in present):
        lacking = [part for part in union.parts if part not in present]
        if 0 < len(lacking) < len(union.parts):
            yield f"{union.name} has no reference, for want of {', '.join(lacking)}"
