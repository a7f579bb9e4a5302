"""The job of `segment --merge`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from atlasseg.contouring.derived.definitions import may_be_part
from atlasseg.contouring.outcome import Outcome, with_derived
from atlasseg.formats.cases import Case
from atlasseg.formats.mask_files import Wanted
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import volume_digest
from atlasseg.imaging.scans import WorkingScan
from atlasseg.workflows.batch.jobs import Job, Judged


@dataclass(frozen=True)
class MergingJob(Job):
    """Adds our contours to each case's own. Those serve derived structures, and never an organ."""

    def read(self, source: Source, wanted: Wanted | None = None) -> Case:
        """With the masks of the ROIs that the derived structures may use."""
        return super().read(source, partial(may_be_part, self.derived, self.site.dictionary))

    def digest(self, case: Case) -> object:
        """Any change to the case's own contours is one to the output."""
        own = [(e.name, e.absence, e.mask and volume_digest(e.mask)) for e in case.structures]
        return super().digest(case), "merge", case.structure_set and case.structure_set.digest, own

    def judged(self, case: Case, target: WorkingScan, outcome: Outcome) -> Judged:
        """With the structure set to add them to, or else a notice of why there is none."""
        outcome = with_derived(outcome, case.structures, self.site.dictionary, case.planes)
        organs, notices = outcome.organs, tuple(_unmerged(case))
        return Judged(organs, organs, outcome.error, notices, case.structure_set)


def _unmerged(case: Case) -> Iterator[str]:
    if case.series is None:
        yield "nothing is merged: the CT is not DICOM, so there is no RTSTRUCT"
    elif case.structure_set is None and case.structures:
        yield "nothing is merged: the case's own contours are not an RT Structure Set"
    elif case.structure_set is None:
        yield "nothing is merged: the case has no structure set of its own"
