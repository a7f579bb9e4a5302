"""Opens two sets of contours for comparison, where one may have no CT of its own."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.cases import Wanted, ct_file, read_mask_file, read_mask_files
from atlasseg.formats.dicom.choice import Choices, choose_series, choose_structure_set
from atlasseg.formats.dicom.files import DicomFile, read_header, read_headers
from atlasseg.formats.dicom.rtstruct import check_belongs, fill_structures, read_structure_set
from atlasseg.formats.dicom.series import Series, assemble
from atlasseg.formats.image_files import image_stem, read_image
from atlasseg.formats.sources import ct_files, entries, find_case, passed_over, structure_folders
from atlasseg.formats.subjects import (
    Subject,
    subject_of_output,
    subject_of_series,
    subject_of_structure_set,
)
from atlasseg.imaging.cases import Structure
from atlasseg.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Contours:
    structures: tuple[Structure, ...]
    notices: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Unfilled:
    """A structure set, and its CT if that lies with it."""

    file: DicomFile
    series: Series | None
    notices: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a comparison, before any structure set is filled."""

    subject: Subject
    contours: Contours | _Unfilled


def open_side(path: Path, choices: Choices, wanted: Wanted) -> Side:
    """A case, a case's output, a folder of masks, a mask or a structure set."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return _open_folder(path, choices, wanted)
    if image_stem(path) is not None:
        return Side(_subject_round(path.parent, choices), Contours((read_mask_file(path, wanted),)))
    if (file := read_header(path)) and file.is_structure_set:
        return Side(subject_of_structure_set(file), _Unfilled(file, None))
    raise InputError(f"{path}: is neither a mask file nor an RT Structure Set")


def filled_contours(
    first: Side, second: Side, choices: Choices, wanted: Wanted
) -> tuple[Contours, Contours]:
    """A structure set that comes without a CT is filled on the other side's."""
    ours, theirs = first.contours, second.contours
    return _filled(ours, theirs, choices, wanted), _filled(theirs, ours, choices, wanted)


def _open_folder(path: Path, choices: Choices, wanted: Wanted) -> Side:
    # A case that got no contours has a result and nothing else, and misses every organ.
    if (subject := subject_of_output(path)) and not ct_files(path):
        return Side(subject, Contours(read_mask_files(path, wanted)))
    find_case(path)
    files = read_headers(path)
    if image := ct_file(path, files):
        ct = read_image(image)
        unread = passed_over([file.path for file in files], f"the case is {image.name}")
        masks = read_mask_files(path, wanted, ct.grid)
        return Side(Subject(ct=lambda: ct), Contours(masks, tuple(unread)))
    has_ct = any(file.is_ct for file in files)
    masks_beside = [
        f for folder in structure_folders(path) for f in entries(folder) if image_stem(f)
    ]
    if (has_ct or not masks_beside) and (drawn := choose_structure_set(files, choices, path)):
        series = assemble(choose_series(files, choices, path)) if has_ct else None
        subject = subject_of_series(series) if series else subject_of_structure_set(drawn)
        unread = passed_over([*ct_files(path), *masks_beside], f"the case is {drawn.path.name}")
        return Side(subject, _Unfilled(drawn, series, tuple(unread)))
    if masks_beside:
        return Side(_subject_of(path, choices), Contours(read_mask_files(path, wanted)))
    if loose := [file for file in entries(path) if image_stem(file) is not None]:
        masks = tuple(read_mask_file(file, wanted) for file in loose)
        return Side(_subject_round(path, choices), Contours(masks))
    raise InputError(f"{path}: holds no contours: no structures folder and no RT Structure Set")


def _subject_round(folder: Path, choices: Choices) -> Subject:
    """Masks in a `structures` folder are of the case that holds it."""
    folder = folder.absolute()
    is_part = folder.name.lower() == "structures"
    return _subject_of(folder.parent, choices) if is_part else Subject()


def _subject_of(case: Path, choices: Choices) -> Subject:
    if images := ct_files(case):
        return Subject(ct=lambda: read_image(images[0]))
    if subject := subject_of_output(case):
        return subject
    # Masks need no CT, so one that cannot be told among others is merely not known.
    with suppress(InputError):
        find_case(case)
        return subject_of_series(assemble(choose_series(read_headers(case), choices, case)))
    return Subject()


def _filled(
    side: Contours | _Unfilled, other: Contours | _Unfilled, choices: Choices, wanted: Wanted
) -> Contours:
    if isinstance(side, Contours):
        return side
    series = side.series or (other.series if isinstance(other, _Unfilled) else None)
    series = series or _series_beside(side.file, choices)
    structure_set = read_structure_set(side.file.path)
    notices = [*side.notices, *check_belongs(structure_set, series)]
    structures = fill_structures(structure_set, series, wanted)
    notices += [f"{each.name!r}: {notice}" for each in structures for notice in each.notices]
    return Contours(tuple(structures), tuple(f"{side.file.path}: {notice}" for notice in notices))


def _series_beside(file: DicomFile, choices: Choices) -> Series:
    folder = file.path.parent
    files = read_headers(folder)
    if not any(other.is_ct for other in files):
        raise InputError(
            f"{file.path}: a structure set needs its CT. Put the two in one folder, or compare it "
            "with a DICOM case of the same scan"
        )
    return assemble(choose_series(files, choices, folder, drawn_on=file))
