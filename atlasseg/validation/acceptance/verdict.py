"""What verdict.json holds: each organ's pass or fail, and the reasons."""

from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

Status: TypeAlias = Literal["pass", "fail", "not judged"]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Check(_Part):
    """One limit on one organ. With no `value`, the organ was not measured."""

    metric: str
    statistic: str
    what: str
    limit: str
    value: float | None
    passed: bool


class Moved(_Part):
    """A contour, or its reference, that is not as it was. Each overlap is the new with the old."""

    case: str
    dice_before: float
    dice_after: float
    overlap: float
    shift_mm: float | None
    reference_changed: bool


class OrganRetest(_Part):
    """Mean Dice over the `cases` that both runs have, which are none if the organ is gone.

    `dice_across` is that of one run's contours on the other's references, if these have changed.
    `lost` are the baseline's cases that no longer have the organ, and `unseen` those whose
    contours the baseline no longer has.
    """

    cases: int
    allowed_drop: float
    dice_before: float | None = None
    dice_after: float | None = None
    dice_across: float | None = None
    lost: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    moved: tuple[Moved, ...] = ()


class OrganVerdict(_Part):
    """`reasons` say why it failed."""

    status: Status
    reasons: tuple[str, ...]
    cases: int
    checks: tuple[Check, ...]
    retest: OrganRetest | None


class Change(_Part):
    """Of one thing that decides the scores, such as the library."""

    state: Literal["changed", "unchanged", "unknown"]
    details: tuple[str, ...]


class Retest(_Part):
    """The comparison with a baseline, whose own `date` and `status` the earliest records lack."""

    baseline: str
    baseline_digest: str
    date: datetime | None
    status: Status | None
    cases: tuple[str, ...]
    changes: dict[str, Change]


class Verdict(_Part):
    """Of the first recipe. It is a pass only if something was judged, and nothing failed.

    `changed_constraints` are those on the dose that one contour meets and the other exceeds.
    """

    format_version: Literal[1] = 1
    date: datetime
    status: Status
    recipe: str
    organs: dict[str, OrganVerdict]
    failed_cases: dict[str, str]
    retest: Retest | None
    changed_constraints: tuple[str, ...]

    @property
    def failed_organs(self) -> list[str]:
        """Their names."""
        return [name for name, organ in self.organs.items() if organ.status == "fail"]
