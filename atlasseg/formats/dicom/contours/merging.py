"""Writes one structure set with a case's own ROIs, as they were, and ours after them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.charset import convert_encodings

from atlasseg.anatomy.organs import Organ
from atlasseg.anatomy.suffixes import as_compared, stands_for, suffixed
from atlasseg.formats.authorship import is_same_region, merge_mark, merge_of
from atlasseg.formats.dicom.conformance import departures
from atlasseg.formats.dicom.contours.carrying import UTF_8, Carrier, has_plain_text, says_the_same
from atlasseg.formats.dicom.contours.rtstruct import (
    StructureSet,
    file_digest,
    fill_structures,
)
from atlasseg.formats.dicom.contours.rtstruct_writer import (
    Drawn,
    Provenance,
    check_written,
    new_structure_set,
)
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.formats.dicom.files import items, lenient, read_whole, text
from atlasseg.formats.dicom.writing import MANUFACTURER, item, save
from atlasseg.imaging.planes.drawing import Holes
from atlasseg.runtime.errors import AtlassegError, InputError, reading

_ROI_LISTS = "StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence"
_NUMBERS = "ROINumber", "ReferencedROINumber", "ObservationNumber"
_FRAMES = "ReferencedFrameOfReferenceSequence"
# The patient, and how the patient was de-identified. The rest describes the earlier instance.
_PATIENT_GROUPS = 0x0010, 0x0012
# An integer string ends at 2**31.
_HIGH_NUMBER = 2**30


@dataclass(frozen=True, eq=False)
class Merged:
    """Each of our structures under the name and type that the file gives it, and notices."""

    organs: Mapping[str, Organ]
    notices: tuple[str, ...]


def write_merged(
    path: Path,
    series: Series,
    own: StructureSet,
    structures: Sequence[Drawn],
    made: Provenance,
    holes: Holes,
) -> Merged:
    """Raises `InputError` if the case's `own` set is no longer the file that was read."""
    there = {each.organ.name: name for each in structures if (name := _copy_in(own, each, series))}
    with lenient():
        source = _read_again(own)
        added = _beside(source, [each for each in structures if each.organ.name not in there])
        made, numbers = _described(made, own, source), _free_numbers(source)
        dataset, contours = new_structure_set(series, added, made, holes, numbers)
        with reading(own.path):
            merged, syntax = _joined(dataset, source)
        save(merged, path, syntax)
        if not holds_own(path, own):
            raise AtlassegError(f"{own.path}: its ROIs did not read back from the merged set")
        notices = departures(dataset, series, contours)
        check_written(path, series, added, first=len(items(source, "StructureSetROISequence")))
    ours = {each.organ.name: each.organ for each in structures}
    new = {each.organ.name: each.organ for each in added}
    kept = {name: replace(ours[name], roi_name=roi_name) for name, roi_name in there.items()}
    changes = [(ours[name], organ) for name, organ in new.items()]
    return Merged(new | kept, (*_notices(own, changes, there), *notices))


def _copy_in(own: StructureSet, structure: Drawn, series: Series) -> str:
    """The name under which the set already has this very contour of ours, if it does."""
    name, mask = structure.organ.roi_name, series.stack.on_planes(structure.mask)
    earlier = [r for r in own.rois if stands_for(r.name, name) and MANUFACTURER in r.generation]
    found = fill_structures(replace(own, rois=tuple(earlier)), series, bool)
    return next((e.name for e in found if e.mask and is_same_region(e.mask, mask)), "")


def _beside(source: Dataset, structures: Sequence[Drawn]) -> list[Drawn]:
    """With names that the case's own do not have, and without a second outline of the patient."""
    rois, _, observations = (items(source, keyword) for keyword in _ROI_LISTS)
    theirs = {as_compared(text(roi, "ROIName")) for roi in rois}
    taken = theirs | {as_compared(each.organ.roi_name) for each in structures}
    has_outline = any(text(e, "RTROIInterpretedType").upper() == "EXTERNAL" for e in observations)
    fitted = []
    for each in structures:
        organ = each.organ.unless_outline() if has_outline else each.organ
        if as_compared(organ.roi_name) in theirs:
            organ = replace(organ, roi_name=suffixed(organ.roi_name, taken))
            taken.add(as_compared(organ.roi_name))
        fitted.append(replace(each, organ=organ))
    return fitted


def _notices(
    own: StructureSet, pairs: Sequence[tuple[Organ, Organ]], there: Collection[str]
) -> Iterator[str]:
    """`pairs` has each added organ as it was, and as it is written."""
    yield f"the RTSTRUCT also holds the {len(own.rois)} ROIs of {own.path.name!r}, unchanged"
    if own.approval in ("APPROVED", "REJECTED"):
        yield f"the case's own set is {own.approval.lower()}, but the merged one is unapproved"
    if there:
        yield f"not added again, as the case's set has these very contours: {', '.join(there)}"
    if renamed := [f"{a.roi_name} as {b.roi_name}" for a, b in pairs if a.roi_name != b.roi_name]:
        yield f"the case's own ROIs have these names, so ours are written: {', '.join(renamed)}"
    for ours in (b for a, b in pairs if a.roi_type != b.roi_type):
        yield f"the case has an EXTERNAL ROI, so our {ours.roi_name} has the type {ours.roi_type}"


