"""What a validation's contours would mean for the dose, in the cases that have one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from atlasseg.formats.dicom.contours.rtstruct import file_digest
from atlasseg.formats.dicom.files import read_headers
from atlasseg.formats.doses import dose_of_case
from atlasseg.formats.layout.archives import is_archive
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import joint_digest
from atlasseg.metrics.dose.comparison import DOSE_COLUMNS, OrganDose, compare_dose, dose_row
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import Progress, notice_first
from atlasseg.validation.cohort import Tested
from atlasseg.validation.records import Record
from atlasseg.validation.scores import Scored
from atlasseg.workflows.options import Options

_STAGE = "Doses"


@dataclass(frozen=True)
class Doses:
    """`organs` are by case, organ and recipe. `notices` say why a case's dose was not used."""

    organs: dict[tuple[str, str, str], OrganDose] = field(default_factory=dict)
    notices: list[tuple[str, str]] = field(default_factory=list)

    def of(self, scored: Scored) -> OrganDose | None:
        """None if its case has no dose."""
        return self.organs.get((scored.case, scored.organ, scored.pipeline))

    def cells(self, scored: Scored) -> dict[str, object]:
        """The end of its row of scores.csv, which has no such columns unless a case has a dose."""
        if dose := self.of(scored):
            return dose_row(dose)
        return dict.fromkeys(DOSE_COLUMNS if self.organs else ())

    def counted(self, scores: Sequence[Scored], pipeline: str) -> dict[str, dict[str, OrganDose]]:
        """A recipe's, by case and organ, where the reference is sound."""
        cases: dict[str, dict[str, OrganDose]] = {}
        for each in scores:
            if each.pipeline == pipeline and not each.reference_flaw and (dose := self.of(each)):
                cases.setdefault(each.case, {})[each.organ] = dose
        return cases


def dose_digests(sources: Mapping[str, Source], site: Site) -> dict[str, str]:
    """For each case that may have a dose, a digest of that and of the constraints on it."""
    digests = {}
    for case, source in sources.items():
        # A case that cannot be read is reported as such, and has no contours to compare.
        with suppress(InputError, OSError):
            if files := _dose_files(source.path):
                digests[case] = joint_digest(sorted(map(file_digest, files)), site.constraints)
    return digests


def _dose_files(case: Path) -> list[Path]:
    if case.is_dir():
        return [file.path for file in read_headers(case) if file.is_dose]
    return [case] if is_archive(case) else []


def compare_doses(
    scores: Sequence[Scored], record: Record, tested: Tested, options: Options, progress: Progress
) -> Doses:
    """From the stored masks, so that a new dose or constraint needs no case contoured again."""
    doses, cases = Doses(), sorted(record.doses.keys() & {each.case for each in scores})
    if cases:
        progress.start(_STAGE, len(cases))
    for case in cases:
        found = dose_of_case(tested.read(case, options))
        if found.absence:
            doses.notices.append((case, f"its dose is not used: {found.absence}"))
        if found.dose:
            doses.notices.extend((case, notice) for notice in found.dose.notices)
            for each in (each for each in scores if each.case == case):
                doses.organs[case, each.organ, each.pipeline] = compare_dose(
                    found.dose, *record.masks(each), options.site.constraints_on(each.organ)
                )
        progress.advance(_STAGE)
    notice_first(progress, [f"{case}: {notice}" for case, notice in doses.notices])
    return doses


def changed_verdicts(cases: Mapping[str, Mapping[str, OrganDose]]) -> tuple[str, ...]:
    """A sentence for each constraint that one contour meets and the other exceeds."""
    return tuple(
        f"{case}, {organ}: {each.constraint} is {each.auto} on the automatic contour, "
        f"and {each.reference} on the reference"
        for case, organs in cases.items()
        for organ, dose in organs.items()
        for each in dose.changed_verdicts
    )
