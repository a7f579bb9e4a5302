"""Contours a target again from smaller libraries, drawn at random from the whole one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from atlasseg.contouring.atlases.selection import RuledSelection
from atlasseg.contouring.method import Graph, contour_scan
from atlasseg.imaging.cases import joint_digest

_SIZES = (1, 3, 5, 10, 20, 40)


def library_sizes(graph: Graph) -> dict[str, int]:
    """How many of the target's atlases have each organ, or a union's rarest part."""
    fit = graph.registered.selection.organs.values()
    return {
        organ.name: min(sum(part in each for each in fit) for part in organ.parts or [organ.name])
        for organ in graph.plan.wanted
    }


def smaller_graphs(whole: Graph, seed: str) -> dict[int, Graph]:
    """By size, the graph with a library in which only so many atlases have each organ."""
    registered, graphs, most = whole.registered, {}, max(library_sizes(whole).values())
    for size in (size for size in _SIZES if size < most):
        fewer = _from_fewer(registered.selection, size, seed)
        graph = contour_scan(registered.registrar.register(fewer, registered.recipe), whole.plan)
        # Whether the scan is fit to be contoured is for the whole library to say.
        graphs[size] = replace(graph, matches=whole.matches)
    return graphs


def _from_fewer(selection: RuledSelection, size: int, seed: str) -> RuledSelection:
    """For each organ, the recipe's choice from a library that grows until `size` atlases have it.

    It grows in a random order that depends on the seed alone.
    """
    names = list(selection.organs)
    order = np.random.default_rng(int(joint_digest(seed)[:8], 16)).permutation(len(names))
    shuffled = {names[n]: selection.organs[names[n]] for n in order}
    chosen = {
        organ: selection.rule(_grown(shuffled, organ, size)).by_organ[organ]
        for organ in selection.by_organ
    }
    return replace(selection, by_organ=chosen)


def _grown(atlases: Mapping[str, set[str]], organ: str, size: int) -> dict[str, set[str]]:
    library = {}
    for name, organs in atlases.items():
        library[name] = organs
        if sum(organ in each for each in library.values()) == size:
            break
    return library
