"""Leave-one-out validation: each patient of a library is contoured from all the others."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg.contouring.atlases.atlas import Atlas, scans_of
from atlasseg.contouring.atlases.contributions import Contributions
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.method import Graph, Target
from atlasseg.contouring.outcome import Outcome, collect
from atlasseg.contouring.plan import OrganPlan, plan_organs
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.session import Session
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import Contoured, failed
from atlasseg.contouring.verdicts.wording import AtlasCode, Code, omission
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import find_cases
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.resample import with_unions
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.cluster.look_ahead import finish_in_order
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_folder
from atlasseg.runtime.output.records import write_record
from atlasseg.runtime.paths import AnyPath
from atlasseg.runtime.progress import SILENT, Progress, notice_first
from atlasseg.runtime.scheduling import Pending
from atlasseg.runtime.version import software
from atlasseg.validation.commissioning import write_commissioning
from atlasseg.validation.records import CASE_SCORES, OUTPUTS, Record
from atlasseg.validation.scores import CaseScores, main_dice, scored
from atlasseg.validation.size_curve import library_sizes, smaller_graphs
from atlasseg.workflows.batch.session import open_session
from atlasseg.workflows.options import Options

_STAGE = "Patients"
_CURVE_CASES = 20


def validate(
    library_path: AnyPath,
    out: AnyPath,
    recipes: Sequence[Recipe] = (),
    targets: Sequence[str] = (),
    options: Options | None = None,
    progress: Progress = SILENT,
) -> list[CaseScores]:
    """Write scores.csv, report.html and limits.json. Run again, it does only what is missing.

    With no `recipes`, that of `options`. With no `targets`, every atlas. An earlier record in
    `out` that this run would change is first put aside whole.
    """
    library_path, out, options = Path(library_path), Path(out), options or Options()
    site, choices = options.site, options.choices
    recipes = list(dict.fromkeys(recipes or [options.recipe]))
    if len({recipe.name.casefold() for recipe in recipes}) < len(recipes):
        raise InputError("two different recipes have one name. Rename one of the files")
    sources = find_cases([library_path], progress)
    if unknown := set(targets) - {source.name for source in sources}:
        raise InputError(f"--target {min(unknown)!r} is not a case of {library_path}")
    check_choices(choices, sources)
    with output_folder(out, [library_path], "validate") as output:
        output.check_files(OUTPUTS)
        asked = options.asked_organs()
        with open_session(sources, recipes, site, choices, options.compute, progress) as session:
            library = session.library
            plan = plan_organs(asked, site.dictionary, library.organs)
            _check_patients(library, targets, progress)
            names = [name for name in library.atlases if name in targets or not targets]
            others = [name for name in library.atlases if name not in names]
            record = Record(output, software(), library.digest, joint_digest(plan), recipes)
            record.make_way(names, others, progress)
            results = list(_Validation(session, plan, record, progress).run(names))
        if earlier := record.finished(others):
            progress.notice(
                f"The report also has {len(earlier) // len(recipes)} cases of earlier runs"
            )
        results += earlier
        if not any(result.organs for result in results):
            raise InputError("no target has a contour of the organs asked for")
        write_commissioning(record, results, plan.wanted, library, sources, site, choices)
    return results


def _check_patients(library: Library, targets: Sequence[str], progress: Progress) -> None:
    if unusable := [name for name in targets if name not in library.atlases]:
        raise InputError(f"--target {unusable[0]}: {library.entries[unusable[0]].fault}")
    if len(library.patients) > 1:
        groups = (", ".join(group) for group in library.patients if len(group) > 1)
        notice_first(progress, [f"Left out together, as one patient: {each}" for each in groups])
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
    smaller: dict[int, Graph] | None


@dataclass(frozen=True, eq=False)
class _Validation:
    session: Session
    plan: OrganPlan
    record: Record
    progress: Progress

    def run(self, names: Sequence[str]) -> Iterator[CaseScores]:
        self.progress.start(_STAGE, len(names))
        on_curve = set(names[:: -(-len(names) // _CURVE_CASES)])
        started = (self._start(name, rank, name in on_curve) for rank, name in enumerate(names))
        for results in finish_in_order(started, self._finish, lambda: self.session.cases_ahead):
            yield from results

    def _start(self, case: str, rank: int, on_curve: bool) -> _Running:
        library, recipes = self.session.library, self.record.recipes
        run = self.session.runner.run
        stored = [self.record.stored(case, recipe) for recipe in recipes]
        if on_curve and stored[0] and not stored[0].library_sizes:
            stored[0] = None
        missing = [recipe for recipe, done in zip(recipes, stored, strict=True) if not done]
        [patient] = (group for group in library.patients if case in group)
        left_out = dict.fromkeys(patient, omission(AtlasCode.SAME_PATIENT))
        atlas = library.atlases[case]
        target = Target(run(scans_of, atlas, rank=rank), left_out, rank)
        truth = run(_masks_of, atlas, rank=rank)
        graphs = self.session.submit(target, self.plan, missing, truth)
        smaller = None
        if on_curve and not stored[0]:
            smaller = smaller_graphs(graphs[0], case)
        return _Running(case, truth, list(filter(None, stored)), graphs, smaller)

    def _finish(self, running: _Running) -> list[CaseScores]:
        results = {result.pipeline: result for result in running.done}
        for graph in running.graphs:
            results[graph.registered.recipe.name] = self._score(running, graph)
        self.progress.advance(_STAGE)
        return [results[recipe.name] for recipe in self.record.recipes]

    def _score(self, running: _Running, graph: Graph) -> CaseScores:
        case, recipe, wanted = running.case, graph.registered.recipe, self.plan.wanted
        truth = with_unions(running.truth.result(), {o.name: o.parts for o in wanted})
        flaws, outcome = self._reference_flaws(case), collect(graph)
        organs = self._with_reference(outcome, truth)
        sizes, by_size = {}, {}
        if running.smaller is not None and recipe is self.record.recipes[0]:
            sizes = library_sizes(graph)
            for size, smaller in running.smaller.items():
                by_size[size] = {
                    each.organ.name: main_dice(each, truth[each.organ.name])
                    for each in self._with_reference(collect(smaller), truth)
                    if size < sizes[each.organ.name]
                }
        result = CaseScores(
            case=case,
            pipeline=recipe.name,
            inputs_digest=self.record.digest(case, recipe),
            error=outcome.error,
            organs=tuple(
                scored(each, truth[name], case, recipe.name, flaws.get(name, ""))
                for each in organs
                for name in [each.organ.name]
            ),
            library_sizes=sizes,
            by_size=by_size,
            contributions=Contributions.of(organs, self.session.library),
        )
        with self.record.folder(recipe.name).folder(case) as folder:
            write_record(folder / CASE_SCORES, result)
            for each in organs:
                if each.mask:
                    write_nifti(each.mask, folder / f"{each.organ.name}.nii.gz")
        return result

    def _with_reference(self, outcome: Outcome, references: Collection[str]) -> list[Contoured]:
        """A case that got no contours has missed each of its organs."""
        why = finding(Code.CASE_FAILED, cause=outcome.error)
        organs = outcome.organs or [failed(organ, why) for organ in self.plan.wanted]
        return [each for each in organs if each.organ.name in references]

    def _reference_flaws(self, case: str) -> dict[str, str]:
        """By organ. A union that is made of a plainly wrong part is wrong too."""
        library = self.session.library
        flaws = {f.organ: f.detail for f in library.flaws() if f.left_out and f.atlas == case}
        return flaws | {
            union.name: f"{part}: {flaws[part]}"
            for union in self.plan.wanted
            for part in union.parts
            if part in flaws and union.name not in library.entries[case].measures
        }


def _masks_of(atlas: Atlas) -> Mapping[str, Mask]:
    return atlas.masks
