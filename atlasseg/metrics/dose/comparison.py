"""One organ's dose on two contours, as a record that can be stored as JSON and put in a table.

    record = compare_dose(dose, auto, reference, site.constraints_on("Parotid_L"))
    write_csv(path, ["organ", *DOSE_COLUMNS], [{"organ": "Parotid_L", **dose_row(record)}])

`formats.doses` finds and reads the dose, and `reports/templates/dose.html` shows the records.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from atlasseg.imaging.margins.growing import with_margin
from atlasseg.imaging.margins.margin import Margin
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.dose.constraints import Constraint, Unit, Verdict
from atlasseg.metrics.dose.distribution import Dose
from atlasseg.metrics.dose.histogram import Histogram, histogram

FIGURES = {"mean_gy": "Mean", "max_gy": "Max", "d2_gy": "D2%", "d003cc_gy": "D0.03cc"}
_SMALL_CC = 0.03
_NOT_MADE = "is not judged, as it is more than one organ with a margin"
# Close together at the ends, where a curve bends.
_CURVE_PERCENTS = (100, 99.5, 99, 98, 97, *range(95, 0, -5), 3, 2, 1, 0.5, 0.1)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Figures(_Record):
    """The mean, the maximum, and the least dose in the hottest 2% and 0.03 cm³. None if unknown."""

    mean_gy: float | None = None
    max_gy: float | None = None
    d2_gy: float | None = None
    d003cc_gy: float | None = None


class ContourDose(Figures):
    """The figures of one contour. It has none unless the dose's grid covers all of it.

    Attributes:
        volume_cc: None if there is no contour.
        covered_share: How much of it lies in the grid, from 0 to 1.
        covered_max_gy: The maximum in that part.
        note: Why figures are missing, or what else must be known of them.
        dvh: Pairs of a dose in Gy and the percentage of the volume that gets it or more.
    """

    volume_cc: float | None = None
    covered_share: float | None = None
    covered_max_gy: float | None = None
    note: str = ""
    dvh: tuple[tuple[float, float], ...] = ()


class ConstraintCheck(_Record):
    """One constraint on both contours. `differs` if one meets it and the other exceeds it.

    `note` says why a derived structure has no value.
    """

    constraint: str
    unit: Unit
    auto_value: float | None
    reference_value: float | None
    auto: Verdict
    reference: Verdict
    differs: bool
    note: str = ""


class OrganDose(_Record):
    """An organ's dose on both contours. `difference` is `auto` less `reference`."""

    auto: ContourDose
    reference: ContourDose
    difference: Figures
    constraints: tuple[ConstraintCheck, ...] = ()

    @property
    def changed_verdicts(self) -> tuple[ConstraintCheck, ...]:
        """The constraints that one contour meets and the other exceeds."""
        return tuple(each for each in self.constraints if each.differs)

    @property
    def notes(self) -> list[str]:
        """Each contour's note, after the name of its side, and then the constraints'."""
        sides = {"automatic": self.auto.note, "reference": self.reference.note}
        if self.auto.note == self.reference.note:
            sides = {"both": self.auto.note}
        return [
            *(f"{side}: {note}" for side, note in sides.items() if note),
            *dict.fromkeys(each.note for each in self.constraints if each.note),
        ]


def compare_dose(
    dose: Dose, auto: Mask | None, reference: Mask | None, constraints: Sequence[Constraint] = ()
) -> OrganDose:
    """Each mask is measured on its own voxels. One that is None or empty has no figures."""
    found = {
        margin: [_histogram(dose, mask, margin) for mask in (auto, reference)]
        for margin in {None, *(each.margin for each in constraints)}
    }
    ours, theirs = map(_figures, found[None])
    pairs = {key: (getattr(ours, key), getattr(theirs, key)) for key in FIGURES}
    differences = {key: round(a - b, 4) for key, (a, b) in pairs.items() if None not in (a, b)}
    return OrganDose(
        auto=ours,
        reference=theirs,
        difference=Figures(**differences),
        constraints=tuple(_check(each, found[each.margin], dose) for each in constraints),
    )


def _histogram(dose: Dose, mask: Mask | None, margin: Margin | None) -> Histogram | None:
    if mask and margin and not mask.is_empty:
        mask = mask.trimmed().reoriented()
        room = int(np.ceil(max(0, *margin) / mask.grid.spacing_mm.min())) + 1
        mask = with_margin(mask, margin, Stack.of_grid(mask.grid.padded(room)))
    return histogram(dose, mask) if mask and not mask.is_empty else None


def _figures(found: Histogram | None) -> ContourDose:
    if found is None:
        return ContourDose(note="there is no contour")
    volume_cc, share, max_gy = found.volume_cc, found.covered_share, round(found.max_gy, 4)
    if share == 0:
        return ContourDose(volume_cc=volume_cc, covered_share=0, note="outside the dose grid")
    if share < 1:
        percent = np.floor(1000 * share) / 10
        note = f"only {percent:g}% is in the dose grid, and that part has up to {max_gy:.2f} Gy"
        return ContourDose(
            volume_cc=volume_cc, covered_share=share, covered_max_gy=max_gy, note=note
        )
    curve = [(round(found.gy_to(volume_cc * p / 100), 3), p) for p in _CURVE_PERCENTS]
    return ContourDose(
        mean_gy=round(found.mean_gy, 4),
        max_gy=max_gy,
        d2_gy=round(found.gy_to(0.02 * volume_cc), 4),
        d003cc_gy=round(found.gy_to(_SMALL_CC), 4) if volume_cc >= _SMALL_CC else None,
        volume_cc=volume_cc,
        covered_share=1,
        covered_max_gy=max_gy,
        note="under 0.03 cm³, so it has no D0.03cc" if volume_cc < _SMALL_CC else "",
        dvh=((0, 100), *curve, (max_gy, 0)),
    )


def _check(limit: Constraint, found: Sequence[Histogram | None], dose: Dose) -> ConstraintCheck:
    note = ""
    if limit.derived and limit.margin is None:
        found, note = [None, None], f"{limit.derived} {_NOT_MADE}"
    elif limit.derived and any(each and each.covered_share < 1 for each in found):
        note = f"{limit.derived} reaches beyond the dose grid"
    values = [round(limit.value_in(h), 4) if h and h.covered_share == 1 else None for h in found]
    verdicts: list[Verdict] = [
        limit.verdict_on(each) if each and dose.is_whole_plan else "unknown" for each in found
    ]
    return ConstraintCheck(
        constraint=str(limit),
        unit=limit.unit,
        auto_value=values[0],
        reference_value=values[1],
        auto=verdicts[0],
        reference=verdicts[1],
        differs={*verdicts} == {"met", "exceeded"},
        note=note,
    )


def dose_row(record: OrganDose) -> dict[str, object]:
    """The record's cells under `DOSE_COLUMNS`. What is not known is None: an empty cell."""
    sides = {"auto": record.auto, "reference": record.reference, "difference": record.difference}
    changed = (
        f"{each.constraint}: auto {each.auto}, reference {each.reference}"
        for each in record.changed_verdicts
    )
    return {
        **{f"{side}_{key}": getattr(each, key) for key in FIGURES for side, each in sides.items()},
        "auto_covered_share": record.auto.covered_share,
        "reference_covered_share": record.reference.covered_share,
        "changed_verdicts": "; ".join(changed),
        "dose_note": "; ".join(record.notes),
    }


DOSE_COLUMNS = tuple(
    dose_row(OrganDose(auto=ContourDose(), reference=ContourDose(), difference=Figures()))
)
