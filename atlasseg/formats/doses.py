"""Finds the dose of a case, and refuses one of another patient or frame of reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from atlasseg.anatomy.naming import Naming
from atlasseg.formats.cases import Case, Contours
from atlasseg.formats.dicom.files import DicomFile, read_header, read_headers
from atlasseg.formats.dicom.rtdose import is_whole_plan, read_rtdose, unusable
from atlasseg.formats.subjects import Subject, known_to_differ, subject_of_series
from atlasseg.imaging.planes.drawing import draw
from atlasseg.imaging.planes.filling import fill_finely
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.dose.distribution import Dose
from atlasseg.metrics.dose.sampling import step_mm
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.text import as_text

_UNCHECKED = (
    "the dose's frame of reference could not be checked, as the contours name none. "
    "Make sure that it is this scan's dose, in the same coordinates"
)


@dataclass(frozen=True, eq=False)
class FoundDose:
    """With no `dose`, `absence` says why. That is empty if there is no RTDOSE at all."""

    dose: Dose | None = None
    absence: str = ""


def dose_of_case(case: Case) -> FoundDose:
    """The plan's dose among the files of a case that has been read, as `dose_among` finds it."""
    folder = case.unpacked.folder if case.unpacked else case.source.path
    files = read_headers(folder) if folder.is_dir() else []
    return dose_among(files, subject_of_series(case.series) if case.series else Subject())


def dose_among(files: Sequence[DicomFile], *subjects: Subject) -> FoundDose:
    """The one dose of a whole plan that is of the `subjects`, whom the contours are of.

    It never raises. The doses of beams and fractions are neither taken nor summed, and of several
    plans' none is taken, since nothing says which was delivered.
    """
    doses = list({file.text("SOPInstanceUID"): file for file in files if file.is_dose}.values())
    if damaged := next((file for file in doses if not file.text("SOPInstanceUID")), None):
        return FoundDose(absence=as_text(f"{damaged.path.name}: is damaged. Export it again"))
    faults = {file: _fault(file, subjects) for file in doses}
    usable = [file for file in doses if not faults[file]]
    usable = [file for file in usable if file.text("DoseType") == "PHYSICAL"] or usable
    if len(usable) > 1:
        names = as_text(", ".join(file.path.name for file in usable))
        return FoundDose(absence=f"there are {len(usable)} plans' doses ({names}). Keep one")
    if not usable:
        named = {fault: file.path.name for file, fault in faults.items()}
        return FoundDose(absence=as_text("; ".join(f"{n}: {why}" for why, n in named.items())))
    try:
        return FoundDose(read_dose(usable[0].path, *subjects))
    except InputError as error:
        return FoundDose(absence=str(error))


def read_dose(path: Path, *subjects: Subject) -> Dose:
    """The file that a user named. Raises `InputError` if it is unusable or not the `subjects`'."""
    if not path.is_file():
        raise InputError(f"{path}: is not a file. Give the RT Dose file itself")
    if not ((file := read_header(path)) and file.is_dose):
        raise InputError(f"{path}: is not a DICOM RT Dose")
    if cause := _mismatch(file, subjects):
        raise InputError(f"{path}: {cause}")
    dose = read_rtdose(path)
    is_checked = any(frame for _, frame in _identities(subjects))
    return dose if is_checked else replace(dose, notices=(*dose.notices, _UNCHECKED))


def outlined(contours: Contours, namings: Sequence[Naming]) -> dict[str, Mask]:
    """Each organ that has outlines, on pixels so fine that its dose is that within the outlines."""
    if not (contours.structure_set and contours.stack):
        return {}
    # The structures are the set's ROIs, in their order.
    named = zip(namings, contours.structures, contours.structure_set.rois, strict=True)
    fine = {
        naming.organ: fill_finely(roi.contours_mm, contours.stack, step_mm(each.mask.volume_cc))
        for naming, each, roi in named
        if naming.organ and each.mask
    }
    return {organ: mask for organ, mask in fine.items() if not mask.is_empty}


def as_outlined(mask: Mask, stack: Stack) -> Mask:
    """Within the outlines that an RTSTRUCT of it would have, if it is on the stack's voxels."""
    contours = draw(mask, stack, "nested") if mask.grid.lies_on(stack.grid) else []
    if not contours:
        return mask
    fine = fill_finely([each.points_mm for each in contours], stack, step_mm(mask.volume_cc))
    return mask if fine.is_empty else fine


def _fault(file: DicomFile, subjects: Sequence[Subject]) -> str:
    summation = file.text("DoseSummationType")
    part = f"its DoseSummationType is {summation}, so it may not be the whole plan's dose"
    cause = _mismatch(file, subjects) or unusable(file.header)
    return cause or ("" if is_whole_plan(file.header) else part)


def _identities(subjects: Sequence[Subject]) -> list[tuple[str, str]]:
    """Each known patient and frame. One that is made up counts only where no true one is known."""
    true = [(s.patient_id, s.frame_uid) for s in subjects if s.patient_id or s.frame_uid]
    return true or [each.made_up for each in subjects if each.made_up]


def _mismatch(file: DicomFile, subjects: Sequence[Subject]) -> str:
    own_patient, own_frame = file.text("PatientID"), file.text("FrameOfReferenceUID")
    for patient, frame in _identities(subjects):
        if known_to_differ(patient, own_patient):
            return f"it is another patient's dose (PatientID {own_patient!r}, not {patient!r})"
        if frame and frame != own_frame:
            return (
                f"its frame of reference ({own_frame or 'none'}) is not the contours' ({frame}). "
                "Export the dose that was computed on this CT"
            )
    return ""
