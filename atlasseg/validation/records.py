"""A validation's folder as a record: a later run adds to it, or first puts it aside whole."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.images.files import read_mask
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.output.archive import earlier_records, move_aside
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.output.records import read_record, reusable_record
from atlasseg.runtime.progress import Progress
from atlasseg.validation.scores import CaseScores, Scored
from atlasseg.workflows.site_limits import LIMITS, REPORT

SCORES, CONTENTS, VERDICT = "scores.csv", "record.json", "verdict.json"
OUTPUTS = SCORES, REPORT, CONTENTS, LIMITS, VERDICT
CASE_SCORES, REFERENCES = "scores.json", "references"
_CASES = "cases"


class CaseDigests(BaseModel):
    """Of a case's scan and of each of its contours. A case that cannot be used has none."""

    model_config = ConfigDict(frozen=True)

    scan: str = ""
    organs: dict[str, str] = {}


class Contents(BaseModel):
    """What a finished record's report was made from. A stored one may end at `cases`."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    software: str
    library_digest: str
    organs_digest: str
    recipes: tuple[dict[str, Any], ...]
    cases: tuple[str, ...]
    site_digest: str = ""
    criteria_digest: str = ""
    atlases: dict[str, CaseDigests] = {}
    cohort: dict[str, CaseDigests] = {}
    doses: dict[str, str] = {}

    @property
    def scans(self) -> dict[str, str]:
        """The digest of each case's scan, or nothing where that is unknown."""
        known = self.cohort or self.atlases
        return {case: known.get(case, CaseDigests()).scan for case in self.cases}


def mask_path(folder: Path, pipeline: str, case: str, organ: str, *, reference: bool) -> Path:
    """Where a record keeps an automatic contour, or its reference."""
    place = folder / _CASES / pipeline / case
    return (place / REFERENCES if reference else place) / f"{organ}.nii.gz"


