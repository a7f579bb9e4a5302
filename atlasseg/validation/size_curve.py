"""Contours a target again from smaller libraries, drawn at random from the whole one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from atlasseg.contouring.alignment import Alignment, Selection, align, screened
from atlasseg.contouring.atlases.selection import RuledSelection
from atlasseg.contouring.method import Graph, Submitter
from atlasseg.contouring.results import NOT_SELECTED
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.scans import WorkingScan
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.workflows.batch.atlases import Atlas

_SIZES = (1, 3, 5, 10, 20, 40)


def library_sizes(graph: Graph) -> dict[str, int]:
    """How many of the target's atlases have each organ, or a union's rarest part."""
    fit = graph.library.fit_organs(graph.left_out).values()
    return {
        organ.name: min(sum(part in each for each in fit) for part in organ.parts or [organ.name])
        for organ in graph.plan.wanted
    }


def smaller_graphs(submitter: Submitter, graph: Graph, seed: str, rank: int) -> dict[int, Graph]:
    """By size, the graph with a library in which only so many atlases have each organ."""
    run, fusing = partial(submitter.cluster.run, rank=rank), graph.fusing
    settings, most = fusing.recipe.registration, max(library_sizes(graph).values())
    choices = {size: run(_from_fewer, fusing.choice, size, seed) for size in _SIZES if size < most}
    if not choices:
        return {}
    atlases = [atlas for name, atlas in graph.library.atlases.items() if name not in graph.left_out]
    alignments = [
        run(_aligned, earlier, fusing.target, atlas, settings, list(choices.values()))
        for earlier, atlas in zip(graph.registrations, atlases, strict=True)
    ]
    graphs = {}
    for size, choice in choices.items():
        usable = run(screened, alignments, choice, settings.min_similarity)
        fewer = replace(fusing, alignments=usable, choice=choice)
        graphs[size] = replace(graph, contours=submitter.contours(fewer, graph.left_out, rank))
    return graphs


def _from_fewer(selection: RuledSelection, size: int, seed: str) -> Selection:
    """For each organ, the recipe's choice from a library that grows until `size` atlases have it.

    It grows in a random order that depends on the seed alone.
    """
    names = list(selection.organs)
    order = np.random.default_rng(int(joint_digest(seed)[:8], 16)).permutation(len(names))
    shuffled = {names[n]: selection.organs[names[n]] for n in order}
    voters = {
        organ: selection.rule(_grown(shuffled, organ, size)).by_organ[organ]
        for organ in selection.by_organ
    }
    return Selection(voters)


def _grown(atlases: Mapping[str, set[str]], organ: str, size: int) -> dict[str, set[str]]:
    library = {}
    for name, organs in atlases.items():
        library[name] = organs
        if sum(organ in each for each in library.values()) == size:
            break
    return library


def _aligned(
    earlier: Alignment,
    target: WorkingScan,
    atlas: Atlas,
    settings: RegistrationSettings,
    choices: Sequence[Selection],
) -> Alignment:
    """A small library has to use atlases that the whole one passes over."""
    return align(target, atlas, settings, choices) if earlier.fault == NOT_SELECTED else earlier
