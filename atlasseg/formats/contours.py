"""Opens two sets of contours for comparison, where one may have no CT of its own."""

from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.cases import Wanted, read_mask_file, read_mask_files
from atlasseg.formats.dicom.choice import Choices, choose_series, choose_structure_set
from atlasseg.formats.dicom.files import DicomFile, read_header, read_headers
from atlasseg.formats.dicom.rtstruct import check_belongs, fill_structures, read_structure_set
from atlasseg.formats.dicom.series import Series, assemble
from atlasseg.formats.image_files import image_stem, read_image
from atlasseg.formats.sources import ct_files, entries, find_case, structure_folders
from atlasseg.imaging.cases import Structure
from atlasseg.imaging.grid import Grid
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


def open_contours(
    first: Path, second: Path, choices: Choices, wanted: Wanted
) -> tuple[Contours, Contours]:
    """A structure set that comes without a CT is filled on the other side's."""
    ours, theirs = (_open(path, choices, wanted) for path in (first, second))
    return _filled(ours, theirs, choices, wanted), _filled(theirs, ours, choices, wanted)


def _open(path: Path, choices: Choices, wanted: Wanted) -> Contours | _Unfilled:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if image_stem(path) is not None:
            return Contours((read_mask_file(path, wanted),))
        if (file := read_header(path)) and file.is_structure_set:
            return _Unfilled(file, None)
        raise InputError(f"{path}: is neither a mask file nor an RT Structure Set")
    # A case that got no contours has a result and nothing else, and misses every organ.
    has_masks = any(image_stem(f) for folder in structure_folders(path) for f in entries(folder))
    if has_masks or ct_files(path) or (path / "result.json").is_file():
        return Contours(read_mask_files(path, wanted, _ct_grid(path)))
    find_case(path)
    files = read_headers(path)
    if drawn := choose_structure_set(files, choices, path):
        has_ct = any(file.is_ct for file in files)
        return _Unfilled(drawn, assemble(choose_series(files, choices, path)) if has_ct else None)
    if masks := [file for file in entries(path) if image_stem(file) is not None]:
        return Contours(tuple(read_mask_file(file, wanted) for file in masks))
    raise InputError(f"{path}: holds no contours: no structures folder and no RT Structure Set")


def _ct_grid(case: Path) -> Grid | None:
    found = ct_files(case)
    return read_image(found[0]).grid if found else None


def _filled(
    side: Contours | _Unfilled, other: Contours | _Unfilled, choices: Choices, wanted: Wanted
) -> Contours:
    if isinstance(side, Contours):
        return side
    series = side.series or (other.series if isinstance(other, _Unfilled) else None)
    series = series or _series_beside(side.file, choices)
    structure_set = read_structure_set(side.file.path)
    notices = check_belongs(structure_set, series)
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
