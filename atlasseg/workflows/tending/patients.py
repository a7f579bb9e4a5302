"""Means over patients, of whom a library may have several scans."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

# With fewer, an interval says more of chance than of the library.
MIN_PATIENTS = 5


@dataclass(frozen=True)
class Mean:
    """A mean over `count` patients, and its standard error."""

    value: float
    error: float
    count: int

    @classmethod
    def of(cls, values: Iterable[tuple[Hashable, float]]) -> Self:
        """From each target's patient and value. The scans of one patient count once."""
        by_patient: dict[Hashable, list[float]] = {}
        for patient, value in values:
            by_patient.setdefault(patient, []).append(value)
        means = np.array([sum(each) / len(each) for each in by_patient.values()])
        error = means.std(ddof=1) / math.sqrt(len(means)) if len(means) > 1 else math.inf
        return cls(float(means.mean()), float(error), len(means))

    def interval(self, risk: float = 0.05) -> tuple[float, float] | None:
        """Student's, which misses the true mean with this risk. None from too few patients."""
        if self.count < MIN_PATIENTS:
            return None
        half = float(stats.t.ppf(1 - risk / 2, self.count - 1)) * self.error
        return self.value - half, self.value + half