@dataclass(frozen=True, eq=False)
class Record:
    """The record that one run writes to, and all that decides its scores and its verdict.

    `case_inputs` has a digest for each case of a `cohort`, and `doses` for each with a dose.
    """

    output: OutputFolder
    software: str
    library_digest: str
    organs_digest: str
    recipes: Sequence[Recipe]
    site_digest: str = ""
    criteria_digest: str = ""
    atlases: Mapping[str, CaseDigests] = field(default_factory=dict)
    cohort: Mapping[str, CaseDigests] = field(default_factory=dict)
    doses: Mapping[str, str] = field(default_factory=dict)
    case_inputs: Mapping[str, str] = field(default_factory=dict)

    def contents(self, cases: Collection[str]) -> Contents:
        """What record.json says once these cases are reported."""
        return Contents(
            software=self.software,
            library_digest=self.library_digest,
            organs_digest=self.organs_digest,
            recipes=tuple(recipe.model_dump(mode="json") for recipe in self.recipes),
            cases=tuple(sorted(cases)),
            site_digest=self.site_digest,
            criteria_digest=self.criteria_digest,
            atlases=dict(self.atlases),
            cohort={case: each for case, each in self.cohort.items() if case in cases},
            doses={case: each for case, each in self.doses.items() if case in cases},
        )

    def has_reported(self, contents: Contents) -> bool:
        """Whether the folder already has the report and the verdict of just this."""
        path = self.output.path
        is_whole = (path / REPORT).is_file() and (path / VERDICT).is_file()
        return is_whole and read_record(path / CONTENTS, Contents) == contents

    def masks(self, scored: Scored) -> tuple[Mask | None, Mask]:
        """The automatic contour, unless it was missed, and its reference."""
        auto, reference = (
            mask_path(self.output.path, scored.pipeline, scored.case, scored.organ, reference=which)
            for which in (False, True)
        )
        return read_mask(auto) if auto.exists() else None, read_mask(reference)

    def digest(self, case: str, recipe: Recipe) -> str:
        """Of all that decides one case's scores."""
        inputs = self.software, self.library_digest, self.organs_digest
        return joint_digest(*inputs, case, self.case_inputs.get(case), recipe.model_dump_json())

    def folder(self, pipeline: str) -> OutputFolder:
        """Where each case's scores and masks are kept as soon as they are done."""
        return OutputFolder(self.output.path / _CASES / pipeline)

    def stored(self, case: str, recipe: Recipe) -> CaseScores | None:
        """What an earlier run found from these very inputs."""
        return self._reusable(self.folder(recipe.name).path / case, recipe)

    def finished(self, cases: Collection[str]) -> list[CaseScores]:
        """Of these cases, those that earlier runs did under every recipe."""
        stored = ([self.stored(case, recipe) for recipe in self.recipes] for case in cases)
        return [each for case in stored if all(case) for each in case if each]

    def make_way(
        self, targets: Collection[str], others: Collection[str], progress: Progress
    ) -> Path | None:
        """Put the folder's record aside if this run would change or drop any of it, and say where.

        Cases that are still valid are copied back, so that none is computed twice.
        """
        reported = {*targets, *(each.case for each in self.finished(others))}
        moved = None
        if conflict := self._conflict(self.contents(reported)):
            moved = move_aside(self.output, [*OUTPUTS, _CASES])
            progress.notice(f"{conflict}, so the earlier record is now in {moved}")
        for earlier in earlier_records(self.output):
            self._take_back(earlier, [*targets, *others])
        return moved

    def _reusable(self, folder: Path, recipe: Recipe) -> CaseScores | None:
        return reusable_record(folder / CASE_SCORES, CaseScores, self.digest(folder.name, recipe))

    def _conflict(self, later: Contents) -> str:
        """Why this run cannot simply add to what the folder holds."""
        path = self.output.path
        if any((path / name).exists() for name in OUTPUTS):
            if not (earlier := read_record(path / CONTENTS, Contents)):
                return "The folder's report is from other software, or does not say what made it"
            if change := next(_changes(earlier, later), ""):
                return change
        # A run that was cut off leaves cases, and no report of them.
        for file in path.glob(f"{_CASES}/*/*/{CASE_SCORES}"):
            digests = [self.digest(file.parent.name, recipe) for recipe in self.recipes]
            stored = read_record(file, CaseScores)
            if stored and stored.inputs_digest not in digests:
                return "The folder has cases from another library, cohort, recipe, site or software"
        return ""

    def _take_back(self, earlier: Path, cases: Sequence[str]) -> None:
        for recipe in self.recipes:
            here = self.folder(recipe.name)
            for case in cases:
                source = earlier / _CASES / recipe.name / case
                if not (here.path / case).exists() and self._reusable(source, recipe):
                    with here.folder(case) as copy:
                        shutil.copytree(source, copy, dirs_exist_ok=True)


def _changes(earlier: Contents, later: Contents) -> Iterator[str]:
    if earlier.software != later.software:
        yield "The software has changed"
    if earlier.library_digest != later.library_digest:
        yield "The library has changed"
    if earlier.organs_digest != later.organs_digest:
        yield "The organs or the site file have changed"
    for recipe in earlier.recipes:
        if recipe not in later.recipes:
            yield f"The recipe {recipe['name']} has changed or is not in this run"
    if earlier.recipes[:1] != later.recipes[:1]:
        yield "The report's pictures and curve are of the first recipe, which is now another"
    if dropped := set(earlier.cases) - set(later.cases):
        yield f"This run's report would lack {min(dropped)}"
    if any(later.cohort.get(case) != earlier.cohort.get(case) for case in earlier.cases):
        yield "The cohort has changed"
    if any(later.doses.get(case) != earlier.doses.get(case) for case in earlier.cases):
        yield "A dose or its constraints have changed"
    if earlier.criteria_digest != later.criteria_digest:
        yield "The tolerances or the baseline have changed"
    if earlier.criteria_digest and earlier != later:
        yield "The folder's verdict may have been signed, and this run would add to it"
