"""The task graph that contours one target, and what comes back from it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import mode

from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.contouring.alignment import (
    SAME_SCAN,
    Alignment,
    Match,
    Selection,
    align,
    outcomes,
    screened,
)
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.rules import Flaw
from atlasseg.contouring.atlases.selection import Selector
from atlasseg.contouring.one_organ import contour
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.results import NOT_SELECTED, AtlasResult
from atlasseg.contouring.screening import enough_matched
from atlasseg.contouring.verdicts.judge import OUTSIDE, Contoured, against_twin, judge_union
from atlasseg.imaging.scans import WorkingScan
from atlasseg.runtime.cluster.tasks import Cluster, Pending
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.batch.atlases import AtlasEntry


@dataclass(frozen=True)
class OrganPlan:
    """The organs to give back, and those to make.

    These are also a union's parts, what a tube joins, and the other of a pair to compare with.
    `outlined` come from the scan's skin, and `fused` from the atlases.
    """

    wanted: tuple[Organ, ...]
    fused: tuple[Organ, ...]
    outlined: tuple[Organ, ...]
    is_whole_library: bool


def plan_organs(asked: Sequence[Organ], dictionary: Dictionary, library: Library) -> OrganPlan:
    """With none asked for, every organ that the library has, and the body if the site has one."""
    present = library.organs | {organ.name for organ in dictionary if organ.is_body}
    offered = [organ for organ in dictionary if present & set(organ.parts or [organ.name])]
    if asked and not set(asked) & set(offered):
        names = ", ".join(organ.name for organ in asked)
        raise InputError(f"no atlas has {names}. The library has {', '.join(sorted(present))}")
    wanted = [organ for organ in dictionary if organ in asked] or offered
    needed = {name for organ in wanted for name in organ.parts or [organ.name]}
    needed |= present & {dictionary[n].joins or dictionary[n].twin or "" for n in needed}
    made = [organ for organ in dictionary if organ.name in needed]
    return OrganPlan(
        tuple(wanted),
        fused=tuple(organ for organ in made if not organ.is_body),
        outlined=tuple(organ for organ in made if organ.is_body),
        is_whole_library=not asked,
    )


@dataclass(frozen=True, eq=False)
class Outcome:
    """With an `error`, no organ is fit to export. `atlases` are under their codes."""

    organs: tuple[Contoured, ...]
    atlases: dict[str, AtlasResult]
    error: str = ""


@dataclass(frozen=True, eq=False)
class Fusing:
    """All that the organs' tasks start from."""

    scans: Pending[Mapping[float, WorkingScan]]
    target: Pending[WorkingScan]
    alignments: Pending[list[Alignment]]
    choice: Pending[Selection]
    recipe: Recipe


@dataclass(frozen=True, eq=False)
class Graph:
    plan: OrganPlan
    library: Library
    left_out: Mapping[str, str]
    registrations: Sequence[Pending[Alignment]]
    fusing: Fusing
    outcomes: Pending[dict[str, Match]]
    contours: Mapping[str, Pending[Contoured]]

    def collect(self, outlined: Sequence[Contoured] = ()) -> Outcome:
        """Wait for the result. An organ that needs the body is left out unless it is `outlined`."""
        tried = self.outcomes.result()
        matches = tried | {name: Match(reason) for name, reason in self.left_out.items()}
        wrong = [flaw for flaw in self.library.flaws(self.left_out) if flaw.left_out]
        by_code = {
            self.library.codes[name]: _atlas_result(entry, matches.get(name), wrong)
            for name, entry in self.library.entries.items()
        }
        # In the library's order, the codes would tell how their names sort.
        atlases = dict(sorted(by_code.items()))
        if error := _refusal(tried.values()):
            return Outcome((), atlases, error)
        fused = {name: pending.result() for name, pending in self.contours.items()}
        in_head = [each.result.reasons for each in fused.values() if each.organ.in_head]
        if in_head and set(in_head) == {(OUTSIDE,)} and self.plan.is_whole_library:
            return Outcome(
                (), atlases, "the scan is not a head and neck: it shows none of its organs"
            )
        made = {n: against_twin(c, fused.get(c.organ.twin or "")) for n, c in fused.items()}
        organs = self._wanted(made | {each.organ.name: each for each in outlined})
        drawn = any(organ.mask for organ in organs)
        return Outcome(organs, atlases, "" if drawn else "no organ could be contoured")

    def _wanted(self, made: Mapping[str, Contoured]) -> tuple[Contoured, ...]:
        return tuple(
            judge_union(organ, [made[part] for part in organ.parts])
            if organ.parts
            else made[organ.name]
            for organ in self.plan.wanted
            if made.keys() >= set(organ.parts or [organ.name])
        )


