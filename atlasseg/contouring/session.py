"""Keeps the workers and a prepared library from one case to the next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from atlasseg.anatomy.organs import Organ
from atlasseg.anatomy.skin import skin_outline
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.selection import Selector
from atlasseg.contouring.atlases.template import Template
from atlasseg.contouring.learning.course import has_to_learn
from atlasseg.contouring.learning.knowledge import Knowledge
from atlasseg.contouring.method import Graph, Registrar, Target, contour_scan
from atlasseg.contouring.organs.finishing import as_exported
from atlasseg.contouring.outcome import Outcome, collect
from atlasseg.contouring.plan import OrganPlan
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.judge import judge_body
from atlasseg.contouring.verdicts.wording import AtlasCode, omission
from atlasseg.imaging.cases import Fingerprint
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.prepare import prepare_each
from atlasseg.runtime.scheduling import Pending

Learn: TypeAlias = Callable[[Library, Sequence[Organ], Recipe, Template | None], Knowledge]


@dataclass(frozen=True, eq=False)
class Underway:
    """A CT that is being contoured."""

    ct: Image
    scan: WorkingScan
    graph: Graph

    def outcome(self) -> Outcome:
        """Wait for the organs. The body is outlined here: the workers have only a coarse copy."""
        if not (bodies := self.graph.plan.outlined):
            return collect(self.graph)
        skin = as_exported(skin_outline(self.ct), self.scan)
        return collect(self.graph, [judge_body(body, skin, self.scan) for body in bodies])


class Session:
    """Contours any number of scans from one library, wherever that library's runner works.

    A recipe must ask only for voxel sizes at which the atlases were prepared. `learn` is called
    when a recipe is first used.
    """

    def __init__(self, library: Library, learn: Learn) -> None:
        self.library, self.runner = library, library.runner
        self._selector = Selector(library)
        self._learn = learn
        self._knowledge: dict[tuple[Recipe, tuple[Organ, ...]], Pending[Knowledge] | None] = {}

    @property
    def cases_ahead(self) -> int:
        """With so many cases behind the oldest, no worker waits and memory stays flat."""
        return 1 + self.runner.worker_count // len(self.library.atlases)

    def warm(self, plan: OrganPlan, recipe: Recipe) -> None:
        """Prepare and learn now what the first scan would have to wait for."""
        if template := self._selector.template(recipe):
            _ = template.looks
        self._known(plan.lent, recipe, template)

    def start(
        self,
        ct: Image,
        stack: Stack | None,
        fingerprint: Fingerprint,
        plan: OrganPlan,
        recipe: Recipe,
        rank: int = 0,
    ) -> Underway:
        """Begin on a new CT. An atlas that is this very scan is left out."""
        scans = prepare_each(ct, recipe.details_mm, stack)
        itself = {
            name: omission(AtlasCode.SAME_SCAN)
            for name, entry in self.library.entries.items()
            if entry.fingerprint.is_same_scan(fingerprint)
        }
        [graph] = self.submit(Target(self.runner.send(scans, rank), itself, rank), plan, [recipe])
        return Underway(ct, scans[max(scans)].without_sharp(), graph)

    def submit(
        self,
        target: Target,
        plan: OrganPlan,
        recipes: Sequence[Recipe],
        references: Pending[Mapping[str, Mask]] | None = None,
    ) -> list[Graph]:
        """A graph for each recipe. Recipes with the same registration share its work."""
        registrars: dict[object, Registrar] = {}
        graphs = []
        for recipe in recipes:
            template = self._selector.template(recipe)
            known = self._known(plan.lent, recipe, template)
            if (key := recipe.first_registration) not in registrars:
                registrars[key] = Registrar(target, self.library, recipe, template)
            selection = self._selector.choose(registrars[key].scan, target.left_out, recipe)
            registered = registrars[key].register(selection, recipe)
            graphs.append(contour_scan(registered, plan, known, references))
        self.library.shelf.tidy()
        return graphs

    def _known(
        self, organs: tuple[Organ, ...], recipe: Recipe, template: Template | None
    ) -> Pending[Knowledge] | None:
        if (key := (recipe, organs)) not in self._knowledge:
            known = None
            if has_to_learn(self.library, recipe):
                known = self.runner.send(self._learn(self.library, organs, recipe, template))
            self._knowledge[key] = known
        return self._knowledge[key]
