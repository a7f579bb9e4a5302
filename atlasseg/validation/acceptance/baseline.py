"""Reads an earlier validation, from this version or any before it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from atlasseg.formats.images.files import read_mask
from atlasseg.formats.text.tables import read_tables
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.output.records import read_record
from atlasseg.validation.acceptance.verdict import Verdict
from atlasseg.validation.records import CONTENTS, SCORES, VERDICT, Contents, mask_path
from atlasseg.workflows.site_limits import REPORT, reported_recipes

_REMEDY = "--baseline takes the folder of a finished `atlasseg validate`"
_COLUMNS = {"case", "organ", "pipeline", "dice"}
# In scores.csv, an apostrophe keeps a name from being taken for a formula.
_GUARD = re.compile(r"^'(?=\s*[=+@-])")


@dataclass(frozen=True)
class Baseline:
    """One recipe's part of a record. `dice` is by case and organ, where the reference was sound.

    The earliest records have no `contents` and no `verdict`, and only their report gives the rest.
    """

    folder: Path
    pipeline: str
    dice: Mapping[tuple[str, str], float]
    recipe: Mapping[str, object]
    library_digest: str
    version: str
    contents: Contents | None
    verdict: Verdict | None

    @property
    def digest(self) -> str:
        """The same wherever the record lies."""
        return joint_digest(self.dice, self.recipe, self.library_digest, self.contents)

    def mask(self, case: str, organ: str, *, reference: bool = False) -> Mask | None:
        """The automatic contour or its reference, if the record has it."""
        path = mask_path(self.folder, self.pipeline, case, organ, reference=reference)
        return read_mask(path) if path.exists() else None

    def names_for(self, scans: Mapping[str, str]) -> dict[str, str]:
        """What it calls each of these cases that it has. `scans` has their digests, if known.

        A case is known by its scan, or by its name where a digest is lacking.
        """
        cases = sorted({case for case, _ in self.dice})
        stored = self.contents.cohort or self.contents.atlases if self.contents else {}
        theirs = {case: stored[case].scan if case in stored else "" for case in cases}
        names = {
            case: case
            for case, scan in scans.items()
            if case in theirs and (scan == theirs[case] or not (scan and theirs[case]))
        }
        spare = {scan: case for case, scan in theirs.items() if scan and case not in names}
        renamed = (case for case in scans if case not in names)
        return names | {case: spare.pop(scans[case]) for case in renamed if scans[case] in spare}


def read_baseline(folder: Path, pipeline: str) -> Baseline:
    """Its recipe of this name, or else its first. Raises `InputError` if it has no scores."""
    if not (folder / SCORES).is_file():
        aside = ". Its earlier records are in earlier/" if (folder / "earlier").is_dir() else ""
        raise InputError(f"{folder}: has no {SCORES}. {_REMEDY}{aside}")
    tables = read_tables(folder / SCORES, _COLUMNS.issubset)
    rows = [(line, row) for table in tables for line, row in table.rows if row["organ"]]
    if not rows:
        raise InputError(f"{folder / SCORES}: has no scores of a validation. {_REMEDY}")
    pipelines = [_name(row["pipeline"]) for _, row in rows]
    pipeline = pipeline if pipeline in pipelines else pipelines[0]
    dice = {
        (_name(row["case"]), row["organ"]): _dice(row, f"{folder / SCORES}, line {line}")
        for line, row in rows
        if _name(row["pipeline"]) == pipeline and not row.get("reference_flaw")
    }
    contents = read_record(folder / CONTENTS, Contents)
    verdict = read_record(folder / VERDICT, Verdict)
    if contents:
        recipe = next((each for each in contents.recipes if each["name"] == pipeline), {})
        return Baseline(
            folder, pipeline, dice, recipe, contents.library_digest, "", contents, verdict
        )
    recipe = reported_recipes(folder / REPORT).get(pipeline, {})
    digest, version = _reported(folder, r"Library digest (\w+)", r"<footer>(atlasseg \S+)")
    return Baseline(folder, pipeline, dice, recipe, digest, version, None, verdict)


def last_accepted(own: Baseline, pipeline: str) -> Baseline:
    """What a run compares with when its own folder is the baseline.

    A failed re-test never takes its baseline's place, or the same command would then pass.
    """
    if not (own.verdict and own.verdict.status == "fail" and (retest := own.verdict.retest)):
        return own
    # A Windows path takes either slash.
    folder = own.folder / "earlier" / PureWindowsPath(retest.baseline).name
    if (
        folder.is_dir()
        and (its := read_baseline(folder, pipeline)).digest == retest.baseline_digest
    ):
        return its
    raise InputError(
        f"{own.folder}: holds a re-test that failed, so it cannot be its own baseline. "
        f"Give --baseline the one that it was compared with, {retest.baseline}"
    )


def _name(cell: str) -> str:
    return _GUARD.sub("", cell)


def _dice(row: Mapping[str, str], place: str) -> float:
    """That which counts: a tube's is trimmed."""
    cell = row.get("trimmed_dice") or row["dice"]
    try:
        dice = float(cell)
    except ValueError:
        dice = math.nan
    if not 0 <= dice <= 1:
        raise InputError(f"{place}: {cell!r} is no Dice. Use the file as atlasseg wrote it")
    return dice


def _reported(folder: Path, *patterns: str) -> list[str]:
    """What the report says after each, or nothing."""
    with reading(path := folder / REPORT, _REMEDY):
        report = path.read_text(encoding="utf-8") if path.exists() else ""
    return ["".join(re.findall(pattern, report)[-1:]) for pattern in patterns]
