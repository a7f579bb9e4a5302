"""A second opinion on the contours that a case already has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from atlasseg.anatomy.naming import Naming, name_structures, organ_masks, organ_named
from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.outcome import Outcome
from atlasseg.contouring.results import CaseResult, Command, Origin
from atlasseg.contouring.verdicts.coverage import beyond_the_data
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import Contoured, failed, with_findings
from atlasseg.contouring.verdicts.limits import limit_for
from atlasseg.contouring.verdicts.second_opinion import second_opinion
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.formats.cases import Case
from atlasseg.formats.mask_files import Wanted
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import Author, Structure, notices_of, volume_digest
from atlasseg.imaging.resample import with_unions
from atlasseg.imaging.scans import WorkingScan
from atlasseg.metrics.differences import Differences
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.paths import AnyPath, AnyPaths, as_paths
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.workflows.batch.jobs import Job, Judged
from atlasseg.workflows.batch.run import OnResult, run_batch
from atlasseg.workflows.options import Options
from atlasseg.workflows.site_limits import read_site_limits


def check(
    cases: AnyPaths,
    atlases: AnyPaths,
    out: AnyPath,
    options: Options | None = None,
    limits: AnyPath | None = None,
    progress: Progress = SILENT,
    on_result: OnResult = None,
) -> list[CaseResult]:
    """As `segment`, but each status is of the case's own contour. `limits` is from `validate`."""
    options = options or Options()
    own = read_site_limits(Path(limits), options.recipe, progress) if limits else {}
    if limits:
        organs = ", ".join(own) or "no organ, since none had enough cases"
        progress.notice(f"The site's limits hold for {organs}; the built-in ones for the rest")
    if not all(limit.vertical_shift_mm for limit in own.values()):
        progress.notice(
            "They have none on shifts up or down, or on overruns; the built-in ones hold"
        )
    job = _Check(options.recipe, options.site, options.choices, own)
    paths = as_paths(cases), as_paths(atlases), Path(out)
    return run_batch(job, *paths, options.asked_organs(), options.compute, progress, on_result)


@dataclass(frozen=True)
class _Check(Job):
    command: ClassVar[Command] = "check"
    limits: dict[str, Differences]

    @property
    def derived(self) -> tuple[()]:
        return ()

    def read(self, source: Source, wanted: Wanted | None = None) -> Case:
        case = super().read(source, self._organ_named)
        if not any(map(_is_own, case.structures)):
            raise InputError(f"{source.path}: has no contour of a known organ to check")
        return case

    def _organ_named(self, name: str) -> Organ | None:
        return organ_named(name, self.site.dictionary)

    def is_same_case(self, earlier: Origin, later: Origin) -> bool:
        """Two observers' contours on one scan are two cases."""
        return super().is_same_case(earlier, later) and earlier.source == later.source

    def digest(self, case: Case) -> object:
        namings = name_structures(case.structures, self.site.dictionary)
        masks = [volume_digest(each.mask) for each in case.structures if each.mask]
        return super().digest(case), self.limits, namings, masks

    def judged(self, case: Case, target: WorkingScan, outcome: Outcome) -> Judged:
        if outcome.error:
            return Judged((), (), outcome.error)
        # Sides are tested later, as a finding: here a swapped contour must not drop out.
        namings = name_structures(case.structures, self.site.dictionary)
        masks = {o: mask.reoriented() for o, mask in organ_masks(namings, case.structures).items()}
        masks = with_unions(masks, {each.organ.name: each.organ.parts for each in outcome.organs})
        organs, automatic = [], []
        for ours in outcome.organs:
            if drawn := masks.get(ours.organ.name):
                limit = limit_for(ours.organ, self.limits)
                opinion = second_opinion(drawn, ours, outcome.organs, limit, target.body)
                organs.append(with_findings(opinion, list(beyond_the_data(drawn, target))))
            elif rivals := self._rivals(ours.organ, case, namings):
                why = finding(Code.UNUSABLE_STRUCTURE, name=rivals[0].name, cause=rivals[0].note)
                organs.append(failed(ours.organ, why))
            else:
                continue
            automatic.append(ours)
        notices = tuple(_notices(case, namings, outcome.organs, organs))
        error = "" if organs else "it has none of the organs that the library has"
        return Judged(tuple(organs), tuple(automatic), error, notices)

    def _rivals(self, organ: Organ, case: Case, namings: Sequence[Naming]) -> list[Naming]:
        pairs = zip(namings, case.structures, strict=True)
        return [n for n, each in pairs if _is_own(each) and self._organ_named(n.name) == organ]


def _is_own(structure: Structure) -> bool:
    """Whether it has a mask, and is not one that we merged into the case's set unreviewed."""
    return bool(structure.mask) and not (structure.merge and structure.author is Author.ATLASSEG)


def _notices(
    case: Case, namings: Sequence[Naming], ours: Sequence[Contoured], checked: Sequence[Contoured]
) -> Iterator[str]:
    done = {each.organ.name for each in checked}
    for naming, structure in zip(namings, case.structures, strict=True):
        if naming.organ and naming.organ not in done:
            yield f"{naming}, and was not checked"
        elif naming.name != naming.organ:
            yield str(naming)
        yield from notices_of([structure])
    if lacking := [each.organ.name for each in ours if each.mask and each.organ.name not in done]:
        yield f"the case has no contour of {', '.join(lacking)}"
