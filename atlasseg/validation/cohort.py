"""The cases that a validation tests: the library's own patients, or a cohort of others."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.atlases.rules import MIN_TO_COMPARE, Flaw
from atlasseg.formats.cases import Case, read_case
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import joint_digest, volume_digest
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import MAX_NOTICES, Progress, notice_first
from atlasseg.validation.records import CaseDigests
from atlasseg.workflows.options import Options

# A case and an atlas may share a name, and no name has a slash.
_OF_COHORT = "cohort/"


@dataclass(frozen=True, eq=False)
class Tested:
    """The `cases` are read as atlases are. In leave-one-out they are the `library` itself."""

    library: Library
    cases: Library
    sources: Mapping[str, Source]

    @property
    def is_cohort(self) -> bool:
        """Whether the cases are other patients than the library's."""
        return self.cases is not self.library

    @property
    def names(self) -> list[str]:
        """A cohort's case that cannot be used is among them, and fails."""
        return list(self.cases.entries if self.is_cohort else self.cases.atlases)

    @property
    def repeated(self) -> list[tuple[str, ...]]:
        """The cases of each patient whom a cohort has more than once."""
        groups = self.cases.patients if self.is_cohort else ()
        return [group for group in groups if len(group) > 1]

    def read(self, case: str, options: Options) -> Case:
        """With the scan that was contoured, and none of its contours."""
        source = self.sources[case]
        return read_case(source, options.choices, lambda _: False, options.site, as_atlas=True)

    def same_patient(self, case: str) -> tuple[str, ...]:
        """The atlases that must have no part in a case's contours."""
        groups = [] if self.is_cohort else self.library.patients
        return next((group for group in groups if case in group), ())

    def check(self, targets: Sequence[str], progress: Progress) -> None:
        """Raises `InputError` unless each case can be contoured from other patients alone."""
        if not self.is_cohort:
            _check_patients(self.library, targets, progress)
            return
        if overlaps := list(self._overlaps()):
            more = len(overlaps) - MAX_NOTICES
            raise InputError(
                f"the cohort is not apart from the library: {'; '.join(overlaps[:MAX_NOTICES])}"
                f"{f'; and {more} more' if more > 0 else ''}. Take each out of one of the two"
            )
        if not self.cases.atlases:
            name, entry = next(iter(self.cases.entries.items()))
            raise InputError(f"the cohort has no case that can be scored. {name}: {entry.fault}")
        twice = [", ".join(group) for group in self.repeated]
        notice_first(progress, [f"Counted apart, though one patient: {n}" for n in twice])
        notice_first(progress, list(self._doubts()))

    def reference_flaws(self, case: str, wanted: Sequence[Organ]) -> dict[str, str]:
        """By organ. A union that is made of a plainly wrong part is wrong too."""
        flaws = {f.organ: f.detail for f in self._flaws if f.left_out and f.atlas == case}
        return flaws | {
            union.name: f"{part}: {flaws[part]}"
            for union in wanted
            for part in union.parts
            if part in flaws and union.name not in self.cases.entries[case].measures
        }

    def inputs(self, wanted: Sequence[Organ]) -> dict[str, str]:
        """For each case of a cohort, a digest of all in it that decides its scores."""
        entries = self.cases.entries if self.is_cohort else {}
        return {
            name: joint_digest(entry, self.reference_flaws(name, wanted))
            for name, entry in entries.items()
        }

    @cached_property
    def _joined(self) -> Library:
        entries = {_OF_COHORT + name: each for name, each in self.cases.entries.items()}
        atlases = {_OF_COHORT + name: each for name, each in self.cases.atlases.items()}
        library = self.library
        return Library(
            {**library.entries, **entries}, {**library.atlases, **atlases}, library.shelf
        )

    @cached_property
    def _flaws(self) -> list[Flaw]:
        """A spoilt library must not discredit a cohort, so it helps only where that has too few."""
        own = self.cases.flaws()
        if not self.is_cohort:
            return own
        had = [organ for entry in self.cases.entries.values() for organ in entry.measures]
        return own + [
            Flaw(name, each.organ, each.kind, each.detail, each.left_out)
            for each in self._joined.flaws()
            for name in _plain([each.atlas])
            if had.count(each.organ) < MIN_TO_COMPARE
        ]

    def _doubts(self) -> Iterator[str]:
        for flaw in (flaw for flaw in self._flaws if flaw.left_out):
            yield f"Case {flaw.atlas}: its {flaw.organ} is not counted: {flaw.detail}"
        for name, entry in self.cases.entries.items():
            yield from (f"Case {name}: {naming}" for naming in entry.namings if naming.doubtful)

    def _overlaps(self) -> Iterator[str]:
        joined = self._joined
        groups = {name: group for group in joined.patients for name in group}
        for case, entry in self.cases.entries.items():
            key, reasons = _OF_COHORT + case, {}
            for name in self.library.atlases:
                if joined.is_same_scan(key, name):
                    reasons[name] = "is the same scan as"
                elif entry.patient_id and entry.patient_id == joined.entries[name].patient_id:
                    reasons[name] = f"has the same PatientID {entry.patient_id!r} as"
            related = (name for name in groups.get(key, ()) if name in self.library.atlases)
            reasons = reasons or dict.fromkeys(related, "is the same patient as")
            if reasons:
                name = min(reasons)
                yield f"its case {case} {reasons[name]} the atlas {name}"


def digests_of(library: Library) -> dict[str, CaseDigests]:
    """Of each usable atlas."""
    pending = {name: library.runner.run(_digests, each) for name, each in library.atlases.items()}
    return {name: each.result() for name, each in pending.items()}


def _digests(atlas: Atlas) -> CaseDigests:
    organs = {organ: volume_digest(mask.trimmed()) for organ, mask in sorted(atlas.masks.items())}
    return CaseDigests(scan=atlas.entry.scan_digest, organs=organs)


def _plain(names: Collection[str]) -> list[str]:
    """The cohort's cases among them, under their own names."""
    return [name.removeprefix(_OF_COHORT) for name in names if name.startswith(_OF_COHORT)]


def _check_patients(library: Library, targets: Sequence[str], progress: Progress) -> None:
    if unusable := [name for name in targets if name not in library.atlases]:
        raise InputError(f"--target {unusable[0]}: {library.entries[unusable[0]].fault}")
    if len(library.patients) > 1:
        groups = (", ".join(group) for group in library.patients if len(group) > 1)
        notice_first(progress, [f"Left out together, as one patient: {each}" for each in groups])
        return
    ids = {library.entries[name].patient_id for name in library.atlases} - {""}
    if len(library.atlases) > 1 and len(ids) == 1:
        raise InputError(
            f"all {len(library.atlases)} scans have the PatientID {min(ids)!r}, so they count as "
            "one patient and none is left to learn from. If they were anonymised to one ID, give "
            "each patient an ID of their own, or convert the cases to NIfTI"
        )
    raise InputError("leave-one-out needs at least two patients, and the library has one")
