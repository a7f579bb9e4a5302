"""A cluster with a library on it, ready for targets."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from atlasseg.contouring.atlases.library import announce, load_library
from atlasseg.contouring.method import Submitter, plan_organs
from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.sources import Source
from atlasseg.runtime.cluster.tasks import start_cluster
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.version import software
from atlasseg.workflows.options import Options

_log = logging.getLogger(__name__)


@contextmanager
def open_session(
    atlases: Sequence[Source], recipes: Sequence[Recipe], options: Options, progress: Progress
) -> Iterator[Submitter]:
    _log.info("A run begins, with %s", software())
    asked = options.asked_organs()
    details_mm = sorted({detail_mm for recipe in recipes for detail_mm in recipe.details_mm})
    if new := options.site.new_organs():
        progress.notice(f"The site file adds these organs: {', '.join(new)}")
    with start_cluster(options.compute, progress) as cluster:
        library = load_library(cluster, atlases, options, details_mm, progress)
        announce(library, progress)
        yield Submitter(cluster, library, plan_organs(asked, options.site.dictionary, library))
