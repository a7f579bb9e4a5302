"""The method, from a scan and a library to judged organs.

Each step is a plain function on values in memory. The library's runner calls them: in this
process, or as the tasks of a Dask graph.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.alignment import Alignment, register_atlas
from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.selection import RuledSelection, Selection
from atlasseg.contouring.atlases.template import Template, approach
from atlasseg.contouring.learning.knowledge import Advice, Knowledge
from atlasseg.contouring.organs.finishing import fuse_organ, judge_organ
from atlasseg.contouring.organs.refining import RefinedOrgans, refine_organs, sharing
from atlasseg.contouring.plan import OrganPlan
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.screening import Match, matches_of, screen
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.contouring.verdicts.wording import AtlasCode, Omission
from atlasseg.imaging.scans import Scans, WorkingScan
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.scheduling import Pending

_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Target:
    """A scan to contour, as prepared at each voxel size, and the atlases that must not touch it.

    Of two targets, the one with the lower `rank` is done first.
    """

    scans: Pending[Scans]
    left_out: Mapping[str, Omission]
    rank: int = 0


class Registrar:
    """Registers a library's atlases to one target as a recipe says, each at most once."""

    def __init__(
        self, target: Target, library: Library, recipe: Recipe, template: Template | None
    ) -> None:
        self.target, self.library = target, library
        self._run = partial(library.runner.run, rank=target.rank)
        settings = recipe.registration
        self.scan = library.runner.run(_at_detail, target.scans, settings.detail_mm, rank=-1)
        mirror = len(library.without(target.left_out)) < settings.mirror_below
        way = template and self._run(approach, self.scan, template.mean, settings, mirror)
        self._how, self._placements = (recipe, mirror, way), template.placements if template else {}
        self._found: dict[str, Pending[Alignment]] = {}

    def register(self, selection: RuledSelection, recipe: Recipe) -> "Registered":
        """The selected atlases, for any recipe that registers as ours does."""
        names = [name for name in self.library.atlases if name in selection]
        for name in (name for name in names if name not in self._found):
            atlas, placement = self.library.atlases[name], self._placements.get(name)
            self._found[name] = self._run(register_atlas, self.scan, atlas, *self._how, placement)
        found = {name: self._found[name] for name in names}
        screened = self._run(screen, [*found.values()], recipe.registration.min_similarity)
        return Registered(self, recipe, selection, found, screened, self.target.rank)


@dataclass(frozen=True, eq=False)
class Registered:
    """The selected atlases' first registrations. In `screened` the poor ones are omitted."""

    registrar: Registrar
    recipe: Recipe
    selection: RuledSelection
    registrations: Mapping[str, Pending[Alignment]]
    screened: Pending[list[Alignment]]
    rank: int

    def run(self, function: Callable[..., _T], *arguments: object) -> Pending[_T]:
        """A further step for this target."""
        return self.registrar.library.runner.run(function, *arguments, rank=self.rank)

    def lending(self, organs: Iterable[Organ]) -> list[Pending[Atlas]]:
        """The atlases that were selected for any of these organs, on either side."""
        by_organ, atlases = self.selection.by_organ, self.registrar.library.atlases
        names = {
            n for o in organs for side in (o.name, o.twin) for n in by_organ.get(side or "", ())
        }
        return [atlases[name] for name in sorted(names)]


@dataclass(frozen=True, eq=False)
class Graph:
    """The steps for one target and one recipe, under way or done."""

    registered: Registered
    plan: OrganPlan
    matches: Pending[dict[str, Match]]
    contours: Mapping[str, Pending[Contoured]]


def contour_scan(
    registered: Registered,
    plan: OrganPlan,
    knowledge: Pending[Knowledge] | None = None,
    references: Pending[Mapping[str, Mask]] | None = None,
) -> Graph:
    """The steps after the first registration: refine, fuse, judge.

    With the target's `references`, each organ also says what each atlas added to it.
    """
    run, recipe, target = registered.run, registered.recipe, registered.registrar.target
    matches = run(matches_of, registered.screened)
    advice = run(_advice, knowledge, tuple(target.left_out), matches)
    contours: dict[str, Pending[Contoured]] = {}
    for organ, refined in refine_each(registered, plan.fused, plan.lent).items():
        neighbours = [contours[name] for name in organ.neighbours if name in contours]
        atlases = registered.lending([organ])
        inputs = organ, target.scans, atlases, refined, recipe, advice, neighbours
        fused = run(fuse_organ, *inputs, references)
        contours[organ.name] = run(judge_organ, organ, target.scans, fused, recipe)
    return Graph(registered, plan, matches, contours)


def refine_each(
    registered: Registered, organs: Sequence[Organ], lent: Sequence[Organ]
) -> dict[Organ, Pending[RefinedOrgans]]:
    """Each organ's refinement, which it may share with others of those that are `lent`."""
    scans, recipe = registered.registrar.target.scans, registered.recipe
    groups = {organ: sharing(organ, lent, recipe) for organ in organs}
    first = registered.screened, Selection(registered.selection.by_organ), recipe
    refined = {
        group: registered.run(refine_organs, group, scans, registered.lending(group), *first)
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
