"""Keeps the workers and a prepared library from one case to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from atlasseg.anatomy.skin import skin_outline
from atlasseg.contouring.alignment import Alignment
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.selection import Selector
from atlasseg.contouring.method import Graph, Target, contour_scan
from atlasseg.contouring.one_organ import as_exported
from atlasseg.contouring.outcome import Outcome, collect
from atlasseg.contouring.plan import OrganPlan
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.judge import judge_body
from atlasseg.contouring.verdicts.wording import AtlasCode, omission
from atlasseg.imaging.cases import Fingerprint
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import Image
from atlasseg.registration.prepare import prepare
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.runtime.scheduling import Pending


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

    A recipe must ask only for voxel sizes at which the atlases were prepared.
    """

    def __init__(self, library: Library) -> None:
        self.library, self.runner = library, library.runner
        self._selector = Selector(library)

    @property
    def cases_ahead(self) -> int:
        """With so many cases behind the oldest, no worker waits and memory stays flat."""
        return 1 + self.runner.worker_count // len(self.library.atlases)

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
        scans = {detail_mm: prepare(ct, detail_mm, stack) for detail_mm in recipe.details_mm}
        itself = {
            name: omission(AtlasCode.SAME_SCAN)
            for name, entry in self.library.entries.items()
            if entry.fingerprint.is_same_scan(fingerprint)
        }
        [graph] = self.submit(Target(self.runner.send(scans, rank), itself, rank), plan, [recipe])
        return Underway(ct, scans[max(scans)], graph)

    def submit(self, target: Target, plan: OrganPlan, recipes: Sequence[Recipe]) -> list[Graph]:
        """A graph for each recipe. Recipes with the same registration share its work."""
        registered: dict[RegistrationSettings, Mapping[str, Pending[Alignment]]] = {}
        graphs = []
        for recipe in recipes:
            select = partial(
                self._selector.submit, left_out=target.left_out, recipe=recipe, rank=target.rank
            )
            earlier = registered.get(recipe.registration, {})
            graphs.append(contour_scan(target, self.library, plan, recipe, select, earlier))
            registered[recipe.registration] = graphs[-1].registrations
        return graphs
