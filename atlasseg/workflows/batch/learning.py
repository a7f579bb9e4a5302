"""Learns from a library once, and keeps what was learned in the user's private cache."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.template import Template, usual_members
from atlasseg.contouring.learning.course import candidates, start_course
from atlasseg.contouring.learning.knowledge import Knowledge, winning_kinds
from atlasseg.contouring.recipe import Recipe
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.cache.shelf import DiskShelf
from atlasseg.runtime.cluster.stages import wait_for
from atlasseg.runtime.progress import Progress

_STAGE = "Learning"
_log = logging.getLogger(__name__)


def learned(
    library: Library,
    organs: Sequence[Organ],
    recipe: Recipe,
    template: Template | None,
    progress: Progress,
) -> Knowledge:
    """From the cache if it is there."""
    pupils, recipe = candidates(library), _as_it_runs(recipe, library)

    def learn() -> Knowledge:
        progress.notice("Learning from this library takes some minutes, and is done once")
        course = start_course(pupils, organs, recipe, template)
        progress.start(_STAGE, len(course.steps))
        wait_for(library.runner, course.steps, progress, _STAGE)
        return course.knowledge.result()

    members = library.only(usual_members(library) if template else ())
    key = _key([pupils, members], organs, recipe)
    knowledge = DiskShelf(library.runner, progress).value(learn, Knowledge, key)
    _log.info(
        "The corrector wins for: %s",
        ", ".join(sorted(winning_kinds(knowledge.trials))) or "no organ",
    )
    return knowledge


def _as_it_runs(recipe: Recipe, library: Library) -> Recipe:
    """The few that take part are not mirrored if the whole library is too large for that."""
    if len(library.atlases) <= recipe.registration.mirror_below:
        return recipe
    unmirrored = recipe.registration.model_copy(update={"mirror_below": 0})
    return recipe.model_copy(update={"registration": unmirrored})


def _key(groups: Sequence[Library], organs: Sequence[Organ], recipe: Recipe) -> str:
    """Of all that decides what is learned, which an organ's colour or a recipe's name does not."""
    entries = [[library.entries[name] for name in library.atlases] for library in groups]
    return joint_digest(
        [[(entry.name, entry.digest, entry.patient_id) for entry in each] for each in entries],
        [replace(organ, roi_name="", colour="", aliases=()) for organ in organs],
        recipe.first_registration,
        recipe.model_dump_json(exclude={"name", "selection", "anatomy", "review"}),
    )
