"""Dose figures and verdicts as text."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from atlasseg.cli.printing import print_table
from atlasseg.cli.terminal import say

if TYPE_CHECKING:
    from atlasseg.metrics.dose.comparison import OrganDose


def print_doses(records: Mapping[str, "OrganDose"]) -> None:
    """Each organ's figures on both contours, why any are missing, and the constraints."""
    if not records:
        return
    from atlasseg.metrics.dose.comparison import FIGURES

    say("")
    rows = (
        (organ, side, *(_number(getattr(figures, key), form) for key in FIGURES))
        for name, each in records.items()
        for organ, side, figures, form in (
            (name, "automatic", each.auto, ".2f"),
            ("", "reference", each.reference, ".2f"),
            ("", "difference", each.difference, "+z.2f"),
        )
    )
    print_table(("Organ", "Contour", *(f"{label} Gy" for label in FIGURES.values())), rows)
    for name, each in records.items():
        for note in each.notes:
            say(f"{name}, {note}")
    if checks := list(_constraint_rows(records)):
        say("")
        print_table(("Organ", "Constraint", "Automatic", "Reference", "Verdicts"), checks)


def _constraint_rows(records: Mapping[str, "OrganDose"]) -> Iterator[tuple[str, ...]]:
    for name, record in records.items():
        for each in record.constraints:
            sides = (each.auto, each.auto_value), (each.reference, each.reference_value)
            cells = (word if value is None else f"{value:.2f} {word}" for word, value in sides)
            yield name, each.constraint, *cells, "DIFFER" if each.differs else ""


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
