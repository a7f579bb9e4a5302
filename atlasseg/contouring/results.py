"""What a run produced for one case: the contents of result.json."""

from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from atlasseg import __version__
from atlasseg.contouring.verdicts.wording import AtlasCode

Status: TypeAlias = Literal["ok", "review", "failed"]
Command: TypeAlias = Literal["segment", "check", "replan"]
WORST_FIRST: tuple[Status, ...] = ("failed", "review", "ok")
# The first release stored only the words.
_NOT_SELECTED_WITHOUT_CODE = "other atlases are more like the scan"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Finding(_Record):
    """One doubt about a contour.

    Attributes:
        code: Its kind, for programs. Empty in a result of the first release.
        reason: The same in a clinician's words.
        numbers: What was measured, each with its unit in its name.
        about: What it concerns, such as the `edge` of the scan or the `part` of a union.
        z_mm: The positions of the slices to inspect, if some stand out.
        points_mm: A place to look at on each of those slices, in LPS. Its z is the one in `z_mm`.
    """

    code: str = ""
    reason: str
    numbers: dict[str, float] = {}
    about: dict[str, str] = {}
    z_mm: tuple[float, ...] = ()
    points_mm: tuple[tuple[float, ...], ...] = ()


class DiceEstimate(_Record):
    """The Dice that a clinician's contour is likely to have with ours.

    Attributes:
        dice: The estimate itself.
        low: The lower end of its range, which holds eight of ten contours.
        high: The upper end.
        usual: The usual Dice of this kind of organ, on the library's own patients.
        limit: The estimate under which this kind of organ is flagged.
    """

    dice: float
    low: float
    high: float
    usual: float
    limit: float

    def __str__(self) -> str:
        return f"{self.dice:.2f} ({self.low:.2f} to {self.high:.2f})"


class Carriage(_Record):
    """How a contour came from the patient's earlier scan.

    Attributes:
        earlier_volume_cc: Its volume there.
        volume_change: As a share of that. If it `is_cut` by a scan's end, of the part in both.
        is_cut: Whether the two scans show different parts of it.
        mismatch_cc: How much in and round it looks different in the two scans.
        inconsistency_mm: The 95th percentile of how far the reverse registration disagrees.
        least_ratio: The 1st percentile of its local volume, new over earlier.
        greatest_ratio: The 99th.
    """

    earlier_volume_cc: float
    volume_change: float
    is_cut: bool
    mismatch_cc: float
    inconsistency_mm: float
    least_ratio: float
    greatest_ratio: float


class OrganResult(_Record):
    """A failed organ is not exported, and its volume is zero."""

    status: Status
    reasons: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    volume_cc: float = 0.0
    roi_name: str
    atlas_count: int = 0
    folded_share: float = 0.0
    agreement: float | None = None
    low_agreement: float | None = None
    similarity: float | None = None
    median_hu: float | None = None
    corrected: bool = False
    estimate: DiceEstimate | None = None
    dice_with_automatic: float | None = None
    made_from: str = ""
    carriage: Carriage | None = None

    def estimate_columns(self) -> dict[str, float | None]:
        """The estimate as a table has it."""
        figures = self.estimate.model_dump() if self.estimate else {}
        return {
            "estimated_dice": figures.get("dice"),
            "estimated_dice_low": figures.get("low"),
            "estimated_dice_high": figures.get("high"),
        }


class AtlasResult(_Record):
    """Nothing here tells who the atlas is. `structures` maps its names for organs to ours."""

    used: bool
    code: str = ""
    reason: str = ""
    similarity: float | None = None
    structures: dict[str, str | None] = {}
    notices: tuple[str, ...] = ()

    @property
    def has_fault(self) -> bool:
        """Whether it was left out for any other reason than that others were chosen."""
        if self.code:
            return self.code != AtlasCode.NOT_SELECTED
        return self.reason not in ("", _NOT_SELECTED_WITHOUT_CODE)


class Identity(_Record):
    """Empty unless the CT is DICOM."""

    patient_id: str = ""
    study_date: str = ""
    series_uid: str = ""


class Origin(Identity):
    """The scan that a result is of, and the path that it was read from."""

    source: str = ""
    scan_digest: str = ""

    def is_same_scan(self, other: "Origin") -> bool:
        """The same pixels under another patient or series need a structure set of their own."""
        keys = {"scan_digest", "patient_id", "series_uid"}
        return self.model_dump(include=keys) == other.model_dump(include=keys)


class CaseResult(Origin):
    """`error` says why a case got no contours at all. A replan names its `prior` scan."""

    format_version: Literal[1] = 1
    software_version: str = __version__
    command: Command = "segment"
    case: str
    error: str = ""
    recipe: dict[str, Any] = {}
    inputs_digest: str = ""
    organs: dict[str, OrganResult] = {}
    notices: tuple[str, ...] = ()
    atlases: dict[str, AtlasResult] = {}
    prior: Origin | None = None

    @property
    def failed(self) -> bool:
        """Whether the case got no contours."""
        return bool(self.error)

    @property
    def status(self) -> Status:
        """The worst of its organs'."""
        statuses = {organ.status for organ in self.organs.values()}
        return "failed" if self.failed else min(statuses, key=WORST_FIRST.index, default="ok")

    def dropped_atlases(self) -> dict[str, str]:
        """Those left out for a fault, each with the reason."""
        return {n: a.reason for n, a in self.atlases.items() if a.has_fault}
