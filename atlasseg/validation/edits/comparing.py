"""Compares one scan's result with the best of its approved sets."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from atlasseg.anatomy.spelling import spelling
from atlasseg.formats.dicom.files import read_header
from atlasseg.formats.doses import FoundDose, dose_among
from atlasseg.formats.subjects import Subject
from atlasseg.formats.text.site import Site
from atlasseg.imaging.planes.filling import fill_finely
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.dose.comparison import compare_dose
from atlasseg.metrics.dose.distribution import Dose
from atlasseg.metrics.dose.sampling import step_mm
from atlasseg.metrics.scores import score
from atlasseg.runtime.errors import InputError, explained
from atlasseg.runtime.output.folder import is_intact
from atlasseg.validation.edits.changes import changes
from atlasseg.validation.edits.organs import Matched, Sides, read_sides
from atlasseg.validation.edits.outlines import Outlined
from atlasseg.validation.edits.pairing import Pair
from atlasseg.validation.edits.records import CaseEdits, LeftOut, OrganEdit, Why
from atlasseg.validation.edits.results import as_date

_log = logging.getLogger(__name__)
_COPY = "the set is a copy of our output with no sign of review, and counts as untouched"
_OLDER = "the set is dated before our result, so its differences may not be edits of it"


@dataclass(frozen=True)
class Settings:
    """With no `organs`, all of them. `tolerance_mm` is that of the surface Dice."""

    site: Site
    organs: Collection[str]
    tolerance_mm: float


@dataclass
class Compared:
    """What came of one scan. If we drew nothing on it, `failed` names the case and its set."""

    case: CaseEdits | None = None
    left_out: list[LeftOut] = field(default_factory=list)
    failed: tuple[str, str] | None = None


def compare_scan(pairs: Sequence[Pair], settings: Settings) -> Compared:
    """The first pair that can be read counts, but a mere copy of ours only if there is no other.

    To leave such copies out would leave out just the cases that needed no edit.
    """
    found = _first(pairs, settings, takes_copy=False)
    if found.case is None and all(each.kind == "unreviewed" for each in found.left_out):
        found = _first(pairs, settings, takes_copy=True)
    if found.case is None:
        reason = "no approved set of its scan could be compared with it"
        found.left_out.append(
            LeftOut(path=str(pairs[0].ours.folder), kind="unpaired", reason=reason)
        )
    return found


def _first(pairs: Sequence[Pair], settings: Settings, *, takes_copy: bool) -> Compared:
    found = Compared()
    for pair in pairs:
        kind: Why
        if pair.approved.heading.approval == "REJECTED":
            kind, reason = "rejected", "its approval status is REJECTED"
        elif found.case:
            kind, reason = _passed_over(pair, found.case)
        elif pair.ours.result.failed:
            kind, reason = "failed", f"we drew nothing on its scan: {pair.ours.result.error}"
            found.failed = found.failed or (pair.ours.result.case, pair.approved.name)
        else:
            try:
                if case := _compared(pair, settings, len(pairs), takes_copy and not pair.is_own):
                    found.case = case
                    continue
                kind, reason = "unreviewed", "it is our own output, neither approved nor edited"
            except Exception as error:
                _log.debug("%s cannot be compared", pair.approved.name, exc_info=True)
                kind, reason = "unreadable", explained(error)
        found.left_out.append(LeftOut(path=pair.approved.name, kind=kind, reason=reason))
    return found


def _passed_over(pair: Pair, case: CaseEdits) -> tuple[Why, str]:
    if pair.approved.looks_ours:
        return "unreviewed", f"it is labelled as our own unapproved output; {case.approved} is used"
    order = "a set that is named comes first, then an approved one, then the latest"
    return "superseded", f"{case.approved} is of the same scan, and is used: {order}"


def _compared(pair: Pair, settings: Settings, set_count: int, takes_copy: bool) -> CaseEdits | None:
    """None for our own unreviewed output."""
    ours, approved = pair.ours, pair.approved
    sides = read_sides(pair, settings.site)
    if not any(each.theirs or each.is_unclear or each.note for each in sides.organs.values()):
        raise InputError(
            f"{approved.name}: has no contour of a known organ. A site file can add their names"
        )
    # Whether a file is a mere copy depends on all its organs.
    asked = () if approved.looks_ours else settings.organs
    organs = {
        name: _organ_edit(name, each, sides.stack, settings.tolerance_mm)
        for name, each in sides.organs.items()
        if (each.ours or each.theirs) and (not asked or name in asked)
    }
    is_copy = approved.looks_ours and _is_copy(organs.values())
    is_another_run = sides.is_stamped and not approved.heading.stamps <= ours.heading.stamps
    if (is_copy and not takes_copy) or (approved.looks_ours and is_another_run):
        return None
    date, date_source = _date(pair)
    notices = [_COPY] if is_copy else []
    is_older = pair.predates and date.date() < ours.made.date()
    if is_older and not any(each.untouched for each in organs.values()):
        notices.append(_OLDER)
    organs = {n: e for n, e in organs.items() if not settings.organs or n in settings.organs}
    found = _dose_of(pair)
    if dose := found.dose:
        organs = {n: _with_dose(n, e, sides, dose, settings.site) for n, e in organs.items()}
    return CaseEdits(
        case=ours.result.case,
        patient_id=ours.result.patient_id,
        result=str(ours.folder),
        approved=approved.name,
        approval=approved.heading.approval,
        paired_by=pair.by,
        date=date,
        date_source=date_source,
        software_version=ours.result.software_version,
        recipe=ours.recipe,
        library=ours.library,
        dose_file=dose.name if dose else "",
        organs=organs,
        notices=(*notices, *_notices(pair, set_count, found), *sides.notices),
    )


def _is_copy(organs: Iterable[OrganEdit]) -> bool:
    """What a merged set held before ours were added is no change to it."""
    return all(each.untouched or (each.status == "added" and each.note) for each in organs)


def _dose_of(pair: Pair) -> FoundDose:
    theirs, ours = pair.approved.heading.references, pair.ours.heading.references
    frames = theirs.frames & ours.frames or theirs.frames or ours.frames
    with ExitStack() as stack:
        paths = [path for files in pair.doses for path in stack.enter_context(files.opened())]
        subject = Subject(theirs.patient_id or ours.patient_id, min(frames, default=""))
        return dose_among(list(filter(None, map(read_header, paths))), subject)


def _with_dose(name: str, edit: OrganEdit, sides: Sides, dose: Dose, site: Site) -> OrganEdit:
    if edit.status == "unclear":
        return edit
    ours, theirs = sides.organs[name].ours, sides.organs[name].theirs
    # Like is compared with like: outlines only where each side has them.
    has_outlines = all(each.contours_mm for each in (ours, theirs) if each)

    def region(contour: Outlined | None) -> Mask | None:
        if contour and has_outlines:
            return fill_finely(contour.contours_mm, sides.stack, step_mm(contour.mask.volume_cc))
        return contour.mask if contour else None

    auto = region(ours)
    approved = auto if edit.untouched else region(theirs)
    record = compare_dose(dose, auto, approved, site.constraints_on(name))
    return edit.model_copy(update={"dose": record})


def _date(pair: Pair) -> tuple[datetime, str]:
    saved = pair.approved.heading.saved
    dates = {
        "review": pair.approved.heading.reviewed,
        # A date that is still that of our own file says nothing of the approval.
        "structure set": saved if saved != pair.ours.heading.saved else None,
        "study": as_date(pair.ours.result.study_date),
        "contouring": pair.ours.made,
    }
    return next((date, source) for source, date in dates.items() if date)


def _notices(pair: Pair, set_count: int, found: FoundDose) -> Iterator[str]:
    if pair.by == "outlines":
        yield "the set names no scan that is known; its PatientID and our outlines in it pair it"
    if found.absence:
        yield f"no dose is used: {found.absence}"
    yield from found.dose.notices if found.dose else ()
    if set_count > 1:
        yield f"its scan has {set_count} sets of contours, of which {pair.approved.name} is used"
    if not is_intact(pair.ours.folder):
        yield "the result's files are not all as atlasseg wrote them"


def _organ_edit(name: str, matched: Matched, stack: Stack, tolerance_mm: float) -> OrganEdit:
    ours, theirs = matched.ours, matched.theirs
    known = OrganEdit(
        status="unclear",
        auto_status=matched.result.status if matched.result else None,
        approved_name=matched.name,
        note=matched.note,
    )
    if matched.is_unclear or not (either := ours or theirs):
        return known
    nothing = Outlined(Mask(either.mask.grid, np.zeros_like(either.mask.voxels)))
    if theirs and not theirs.mask.grid.shares_voxels(stack.grid):
        theirs = Outlined(resample_mask(theirs.mask, stack.grid).trimmed())
    found = changes(ours or nothing, theirs or nothing, stack, spelling(name).side)
    status = "added" if not ours else "deleted" if not theirs else "edited"
    before, after = (ours or nothing).mask, (theirs or nothing).mask
    figures: dict[str, object] = {"dice": 0.0, "surface_dice": 0.0}
    if ours and theirs and not found.z_mm:
        status, after = "untouched", before
        figures = {"dice": 1.0, "surface_dice": 1.0, "hausdorff_mm": 0.0}
    elif ours and theirs:
        scores = score(before, after, tolerance_mm)
        keys = "dice", "surface_dice", "hausdorff_mm"
        figures = {key: round(getattr(scores, key), 4) for key in keys}
    change_cc = after.volume_cc - before.volume_cc
    if ours:
        figures["untouched_share"] = round(max(1 - found.replaced_mm / found.outline_mm, 0), 4)
        figures["volume_change_percent"] = round(100 * change_cc / before.volume_cc, 2)
    return known.model_copy(
        update=figures
        | {
            "status": status,
            "untouched": status == "untouched",
            "added_path_length_mm": round(found.added_path_mm, 2),
            "volume_cc": round(before.volume_cc, 4),
            "approved_volume_cc": round(after.volume_cc, 4),
            "volume_change_cc": round(change_cc, 4),
            "added_slices": found.added_slices,
            "surplus_slices": found.surplus_slices,
            "slices_z_mm": tuple(found.z_mm),
            "added_cc": {key: round(cc, 4) for key, cc in found.added_cc.items()},
            "removed_cc": {key: round(cc, 4) for key, cc in found.removed_cc.items()},
        }
    )
