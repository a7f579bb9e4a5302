"""What `score --out` writes."""

from dataclasses import asdict
from pathlib import Path

from atlasseg.formats.text.tables import write_csv
from atlasseg.metrics.dose.comparison import dose_row
from atlasseg.reports.dvh import dvh_charts
from atlasseg.reports.pages import render
from atlasseg.runtime.output.folder import output_folder
from atlasseg.workflows.score import Comparison


def write_report(
    comparison: Comparison, auto: Path, reference: Path, tolerance_mm: float, out: Path
) -> Path:
    """Write scores.csv and report.html, and give the path of the page."""
    doses, dose = comparison.doses, comparison.dose
    rows = [
        {"organ": name, **asdict(scores)}
        | ({**dose_row(doses[name]), "dose_notices": "; ".join(dose.notices)} if dose else {})
        for name, scores in comparison.organs.items()
    ]
    page = render(
        "score.html",
        comparison=comparison,
        auto=auto,
        reference=reference,
        tolerance_mm=tolerance_mm,
        charts=dvh_charts(doses),
    )
    with output_folder(out, [auto, reference], "score") as output, output.files() as folder:
        write_csv(folder / "scores.csv", list(rows[0]), rows)
        (folder / "report.html").write_text(page, encoding="utf-8")
    return out / "report.html"
