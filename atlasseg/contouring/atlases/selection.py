"""Which atlases are registered to a target, and which of them lend each organ."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.template import (
    MIN_ATLASES,
    Template,
    matching,
    template_of,
    usual_members,
)
from atlasseg.contouring.recipe import Recipe
from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Mask
from atlasseg.registration.affine.start import start_similarity
from atlasseg.registration.embedding import rank_by_embedding
from atlasseg.registration.likeness import likeness, look_of
from atlasseg.registration.mean_shape import (
    Shape,
    region_of,
    shape_distances,
    shape_of,
)
from atlasseg.registration.settings import AllAtlases, ByTemplate, Embedding, RegistrationSettings
from atlasseg.runtime.scheduling import Pending

_Organs: TypeAlias = Mapping[str, Collection[str]]

# An organ that few atlases have still gets this share of the count.
_RARE_ORGAN_SHARE = 1 / 3


@dataclass(frozen=True)
class Selection:
    """For each organ, the atlases that are to lend it."""

    by_organ: Mapping[str, frozenset[str]]

    def __contains__(self, atlas: str) -> bool:
        return any(atlas in names for names in self.by_organ.values())


@dataclass(frozen=True)
class RuledSelection(Selection):
    """The choice from all the atlases in `organs`, and the `rule` that chooses from any of them.

    The `unmatched` atlases came last, since they do not match the library's mean image.
    """

    organs: Mapping[str, set[str]]
    rule: Callable[[_Organs], Selection]
    unmatched: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class _Distances:
    """Between the atlases' shapes round one organ. The last row is the target's."""

    names: Sequence[str]
    mm: Floats


@dataclass(frozen=True, eq=False)
class _ShapeModel:
    mean: Pending[WorkingScan]
    regions: Pending[dict[str, Mask]]
    shapes: Mapping[str, Pending[Shape | None]]


class Selector:
    """Chooses each target's atlases, and keeps the mean images that all targets share."""

    def __init__(self, library: Library) -> None:
        self._library = library
        # No work on a target can be given out before its choice is made, so that goes first.
        self._run = partial(library.runner.run, rank=-1)
        self._templates: dict[RegistrationSettings, Template] = {}
        self._models: dict[tuple[RegistrationSettings, tuple[str, ...]], _ShapeModel] = {}

    def template(self, recipe: Recipe) -> Template | None:
        """None if the recipe has no use for one, or the library is too small."""
        library, settings = self._library, recipe.registration
        if not isinstance(recipe.selection, ByTemplate) or len(library.atlases) < MIN_ATLASES:
            return None
        if settings not in self._templates:
            self._templates[settings] = template_of(library, usual_members(library), settings)
        return self._templates[settings]

    def choose(
        self, target: Pending[WorkingScan], left_out: Collection[str], recipe: Recipe
    ) -> RuledSelection:
        """The recipe's choice for this target, from the atlases that are not left out."""
        run, settings, atlases = self._run, recipe.selection, self._library.without(left_out)
        organs = self._library.fit_organs(left_out)
        if isinstance(settings, AllAtlases) or len(atlases) <= settings.count:
            return every_atlas(organs)
        if isinstance(settings, Embedding):
            model = self._model(left_out, recipe.registration)
            found = run(matching, model.mean, target, recipe.registration)
            own = run(_shape, model.mean, target, found)
            shapes = [model.shapes[name] for name in atlases]
            return run(_select_embedded, own, shapes, model.regions, organs, settings).result()
        if template := self.template(recipe):
            looks = [template.looks[name] for name in atlases]
            sharp = {name for name in atlases if self._library.entries[name].is_sharp}
            seen = target, template.mean, looks, organs, sharp, recipe.registration, settings.count
            if chosen := run(_select_by_look, *seen).result():
                return chosen
        scores = [
            run(_similarity, target, a, recipe.registration.detail_mm) for a in atlases.values()
        ]
        return _select_alike([each.result() for each in scores], organs, settings.count)

    def _model(self, left_out: Collection[str], settings: RegistrationSettings) -> _ShapeModel:
        """One that owes nothing to the left-out atlases. Two halves serve a whole validation."""
        names = tuple(self._library.atlases)
        rest = tuple(name for name in names if name not in left_out)
        groups = (names, *self._library.halves(), rest)
        members = next(group for group in groups if group and not set(group) & set(left_out))
        if (settings, members) not in self._models:
            self._models[settings, members] = self._built(members, settings)
        return self._models[settings, members]

    def _built(self, members: Sequence[str], settings: RegistrationSettings) -> _ShapeModel:
        run, atlases = self._run, self._library.atlases
        template = template_of(self._library, members, settings)
        mean, found = template.mean, template.placements
        scans = {name: run(_scan_of, atlas, settings.detail_mm) for name, atlas in atlases.items()}
        shapes = {name: run(_shape, mean, scans[name], found[name]) for name in atlases}
        regions = run(_regions, mean, [atlases[n] for n in members], [found[n] for n in members])
        return _ShapeModel(mean, regions, shapes)


