"""What a cross-validation found, and its files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from atlasseg import __version__
from atlasseg.ceph.clinical.evaluation import RADII_MM, Agreement, Pair, agreement, distances
from atlasseg.ceph.clinical.layout import landmark_names
from atlasseg.ceph.clinical.measurements import MEASURES
from atlasseg.ceph.engine.pose import Points
from atlasseg.ceph.engine.search import DOUBTFUL, Fit
from atlasseg.ceph.engine.shape import ShapeModel
from atlasseg.ceph.training import Traced
from atlasseg.formats.text.tables import write_csv
from atlasseg.reports.charts import cumulative
from atlasseg.reports.pages import render

OUTPUTS = _REPORT, _ERRORS, _SUMMARY = "report.html", "errors.csv", "summary.json"
MAIN = "Automatic against the reference"
_CONFIDENCE_EDGES = (0.0, DOUBTFUL, 0.7, 0.9, 1.0)
_WORST = 10


@dataclass(frozen=True, eq=False)
class Outcome:
    """The search of one radiograph, by a model that was trained without its fold."""

    traced: Traced
    fold: int
    fit: Fit

    @property
    def pair(self) -> Pair:
        """The reference landmarks beside those that were found."""
        unit_mm = self.traced.scale.height_mm
        return Pair(self.traced.places, self.fit.places, unit_mm, refused=not self.fit.is_skull)


@dataclass(frozen=True)
class Band:
    """The landmarks with a confidence from `low` to under `high`."""

    low: float
    high: float
    share: float
    mean_error: float


@dataclass(frozen=True)
class Validation:
    """`comparisons` has `MAIN` first, and then those with a second observer."""

    folds: int
    seed: int
    landmarks: tuple[str, ...]
    refused: tuple[str, ...]
    comparisons: dict[str, Agreement]
    confidence: tuple[Band, ...]


def summarised(
    outcomes: Sequence[Outcome], observer: Mapping[str, Points], seed: int
) -> Validation:
    """Compare the found landmarks with the reference, and with a second observer if any."""
    pairs = [each.pair for each in outcomes]
    if not all(pair.unit_mm for pair in pairs):
        pairs = [replace(pair, unit_mm=None) for pair in pairs]
    comparisons = {MAIN: agreement(pairs)}
    if seen := [
        (pair, each.traced.scale.squared(observer[each.traced.name]))
        for pair, each in zip(pairs, outcomes, strict=True)
        if each.traced.name in observer
    ]:
        comparisons["The second observer against the reference"] = agreement(
            [replace(pair, found=second, refused=False) for pair, second in seen]
        )
        comparisons["Automatic against the second observer"] = agreement(
            [replace(pair, reference=second) for pair, second in seen]
        )
    return Validation(
        folds=max(each.fold for each in outcomes),
        seed=seed,
        landmarks=landmark_names(ShapeModel.learned([pair.reference for pair in pairs]).mean),
        refused=tuple(each.traced.name for each in outcomes if not each.fit.is_skull),
        comparisons=comparisons,
        confidence=tuple(_bands(outcomes)),
    )


def _bands(outcomes: Sequence[Outcome]) -> Iterator[Band]:
    errors, _ = distances([each.pair for each in outcomes])
    bands = np.digitize([each.fit.confidence for each in outcomes], _CONFIDENCE_EDGES[1:-1])
    for n, (low, high) in enumerate(pairwise(_CONFIDENCE_EDGES)):
        if (members := bands == n).any():
            yield Band(low, high, float(members.mean()), float(errors[members].mean()))


def write_report(folder: Path, validation: Validation, outcomes: Sequence[Outcome]) -> None:
    """Write report.html, errors.csv and summary.json."""
    main = validation.comparisons[MAIN]
    curve = cumulative(
        {title: each.image_errors for title, each in validation.comparisons.items()},
        f"An image's mean error, {main.unit}",
        "Share of the images",
    )
    ranked = sorted(zip(main.image_errors, (each.traced.name for each in outcomes), strict=True))
    page = render(
        "ceph.html",
        validation=validation,
        main=main,
        curve=curve,
        radii=RADII_MM if main.unit == "mm" else (),
        measures={each.name: each for each in MEASURES},
        worst=ranked[::-1][:_WORST],
    )
    (folder / _REPORT).write_text(page, encoding="utf-8", errors="replace")
    summary = {"format_version": 1, "software_version": __version__} | asdict(validation)
    (folder / _SUMMARY).write_text(json.dumps(summary, indent=2), encoding="utf-8")
    rows = list(_error_rows(outcomes, validation.landmarks))
    write_csv(folder / _ERRORS, list(rows[0]), rows)


def _error_rows(outcomes: Sequence[Outcome], names: Sequence[str]) -> Iterator[dict[str, object]]:
    errors, unit = distances([each.pair for each in outcomes])
    for each, own in zip(outcomes, errors, strict=True):
        for n, point in enumerate(each.traced.scale.pixels(each.fit.places)):
            yield {
                "image": each.traced.name,
                "fold": each.fold,
                "landmark": n + 1,
                "name": names[n],
                "x": round(point.real, 2),
                "y": round(point.imag, 2),
                "confidence": round(each.fit.confidence[n], 2),
                f"error_{unit}": round(own[n], 4),
            }
