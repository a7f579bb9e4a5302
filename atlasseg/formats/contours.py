"""Opens two sets of contours for comparison, where one may have no CT of its own."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from atlasseg.formats.cases import Contours, read_contours
from atlasseg.formats.dicom.choice import Choices, choose_series
from atlasseg.formats.dicom.ct.series import Series, assemble
from atlasseg.formats.dicom.files import DicomFile, read_header, read_headers
from atlasseg.formats.images.files import image_stem, read_image, read_image_header
from atlasseg.formats.layout.archives import is_archive
from atlasseg.formats.layout.folders import Folder
from atlasseg.formats.layout.parts import Listing, Parts, find_parts, listed
from atlasseg.formats.layout.words import case_key, is_structures, main_scans, owner_of
from atlasseg.formats.mask_files import Wanted
from atlasseg.formats.sources import find_case
from atlasseg.formats.subjects import (
    Subject,
    subject_of_contours,
    subject_of_output,
    subject_of_series,
)
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import notices_of
from atlasseg.imaging.grid import Grid
from atlasseg.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a comparison, before any contour is read."""

    subject: Subject
    parts: Parts

    @property
    def ct_grid(self) -> Grid | None:
        """None if its CT is not at hand."""
        if self.parts.series:
            return self.parts.series.stack.grid
        return read_image_header(self.parts.image).grid if self.parts.image else None

    @property
    def grid(self) -> Grid | None:
        """Its CT's, or else its first readable mask's."""
        for path in () if self.ct_grid else self.parts.masks:
            with suppress(InputError):
                return read_image_header(path).grid
        return self.ct_grid


def open_side(path: Path, choices: Choices) -> Side:
    """A case, a case's output, a folder of masks, or one file of contours."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir() or is_archive(path):
        return _open_case(path, choices)
    alone = Listing(path.parent, (), (), ())
    if image_stem(path) is not None:
        read_image_header(path)
        return Side(_subject_round(path, choices), Parts(alone, masks=[path]))
    if (file := read_header(path)) and file.is_structure_set:
        return Side(_subject_of_lone(file, choices), Parts(alone, structure_set=file))
    if file and file.is_segmentation:
        return Side(_subject_of_lone(file, choices), Parts(alone, segmentations=[file]))
    raise InputError(f"{path}: is no mask, label map, RT Structure Set or DICOM Segmentation")


def _open_case(path: Path, choices: Choices) -> Side:
    with listed(find_case(path)) as listing:
        parts = find_parts(listing, choices, with_contours=True)
    if subject := _subject_of_ct(parts):
        drawn = parts.structure_set or parts.segmentations or parts.masks
        if drawn or parts.image:
            return Side(subject, parts)
    elif outputs := _outputs(path, parts):
        return Side(outputs[0], replace(parts, notices=()))
    elif file := next(filter(None, [parts.structure_set, *parts.segmentations]), None):
        return Side(subject_of_contours(file), parts)
    elif parts.masks:
        return Side(_subject_round(parts.masks[0], choices), parts)
    raise InputError(f"{path}: holds no masks, label map, RT Structure Set or DICOM Segmentation")


def _outputs(path: Path, parts: Parts) -> list[Subject]:
    """A case that got no contours has a result and nothing else, and misses every organ."""
    folders = {path, *(mask.parent.parent for mask in parts.masks if is_structures(mask.parent))}
    if len(found := list(filter(None, map(subject_of_output, folders)))) > 1:
        raise InputError(f"{path}: holds the output of {len(found)} cases. Give the folder of one")
    return found


def _subject_of_lone(file: DicomFile, choices: Choices) -> Subject:
    """Where its identity is made up, only the CT beside it can say whose it is."""
    if not (subject := subject_of_contours(file)).patient_id:
        with suppress(InputError):
            return subject_of_output(file.path.parent) or subject_of_series(
                _series_beside(file, choices)
            )
    return subject


def _subject_of_ct(parts: Parts) -> Subject | None:
    if parts.series:
        return subject_of_series(parts.series)
    return Subject(ct=partial(read_image, parts.image)) if parts.image else None


def _subject_round(mask: Path, choices: Choices) -> Subject:
    """Of a file that is given without its case. A CT that cannot be told is merely not known."""
    folder = Folder((mask := mask.absolute()).parent)
    with suppress(InputError):
        if not is_structures(folder.path):
            return _subject_beside(mask, folder)
        if subject := subject_of_output(folder.path.parent):
            return subject
        with listed(find_case(folder.path.parent)) as listing:
            return _subject_of_ct(find_parts(listing, choices, with_contours=False)) or Subject()
    return Subject()


def _subject_beside(mask: Path, folder: Folder) -> Subject:
    """Only the nearest folders are looked at, since a mask may lie anywhere."""
    above = folder if folder.is_named or folder.own.scans else Folder(folder.path.parent)
    near = [above, *(child for child in above.children if not child.is_named)]
    scans = main_scans([scan for each in near for scan in each.own.scans])
    named = owner_of(mask, above.path, {case_key(scan): scan for scan in scans})
    scan = scans[0] if len(scans) == 1 else named
    if scan and read_image_header(mask).grid.lies_on(read_image_header(scan).grid):
        return Subject(ct=partial(read_image, scan))
    return Subject()


def contours_of(side: Side, other: Side, choices: Choices, wanted: Wanted, site: Site) -> Contours:
    """DICOM contours that come without a CT are read on the other side's."""
    parts = side.parts
    if parts.series is None and (parts.structure_set or parts.segmentations):
        parts = replace(parts, series=other.parts.series)
    if parts.series is None and parts.structure_set:
        parts = replace(parts, series=_series_beside(parts.structure_set, choices))
    found = read_contours(parts, wanted, site, side.ct_grid)
    notices = notices_of(found.structures)
    return replace(found, notices=(*parts.notices, *found.notices, *notices))


def _series_beside(file: DicomFile, choices: Choices) -> Series:
    folder = file.path.parent
    files = read_headers(folder)
    if not any(other.is_ct for other in files):
        raise InputError(
            f"{file.path}: a structure set needs its CT. Put the two in one folder, or compare it "
            "with a DICOM case of the same scan"
        )
    return assemble(choose_series(files, choices, folder, file, as_atlas=True))