def every_atlas(organs: Mapping[str, set[str]]) -> RuledSelection:
    """Each for all the organs that it has."""
    return _selection(_all, organs)


def _selection(
    rule: Callable[[_Organs], Selection], organs: Mapping[str, set[str]]
) -> RuledSelection:
    return RuledSelection(rule(organs).by_organ, organs, rule)


def _all(organs: _Organs) -> Selection:
    return _grouped(list(organs), organs)


def _grouped(names: Sequence[str], organs: _Organs) -> Selection:
    every = sorted({organ for name in names for organ in organs[name]})
    return Selection({organ: frozenset(n for n in names if organ in organs[n]) for organ in every})


def _similarity(target: WorkingScan, atlas: Atlas, detail_mm: float) -> float:
    return start_similarity(target.windowed, atlas.scans[detail_mm].windowed)


def _select_by_look(
    target: WorkingScan,
    mean: WorkingScan,
    looks: Sequence[Array | None],
    organs: Mapping[str, set[str]],
    sharp: Collection[str],
    settings: RegistrationSettings,
    count: int,
) -> RuledSelection | None:
    """None if the target does not match the mean. A sharp one has the sharp atlases first."""
    if not (placement := matching(mean, target, settings)):
        return None
    own, first = look_of(mean, target, placement), sharp if target.sharp else ()
    scores = {
        name: likeness(own, look) + 2 * (name in first)
        for name, look in zip(organs, looks, strict=True)
        if look is not None
    }
    chosen = _select_alike([scores.get(name, -np.inf) for name in organs], organs, count)
    return replace(chosen, unmatched=frozenset(organs.keys() - scores.keys()))


def _select_alike(
    scores: Sequence[float], organs: Mapping[str, set[str]], count: int
) -> RuledSelection:
    named = dict(zip(organs, scores, strict=True))
    return _selection(partial(_by_similarity, named, count), organs)


def _by_similarity(scores: Mapping[str, float], count: int, organs: _Organs) -> Selection:
    return most_similar([scores[name] for name in organs], organs, count)


def most_similar(scores: Sequence[float], organs: _Organs, count: int) -> Selection:
    """The best so many, and enough more for each organ that few of those have."""
    order = [list(organs)[n] for n in np.argsort(np.negative(scores), kind="stable")]
    chosen = set(order[:count])
    for having in _grouped(order, organs).by_organ.values():
        chosen.update([n for n in order if n in having][: int(np.ceil(_RARE_ORGAN_SHARE * count))])
    return _grouped(sorted(chosen), organs)


def _scan_of(atlas: Atlas, detail_mm: float) -> WorkingScan:
    return atlas.scans[detail_mm].without_sharp()


def _regions(
    mean: WorkingScan, group: Sequence[Atlas], found: Sequence[Spline | None]
) -> dict[str, Mask]:
    contours = [(atlas.masks, each) for atlas, each in zip(group, found, strict=True) if each]
    return {
        organ: region_of(mean, [(masks[organ], each) for masks, each in contours if organ in masks])
        for organ in {organ for masks, _ in contours for organ in masks}
    }


def _shape(mean: WorkingScan, scan: WorkingScan, deformation: Spline | None) -> Shape | None:
    return shape_of(mean, scan, deformation) if deformation else None


def _select_embedded(
    target: Shape | None,
    shapes: Sequence[Shape | None],
    regions: Mapping[str, Mask],
    organs: Mapping[str, set[str]],
    settings: Embedding,
) -> RuledSelection:
    known = {name: shape for name, shape in zip(organs, shapes, strict=True) if shape}
    distances = {}
    for organ, having in _all(organs).by_organ.items():
        names = sorted(having & known.keys())
        if target and names and organ in regions:
            found = shape_distances([*(known[name] for name in names), target], regions[organ])
            distances[organ] = _Distances(names, found)
    return _selection(partial(_by_embedding, distances, set(known), settings), organs)


def _by_embedding(
    distances: Mapping[str, _Distances], matching: set[str], settings: Embedding, organs: _Organs
) -> Selection:
    """Where there is no shape to go by, the first atlases serve, and their own tests decide."""
    chosen = {}
    for organ, having in _all(organs).by_organ.items():
        ranked = _nearest_first(distances[organ], having, settings) if organ in distances else []
        rest = sorted(having.difference(ranked), key=lambda name: (name not in matching, name))
        chosen[organ] = frozenset([*ranked, *rest][: settings.count])
    return Selection(chosen)


def _nearest_first(distances: _Distances, among: Collection[str], settings: Embedding) -> list[str]:
    rows = [n for n, name in enumerate(distances.names) if name in among]
    between, to_target = distances.mm[rows][:, rows], distances.mm[-1, rows]
    order = rank_by_embedding(between, to_target, settings.neighbours, settings.dimensions)
    return [distances.names[rows[n]] for n in order]
