"""Runs a job on many cases, so that each is published whole, at once, and only once."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg.contouring.plan import OrganPlan, plan_organs
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.results import CaseResult, Origin
from atlasseg.contouring.session import Session, Underway
from atlasseg.formats.cases import Case
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import Source, find_cases
from atlasseg.imaging.cases import Fingerprint, joint_digest, volume_digest
from atlasseg.imaging.grid import Grid
from atlasseg.runtime.errors import AtlassegError, InputError, explained
from atlasseg.runtime.output.folder import OutputFolder, output_folder
from atlasseg.runtime.paths import real_path
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.text import as_text
from atlasseg.runtime.version import software
from atlasseg.workflows.batch.atlases import check_each_lends
from atlasseg.workflows.batch.case_names import folder_name
from atlasseg.workflows.batch.jobs import Job
from atlasseg.workflows.batch.labelling import provenance
from atlasseg.workflows.batch.publish import (
    BATCH_FILES,
    identity_of,
    stored_result,
    write_case,
    write_summary,
)
from atlasseg.workflows.batch.session import open_session

_CASES, _ATLASES = "Cases", "Atlases"
_SUMMARY_SECONDS = 60
_log = logging.getLogger(__name__)
OnResult = Callable[[CaseResult], object] | None


def run_batch(
    job: Job,
    cases: Sequence[Path],
    atlases: Path | Sequence[Path],
    out: Path,
    progress: Progress,
    on_result: OnResult,
) -> list[CaseResult]:
    """In a batch, a case that cannot be used gets a result with an `error`.

    A lone one raises `InputError`, as does an unusable library or option.
    """
    options, libraries = job.options, [atlases] if isinstance(atlases, Path) else list(atlases)
    sources, atlas_sources = find_cases(cases, progress), find_cases(libraries, progress)
    asked = options.asked_organs()
    check_choices(options.choices, [*sources, *atlas_sources])
    results: list[CaseResult] = []
    next_summary = 0.0
    with output_folder(out, [*cases, *libraries], job.command) as output:
        output.check_files(BATCH_FILES)
        _check_apart(sources, [*cases, *libraries], out)
        # A lone case is read first, so that a bad one is refused at once.
        lone = job.read(sources[0]) if len(sources) == 1 else None
        setting = options.site, options.choices, options.compute
        with open_session(atlas_sources, [options.recipe], *setting, progress) as session:
            plan = plan_organs(asked, options.site.dictionary, session.library.organs)
            check_each_lends(libraries, atlas_sources, session.library)
            try:
                for result in _Batch(job, sources, session, plan, output, progress).run(lone):
                    results.append(result)
                    if time.monotonic() > next_summary:
                        _try_summary(output, results, progress)
                        next_summary = time.monotonic() + _SUMMARY_SECONDS
                    if on_result:
                        on_result(result)
            finally:
                if results:
                    write_summary(output, results)
    return results


def _try_summary(output: OutputFolder, results: Sequence[CaseResult], progress: Progress) -> None:
    """A summary on the way is not worth the cases that are still to come."""
    try:
        write_summary(output, results)
    except AtlassegError as error:
        progress.notice(f"The summary is not up to date: {error}")


def _check_apart(sources: Sequence[Source], inputs: Sequence[Path], out: Path) -> None:
    """With the output beside the inputs, a case's folder could be an input itself."""
    above = {folder: path for path in inputs for folder in (real_path(path) / "x").parents}
    for source in sources:
        if path := above.get(real_path(out / source.name)):
            raise InputError(f"the output of {source.name} would go into {path}. Change --out")


@dataclass(frozen=True, eq=False)
class _Running:
    case: Case
    result: CaseResult
    underway: Underway


