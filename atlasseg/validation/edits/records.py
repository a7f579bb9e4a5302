"""What `edits` found: the contents of edits.json."""

from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, field_validator

from atlasseg import __version__
from atlasseg.contouring.results import Status
from atlasseg.metrics.dose.comparison import OrganDose
from atlasseg.metrics.scores import PATH_TOLERANCE_MM
from atlasseg.runtime.text import as_text

Fate: TypeAlias = Literal["untouched", "edited", "deleted", "added", "unclear"]
Why: TypeAlias = Literal[
    "unpaired", "ambiguous", "superseded", "rejected", "unreviewed", "failed", "unreadable"
]
Measure: TypeAlias = Literal["added_path_length_mm", "surface_changed_percent"]
DIRECTIONS = ("top", "bottom", "middle", "medial", "lateral", "left", "right", "front", "back")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        """A file's name need not be valid text, but JSON must be."""
        return as_text(value) if isinstance(value, str) else value


class OrganEdit(_Record):
    """What became of one organ. `auto_status` is ours, and None if we did not try it."""

    status: Fate
    auto_status: Status | None = None
    approved_name: str = ""
    untouched: bool = False
    untouched_share: float | None = None
    added_path_length_mm: float | None = None
    surface_dice: float | None = None
    dice: float | None = None
    hausdorff_mm: float | None = None
    volume_cc: float | None = None
    approved_volume_cc: float | None = None
    volume_change_cc: float | None = None
    volume_change_percent: float | None = None
    added_slices: int | None = None
    surplus_slices: int | None = None
    slices_z_mm: tuple[float, ...] = ()
    added_cc: dict[str, float] = {}
    removed_cc: dict[str, float] = {}
    note: str = ""
    dose: OrganDose | None = None

    @property
    def was_drawn(self) -> bool:
        """Whether we gave the clinician a contour, and know what became of it."""
        return self.status in ("untouched", "edited", "deleted")

    @property
    def is_compared(self) -> bool:
        """Whether there are two contours."""
        return self.status in ("untouched", "edited")


class CaseEdits(_Record):
    """One scan's result beside its approved set. `date_source` says which date `date` is."""

    case: str
    patient_id: str
    result: str
    approved: str
    approval: str
    paired_by: str
    date: datetime
    date_source: str
    software_version: str
    recipe: str
    library: str
    dose_file: str = ""
    organs: dict[str, OrganEdit]
    notices: tuple[str, ...] = ()


class LeftOut(_Record):
    """A result or an approved set that is in no figure."""

    path: str
    kind: Why
    reason: str

    def __str__(self) -> str:
        return self.reason if self.reason.startswith(self.path) else f"{self.path}: {self.reason}"


class Trend(_Record):
    """An individuals chart, with limits from the first `baseline` cases.

    `beyond` are outside the limits. A run over the centre line starts at each case of `shifts`.
    """

    baseline: int
    centre: float
    lower: float
    upper: float
    beyond: tuple[str, ...]
    shifts: tuple[str, ...]


class OrganSummary(_Record):
    """Counts of cases. The medians are of those with two contours, and the volumes are means."""

    cases: int
    untouched: int
    edited: int
    deleted: int
    added: int
    untouched_share: float | None
    median_added_path_length_mm: float | None
    median_surface_dice: float | None
    median_dice: float | None
    median_volume_change_percent: float | None
    added_cc: dict[str, float]
    removed_cc: dict[str, float]
    trends: dict[Measure, Trend]

    @property
    def beyond(self) -> list[str]:
        """The cases that are beyond the limits of either chart."""
        return list(dict.fromkeys(case for each in self.trends.values() for case in each.beyond))


class Share(_Record):
    """So many of so many, with Clopper and Pearson's 95% interval."""

    count: int
    of: int
    value: float | None
    low: float
    high: float


class Foresight(_Record):
    """How the contours that we marked `review`, and the others, fared."""

    flagged_edited: int
    flagged_not_edited: int
    unflagged_edited: int
    unflagged_not_edited: int
    sensitivity: Share
    specificity: Share
    positive_predictive_value: Share


class Candidate(_Record):
    """An approved set that would add to the library."""

    case: str
    approved: str
    reason: str


class Edits(_Record):
    """The cases are in the order of their dates, and the candidates are best first."""

    format_version: Literal[1] = 1
    software_version: str = __version__
    created: datetime
    path_tolerance_mm: float = PATH_TOLERANCE_MM
    surface_tolerance_mm: float
    cases: tuple[CaseEdits, ...]
    organs: dict[str, OrganSummary]
    review: Foresight
    review_of_major_edits: Foresight
    library_candidates: tuple[Candidate, ...]
    left_out: tuple[LeftOut, ...]
