"""Dose-volume histograms as SVG data."""

from collections.abc import Mapping

from atlasseg.metrics.dose.comparison import OrganDose
from atlasseg.reports.charts import paired_curves

_ORGANS_TO_A_CHART = 7


def dvh_charts(records: Mapping[str, OrganDose]) -> list[str]:
    """Both contours' curves of each record that has any, with as many charts as colours need."""
    drawn = [
        (name, (each.reference.dvh, each.auto.dvh))
        for name, each in records.items()
        if each.auto.dvh or each.reference.dvh
    ]
    groups = (drawn[n : n + _ORGANS_TO_A_CHART] for n in range(0, len(drawn), _ORGANS_TO_A_CHART))
    sides = "Reference", "Automatic"
    return [paired_curves(dict(group), sides, "Dose, Gy", "Volume, %") for group in groups]