@dataclass(frozen=True, eq=False)
class _Batch:
    job: Job
    sources: Sequence[Source]
    session: Session
    plan: OrganPlan
    output: OutputFolder
    progress: Progress

    def run(self, lone: Case | None) -> Iterator[CaseResult]:
        self.progress.start(_CASES, len(self.sources))
        self.progress.start(_ATLASES, len(self.sources) * len(self.session.library.atlases))
        queue: deque[_Running | CaseResult] = deque()
        for rank, source in enumerate(self.sources):
            try:
                queue.append(self._start(lone or self.job.read(source), rank))
            except Exception as error:
                if lone:
                    raise
                queue.append(self._failure(self._unread_name(source), source, error))
            while len(queue) > self.session.cases_ahead:
                yield self._finish(queue.popleft())
        while queue:
            yield self._finish(queue.popleft())

    def _start(self, case: Case, rank: int) -> _Running | CaseResult:
        recipe, scan = self.job.options.recipe, Fingerprint.of(case.ct)
        origin = Origin(
            source=_place(case.source), scan_digest=scan.digest, **identity_of(case).model_dump()
        )
        result = CaseResult(
            command=self.job.command,
            case=self._folder_name(case.source, origin),
            recipe=recipe.model_dump(mode="json"),
            inputs_digest=self._inputs_digest(case),
            notices=(*case.notices, *_on_the_voxels(recipe, case.ct.grid)),
            **origin.model_dump(),
        )
        if stored := self._reusable(result):
            return stored
        try:
            underway = self.session.start(case.ct, case.stack, scan, self.plan, recipe, rank)
        except InputError as error:
            raise InputError(f"{case.source.path}: {error}") from error
        return _Running(case, result, underway)

    def _folder_name(self, source: Source, origin: Origin) -> str:
        reserved = {each.name for each in self.sources}
        name = folder_name(self.output, source, origin, reserved, self.job.is_same_case)
        if name != source.name:
            self.progress.notice(f"{source.name} is another case's output, so this is {name}")
        return name

    def _unread_name(self, source: Source) -> str:
        """What a case whose scan is unknown is called in the summary."""
        origin = Origin(source=_place(source))
        return folder_name(self.output, source, origin, (), lambda a, b: a.source == b.source)

    def _inputs_digest(self, case: Case) -> str:
        planes = case.series.planes if case.series else ()
        return joint_digest(
            software(),
            volume_digest(case.ct),
            case.series and case.series.patient_and_study(),
            [(plane.file.text("SOPInstanceUID"), plane.origin_mm.tolist()) for plane in planes],
            self.session.library.digest,
            self.plan,
            self.job.digest(case),
        )

    def _reusable(self, fresh: CaseResult) -> CaseResult | None:
        """An earlier run's result for these very inputs. Without one, the folder must be free."""
        name, stored = fresh.case, stored_result(self.output, fresh.case)
        if stored and stored.inputs_digest == fresh.inputs_digest:
            self.progress.notice(f"{name}: already done with these inputs")
            for path in self.output.edited_files(name):
                self.progress.notice(f"{path}: has been changed since, and is left as it is")
            return stored
        self.output.check_replaceable(name)
        return None

    def _finish(self, item: _Running | CaseResult) -> CaseResult:
        skipped = len(self.session.library.atlases)
        if isinstance(item, _Running):
            for _ in self.session.runner.as_done(item.underway.graph.registrations.values()):
                self.progress.advance(_ATLASES)
                skipped -= 1
            name, source = item.result.case, item.case.source
            try:
                item = self._publish(item)
            except Exception as error:
                item = self._failure(name, source, error)
        self.progress.advance(_ATLASES, skipped)
        self.progress.advance(_CASES)
        _log.info("%s: %s", item.case, item.error or item.status)
        return item

    def _publish(self, running: _Running) -> CaseResult:
        outcome, options = running.underway.outcome(), self.job.options
        judged = self.job.judged(running.case, running.underway.scan, outcome)
        mishaps = [notice for each in outcome.organs for notice in each.notices]
        found = {
            "error": judged.error,
            "organs": {each.organ.name: each.result for each in judged.organs},
            "atlases": outcome.atlases,
            "notices": (*running.result.notices, *judged.notices, *mishaps),
        }
        result = running.result.model_copy(update=found)
        made = provenance(options.recipe.name, self.session.library.digest)
        with self.output.folder(result.case) as folder:
            result = write_case(folder, running.case, judged, result, made, options.site.holes)
        self._tell(result)
        return result

    def _tell(self, result: CaseResult) -> None:
        """The result has the atlases' codes alone, but whoever runs this may know their names."""
        library, dropped = self.session.library, result.dropped_atlases()
        for notice in result.notices:
            _log.info("%s: %s", result.case, notice)
        for name in library.atlases:
            if not result.failed and (code := library.codes[name]) in dropped:
                self.progress.notice(
                    f"{result.case}: atlas {name} ({code}) was left out: {dropped[code]}"
                )

    def _failure(self, name: str, source: Source, error: Exception) -> CaseResult:
        """Whatever went wrong with one case, the night's other cases go on."""
        _log.info("%s failed", name, exc_info=error)
        reason = explained(error)
        if self.output.is_taken(name):
            reason += f" ({as_text(self.output.path / name)} still holds an earlier run's output)"
        return CaseResult(command=self.job.command, case=name, source=_place(source), error=reason)


def _place(source: Source) -> str:
    return as_text(real_path(source.path))


def _on_the_voxels(recipe: Recipe, scan: Grid) -> list[str]:
    """A notice if the recipe asks for more detail than the scan has on any axis."""
    if 0 < (asked_mm := recipe.finest_level_mm) < scan.spacing_mm.min() - 0.01:
        sides = " × ".join(f"{mm:.3g}" for mm in scan.spacing_mm)
        return [f"the recipe's {asked_mm:g} mm voxels are finer than the scan's, so {sides} mm ran"]
    return []
