"""The method, from a scan and a library to judged organs.

Each step is a plain function on values in memory. The library's runner calls them: in this
process, or as the tasks of a Dask graph.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from atlasseg.contouring.alignment import Alignment, register_atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.selection import Selection
from atlasseg.contouring.one_organ import fuse_organ, judge_organ, refine_organ
from atlasseg.contouring.plan import OrganPlan
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.screening import Match, matches_of, screen
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.contouring.verdicts.wording import Omission
from atlasseg.imaging.scans import WorkingScan
from atlasseg.runtime.scheduling import Pending


@dataclass(frozen=True, eq=False)
class Target:
    """A scan to contour, as prepared at each voxel size, and the atlases that must not touch it.

    Of two targets, the one with the lower `rank` is done first.
    """

    scans: Pending[Mapping[float, WorkingScan]]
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


def contour_scan(
    target: Target,
    library: Library,
    plan: OrganPlan,
    recipe: Recipe,
    select: Select,
    earlier: Mapping[str, Pending[Alignment]],
) -> Graph:
    """Select, register, screen, refine, fuse, judge.

    `earlier` are registrations to this target, with the same settings, that need no repeating.
    """
    run, scans = partial(library.runner.run, rank=target.rank), target.scans
    scan = run(_at_detail, scans, recipe.registration.detail_mm)
    selection = select(scan)
    registered = {
        name: run(register_atlas, scan, atlas, recipe.registration, selection, earlier.get(name))
        for name, atlas in library.without(target.left_out).items()
    }
    screened = run(screen, [*registered.values()], selection, recipe.registration.min_similarity)
    contours: dict[str, Pending[Contoured]] = {}
    for organ in plan.fused:
        atlases, above = (
            library.having(organ.name, target.left_out),
            contours.get(organ.joins or ""),
        )
        refined = run(refine_organ, organ, scans, atlases, screened, selection, recipe)
        fused = run(fuse_organ, organ, scans, atlases, refined, recipe, above)
        contours[organ.name] = run(judge_organ, organ, scans, fused, recipe)
    matches = run(matches_of, screened)
    return Graph(target, library, plan, recipe, selection, registered, matches, contours)


def _at_detail(scans: Mapping[float, WorkingScan], detail_mm: float) -> WorkingScan:
    return scans[detail_mm]
