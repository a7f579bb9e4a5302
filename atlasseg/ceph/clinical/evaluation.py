"""How closely one set of tracings follows another, in the figures of Lindner et al."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atlasseg.ceph.clinical.layout import why_not_standard
from atlasseg.ceph.clinical.measurements import MEASURES, measure_all
from atlasseg.ceph.engine.pose import Points
from atlasseg.imaging.arrays import Floats

RADII_MM = (2.0, 2.5, 3.0, 4.0)
_NO_CLASS = 0


@dataclass(frozen=True, eq=False)
class Pair:
    """Two tracings of one radiograph, in square units of `unit_mm`.

    One that is `refused` is where a search ended that gave the user nothing. Its errors count,
    and it has no detection and no class right.
    """

    reference: Points
    found: Points
    unit_mm: float | None
    refused: bool = False


@dataclass(frozen=True)
class Errors:
    """`detected` is the share within each of `RADII_MM`; empty if the errors are in pixels."""

    mean: float
    standard_error: float
    detected: tuple[float, ...]


@dataclass(frozen=True)
class Confusion:
    """`counts` has a row for each class of the reference, and a column for each class found."""

    counts: dict[int, dict[int, int]]
    success_rate: float
    right: int
    total: int


@dataclass(frozen=True)
class Agreement:
    """`success_rate` is the mean over the measurements of their classes' mean success."""

    images: int
    unit: str
    overall: Errors
    landmarks: tuple[Errors, ...]
    image_errors: tuple[float, ...]
    confusions: dict[str, Confusion]
    success_rate: float | None
    accuracy: float | None


def distances(pairs: Sequence[Pair]) -> tuple[Floats, str]:
    """Shape (images, landmarks), and the unit: millimetres only if every image has a size."""
    errors = np.abs([pair.found - pair.reference for pair in pairs])
    if all(pair.unit_mm for pair in pairs):
        return errors * np.array([[pair.unit_mm] for pair in pairs]), "mm"
    return errors, "pixels"


def agreement(pairs: Sequence[Pair]) -> Agreement:
    """How near the found landmarks lie to the reference, and how often the classes agree."""
    errors, unit = distances(pairs)
    given = np.array([[[not pair.refused]] for pair in pairs])
    # Rounding keeps an error of exactly 2 mm within 2 mm.
    hits = (np.round(errors, 9)[..., None] <= np.array(RADII_MM if unit == "mm" else [])) & given
    confusions = _confusions([pair for pair in pairs if not why_not_standard(pair.reference)])
    tables = confusions.values()
    return Agreement(
        images=len(pairs),
        unit=unit,
        overall=_errors(errors.mean(axis=1), hits.mean(axis=1)),
        landmarks=tuple(_errors(errors[:, n], hits[:, n]) for n in range(errors.shape[1])),
        image_errors=tuple(errors.mean(axis=1).tolist()),
        confusions=confusions,
        success_rate=float(np.mean([each.success_rate for each in tables])) if tables else None,
        accuracy=sum(t.right for t in tables) / sum(t.total for t in tables) if tables else None,
    )


def _errors(values: Floats, hits: np.ndarray) -> Errors:
    spread = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0.0
    return Errors(float(values.mean()), float(spread), tuple(hits.mean(axis=0).tolist()))


def _confusions(pairs: Sequence[Pair]) -> dict[str, Confusion]:
    tallies: dict[str, Counter[tuple[int, int]]] = {each.name: Counter() for each in MEASURES}
    for pair in pairs:
        both = (measure_all(points, pair.unit_mm) for points in (pair.reference, pair.found))
        for truth, found in zip(*both, strict=True):
            if truth.class_number:
                given = _NO_CLASS if pair.refused else found.class_number or _NO_CLASS
                tallies[truth.name][truth.class_number, given] += 1
    return {name: _confusion(tally) for name, tally in tallies.items() if tally}


def _confusion(tally: Counter[tuple[int, int]]) -> Confusion:
    rows, columns = sorted({truth for truth, _ in tally}), sorted({n for key in tally for n in key})
    counts = {row: {column: tally[row, column] for column in columns} for row in rows}
    rates = [counts[row][row] / sum(counts[row].values()) for row in rows]
    return Confusion(counts, float(np.mean(rates)), sum(tally[n, n] for n in rows), tally.total())
