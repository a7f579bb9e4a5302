"""Learns from a library once, and keeps what was learned in the user's private cache."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.learning.course import start_course
from atlasseg.contouring.learning.knowledge import Knowledge, winning_kinds
from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.knowledge import packed, unpacked
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.caches import private_cache
from atlasseg.runtime.cluster.stages import wait_for
from atlasseg.runtime.output.private import write_private
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.version import software

_STAGE = "Learning"
# Each change to a library or to the software leaves one behind.
_MAX_KEPT = 20
_log = logging.getLogger(__name__)


def learned(
    library: Library, organs: Sequence[Organ], recipe: Recipe, progress: Progress
) -> Knowledge:
    """From the cache if it is there. A cache that is damaged or full costs time, and no more."""
    cache = private_cache()
    path = cache and cache / "learned" / f"{_key(library, organs, recipe)}.npz"
    if not (knowledge := path and _kept(path)):
        progress.notice("Learning from this library takes some minutes, and is done once")
        course = start_course(library, organs, recipe)
        progress.start(_STAGE, len(course.steps))
        wait_for(library.runner, course.steps, progress, _STAGE)
        knowledge = course.knowledge.result()
        if not (path and _keep(path, knowledge)):
            progress.notice("What was learned cannot be kept: no private folder can be written")
    _log.info(
        "The corrector wins for: %s",
        ", ".join(sorted(winning_kinds(knowledge.trials))) or "no organ",
    )
    return knowledge


def _key(library: Library, organs: Sequence[Organ], recipe: Recipe) -> str:
    """Of all that decides what is learned, which an organ's colour or a recipe's name does not."""
    entries = [library.entries[name] for name in library.atlases]
    return joint_digest(
        software(),
        [(entry.name, entry.digest, entry.patient_id) for entry in entries],
        [replace(organ, roi_name="", colour="", aliases=()) for organ in organs],
        recipe.model_dump_json(exclude={"name", "selection", "anatomy", "review"}),
    )


def _kept(path: Path) -> Knowledge | None:
    try:
        knowledge = unpacked(path.read_bytes())
        path.touch()
    except Exception as error:  # Damage can raise almost anything, and each means the same.
        _log.info("Nothing learned could be read: %r", error)
        return None
    return knowledge


def _keep(path: Path, knowledge: Knowledge) -> bool:
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        by_last_use = sorted(path.parent.glob("*.npz"), key=lambda each: each.stat().st_mtime)
        for old in by_last_use[: 1 - _MAX_KEPT]:
            old.unlink(missing_ok=True)
        write_private(path, packed(knowledge))
    except OSError as error:
        _log.info("What was learned could not be written: %r", error)
        return False
    return True
