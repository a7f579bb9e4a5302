"""A length in a recipe: "12 mm", or "5 voxels" of the scan being contoured."""

import re
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_serializer, model_validator

from atlasseg.imaging.arrays import Floats
from atlasseg.runtime.settings import Settings


class Length(Settings):
    """In millimetres, or in voxels of a scan that is not yet known."""

    value: Annotated[float, Field(gt=0, le=500)]
    unit: Literal["mm", "voxel"]

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, text: object) -> dict[str, str]:
        match = re.fullmatch(r"\s*(\d*\.?\d+)\s*(mm|voxel)s?\s*", str(text).lower())
        if match is None:
            raise ValueError(f'must be a length such as "3 mm" or "5 voxels", got {text!r}')
        return {"value": match[1], "unit": match[2]}

    @model_serializer
    def _format(self) -> str:
        return f"{self.value:g} {'mm' if self.unit == 'mm' else 'voxels'}"

    @property
    def least_mm(self) -> float:
        """The shortest that this can be, whatever the scan."""
        return self.value if self.unit == "mm" else 0.0

    def mm(self, voxel_mm: Floats) -> Floats:
        """The length along each axis of a scan with these voxel sides."""
        return self.value * (voxel_mm if self.unit == "voxel" else np.ones(3))
