"""Which atlases are registered to a target, and which of them lend each organ."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.recipe import Recipe
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Mask
from atlasseg.registration.affine.start import start_similarity
from atlasseg.registration.embedding import rank_by_embedding
from atlasseg.registration.mean_shape import (
    Shape,
    mean_image,
    region_of,
    shape_distances,
    shape_of,
)
from atlasseg.registration.register import register
from atlasseg.registration.settings import Embedding, MostSimilar, RegistrationSettings
from atlasseg.runtime.errors import RegistrationError
from atlasseg.runtime.scheduling import Pending

_Organs: TypeAlias = Mapping[str, Collection[str]]

# An organ that few atlases have still gets this share of the count.
_RARE_ORGAN_SHARE = 1 / 3
_GROUPWISE_ROUNDS = 2


@dataclass(frozen=True)
class Selection:
    """For each organ, the atlases that are to lend it."""

    by_organ: Mapping[str, frozenset[str]]

    def __contains__(self, atlas: str) -> bool:
        return any(atlas in names for names in self.by_organ.values())


@dataclass(frozen=True)
class RuledSelection(Selection):
    """The choice from all the atlases in `organs`, and the `rule` that chooses from any of them."""

    organs: Mapping[str, set[str]]
    rule: Callable[[_Organs], Selection]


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
    """Submits each target's choice of atlases, and keeps the mean images that all targets share."""

    def __init__(self, library: Library) -> None:
        self._runner, self._library = library.runner, library
        self._models: dict[tuple[RegistrationSettings, tuple[str, ...]], _ShapeModel] = {}

    def submit(
        self, target: Pending[WorkingScan], left_out: Collection[str], recipe: Recipe, rank: int
    ) -> Pending[RuledSelection]:
        """The recipe's choice for this target, from the atlases that are not left out."""
        run, settings = self._runner.run, recipe.selection
        atlases = self._library.without(left_out)
        organs = self._library.fit_organs(left_out)
        if isinstance(settings, MostSimilar) and settings.count < len(atlases):
            scores = [
                run(_similarity, target, atlas, recipe.registration.detail_mm, rank=rank)
                for atlas in atlases.values()
            ]
            return run(_select_alike, scores, organs, settings.count, rank=rank)
        if isinstance(settings, Embedding) and settings.count < len(atlases):
            model = self._model(left_out, recipe.registration)
            found = run(_deformation, model.mean, target, recipe.registration, rank=rank)
            own = run(_shape, model.mean, target, found, rank=rank)
            shapes = [model.shapes[name] for name in atlases]
            return run(_select_embedded, own, shapes, model.regions, organs, settings, rank=rank)
        return self._runner.send(_selection(_all, organs), rank)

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
        run, atlases = self._runner.run, self._library.atlases
        scans = {name: run(_scan_of, atlas, settings.detail_mm) for name, atlas in atlases.items()}
        group = [scans[name] for name in members]
        mean = run(_frame, group, settings)
        for _ in range(_GROUPWISE_ROUNDS):
            mean = run(_mean, mean, group, [run(_deformation, mean, s, settings) for s in group])
        found = {name: run(_deformation, mean, scan, settings) for name, scan in scans.items()}
        shapes = {name: run(_shape, mean, scans[name], found[name]) for name in atlases}
        regions = run(_regions, mean, [atlases[n] for n in members], [found[n] for n in members])
        return _ShapeModel(mean, regions, shapes)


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
    return atlas.scans[detail_mm]


def _frame(group: Sequence[WorkingScan], settings: RegistrationSettings) -> WorkingScan:
    """The mean starts from a long scan, so that it shows every organ, but not from the longest.

    A scan that its neighbours in length do not match is passed over.
    """
    by_length, start = sorted(group, key=lambda scan: scan.body.length_mm), 3 * len(group) // 4
    scans = by_length[start:] + by_length[:start]
    for n, scan in enumerate(scans):
        if any(_deformation(scan, other, settings) for other in scans[n + 1 : n + 3]):
            return scan
    return scans[0]


def _deformation(
    mean: WorkingScan, scan: WorkingScan, settings: RegistrationSettings
) -> Spline | None:
    """None for a poor match, whose shape is chance: it could be chosen, and then lend nothing."""
    try:
        found = register(mean, scan, settings)
    except RegistrationError:
        return None
    return found.deformation if found.similarity >= settings.min_similarity else None


def _mean(
    frame: WorkingScan, group: Sequence[WorkingScan], found: Sequence[Spline | None]
) -> WorkingScan:
    images = [(scan.windowed, each) for scan, each in zip(group, found, strict=True) if each]
    return mean_image(frame, images) if images else frame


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
