"""Contours patients whose contours are known: a cohort, or each of a library from the others."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from atlasseg.contouring.atlases.atlas import Atlas, scans_of
from atlasseg.contouring.atlases.contributions import Contributions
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
from atlasseg.formats.sources import Source, find_cases
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.resample import with_unions
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.cluster.look_ahead import finish_in_order
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import OutputFolder, output_folder
from atlasseg.runtime.output.records import write_record
from atlasseg.runtime.paths import AnyPath, real_path
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.scheduling import Pending
from atlasseg.runtime.version import software
from atlasseg.validation.acceptance.baseline import Baseline, last_accepted, read_baseline
from atlasseg.validation.acceptance.judging import Criteria
from atlasseg.validation.acceptance.tolerances import read_tolerances
from atlasseg.validation.cohort import Tested, digests_of
from atlasseg.validation.commissioning import write_commissioning
from atlasseg.validation.doses import dose_digests
from atlasseg.validation.records import CASE_SCORES, OUTPUTS, REFERENCES, CaseDigests, Record
from atlasseg.validation.scores import CaseScores, main_dice, scored
from atlasseg.validation.size_curve import library_sizes, smaller_graphs
from atlasseg.workflows.batch.atlases import load_library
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
    *,
    cohort: AnyPath | None = None,
    tolerances: AnyPath | None = None,
    baseline: AnyPath | None = None,
    dice_drop: float | None = None,
) -> list[CaseScores]:
    """Write the scores, the report, the limits and the verdict. Run again, it does what is missing.

    With no `recipes`, that of `options`. With no `cohort`, leave-one-out. With no `targets`, every
    case. An earlier record in `out` that this run would change is first put aside whole.
    """
    out, options = Path(out), options or Options()
    site, choices = options.site, options.choices
    recipes = list(dict.fromkeys(recipes or [options.recipe]))
    if len({recipe.name.casefold() for recipe in recipes}) < len(recipes):
        raise InputError("two different recipes have one name. Rename one of the files")
    if dice_drop is not None and baseline is None:
        raise InputError("--dice-drop is the tolerance of a re-test, so it needs --baseline")
    limits = read_tolerances(None if tolerances is None else Path(tolerances), site.dictionary)
    earlier = None if baseline is None else read_baseline(Path(baseline), recipes[0].name)
    if earlier and real_path(earlier.folder) == real_path(out):
        earlier = last_accepted(earlier, recipes[0].name)
    asked = options.asked_organs()
    criteria = Criteria(limits.with_dice_drop(dice_drop), earlier, [each.name for each in asked])
    inputs = [Path(library_path), *([] if cohort is None else [Path(cohort)])]
    atlases = find_cases(inputs[:1], progress)
    sources = atlases if cohort is None else find_cases(inputs[1:], progress)
    if unknown := set(targets) - {source.name for source in sources}:
        raise InputError(f"--target {min(unknown)!r} is not a case of {inputs[-1]}")
    check_choices(choices, list(dict.fromkeys([*atlases, *sources])))
    is_own_baseline = earlier is not None and real_path(earlier.folder) == real_path(out)
    kept = [earlier.folder] if earlier and not is_own_baseline else []
    with output_folder(out, [*inputs, *kept], "validate") as output:
        output.check_files(OUTPUTS)
        with open_session(atlases, recipes, site, choices, options.compute, progress) as session:
            plan = plan_organs(asked, site.dictionary, session.library.organs)
            tested = _tested(session, sources, recipes, options, progress, cohort is not None)
            tested.check(targets, progress)
            names = [name for name in tested.names if name in targets or not targets]
            others = [name for name in tested.names if name not in names]
            record = _record(output, tested, plan, recipes, options, criteria)
            if earlier:
                _check_shared(earlier, record.contents(names).scans, plan)
            moved = record.make_way(names, others, progress)
            if earlier and is_own_baseline and moved:
                criteria = replace(criteria, baseline=replace(earlier, folder=moved))
            results = list(_Validation(session, tested, plan, record, progress).run(names))
        if finished := record.finished(others):
            progress.notice(
                f"The report also has {len(finished) // len(recipes)} cases of earlier runs"
            )
        results += finished
        if not (earlier or any(result.organs or result.error for result in results)):
            raise InputError("no target has a contour of the organs asked for")
        write_commissioning(record, results, plan, tested, criteria, options, progress)
    return results


def _tested(
    session: Session,
    sources: Sequence[Source],
    recipes: Sequence[Recipe],
    options: Options,
    progress: Progress,
    is_cohort: bool,
) -> Tested:
    cases = session.library
    if is_cohort:
        details_mm = sorted({detail_mm for recipe in recipes for detail_mm in recipe.details_mm})
        site, choices = options.site, options.choices
        cases = load_library(session.runner, sources, site, choices, details_mm, progress)
    return Tested(session.library, cases, {source.name: source for source in sources})


def _record(
    output: OutputFolder,
    tested: Tested,
    plan: OrganPlan,
    recipes: Sequence[Recipe],
    options: Options,
    criteria: Criteria,
) -> Record:
    cohort = {}
    if tested.is_cohort:
        cohort = dict.fromkeys(tested.names, CaseDigests()) | digests_of(tested.cases)
    return Record(
        output,
        software(),
        tested.library.digest,
        joint_digest(plan),
        recipes,
        site_digest=joint_digest(options.site),
        criteria_digest=criteria.digest,
        atlases=digests_of(tested.library),
        cohort=cohort,
        doses=dose_digests(tested.sources, options.site),
        case_inputs=tested.inputs(plan.wanted),
    )


def _check_shared(baseline: Baseline, scans: Mapping[str, str], plan: OrganPlan) -> None:
    """An organ that the library has lost is no reason to refuse: it is what a re-test must find."""
    shared = baseline.names_for(scans).values()
    organs = {organ for case, organ in baseline.dice if case in shared}
    if not organs:
        raise InputError(
            f"the baseline {baseline.folder} has no case in common with this run. A case is "
            "known by its scan or, in the earliest records, by its name"
        )
    if not (plan.is_whole_library or organs & {organ.name for organ in plan.wanted}):
        raise InputError(
            f"the baseline {baseline.folder} has no organ in common with this run. "
            f"It has {', '.join(sorted(organs))}"
        )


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
    tested: Tested
    plan: OrganPlan
    record: Record
    progress: Progress

    def run(self, names: Sequence[str]) -> Iterator[CaseScores]:
        self.progress.start(_STAGE, len(names))
        usable = [name for name in names if name in self.tested.cases.atlases]
        for case in (name for name in names if name not in usable):
            yield from (self._unusable(case, recipe) for recipe in self.record.recipes)
            self.progress.advance(_STAGE)
        on_curve = set(usable[:: -(-len(names) // _CURVE_CASES)])
        started = (self._start(name, rank, name in on_curve) for rank, name in enumerate(usable))
        for results in finish_in_order(started, self._finish, lambda: self.session.cases_ahead):
            yield from results

    def _unusable(self, case: str, recipe: Recipe) -> CaseScores:
        result = CaseScores(
            case=case,
            pipeline=recipe.name,
            inputs_digest=self.record.digest(case, recipe),
            error=self.tested.cases.entries[case].fault,
            organs=(),
        )
        self._store(result, [], {})
        return result

    def _start(self, case: str, rank: int, on_curve: bool) -> _Running:
        recipes, run = self.record.recipes, self.session.runner.run
        stored = [self.record.stored(case, recipe) for recipe in recipes]
        if on_curve and stored[0] and not stored[0].library_sizes:
            stored[0] = None
        missing = [recipe for recipe, done in zip(recipes, stored, strict=True) if not done]
        left_out = dict.fromkeys(self.tested.same_patient(case), omission(AtlasCode.SAME_PATIENT))
        atlas = self.tested.cases.atlases[case]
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
        flaws, outcome = self.tested.reference_flaws(case, wanted), collect(graph)
        organs = self._with_reference(outcome, truth)
        sizes, by_size = {}, {}
        if running.smaller is not None and recipe is self.record.recipes[0]:
            sizes = library_sizes(graph)
            for size, smaller in running.smaller.items():
                by_size[size] = {
                    name: main_dice(each.mask, truth[name], tube=each.organ.tube)
                    for each in self._with_reference(collect(smaller), truth)
                    for name in [each.organ.name]
                    if size < sizes[name]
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
        self._store(result, organs, truth)
        return result

    def _store(
        self, result: CaseScores, organs: Sequence[Contoured], truth: Mapping[str, Mask]
    ) -> None:
        with self.record.folder(result.pipeline).folder(result.case) as folder:
            write_record(folder / CASE_SCORES, result)
            (folder / REFERENCES).mkdir()
            for each in organs:
                file = f"{each.organ.name}.nii.gz"
                write_nifti(truth[each.organ.name], folder / REFERENCES / file)
                if each.mask:
                    write_nifti(each.mask, folder / file)

    def _with_reference(self, outcome: Outcome, references: Collection[str]) -> list[Contoured]:
        """A case that got no contours has missed each of its organs."""
        why = finding(Code.CASE_FAILED, cause=outcome.error)
        organs = outcome.organs or [failed(organ, why) for organ in self.plan.wanted]
        return [each for each in organs if each.organ.name in references]


def _masks_of(atlas: Atlas) -> Mapping[str, Mask]:
    return atlas.masks
