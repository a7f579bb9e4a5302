"""Starts the workers and reads a library onto them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.session import Session
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.files import lenient
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.transforms import spline_basis
from atlasseg.runtime.cluster.tasks import Compute, start_cluster
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.scheduling import Runner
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
    *,
    is_brief: bool = False,
) -> Iterator[Session]:
    """A session that serves each of these recipes, until the block ends."""
    with open_workers(compute, progress, is_brief=is_brief) as workers:
        yield session_on(workers, atlases, recipes, site, choices, progress)


@contextmanager
def open_workers(
    compute: Compute, progress: Progress, *, is_brief: bool = False
) -> Iterator[Runner]:
    """Workers for any number of sessions, until the block ends."""
    _log.info("A run begins, with %s", software())
    # Threads that read DICOM share Python's warning filters, and would undo each other's.
    with lenient(), start_cluster(compute, progress, is_brief=is_brief) as cluster:
        # The workers load their libraries while this process opens the atlases.
        _loading = [cluster.run(_load_kernels) for _ in range(cluster.worker_count)]
        yield cluster


def session_on(
    workers: Runner,
    atlases: Sequence[Source],
    recipes: Sequence[Recipe],
    site: Site,
    choices: Choices,
    progress: Progress,
) -> Session:
    """A session that serves each of these recipes, for as long as the workers last."""
    details_mm = sorted({detail_mm for recipe in recipes for detail_mm in recipe.details_mm})
    if new := site.new_organs():
        progress.notice(f"The site file adds these organs: {', '.join(new)}")
    library = load_library(workers, atlases, site, choices, details_mm, progress)
    announce(library, progress)
    return Session(library, partial(learned, progress=progress))


def _load_kernels() -> None:
    """Numba sets itself up when the first kernel is called, whichever that is."""
    spline_basis(np.ones(1), 4, False)
