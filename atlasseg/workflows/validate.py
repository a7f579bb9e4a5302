"""Leave-one-out validation: each patient of a library is contoured from all the others."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from atlasseg.formats.cases import check_choices
from atlasseg.formats.image_files import write_nifti
from atlasseg.formats.sources import find_cases
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.resample import with_unions
from atlasseg.imaging.scans import Prepared
from atlasseg.imaging.volumes import Mask
from atlasseg.quality.validation import CaseScores, main_dice, scored
from atlasseg.quality.verdicts import Contoured, failed
from atlasseg.recipe import Recipe
from atlasseg.runtime.cluster import Pending
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output import OutputFolder, is_intact, output_folder
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.version import software
from atlasseg.workflows.aligning import Alignment, Choice
from atlasseg.workflows.commissioning import OUTPUTS, RECORD, record_folder, write_commissioning
from atlasseg.workflows.graph import Graph, Submitter
from atlasseg.workflows.library import Atlas, Library
from atlasseg.workflows.options import Options
from atlasseg.workflows.session import open_session

_STAGE = "Patients"
_CURVE_SIZES = (1, 3, 5, 10, 20, 40)
_CURVE_CASES = 20


def validate(
    library_path: Path,
    out: Path,
    recipes: Sequence[Recipe] = (),
    targets: Sequence[str] = (),
    options: Options | None = None,
    progress: Progress = SILENT,
) -> list[CaseScores]:
    """Write scores.csv, report.html and limits.json. Run again, it does only what is missing.

    With no `recipes`, that of `options`. With no `targets`, every atlas.
    """
    options = options or Options()
    recipes = list(dict.fromkeys(recipes or [options.recipe]))
    if len({recipe.name.casefold() for recipe in recipes}) < len(recipes):
        raise InputError("two different recipes have one name. Rename one of the files")
    sources = find_cases([library_path], progress)
    if unknown := set(targets) - {source.name for source in sources}:
        raise InputError(f"--target {min(unknown)!r} is not a case of {library_path}")
    check_choices(options.choices, sources)
    with output_folder(out, [library_path], "validate") as output:
        output.check_files(OUTPUTS)
        with open_session(sources, recipes, options, progress) as submitter:
            library = submitter.library
            _check_patients(library, targets, progress)
            names = [name for name in library.atlases if name in targets or not targets]
            validation = _Validation(submitter, recipes, output, progress)
            results = list(validation.run(names))
            earlier = validation.finished([name for name in library.atlases if name not in names])
        if earlier:
            progress.notice(
                f"The report also has {len(earlier) // len(recipes)} cases of earlier runs"
            )
        results += earlier
        if not any(result.organs for result in results):
            raise InputError("no target has a contour of the organs asked for")
        write_commissioning(output, results, recipes, library, sources, options)
    return results


def _check_patients(library: Library, targets: Sequence[str], progress: Progress) -> None:
    if unusable := [name for name in targets if name not in library.atlases]:
        raise InputError(f"--target {unusable[0]}: {library.entries[unusable[0]].fault}")
    if len(library.patients) > 1:
        for group in library.patients:
            if len(group) > 1:
                progress.notice(f"Left out together, as one patient: {', '.join(group)}")
        return
    ids = {library.entries[name].patient_id for name in library.atlases} - {""}
    if len(library.atlases) > 1 and len(ids) == 1:
        raise InputError(
            f"all {len(library.atlases)} scans have the PatientID {min(ids)!r}, so they count as "
            "one patient and none is left to learn from. If they were anonymised to one ID, give "
            "each patient an ID of their own, or convert the cases to NIfTI"
        )
    raise InputError("leave-one-out needs at least two patients, and the library has one")


@dataclass(frozen=True, eq=False)
class _Running:
    case: str
    truth: Pending[Mapping[str, Mask]]
    done: list[CaseScores]
    graphs: list[Graph]
    by_size: dict[int, dict[str, Pending[Contoured]]]


@dataclass(frozen=True, eq=False)
class _Validation:
    submitter: Submitter
    recipes: Sequence[Recipe]
    output: OutputFolder
    progress: Progress

    def run(self, names: Sequence[str]) -> Iterator[CaseScores]:
        self.progress.start(_STAGE, len(names))
        on_curve = set(names[:: -(-len(names) // _CURVE_CASES)])
        queue: deque[_Running] = deque()
        for rank, name in enumerate(names):
            queue.append(self._start(name, rank, name in on_curve))
            while len(queue) > self.submitter.cases_ahead:
                yield from self._finish(queue.popleft())
        while queue:
            yield from self._finish(queue.popleft())

    def finished(self, names: Sequence[str]) -> list[CaseScores]:
        """Of these cases, those that earlier runs did under every recipe."""
        stored = ([self._stored(name, recipe) for recipe in self.recipes] for name in names)
        return [each for case in stored if all(case) for each in case if each]

    def _digest(self, case: str, recipe: Recipe) -> str:
        library, plan = self.submitter.library, self.submitter.plan
        return joint_digest(software(), case, library.digest, recipe.model_dump_json(), plan)

    def _stored(self, case: str, recipe: Recipe) -> CaseScores | None:
        folder = record_folder(self.output, recipe.name)
        try:
            stored = CaseScores.model_validate_json((folder.path / case / RECORD).read_bytes())
        except (OSError, ValidationError):
            return None
        intact = is_intact(folder.path / case)
        return stored if intact and stored.inputs_digest == self._digest(case, recipe) else None

    def _start(self, case: str, rank: int, on_curve: bool) -> _Running:
        library, run = self.submitter.library, self.submitter.cluster.run
        stored = [self._stored(case, recipe) for recipe in self.recipes]
        if on_curve and stored[0] and not stored[0].by_size:
            stored[0] = None
        missing = [recipe for recipe, done in zip(self.recipes, stored, strict=True) if not done]
        [patient] = (group for group in library.patients if case in group)
        left_out = dict.fromkeys(patient, "it is the same patient")
        atlas = library.atlases[case]
        graphs = self.submitter.submit(run(_scans_of, atlas, rank=rank), left_out, missing, rank)
        by_size = {}
        if on_curve and not stored[0]:
            fusing = graphs[0].fusing
            for size in (s for s in _CURVE_SIZES if s <= len(library.atlases) - len(patient)):
                fewer = run(_fewer, fusing.choice, fusing.alignments, size, case, rank=rank)
                by_size[size] = self.submitter.contours(
                    replace(fusing, choice=fewer), left_out, rank
                )
        truth = run(_masks_of, atlas, rank=rank)
        return _Running(case, truth, list(filter(None, stored)), graphs, by_size)

    def _finish(self, running: _Running) -> list[CaseScores]:
        results = {result.pipeline: result for result in running.done}
        for graph in running.graphs:
            results[graph.fusing.recipe.name] = self._record(running, graph)
        self.progress.advance(_STAGE)
        return [results[recipe.name] for recipe in self.recipes]

    def _record(self, running: _Running, graph: Graph) -> CaseScores:
        case, recipe, wanted = running.case, graph.fusing.recipe, self.submitter.plan.wanted
        truth = with_unions(running.truth.result(), {o.name: o.parts for o in wanted})
        flaws = {f.organ: f.detail for f in graph.library.flaws() if f.left_out and f.atlas == case}
        outcome = graph.collect()
        organs = outcome.organs or [failed(organ, outcome.error) for organ in wanted]
        organs = [each for each in organs if each.organ.name in truth]
        fair = [each.organ.name for each in organs if each.organ.name not in flaws]
        by_size = running.by_size if recipe is self.recipes[0] else {}
        result = CaseScores(
            case=case,
            pipeline=recipe.name,
            inputs_digest=self._digest(case, recipe),
            error=outcome.error,
            organs=tuple(
                scored(each, truth[name], case, recipe.name, flaws.get(name, ""))
                for each in organs
                for name in [each.organ.name]
            ),
            by_size={
                size: {n: main_dice(fused[n].result(), truth[n]) for n in fair if n in fused}
                for size, fused in by_size.items()
            },
        )
        with record_folder(self.output, recipe.name).folder(case) as folder:
            (folder / RECORD).write_text(result.model_dump_json(), encoding="utf-8")
            for each in organs:
                if each.mask:
                    write_nifti(each.mask, folder / f"{each.organ.name}.nii.gz")
        return result


def _scans_of(atlas: Atlas) -> Mapping[float, Prepared]:
    return atlas.scans


def _masks_of(atlas: Atlas) -> Mapping[str, Mask]:
    return atlas.masks


def _fewer(choice: Choice, alignments: Sequence[Alignment], size: int, seed: str) -> Choice:
    """The first `size` voters of each organ, in a random order that depends on the seed alone."""
    usable = [alignment.atlas for alignment in alignments if not alignment.fault]
    order = np.random.default_rng(int(joint_digest(seed)[:8], 16)).permutation(len(usable))
    names = [usable[n] for n in order]
    return Choice(
        {o: frozenset([n for n in names if n in v][:size]) for o, v in choice.voters.items()}
    )
