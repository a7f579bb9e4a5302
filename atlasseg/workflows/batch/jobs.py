"""What a batch does with each case."""

from dataclasses import dataclass
from typing import ClassVar

from atlasseg.contouring.derived.definitions import Derived
from atlasseg.contouring.outcome import Outcome, with_derived
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.results import Command, Origin
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.formats.cases import Case, read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.contours.rtstruct import StructureSet
from atlasseg.formats.mask_files import Wanted
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.scans import WorkingScan


@dataclass(frozen=True, eq=False)
class Judged:
    """`organs` get the statuses, and `automatic` are exported. In `segment` they are the same.

    The RTSTRUCT also holds the ROIs of `merged_with`.
    """

    organs: tuple[Contoured, ...]
    automatic: tuple[Contoured, ...]
    error: str = ""
    notices: tuple[str, ...] = ()
    merged_with: StructureSet | None = None


@dataclass(frozen=True)
class Job:
    """Contours each case, and never opens the contours that it has."""

    command: ClassVar[Command] = "segment"
    recipe: Recipe
    site: Site
    choices: Choices

    @property
    def derived(self) -> tuple[Derived, ...]:
        """The structures that it may make from the organs."""
        return self.site.derived

    def read(self, source: Source, wanted: Wanted | None = None) -> Case:
        """The case, with its `wanted` structures. Raises `InputError` if it cannot be contoured."""
        case = read_case(source, self.choices, wanted, self.site)
        case.check_contourable()
        return case

    def is_same_case(self, earlier: Origin, later: Origin) -> bool:
        """Whether the later result may take the earlier one's place."""
        return earlier.is_same_scan(later)

    def digest(self, case: Case) -> object:
        """All that decides the output, other than the scan, the library and the organs."""
        return self.command, self.recipe.model_dump_json(), self.site.holes

    def judged(self, case: Case, target: WorkingScan, outcome: Outcome) -> Judged:
        """What is reported and exported of the outcome."""
        outcome = with_derived(outcome, None, self.site.dictionary, case.planes)
        return Judged(outcome.organs, outcome.organs, outcome.error)
