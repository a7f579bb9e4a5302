"""Decides which value counts, where a grader's sheets give one grade or time more than once."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta


@dataclass(frozen=True)
class Moment:
    """A date as it was written. One with no time of day is known to a `precision` of a day."""

    start: datetime
    precision: timedelta

    def is_before(self, other: "Moment") -> bool:
        """Whether that is certain. Unless both have a time zone, both are on the same clock."""
        mine, theirs = self.start, other.start
        if mine.tzinfo is None or theirs.tzinfo is None:
            mine, theirs = mine.replace(tzinfo=None), theirs.replace(tzinfo=None)
        return theirs - mine >= self.precision


@dataclass(frozen=True)
class Statement:
    """What the row at `place` gives as one grade or time.

    A `value` of None takes a time back. `refused` is what was typed for it and not understood.
    """

    value: str | float | None
    made: Moment | None
    place: str
    refused: str = ""

    def is_before(self, other: "Statement") -> bool:
        """Whether the dates of both show that."""
        return self.made is not None and other.made is not None and self.made.is_before(other.made)


def standing(statements: Sequence[Statement]) -> list[Statement]:
    """Those that no later one corrects. If they still differ, nothing says which is right."""
    return [
        each
        for each in statements
        if not any(each.is_before(later) and _differ(each, later) for later in statements)
    ]


def _differ(first: Statement, second: Statement) -> bool:
    return (first.value, first.refused) != (second.value, second.refused)
