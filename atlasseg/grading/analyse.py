"""Unblinds the graders' sheets and reports the study."""

import json
from dataclasses import asdict
from pathlib import Path

from atlasseg.grading.analysis import Analysis, analyse
from atlasseg.grading.sheets import read_sheets
from atlasseg.grading.study import Key
from atlasseg.reports.pages import render
from atlasseg.runtime.output.folder import output_folder
from atlasseg.runtime.output.records import require_record
from atlasseg.runtime.paths import AnyPath, AnyPaths, as_paths

_REMEDY = "--key takes the key.json that `atlasseg grade prepare` wrote"


def analyse_study(sheets: AnyPaths, key_path: AnyPath, out: AnyPath) -> Analysis:
    """Write report.html and analysis.json."""
    key = require_record(Path(key_path), Key, _REMEDY)
    analysis = analyse(read_sheets(as_paths(sheets), key), key)
    with output_folder(Path(out), command="grade analyse") as output, output.files() as folder:
        (folder / "report.html").write_text(
            render("grades.html", analysis=analysis), encoding="utf-8"
        )
        document = json.dumps({"format_version": 1} | asdict(analysis), indent=2)
        (folder / "analysis.json").write_text(document, encoding="utf-8")
    return analysis
