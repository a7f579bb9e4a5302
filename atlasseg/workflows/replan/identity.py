"""Refuses a prior that the files say is another patient's, and notes lesser differences."""

from collections.abc import Iterator

from atlasseg.formats.cases import Case
from atlasseg.formats.subjects import is_made_up, known_to_differ
from atlasseg.runtime.errors import InputError

# An anonymiser or a corrected record may change these. The scans' own skulls are compared later.
_LESSER_TAGS = ("PatientName", "PatientBirthDate", "PatientSex", "IssuerOfPatientID")


def check_same_patient(new: Case, earlier: Case) -> None:
    """Raises `InputError` if both have a patient ID, and the two differ."""
    ids = new.patient_id, earlier.patient_id
    if known_to_differ(*ids):
        is_converted = any(map(is_made_up, ids))
        remedy = "Give the images that were converted" if is_converted else "Check --prior"
        raise InputError(
            f"the two CTs are of different patients: {new.source.path} has the PatientID "
            f"{ids[0]!r}, and {earlier.source.path} has {ids[1]!r}. {remedy}"
        )


def identity_notices(new: Case, earlier: Case) -> Iterator[str]:
    """What else should make a user look again at which two scans these are."""
    if not (new.series and earlier.series and new.patient_id and earlier.patient_id):
        yield "a CT has no patient ID, so only the skulls' shapes say that the patient is the same"
        return
    files = new.series.file, earlier.series.file
    for keyword in _LESSER_TAGS:
        ours, theirs = (file.text(keyword).rstrip("^").casefold() for file in files)
        if known_to_differ(ours, theirs):
            yield f"the two CTs have one patient ID, but their {keyword} differs"
    date, earlier_date = (file.text("StudyDate") for file in files)
    if date and date < earlier_date:
        yield f"the prior scan, of {earlier_date}, is the later of the two"
