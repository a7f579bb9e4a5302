"""Unblinds the graders' sheets and reports the study."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from atlasseg.grading.analysis import Analysis, analyse
from atlasseg.grading.sheets import read_sheets
from atlasseg.grading.study import Key
from atlasseg.reports.pages import render
from atlasseg.runtime.errors import reading
from atlasseg.runtime.output.folder import output_folder


def analyse_study(sheets: Sequence[Path], key_path: Path, out: Path) -> Analysis:
    """Write report.html and analysis.json."""
    with reading(key_path, "--key takes the key.json that `atlasseg grade prepare` wrote"):
        key = Key.model_validate_json(key_path.read_text(encoding="utf-8-sig"))
    analysis = analyse(read_sheets(sheets, key), key)
    with output_folder(out, command="grade analyse") as output, output.files() as folder:
        (folder / "report.html").write_text(
            render("grades.html", analysis=analysis), encoding="utf-8"
        )
        document = json.dumps({"format_version": 1} | asdict(analysis), indent=2)
        (folder / "analysis.json").write_text(document, encoding="utf-8")
    return analysis
