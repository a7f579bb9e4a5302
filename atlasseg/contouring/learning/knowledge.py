"""What was learned from a library, and the part of it that may touch one scan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from atlasseg.contouring.learning.estimate import Calibration, Trial, calibrate
from atlasseg.fusion.correction.corrector import Corrector

_MIN_PATIENTS_TO_WIN = 6
_MIN_GAIN = 0.001
_MAX_THICKER = 1.3


@dataclass(frozen=True, eq=False)
class Fold:
    """A corrector that owes nothing to the `unseen` atlases, not even their votes."""

    unseen: frozenset[str]
    corrector: Corrector


@dataclass(frozen=True, eq=False)
class Advice:
    """The correctors that may see one scan, and the other patients' trials."""

    correctors: Sequence[Corrector] = ()
    trials: Sequence[Trial] = ()

    @cached_property
    def winners(self) -> set[str]:
        """The kinds of organ whose contours the correctors are to change."""
        return winning_kinds(self.trials) if self.correctors else set()

    def calibration(self, kind: str, slice_mm: float, *, is_sharp: bool) -> Calibration | None:
        """A sharp library's trials say nothing of a coarse scan, nor thin slices of thick ones."""
        alike = [trial for trial in self.trials if trial.is_sharp == is_sharp]
        if slice_mm > _MAX_THICKER * max((trial.slice_mm for trial in alike), default=0):
            return None
        return calibrate(kind, alike, self.winners)


@dataclass(frozen=True, eq=False)
class Knowledge:
    """`pupils` are the atlases that it was learned from, with all other scans of their patients."""

    pupils: frozenset[str]
    folds: tuple[Fold, ...]
    trials: tuple[Trial, ...]

    def advice(self, itself: Collection[str]) -> Advice:
        """For a scan whose own patient is in the library as the atlases `itself`."""
        seen = self.pupils.intersection(itself)
        return Advice(
            [fold.corrector for fold in self.folds if seen <= fold.unseen],
            [trial for trial in self.trials if seen.isdisjoint(trial.patient)],
        )


def winning_kinds(trials: Sequence[Trial]) -> set[str]:
    """Those whose Dice the corrector raises, both on average and in most contours."""
    winners = set()
    for kind in {trial.kind for trial in trials}:
        tried = [trial for trial in trials if trial.kind == kind]
        gains = [trial.corrected_dice - trial.dice for trial in tried]
        enough = len({trial.patient for trial in tried}) >= _MIN_PATIENTS_TO_WIN
        if enough and np.mean(gains) > _MIN_GAIN and np.median(gains) > 0:
            winners.add(kind)
    return winners
