"""The blind grading study of Hoang Duc et al.: its design, its key, and a grader's ratings."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict

Grade: TypeAlias = Literal["A", "B", "C"]
GRADES: tuple[Grade, ...] = ("A", "B", "C")
MANUAL = "manual"
GAP_DAYS = 7
# With no vowel and no leading digit, a spreadsheet takes a code for neither a date nor a number.
_CODE_LETTERS = list("BCDFGHJKLMNPQRSTVWXZ")
_CODE_LENGTH = 6


class Entry(BaseModel):
    """One structure set. `dice` has each organ to be graded, against the manual contour.

    `missed` are organs that were drawn by hand but not by this version.
    """

    model_config = ConfigDict(frozen=True)

    code: str
    case: str
    version: str
    sitting: int
    dice: dict[str, float]
    missed: tuple[str, ...] = ()


class Key(BaseModel):
    """What each code stands for: the contents of key.json, which graders must not see."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    roi_names: dict[str, str]
    entries: tuple[Entry, ...]


@dataclass(frozen=True)
class Rating:
    """What counts for one grader and contour. It may have times and no grade.

    `graded_at` has each time at which it was graded, by the grader's clock. `notices` tell of
    corrections, and of times that were not understood.
    """

    grader: str
    entry: Entry
    organ: str
    grade: Grade | None
    grading_s: float | None = None
    editing_s: float | None = None
    scratch_s: float | None = None
    graded_at: tuple[datetime, ...] = ()
    notices: tuple[str, ...] = ()


def sittings(cases: int, versions: int, random: np.random.Generator) -> list[list[int]]:
    """For each case, its versions in the order of the sittings. Each sitting has an even mix."""
    order = random.permutation(versions)
    return [np.roll(order, shift).tolist() for shift in random.permutation(cases)]


def new_code(taken: Sequence[str], random: np.random.Generator) -> str:
    """A random name for a structure set, which is none of `taken`."""
    while (code := "".join(random.choice(_CODE_LETTERS, _CODE_LENGTH))) in taken:
        pass
    return code