def _read_again(own: StructureSet) -> Dataset:
    with reading(own.path):
        if file_digest(own.path) != own.digest:
            raise InputError(f"{own.path}: has changed since it was read. Run again")
        return read_whole(own.path)


def _free_numbers(source: Dataset) -> Iterator[int]:
    """Above the case's own, so that ours come last, and free as ROIs' and observations' numbers."""
    listed = [each for keyword in _ROI_LISTS for each in items(source, keyword)]
    used = {int(n) for each in listed for key in _NUMBERS if (n := text(each, key)).isdecimal()}
    last = max((n for n in used if n < _HIGH_NUMBER), default=0)
    return (n for n in count(last + 1) if n not in used)


def _described(made: Provenance, own: StructureSet, source: Dataset) -> Provenance:
    mark = merge_mark(1 + max((merge_of(roi.generation) for roi in own.rois), default=0))
    label = text(source, "StructureSetLabel")
    origin = f"The ROIs of the structure set {label!r}, unchanged, with others added after them."
    description = f"{origin} Those are: {made.description}"
    return replace(made, description=description, algorithm=f"{mark} {made.algorithm}")


def _joined(ours: Dataset, source: Dataset) -> tuple[Dataset, uid.UID]:
    """Explicit VR stays explicit, since nothing else says what a private element holds."""
    is_implicit, is_little_endian = (bool(each) for each in source.original_encoding[:2])
    lists = {source[keyword].tag for keyword in (*_ROI_LISTS, _FRAMES) if keyword in source}
    kept = Dataset(
        {
            tag: source.get_item(tag, keep_deferred=True)
            for tag in source.keys()  # noqa: SIM118, as the dataset itself would decode them
            if tag in lists
            or ((tag.is_private or tag.group in _PATIENT_GROUPS) and tag not in ours)
        }
    )
    kept.set_original_encoding(is_implicit, is_little_endian, source.original_character_set)
    character_set, ours_from, theirs_from = _character_set(ours, kept, source)
    carrier = Carrier(is_implicit, ours_from)
    new, old = carrier.dataset(ours), Carrier(is_implicit, theirs_from).dataset(kept)
    merged = Dataset(dict(old.items()) | dict(new.items()))
    for keyword in _ROI_LISTS:
        setattr(merged, keyword, items(old, keyword) + items(new, keyword))
    setattr(merged, _FRAMES, _frames(items(new, _FRAMES)[0], items(old, _FRAMES), carrier))
    if predecessor := text(source, "SOPInstanceUID"):
        merged.PredecessorStructureSetSequence = [
            item(ReferencedSOPClassUID=ours.SOPClassUID, ReferencedSOPInstanceUID=predecessor)
        ]
    if character_set:
        merged.SpecificCharacterSet = character_set
    carrier.declare(merged)
    return merged, uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian


def _character_set(
    ours: Dataset, kept: Dataset, source: Dataset
) -> tuple[object, Sequence[str], Sequence[str]]:
    """One that holds the CT's text and the set's, and what each must be recoded from, if at all."""
    cts, theirs = ours.get("SpecificCharacterSet"), source.get("SpecificCharacterSet")
    if has_plain_text(kept):
        return cts, (), ()
    theirs = theirs or "ISO_IR 100"
    if theirs == cts or has_plain_text(ours):
        return theirs, (), ()
    return UTF_8, convert_encodings(cts), convert_encodings(theirs)


def _frames(cts: Dataset, theirs: Sequence[Dataset], carrier: Carrier) -> list[Dataset]:
    """The CT's frame, with the CT's slices and no others, and then the set's other frames."""
    frame = text(cts, "FrameOfReferenceUID")
    same = [each for each in theirs if text(each, "FrameOfReferenceUID") == frame]
    first = Dataset({tag: element for each in (*same, cts) for tag, element in each.items()})
    carrier.declare(first)
    return [first, *(each for each in theirs if text(each, "FrameOfReferenceUID") != frame)]


def holds_own(path: Path, own: StructureSet) -> bool:
    """Whether a file begins with the case's own ROIs, element for element."""
    with reading(path), lenient():
        source, written = _read_again(own), read_whole(path)
        pairs = [(items(source, keyword), items(written, keyword)) for keyword in _ROI_LISTS]
        return all(len(a) <= len(b) and all(map(says_the_same, a, b)) for a, b in pairs)
