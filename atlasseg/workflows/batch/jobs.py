"""What a batch does with each case."""

from dataclasses import dataclass
from typing import ClassVar

from atlasseg.contouring.outcome import Outcome
from atlasseg.contouring.results import Command, Origin
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.formats.cases import Case, read_case
from atlasseg.formats.mask_files import Wanted
from atlasseg.formats.sources import Source
from atlasseg.imaging.scans import WorkingScan
from atlasseg.workflows.options import Options


@dataclass(frozen=True, eq=False)
class Judged:
    """`organs` get the statuses, and `automatic` are exported. In `segment` they are the same."""

    organs: tuple[Contoured, ...]
    automatic: tuple[Contoured, ...]
    error: str = ""
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """Contours each case, and never opens the contours that it has."""

    command: ClassVar[Command] = "segment"
    options: Options

    def read(self, source: Source, wanted: Wanted | None = None) -> Case:
        case = read_case(source, self.options.choices, wanted, self.options.site)
        case.check_contourable()
        return case

    def is_same_case(self, earlier: Origin, later: Origin) -> bool:
        """Whether the later result may take the earlier one's place."""
        return earlier.is_same_scan(later)

    def digest(self, case: Case) -> object:
        """All that decides the output, other than the scan, the library and the organs."""
        return self.command, self.options.recipe.model_dump_json(), self.options.site.holes

    def judged(self, case: Case, target: WorkingScan, outcome: Outcome) -> Judged:
        """What is reported and exported of the outcome."""
        return Judged(outcome.organs, outcome.organs, outcome.error)
