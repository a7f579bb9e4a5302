"""What the spool remembers of a series."""

import time
from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from atlasseg.contouring.results import Status
from atlasseg.node.board import one_line
from atlasseg.node.spool.arrival import Arrival

_MAX_TAG = 80


class Stage(StrEnum):
    """How far a series has come."""

    WAITING = "waiting"
    QUEUED = "queued"
    CONTOURING = "contouring"
    SENDING = "sending"
    SENT = "sent"
    DONE = "done"
    FAILED = "failed"
    PASSED_OVER = "passed over"

    @property
    def is_final(self) -> bool:
        """Whether the node has nothing more to do, unless more images come."""
        return self in (Stage.SENT, Stage.DONE, Stage.FAILED, Stage.PASSED_OVER)

    @property
    def has_result(self) -> bool:
        """Whether a structure set is made for the images as they stand."""
        return self in (Stage.SENDING, Stage.SENT, Stage.DONE)


def now() -> datetime:
    """The local time, with its zone."""
    return datetime.now().astimezone()


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class StructureSet(_Record):
    """The latest that was made for a series. `doubts` are the organs that are not `ok`."""

    uid: str
    status: Status
    doubts: tuple[str, ...] = ()
    replaces_sent: bool = False
    is_delivered: bool = False


class Receipt(_Record):
    """A destination has stored the structure set of this UID."""

    uid: str
    at: AwareDatetime
    warning: str = ""


class Contoured(_Record):
    """The checksum of each image that a structure set was drawn on. It outlasts the images."""

    format_version: Literal[1] = 1
    uid: str
    images: dict[str, str]


class Series(_Record):
    """`is_unfinished` holds from a sender's first new image until it ends in good order.

    `has_refusal` holds from a refused image until then. `attempts` counts the times that contouring
    began and never ended. `report` is the folder of its latest result, and `span_mm` the least and
    the greatest z of the slices that were queued for it.
    """

    format_version: Literal[1] = 1
    key: str
    name: str
    caller: str = ""
    patient_id: str = ""
    patient_name: str = ""
    series_uid: str = ""
    description: str = ""
    received: AwareDatetime = Field(default_factory=now)
    changed: AwareDatetime = Field(default_factory=now)
    image_count: int = 0
    stage: Stage = Stage.WAITING
    reason: str = ""
    notices: tuple[str, ...] = ()
    is_unfinished: bool = False
    has_refusal: bool = False
    span_mm: tuple[float, float] = (0, 0)
    attempts: int = 0
    report: str = ""
    made: StructureSet | None = None
    receipts: dict[str, Receipt] = {}

    # These start afresh with the node.
    size_bytes: int = Field(0, exclude=True)
    # It rises with each change to the images.
    revision: int = Field(0, exclude=True)
    # It is next sorted when `waits_s`, or the quiet time, has passed since this monotonic time.
    heard_at: float = Field(default_factory=time.monotonic, exclude=True)
    waits_s: float = Field(0, exclude=True)
    rule: int | None = Field(None, exclude=True)

    @classmethod
    def of(cls, key: str, first: Arrival | None = None, caller: str = "") -> "Series":
        """Its name, which is also its result's, says when it came and nothing of whose it is."""
        tags = {k: one_line(text, _MAX_TAG) for k, text in first.tags.items()} if first else {}
        words = (tags.get(k) for k in ("Modality", "SeriesNumber", "SeriesDescription"))
        return cls(
            key=key,
            name=f"{now():%Y%m%d-%H%M%S}-{key[:8]}",
            caller=caller,
            patient_id=tags.get("PatientID", ""),
            patient_name=tags.get("PatientName", ""),
            series_uid=tags.get("SeriesInstanceUID", ""),
            description=" ".join(filter(None, words)),
        )

    def has_reached(self, destination: str) -> bool:
        """Whether the latest structure set is there."""
        receipt = self.receipts.get(destination)
        return bool(receipt and self.made and receipt.uid == self.made.uid)
