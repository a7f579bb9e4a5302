"""Runs a job on many cases, so that each is published whole, at once, and only once."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.plan import OrganPlan, plan_organs
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.results import CaseResult, Origin
from atlasseg.contouring.session import Session, Underway
from atlasseg.contouring.verdicts.wording import AtlasCode
from atlasseg.formats.cases import Case
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import Source, find_cases
from atlasseg.imaging.cases import Fingerprint
from atlasseg.imaging.grid import Grid
from atlasseg.runtime.cluster.look_ahead import finish_in_order
from atlasseg.runtime.cluster.stages import wait_for
from atlasseg.runtime.cluster.tasks import Compute
from atlasseg.runtime.errors import AtlassegError, InputError, explained
from atlasseg.runtime.output.folder import OutputFolder, output_folder
from atlasseg.runtime.progress import Progress, notice_first
from atlasseg.runtime.text import as_text
from atlasseg.workflows.batch.atlases import check_each_lends
from atlasseg.workflows.batch.case_names import check_apart, folder_name, place_of, unread_name
from atlasseg.workflows.batch.jobs import Job
from atlasseg.workflows.batch.labelling import provenance
from atlasseg.workflows.batch.publish import (
    BATCH_FILES,
    write_case,
    write_summary,
)
from atlasseg.workflows.batch.reuse import inputs_digest, origin_of, reusable
from atlasseg.workflows.batch.session import open_session

_CASES, _ATLASES = "Cases", "Atlases"
_SUMMARY_SECONDS = 60
_log = logging.getLogger(__name__)
OnResult = Callable[[CaseResult], object] | None


def run_batch(
    job: Job,
    cases: Sequence[Path],
    libraries: Sequence[Path],
    out: Path,
    organs: Sequence[Organ],
    compute: Compute,
    progress: Progress,
    on_result: OnResult,
) -> list[CaseResult]:
    """In a batch, a case that cannot be used gets a result with an `error`.

    A lone one raises `InputError`, as does an unusable library or option.
    """
    sources, atlas_sources = find_cases(cases, progress), find_cases(libraries, progress)
    check_choices(job.choices, [*sources, *atlas_sources])
    results: list[CaseResult] = []
    next_summary = 0.0
    with output_folder(out, [*cases, *libraries], job.command) as output:
        output.check_files(BATCH_FILES)
        check_apart(sources, [*cases, *libraries], out)
        # A lone case is read first, so that a bad one is refused at once.
        lone = job.read(sources[0]) if len(sources) == 1 else None
        is_brief = lone is not None and job.recipe.is_brief
        with open_session(
            atlas_sources, [job.recipe], job.site, job.choices, compute, progress, is_brief=is_brief
        ) as session:
            plan = plan_of(job, organs, session)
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
                notice_first(progress, _dropped_atlases(results, session.library))
                if results:
                    write_summary(output, results)
    return results


def plan_of(job: Job, organs: Sequence[Organ], session: Session) -> OrganPlan:
    """What the job draws with this library. Raises `InputError` if it has none of the organs."""
    return plan_organs(organs, job.site.dictionary, session.library.organs, job.derived)


def run_case(
    job: Job,
    source: Source,
    session: Session,
    plan: OrganPlan,
    output: OutputFolder,
    progress: Progress,
) -> CaseResult:
    """One case on a session that stays open. If it cannot be used, the result has an `error`."""
    [result] = _Batch(job, [source], session, plan, output, progress).run(None)
    return result


def _dropped_atlases(results: Sequence[CaseResult], library: Library) -> list[str]:
    """A result has the atlases' codes alone, but whoever runs this may know their names."""
    faults: list[str] = []
    same_scans: list[str] = []
    for result in results:
        dropped = {} if result.failed else result.dropped_atlases()
        for name in library.atlases:
            if (code := library.codes[name]) in dropped:
                lines = same_scans if result.atlases[code].code == AtlasCode.SAME_SCAN else faults
                lines.append(f"{result.case}: atlas {name} ({code}) was left out: {dropped[code]}")
    return faults + same_scans


