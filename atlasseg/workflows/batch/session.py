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
    _log.info("A run begins, with %s", software())
    details_mm = sorted({detail_mm for recipe in recipes for detail_mm in recipe.details_mm})
    if new := site.new_organs():
        progress.notice(f"The site file adds these organs: {', '.join(new)}")
    # Threads that read DICOM share Python's warning filters, and would undo each other's.
    with lenient(), start_cluster(compute, progress, is_brief=is_brief) as cluster:
        # The workers load their libraries while this process opens the atlases.
        _loading = [cluster.run(_load_kernels) for _ in range(cluster.worker_count)]
        library = load_library(cluster, atlases, site, choices, details_mm, progress)
        announce(library, progress)
        yield Session(library, partial(learned, progress=progress))


def _load_kernels() -> None:
    """Numba sets itself up when the first kernel is called, whichever that is."""
    spline_basis(np.ones(1), 4, False)
