"""Contours one case or a batch."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg import __version__
from atlasseg.formats.cases import Case, check_choices, read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.conformance import check_referable
from atlasseg.formats.sources import Source, find_cases
from atlasseg.imaging.cases import Fingerprint, joint_digest, volume_digest
from atlasseg.registration.prepare import prepare
from atlasseg.results import CaseResult
from atlasseg.runtime.cluster import Cluster, start_cluster
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.output import OutputFolder, output_folder
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.workflows.graph import Graph, Submitter, plan_organs
from atlasseg.workflows.library import Library, announce, load_library
from atlasseg.workflows.options import Options
from atlasseg.workflows.publish import (
    SUMMARY,
    identity_of,
    provenance,
    stored_result,
    write_case,
    write_summary,
)

_CASES, _ATLASES = "Cases", "Registrations"


def segment(
    cases: Sequence[Path],
    atlases: Path,
    out: Path,
    options: Options | None = None,
    progress: Progress = SILENT,
    on_result: Callable[[CaseResult], object] | None = None,
) -> list[CaseResult]:
    """Write each case's output under `out` as soon as it is done, then `summary.csv`.

    In a batch, a case that cannot be used gets a result with an `error`. A lone one raises
    `InputError`, as does an unusable library or option.
    """
    options = options or Options()
    sources, atlas_sources = find_cases(cases, progress), find_cases([atlases], progress)
    if new := options.site.new_organs():
        progress.notice(f"The site file adds these organs: {', '.join(new)}")
    asked = [options.site.dictionary.require(name) for name in options.organs]
    check_choices(options.choices, [*sources, *atlas_sources])
    with output_folder(out, [*cases, atlases]) as output:
        output.check_files([SUMMARY])
        _check_apart(sources, [*cases, atlases], out)
        # A lone case is read first, so that a bad one is refused at once.
        lone = _read_target(sources[0], options.choices) if len(sources) == 1 else None
        with start_cluster(options.compute) as cluster:
            library = load_library(
                cluster, atlas_sources, options, [options.recipe.registration.detail_mm], progress
            )
            announce(library, progress)
            submitter = Submitter(
                cluster, library, plan_organs(asked, options.site.dictionary, library)
            )
            batch = _Batch(
                cluster,
                library,
                submitter,
                options,
                output,
                progress,
                frozenset(s.name for s in sources),
            )
            results: list[CaseResult] = []
            try:
                for result in batch.run(sources, lone):
                    results.append(result)
                    if on_result:
                        on_result(result)
            finally:
                if results:
                    write_summary(output, results)
    return results


def _check_apart(sources: Sequence[Source], inputs: Sequence[Path], out: Path) -> None:
    """With the output beside the inputs, a case's folder could be an input itself."""
    for source in sources:
        for path in inputs:
            if path.resolve().is_relative_to((out / source.name).resolve()):
                raise InputError(f"the output of {source.name} would go into {path}. Change --out")


def _read_target(source: Source, choices: Choices) -> Case:
    case = read_case(source, choices)
    case.check_contourable()
    if case.series:
        check_referable(case.series)
    return case


@dataclass(frozen=True, eq=False)
class _Running:
    case: Case
    result: CaseResult
    graph: Graph


@dataclass(frozen=True, eq=False)
class _Batch:
    cluster: Cluster
    library: Library
    submitter: Submitter
    options: Options
    output: OutputFolder
    progress: Progress
    names: frozenset[str]

    def run(self, sources: Sequence[Source], lone: Case | None) -> Iterator[CaseResult]:
        self.progress.start(_CASES, len(sources))
        self.progress.start(_ATLASES, len(sources) * len(self.library.atlases))
        queue: deque[_Running | CaseResult] = deque()
        for rank, source in enumerate(sources):
            try:
                queue.append(self._start(lone or _read_target(source, self.options.choices), rank))
            except Exception as error:
                if lone:
                    raise
                queue.append(self._failure(source.name, error))
            while len(queue) > self.submitter.cases_ahead:
                yield self._finish(queue.popleft())
        while queue:
            yield self._finish(queue.popleft())

    def _start(self, case: Case, rank: int) -> _Running | CaseResult:
        recipe, scan = self.options.recipe, Fingerprint.of(case.ct)
        name, digest = self._free_name(case.source, scan), self._inputs_digest(case)
        if name != case.source.name:
            self.progress.notice(f"{case.source.name} is another scan's output, so this is {name}")
        if (stored := stored_result(self.output, name)) and stored.inputs_digest == digest:
            self.progress.notice(f"{name}: already done with these inputs")
            for path in self.output.edited_files(name):
                self.progress.notice(f"{path}: has been changed since, and is left as it is")
            return stored
        self.output.check_replaceable(name)
        if stored and stored.scan_digest != scan.digest:
            self.progress.notice(f"{name}: the scan has changed, so its earlier output is replaced")
        result = CaseResult(
            case=name,
            source=str(case.source.path.resolve()),
            scan_digest=scan.digest,
            recipe=recipe.model_dump(mode="json"),
            inputs_digest=digest,
            notices=case.notices,
            **identity_of(case).model_dump(),
        )
        entries = self.library.entries.values()
        itself = {
            e.name: "it is this very scan" for e in entries if e.fingerprint.is_same_scan(scan)
        }
        try:
            scans = {mm: prepare(case.ct, mm) for mm in [recipe.registration.detail_mm]}
        except InputError as error:
            raise InputError(f"{case.source.path}: {error}") from error
        [graph] = self.submitter.submit(self.cluster.send(scans, rank), itself, [recipe], rank)
        return _Running(case, result, graph)

    def _free_name(self, source: Source, scan: Fingerprint) -> str:
        """A longer name, if an earlier run gave this one to another scan from somewhere else."""
        for name in source.name, *(n for n in source.longer_names if n not in self.names):
            stored = stored_result(self.output, name)
            if (
                not stored
                or stored.scan_digest == scan.digest
                or stored.source == str(source.path.resolve())
            ):
                return name
        raise InputError(f"{self.output.path / source.name}: is another scan's. Change --out")

    def _inputs_digest(self, case: Case) -> str:
        planes = case.series.planes if case.series else ()
        return joint_digest(
            __version__,
            volume_digest(case.ct),
            case.series and case.series.patient_and_study(),
            [(plane.file.text("SOPInstanceUID"), plane.origin_mm.tolist()) for plane in planes],
            self.library.digest,
            self.options.recipe.model_dump_json(),
            self.submitter.plan,
            self.options.site.holes,
        )

    def _finish(self, item: _Running | CaseResult) -> CaseResult:
        skipped = len(self.library.atlases)
        if isinstance(item, _Running):
            for _ in self.cluster.as_done(item.graph.registrations):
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
        outcome = running.graph.collect()
        organs = {contoured.organ.name: contoured.result for contoured in outcome.organs}
        found = {"error": outcome.error, "organs": organs, "atlases": outcome.atlases}
        result = running.result.model_copy(update=found)
        made = provenance(self.options.recipe.name, self.library.digest)
        with self.output.folder(result.case) as folder:
            holes = self.options.site.holes
            return write_case(folder, running.case, outcome.organs, result, made, holes)

    def _failure(self, name: str, error: Exception) -> CaseResult:
        """Whatever went wrong with one case, the night's other cases go on."""
        reason = str(error) if isinstance(error, AtlassegError) else f"unexpected fault: {error!r}"
        stale = stored_result(self.output, name) is not None
        warning = f" ({self.output.path / name} still holds an earlier run's output)" * stale
        return CaseResult(case=name, error=reason + warning)
