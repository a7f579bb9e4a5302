"""A cluster with a library on it, ready for targets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from atlasseg.formats.sources import Source
from atlasseg.recipe import Recipe
from atlasseg.runtime.cluster import start_cluster
from atlasseg.runtime.progress import Progress
from atlasseg.workflows.graph import Submitter, plan_organs
from atlasseg.workflows.library import announce, load_library
from atlasseg.workflows.options import Options


@contextmanager
def open_session(
    atlases: Sequence[Source], recipes: Sequence[Recipe], options: Options, progress: Progress
) -> Iterator[Submitter]:
    asked, details_mm = options.asked_organs(), {r.registration.detail_mm for r in recipes}
    if new := options.site.new_organs():
        progress.notice(f"The site file adds these organs: {', '.join(new)}")
    with start_cluster(options.compute, progress) as cluster:
        library = load_library(cluster, atlases, options, details_mm, progress)
        announce(library, progress)
        yield Submitter(cluster, library, plan_organs(asked, options.site.dictionary, library))
