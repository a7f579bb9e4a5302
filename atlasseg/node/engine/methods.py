"""Contours series as `segment` does, with libraries that stay open."""

from dataclasses import dataclass, replace

from atlasseg.contouring.derived.definitions import needed_for
from atlasseg.contouring.results import CaseResult, Origin
from atlasseg.formats.cases import Case
from atlasseg.formats.mask_files import Wanted
from atlasseg.formats.sources import Source, find_cases
from atlasseg.formats.text.site import Site
from atlasseg.node.engine.orders import Order, options_of
from atlasseg.node.rules import Method
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.scheduling import Runner
from atlasseg.workflows.batch.atlases import check_each_lends
from atlasseg.workflows.batch.jobs import Job
from atlasseg.workflows.batch.run import plan_of, run_case
from atlasseg.workflows.batch.session import session_on


@dataclass(frozen=True)
class _SeriesJob(Job):
    """`notices` are what the node saw of how the series came."""

    notices: tuple[str, ...] = ()

    def read(self, source: Source, wanted: Wanted | None = None) -> Case:
        case = super().read(source, wanted)
        return replace(case, notices=(*self.notices, *case.notices))

    def digest(self, case: Case) -> object:
        return super().digest(case), self.notices

    def is_same_case(self, earlier: Origin, later: Origin) -> bool:
        """After late slices, the result of the shorter scan must not stay to be imported."""
        return earlier.source == later.source


def for_a_bare_ct(site: Site, progress: Progress) -> Site:
    """Without the derived structures that need a physician's ROI, and would fail every time."""
    names = [
        each.organ.name
        for each in site.derived
        if any(p.is_roi for step in needed_for([each.organ.name], site.derived) for p in step.parts)
    ]
    if names:
        progress.notice(f"These need a physician's ROI, and are left out: {', '.join(names)}")
    return replace(site, derived=tuple(d for d in site.derived if d.organ.name not in names))


class WarmMethod:
    """A method whose library is open on the workers, with all that is learned from it."""

    def __init__(self, method: Method, workers: Runner, progress: Progress) -> None:
        options, atlases = options_of(method), find_cases(method.atlases, progress)
        site = options.site if method.organs else for_a_bare_ct(options.site, progress)
        self._job = job = _SeriesJob(options.recipe, site, options.choices)
        self._session = session_on(workers, atlases, [job.recipe], job.site, job.choices, progress)
        self._plan, self._progress = plan_of(job, options.asked_organs(), self._session), progress
        check_each_lends(method.atlases, atlases, self._session.library)
        self._session.warm(self._plan, job.recipe)

    def contour(self, order: Order, output: OutputFolder) -> CaseResult:
        """Write the series' result folder. If it cannot be contoured, the result has an `error`."""
        job, source = replace(self._job, notices=order.notices), Source(order.name, order.images)
        return run_case(job, source, self._session, self._plan, output, self._progress)