def _try_summary(output: OutputFolder, results: Sequence[CaseResult], progress: Progress) -> None:
    """A summary on the way is not worth the cases that are still to come."""
    try:
        write_summary(output, results)
    except AtlassegError as error:
        progress.notice(f"The summary is not up to date: {error}")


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
    reused: list[str] = field(default_factory=list)

    def run(self, lone: Case | None) -> Iterator[CaseResult]:
        self.progress.start(_CASES, len(self.sources))
        self.progress.start(_ATLASES, len(self.sources) * len(self.session.library.atlases))
        started = (self._try_start(source, lone, n) for n, source in enumerate(self.sources))
        yield from finish_in_order(started, self._finish, lambda: self.session.cases_ahead)
        if self.reused:
            done = f"{len(self.reused)} cases" if len(self.reused) > 1 else self.reused[0]
            self.progress.notice(f"{done}: already done with these inputs")

    def _try_start(self, source: Source, lone: Case | None, rank: int) -> _Running | CaseResult:
        if lone:
            return self._start(lone, rank)
        try:
            return self._start(self.job.read(source), rank)
        except Exception as error:
            return self._failure(unread_name(self.output, source), source, error)

    def _start(self, case: Case, rank: int) -> _Running | CaseResult:
        recipe, scan = self.job.recipe, Fingerprint.of(case.ct)
        origin, library = origin_of(case, scan), self.session.library.digest
        result = CaseResult(
            command=self.job.command,
            case=self._folder_name(case.source, origin),
            recipe=recipe.model_dump(mode="json"),
            inputs_digest=inputs_digest(case, library, self.plan, self.job.digest(case)),
            notices=(*case.notices, *_on_the_voxels(recipe, case.ct.grid)),
            **origin.model_dump(),
        )
        if stored := reusable(self.output, result, self.progress):
            self.reused.append(result.case)
            return stored
        try:
            underway = self.session.start(case.ct, case.stack, scan, self.plan, recipe, rank)
        except InputError as error:
            raise InputError(f"{case.source.path}: {error}") from error
        return _Running(case, result, underway)

    @cached_property
    def _names(self) -> set[str]:
        return {each.name for each in self.sources}

    def _folder_name(self, source: Source, origin: Origin) -> str:
        name = folder_name(self.output, source, origin, self._names, self.job.is_same_case)
        if name != source.name:
            self.progress.notice(f"{source.name} is another case's output, so this is {name}")
        return name

    def _finish(self, item: _Running | CaseResult) -> CaseResult:
        skipped = len(self.session.library.atlases)
        if isinstance(item, _Running):
            registrations = item.underway.graph.registered.registrations.values()
            wait_for(self.session.runner, registrations, self.progress, _ATLASES)
            skipped -= len(registrations)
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
        outcome, holes = running.underway.outcome(), self.job.site.holes
        judged = self.job.judged(running.case, running.underway.scan, outcome)
        mishaps = [
            notice
            for each in dict.fromkeys((*outcome.organs, *judged.automatic))
            for notice in each.notices
        ]
        found = {
            "error": judged.error,
            "organs": {each.organ.name: each.result for each in judged.organs},
            "atlases": outcome.atlases,
            "notices": (*running.result.notices, *judged.notices, *mishaps),
        }
        result = running.result.model_copy(update=found)
        made = provenance(self.job.recipe.name, self.session.library.digest)
        with self.output.folder(result.case) as folder:
            result = write_case(folder, running.case, judged, result, made, holes)
        for notice in result.notices:
            _log.info("%s: %s", result.case, notice)
        return result

    def _failure(self, name: str, source: Source, error: Exception) -> CaseResult:
        """Whatever went wrong with one case, the night's other cases go on."""
        _log.info("%s failed", name, exc_info=error)
        reason = explained(error)
        if self.output.is_taken(name):
            reason += f" ({as_text(self.output.path / name)} still holds an earlier run's output)"
        return CaseResult(
            command=self.job.command, case=name, source=place_of(source), error=reason
        )


def _on_the_voxels(recipe: Recipe, scan: Grid) -> list[str]:
    """A notice if the recipe asks for more detail than the scan has on any axis."""
    if 0 < (asked_mm := recipe.finest_level_mm) < scan.spacing_mm.min() - 0.01:
        sides = " × ".join(f"{mm:.3g}" for mm in scan.spacing_mm)
        return [f"the recipe's {asked_mm:g} mm voxels are finer than the scan's, so {sides} mm ran"]
    return []
