"""The task graph that contours one target, and what comes back from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.quality.atlases import enough_matched
from atlasseg.quality.verdicts import Contoured, judge_union
from atlasseg.recipe import Recipe
from atlasseg.registration.prepare import Prepared
from atlasseg.results import AtlasResult
from atlasseg.runtime.cluster import Cluster, Pending
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.library import AtlasEntry, Library
from atlasseg.workflows.tasks import Alignment, align, contour, outcomes


@dataclass(frozen=True)
class OrganPlan:
    """The organs to give back, and those to fuse, among which are the parts of any union."""

    wanted: tuple[Organ, ...]
    fused: tuple[Organ, ...]


def plan_organs(asked: Sequence[Organ], dictionary: Dictionary, library: Library) -> OrganPlan:
    """With none asked for, every organ that the library has."""
    present = library.organs
    offered = [organ for organ in dictionary if present & set(organ.parts or [organ.name])]
    if asked and not set(asked) & set(offered):
        names = ", ".join(organ.name for organ in asked)
        raise InputError(f"no atlas has {names}. The library has {', '.join(sorted(present))}")
    wanted = [organ for organ in dictionary if organ in asked] or offered
    needed = {name for organ in wanted for name in organ.parts or [organ.name]}
    return OrganPlan(tuple(wanted), tuple(organ for organ in dictionary if organ.name in needed))


@dataclass(frozen=True, eq=False)
class Outcome:
    """With an `error`, no organ is fit to export."""

    organs: tuple[Contoured, ...]
    atlases: dict[str, AtlasResult]
    error: str = ""


@dataclass(frozen=True, eq=False)
class Graph:
    plan: OrganPlan
    library: Library
    left_out: Mapping[str, str]
    registrations: Sequence[Pending[Alignment]]
    outcomes: Pending[dict[str, tuple[str, float | None]]]
    contours: Mapping[str, Pending[Contoured]]

    def collect(self) -> Outcome:
        tried = self.outcomes.result()
        verdicts = tried | {name: (reason, None) for name, reason in self.left_out.items()}
        atlases = {
            name: _atlas_result(entry, *verdicts.get(name, (entry.fault, None)))
            for name, entry in self.library.entries.items()
        }
        if not tried:
            return Outcome((), atlases, "the library holds no atlas but this scan itself")
        used = sum(atlas.used for atlas in atlases.values())
        if not enough_matched(used, len(tried)):
            error = (
                f"only {used} of {len(tried)} atlases match the scan, so it is not a head and neck "
                "as the library knows them, or its orientation is wrong"
            )
            return Outcome((), atlases, error)
        organs = self._organs()
        drawn = any(organ.mask for organ in organs)
        return Outcome(organs, atlases, "" if drawn else "no organ could be contoured")

    def _organs(self) -> tuple[Contoured, ...]:
        fused = {name: pending.result() for name, pending in self.contours.items()}
        return tuple(
            judge_union(organ, [fused[part] for part in organ.parts])
            if organ.parts
            else fused[organ.name]
            for organ in self.plan.wanted
        )


def submit(
    cluster: Cluster,
    target: Prepared,
    library: Library,
    left_out: Mapping[str, str],
    plan: OrganPlan,
    recipe: Recipe,
    rank: int,
) -> Graph:
    """`left_out` gives, for each atlas that must not touch this target, the reason."""
    scan = cluster.send(target, rank)
    alignments = {
        name: cluster.run(align, scan, atlas, recipe.registration, rank=rank)
        for name, atlas in library.atlases.items()
        if name not in left_out
    }
    everyone = list(alignments.values())
    contours = {}
    for organ in plan.fused:
        having = [library.atlases[n] for n in alignments if organ.name in library.entries[n].organs]
        contours[organ.name] = cluster.run(
            contour, organ, scan, having, everyone, recipe, rank=rank
        )
    summary = cluster.run(outcomes, everyone, recipe, rank=rank)
    return Graph(plan, library, left_out, everyone, summary, contours)


def _atlas_result(entry: AtlasEntry, fault: str, similarity: float | None) -> AtlasResult:
    return AtlasResult(
        used=not fault,
        reason=fault,
        similarity=None if similarity is None else round(similarity, 3),
        structures={naming.name: naming.organ for naming in entry.namings},
        notices=(*(str(naming) for naming in entry.namings if naming.doubtful), *entry.notices),
    )
