"""Starts the workers and reads a library onto them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.session import Session
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.runtime.cluster.tasks import Compute, start_cluster
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.version import software
from atlasseg.workflows.batch.atlases import announce, load_library
from atlasseg.workflows.batch.learning import learned

_log = logging.getLogger(__name__)


@contextmanager
def open_session(
    atlases: Sequence[Source],
    recipes: Sequence[Recipe],
    site: Site,
    choices: Choices,
    compute: Compute,
    progress: Progress,
) -> Iterator[Session]:
    """A session that serves each of these recipes, until the block ends."""
    _log.info("A run begins, with %s", software())
    details_mm = sorted({detail_mm for recipe in recipes for detail_mm in recipe.details_mm})
    if new := site.new_organs():
        progress.notice(f"The site file adds these organs: {', '.join(new)}")
    with start_cluster(compute, progress) as cluster:
        library = load_library(cluster, atlases, site, choices, details_mm, progress)
        announce(library, progress)
        yield Session(library, partial(learned, progress=progress))
