"""What `locate` found in one radiograph: the contents of its JSON file."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from atlasseg import __version__
from atlasseg.ceph.clinical.measurements import Measurement
from atlasseg.ceph.engine.pose import Points, as_points
from atlasseg.contouring.results import Status


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Landmark(_Record):
    """In pixels, from the centre of the top left one. One that was not found has no place."""

    name: str
    x: float | None = None
    y: float | None = None
    confidence: float = 0.0


class Tracing(_Record):
    """A failed radiograph has its reason, and no landmarks."""

    format_version: Literal[1] = 1
    software_version: str = __version__
    image: str
    source: str
    image_digest: str = ""
    status: Status
    reasons: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    pixel_mm: tuple[float, float] | None = None
    pixel_source: str = ""
    landmarks: tuple[Landmark, ...] = ()
    measurements: tuple[Measurement, ...] = ()

    @classmethod
    def failed(cls, image: str, source: str, reason: str, digest: str = "") -> "Tracing":
        """The record of a radiograph that could not be traced."""
        return cls(
            image=image, source=source, image_digest=digest, status="failed", reasons=(reason,)
        )

    @property
    def pixels(self) -> Points:
        """NaN where a landmark was not found."""
        return as_points(
            np.array([(each.x, each.y) for each in self.landmarks], float).reshape(-1, 2)
        )
