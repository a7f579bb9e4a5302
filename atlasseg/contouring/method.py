"""The method, from a scan and a library to judged organs.

Each step is a plain function on values in memory. The library's runner calls them: in this
process, or as the tasks of a Dask graph.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.alignment import Alignment, register_atlas
from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.selection import Selection
from atlasseg.contouring.learning.knowledge import Advice, Knowledge
from atlasseg.contouring.organs.finishing import fuse_organ, judge_organ
from atlasseg.contouring.organs.refining import RefinedOrgans, refine_organs, sharing
from atlasseg.contouring.plan import OrganPlan
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.screening import Match, matches_of, screen
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.contouring.verdicts.wording import AtlasCode, Omission
from atlasseg.imaging.scans import Scans, WorkingScan
from atlasseg.runtime.scheduling import Pending


@dataclass(frozen=True, eq=False)
class Target:
    """A scan to contour, as prepared at each voxel size, and the atlases that must not touch it.

    Of two targets, the one with the lower `rank` is done first.
    """

    scans: Pending[Scans]
    left_out: Mapping[str, Omission]
    rank: int = 0


@dataclass(frozen=True, eq=False)
class Graph:
    """The steps for one target and one recipe, under way or done."""

    target: Target
    library: Library
    plan: OrganPlan
    recipe: Recipe
    selection: Pending[Selection]
    registrations: Mapping[str, Pending[Alignment]]
    matches: Pending[dict[str, Match]]
    contours: Mapping[str, Pending[Contoured]]


Select: TypeAlias = Callable[[Pending[WorkingScan]], Pending[Selection]]


@dataclass(frozen=True, eq=False)
class Registered:
    """A library's first registrations to a target. In `screened` the poor ones are omitted."""

    target: Target
    library: Library
    recipe: Recipe
    selection: Pending[Selection]
    registrations: Mapping[str, Pending[Alignment]]
    screened: Pending[list[Alignment]]

    def lending(self, organs: Iterable[Organ]) -> list[Pending[Atlas]]:
        """The atlases that have any of these organs, on either side."""
        names = {name for organ in organs for name in (organ.name, organ.twin) if name}
        return self.library.having(names, self.target.left_out)


def contour_scan(
    target: Target,
    library: Library,
    plan: OrganPlan,
    recipe: Recipe,
    select: Select,
    earlier: Mapping[str, Pending[Alignment]],
    knowledge: Pending[Knowledge] | None = None,
) -> Graph:
    """Select, register, screen, refine, fuse, judge.

    `earlier` are registrations to this target, with the same settings, that need no repeating.
    """
    run, scans = partial(library.runner.run, rank=target.rank), target.scans
    registered = register_scan(target, library, recipe, select, earlier)
    matches = run(matches_of, registered.screened)
    advice = run(_advice, knowledge, tuple(target.left_out), matches)
    contours: dict[str, Pending[Contoured]] = {}
    for organ, refined in refine_each(registered, plan.fused, plan.lent).items():
        neighbours = [contours[name] for name in organ.neighbours if name in contours]
        atlases = registered.lending([organ])
        fused = run(fuse_organ, organ, scans, atlases, refined, recipe, advice, neighbours)
        contours[organ.name] = run(judge_organ, organ, scans, fused, recipe)
    selection, registrations = registered.selection, registered.registrations
    return Graph(target, library, plan, recipe, selection, registrations, matches, contours)


def register_scan(
    target: Target,
    library: Library,
    recipe: Recipe,
    select: Select,
    earlier: Mapping[str, Pending[Alignment]],
) -> Registered:
    """The method's first three steps: select, register, screen."""
    run = partial(library.runner.run, rank=target.rank)
    scan = run(_at_detail, target.scans, recipe.registration.detail_mm)
    selection = select(scan)
    atlases, settings = library.without(target.left_out), recipe.registration
    mirror = len(atlases) < settings.mirror_below
    found = {
        name: run(register_atlas, scan, atlas, settings, selection, earlier.get(name), mirror)
        for name, atlas in atlases.items()
    }
    screened = run(screen, [*found.values()], selection, settings.min_similarity)
    return Registered(target, library, recipe, selection, found, screened)


def refine_each(
    registered: Registered, organs: Sequence[Organ], lent: Sequence[Organ]
) -> dict[Organ, Pending[RefinedOrgans]]:
    """Each organ's refinement, which it may share with others of those that are `lent`."""
    target, recipe = registered.target, registered.recipe
    groups = {organ: sharing(organ, lent, recipe) for organ in organs}
    first = registered.screened, registered.selection
    refined = {
        group: registered.library.runner.run(
            refine_organs,
            group,
            target.scans,
            registered.lending(group),
            *first,
            recipe,
            rank=target.rank,
        )
        for group in dict.fromkeys(groups.values())
    }
    return {organ: refined[group] for organ, group in groups.items()}


def _advice(
    knowledge: Knowledge | None, left_out: Collection[str], matches: Mapping[str, Match]
) -> Advice:
    """Only registration tells that an atlas is a resampled copy of the scan."""
    if knowledge is None:
        return Advice()
    copies = [n for n, m in matches.items() if m.omitted and m.omitted.code is AtlasCode.SAME_SCAN]
    return knowledge.advice([*left_out, *copies])


def _at_detail(scans: Scans, detail_mm: float) -> WorkingScan:
    return scans[detail_mm]