def _refusal(matches: Collection[Match]) -> str:
    """Why a scan that the atlases matched like this gets no contours; empty if it does."""
    tried = [match for match in matches if match.fault not in (NOT_SELECTED, SAME_SCAN)]
    if not tried:
        return "the library holds no atlas but this scan itself"
    used = sum(not match.fault for match in tried)
    if len(turns := [match.turned for match in tried if match.turned]) > used:
        return (
            f"its orientation is wrong: against {len(turns)} of {len(tried)} atlases it is stored "
            f"{mode(turns)}. Export it again with its true orientation"
        )
    if not enough_matched(used, len(tried)):
        return (
            f"only {used} of {len(tried)} atlases match the scan, so it is not a head "
            "and neck as the library knows them, or its orientation is wrong"
        )
    return ""


class Submitter:
    """Builds the graph for each target of one run."""

    def __init__(self, cluster: Cluster, library: Library, plan: OrganPlan) -> None:
        self.cluster, self.library, self.plan = cluster, library, plan
        self._selector = Selector(cluster, library)

    @property
    def cases_ahead(self) -> int:
        """With so many cases behind the oldest, no worker waits and memory stays flat."""
        return 1 + self.cluster.worker_count // len(self.library.atlases)

    def submit(
        self,
        scans: Pending[Mapping[float, WorkingScan]],
        left_out: Mapping[str, str],
        recipes: Sequence[Recipe],
        rank: int,
    ) -> list[Graph]:
        """A graph for each recipe. Recipes with the same registration share its tasks.

        `left_out` gives, for each atlas that must not touch this target, the reason.
        """
        run = partial(self.cluster.run, rank=rank)
        atlases = [atlas for name, atlas in self.library.atlases.items() if name not in left_out]
        ways = {(recipe.registration, recipe.selection): recipe for recipe in recipes}
        targets = {
            settings: run(_prepared_at, scans, settings.detail_mm)
            for settings in dict.fromkeys(recipe.registration for recipe in recipes)
        }
        choices = {
            way: self._selector.submit(targets[way[0]], left_out, ways[way], rank) for way in ways
        }
        alignments = {}
        for settings, target in targets.items():
            sharing = [choice for way, choice in choices.items() if way[0] == settings]
            alignments[settings] = [run(align, target, each, settings, sharing) for each in atlases]
        graphs = []
        for recipe in recipes:
            settings, choice = recipe.registration, choices[recipe.registration, recipe.selection]
            usable = run(screened, alignments[settings], choice, settings.min_similarity)
            fusing = Fusing(scans, targets[settings], usable, choice, recipe)
            tasks = alignments[settings], fusing, run(outcomes, usable)
            contours = self.contours(fusing, left_out, rank)
            graphs.append(Graph(self.plan, self.library, left_out, *tasks, contours))
        return graphs

    def contours(
        self, fusing: Fusing, left_out: Collection[str], rank: int
    ) -> dict[str, Pending[Contoured]]:
        entries, contours = self.library.entries, dict[str, Pending[Contoured]]()
        for organ in sorted(self.plan.fused, key=lambda organ: organ.joins is not None):
            having = [
                atlas
                for name, atlas in self.library.atlases.items()
                if name not in left_out and organ.name in entries[name].measures
            ]
            arguments = fusing.scans, having, fusing.alignments, fusing.choice, fusing.recipe
            above = contours.get(organ.joins or "")
            contours[organ.name] = self.cluster.run(contour, organ, *arguments, above, rank=rank)
        return contours


def _prepared_at(scans: Mapping[float, WorkingScan], detail_mm: float) -> WorkingScan:
    return scans[detail_mm]


def _atlas_result(entry: AtlasEntry, match: Match | None, wrong: Sequence[Flaw]) -> AtlasResult:
    """With no path and no free text of the atlas's, either of which may name its patient."""
    match = match or Match(entry.kind_of_fault)
    notices = [f"its {f.organ} is left out: {f.detail}" for f in wrong if f.atlas == entry.name]
    if entry.notices or any(naming.doubtful for naming in entry.namings):
        notices.append("`atlasseg audit` has remarks on it")
    return AtlasResult(
        used=not match.fault,
        reason=match.fault,
        similarity=None if match.similarity is None else round(match.similarity, 3),
        structures={naming.name: naming.organ for naming in entry.namings if naming.organ},
        notices=tuple(notices),
    )
