"""Runs a job on many cases, so that each is published whole, at once, and only once."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.cases import Case, check_choices
from atlasseg.formats.sources import Source, find_cases
from atlasseg.imaging.cases import Fingerprint, joint_digest, volume_digest
from atlasseg.imaging.scans import Prepared
from atlasseg.registration.prepare import prepare
from atlasseg.results import CaseResult
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.output import OutputFolder, output_folder
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.version import build
from atlasseg.workflows.graph import Graph, Submitter
from atlasseg.workflows.jobs import Job
from atlasseg.workflows.publish import (
    BATCH_FILES,
    identity_of,
    provenance,
    read_result,
    stored_result,
    write_case,
    write_summary,
)
from atlasseg.workflows.session import open_session

_CASES, _ATLASES = "Cases", "Atlases"
_SUMMARY_SECONDS = 60
OnResult = Callable[[CaseResult], object] | None


def run_batch(
    job: Job,
    cases: Sequence[Path],
    atlases: Path,
    out: Path,
    progress: Progress,
    on_result: OnResult,
) -> list[CaseResult]:
    """In a batch, a case that cannot be used gets a result with an `error`.

    A lone one raises `InputError`, as does an unusable library or option.
    """
    options = job.options
    sources, atlas_sources = find_cases(cases, progress), find_cases([atlases], progress)
    options.asked_organs()
    check_choices(options.choices, [*sources, *atlas_sources])
    results: list[CaseResult] = []
    next_summary = 0.0
    with output_folder(out, [*cases, atlases], job.command) as output:
        output.check_files(BATCH_FILES)
        _check_apart(sources, [*cases, atlases], out)
        # A lone case is read first, so that a bad one is refused at once.
        lone = job.read(sources[0]) if len(sources) == 1 else None
        with open_session(atlas_sources, [options.recipe], options, progress) as submitter:
            try:
                for result in _Batch(job, sources, submitter, output, progress).run(lone):
                    results.append(result)
                    if time.monotonic() > next_summary:
                        write_summary(output, results)
                        next_summary = time.monotonic() + _SUMMARY_SECONDS
                    if on_result:
                        on_result(result)
            finally:
                if results:
                    write_summary(output, results)
    return results


def _check_apart(sources: Sequence[Source], inputs: Sequence[Path], out: Path) -> None:
    """With the output beside the inputs, a case's folder could be an input itself."""
    above = {folder: path for path in inputs for folder in (path.resolve() / "x").parents}
    for source in sources:
        if path := above.get((out / source.name).resolve()):
            raise InputError(f"the output of {source.name} would go into {path}. Change --out")


@dataclass(frozen=True, eq=False)
class _Running:
    case: Case
    target: Prepared
    result: CaseResult
    graph: Graph


@dataclass(frozen=True, eq=False)
class _Batch:
    job: Job
    sources: Sequence[Source]
    submitter: Submitter
    output: OutputFolder
    progress: Progress

    def run(self, lone: Case | None) -> Iterator[CaseResult]:
        self.progress.start(_CASES, len(self.sources))
        self.progress.start(_ATLASES, len(self.sources) * len(self.submitter.library.atlases))
        queue: deque[_Running | CaseResult] = deque()
        for rank, source in enumerate(self.sources):
            try:
                queue.append(self._start(lone or self.job.read(source), rank))
            except Exception as error:
                if lone:
                    raise
                queue.append(self._failure(self._free_name(source), error))
            while len(queue) > self.submitter.cases_ahead:
                yield self._finish(queue.popleft())
        while queue:
            yield self._finish(queue.popleft())

    def _start(self, case: Case, rank: int) -> _Running | CaseResult:
        recipe, scan = self.job.options.recipe, Fingerprint.of(case.ct)
        result = CaseResult(
            command=self.job.command,
            case=self._free_name(case.source, scan),
            source=str(case.source.path.resolve()),
            scan_digest=scan.digest,
            recipe=recipe.model_dump(mode="json"),
            inputs_digest=self._inputs_digest(case),
            notices=case.notices,
            **identity_of(case).model_dump(),
        )
        if stored := self._reusable(result):
            return stored
        detail_mm, entries = recipe.registration.detail_mm, self.submitter.library.entries
        try:
            target = prepare(case.ct, detail_mm)
        except InputError as error:
            raise InputError(f"{case.source.path}: {error}") from error
        itself = {
            n: "it is this very scan" for n in entries if entries[n].fingerprint.is_same_scan(scan)
        }
        scans = self.submitter.cluster.send({detail_mm: target}, rank)
        return _Running(case, target, result, *self.submitter.submit(scans, itself, [recipe], rank))

    def _free_name(self, source: Source, scan: Fingerprint | None = None) -> str:
        """A longer name, if an earlier run gave this one to a case from somewhere else."""
        taken = {each.name for each in self.sources}
        for name in source.name, *(name for name in source.longer_names if name not in taken):
            owner = read_result(self.output.path / name)
            if owner is None or self.job.is_same_case(owner, source, scan):
                if name != source.name:
                    self.progress.notice(
                        f"{source.name} is another case's output, so this is {name}"
                    )
                return name
        return joint_digest(str(source.path.resolve()))[:12]

    def _inputs_digest(self, case: Case) -> str:
        planes = case.series.planes if case.series else ()
        return joint_digest(
            build(),
            volume_digest(case.ct),
            case.series and case.series.patient_and_study(),
            [(plane.file.text("SOPInstanceUID"), plane.origin_mm.tolist()) for plane in planes],
            self.submitter.library.digest,
            self.submitter.plan,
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
        if (
            owner := read_result(self.output.path / name)
        ) and owner.scan_digest != fresh.scan_digest:
            self.progress.notice(f"{name}: the scan has changed, so its earlier output is replaced")
        return None

    def _finish(self, item: _Running | CaseResult) -> CaseResult:
        skipped = len(self.submitter.library.atlases)
        if isinstance(item, _Running):
            for _ in self.submitter.cluster.as_done(item.graph.registrations):
                self.progress.advance(_ATLASES)
                skipped -= 1
            name = item.result.case
            try:
                item = self._publish(item)
            except Exception as error:
                item = self._failure(name, error)
        self.progress.advance(_ATLASES, skipped)
        self.progress.advance(_CASES)
        return item

    def _publish(self, running: _Running) -> CaseResult:
        outcome, options = running.graph.collect(), self.job.options
        judged = self.job.judged(running.case, running.target, outcome)
        found = {
            "error": judged.error,
            "organs": {each.organ.name: each.result for each in judged.organs},
            "atlases": outcome.atlases,
            "notices": (*running.result.notices, *judged.notices),
        }
        result = running.result.model_copy(update=found)
        made = provenance(options.recipe.name, self.submitter.library.digest)
        with self.output.folder(result.case) as folder:
            return write_case(folder, running.case, judged, result, made, options.site.holes)

    def _failure(self, name: str, error: Exception) -> CaseResult:
        """Whatever went wrong with one case, the night's other cases go on."""
        reason = str(error) if isinstance(error, AtlassegError) else f"unexpected fault: {error!r}"
        stale = read_result(self.output.path / name) is not None
        warning = f" ({self.output.path / name} still holds an earlier run's output)" * stale
        return CaseResult(command=self.job.command, case=name, error=reason + warning)
