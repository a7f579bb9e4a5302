"""Reads a case of either kind, and writes one as NIfTI."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from atlasseg.formats.authorship import as_reviewed, author_by_stamp, stamp
from atlasseg.formats.dicom.choice import (
    Choices,
    choose_series,
    choose_structure_set,
    names_series,
    names_structure_set,
)
from atlasseg.formats.dicom.files import DicomFile, is_document, read_headers, survey
from atlasseg.formats.dicom.rtstruct import check_belongs, fill_structures, read_structure_set
from atlasseg.formats.dicom.series import Series, assemble, group_planes, read_ct
from atlasseg.formats.image_files import (
    SUFFIXES,
    image_stem,
    read_description,
    read_image,
    read_mask,
    write_nifti,
)
from atlasseg.formats.limits import check_contourable
from atlasseg.formats.result_files import read_result
from atlasseg.formats.sources import Source, ct_files, entries, passed_over, structure_folders
from atlasseg.imaging.cases import Author, Structure
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.stack import Stack
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.results import CaseResult
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.text import as_text

Wanted = Callable[[str], object]
_SAME_VOXEL = 0.02
_ROUNDING_CC = 6e-4
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Case:
    source: Source
    ct: Image
    series: Series | None = None
    structures: tuple[Structure, ...] = ()
    notices: tuple[str, ...] = ()

    @property
    def patient_id(self) -> str:
        return self.series.file.text("PatientID") if self.series else ""

    @property
    def stack(self) -> Stack | None:
        """The true planes of a DICOM series."""
        return self.series.stack if self.series else None

    def check_contourable(self) -> None:
        gaps_mm = self.series.stack.gaps_mm if self.series else np.zeros(0)
        check_contourable(self.ct, max([*self.ct.grid.spacing_mm, *gaps_mm]), self.source.path)


def read_case(
    source: Source, choices: Choices, wanted: Wanted | None = None, *, by_reference: bool = False
) -> Case:
    """The CT and the structures whose names are `wanted`. With None, no contour is even opened.

    With `by_reference`, as for an atlas, the series that the structure set names is taken among
    several, and a clinician's structure set is taken before one of ours.
    """
    path = source.path
    if not path.exists():
        raise InputError(f"{path}: is a link to something that is not there. Mend or remove it")
    if not path.is_dir():
        if image_stem(path) is None:
            raise InputError(
                f"{path}: a lone file must end in {', '.join(SUFFIXES)}. For DICOM, give its folder"
            )
        return Case(source, read_image(path))
    files, others = survey(path)
    if (image := ct_file(path, files)) is None:
        return _read_dicom_case(source, files, others, choices, wanted, by_reference)
    ct = read_image(image)
    unread = [*(file.path for file in files), *_strays(path, others, image)]
    return Case(
        source,
        ct,
        structures=read_mask_files(path, wanted, ct.grid) if wanted else (),
        notices=tuple(passed_over(unread, f"the case is {image.name} and its structures folder")),
    )


def ct_file(case: Path, files: Sequence[DicomFile]) -> Path | None:
    """The image file that is the case's CT, if any. Without masks, it gives way to a series."""
    found = ct_files(case)
    if not structure_folders(case) and any(file.is_ct for file in files):
        return None
    if len(found) > 1:
        raise InputError(f"{case}: holds both {found[0].name} and {found[1].name}. Keep one")
    return found[0] if found else None


def _strays(case: Path, others: Sequence[Path], ct: Path | None = None) -> list[Path]:
    masks = structure_folders(case)
    return [path for path in others if path.parent not in masks and path != ct]


def _read_dicom_case(
    source: Source,
    files: Sequence[DicomFile],
    others: Sequence[Path],
    choices: Choices,
    wanted: Wanted | None,
    by_reference: bool,
) -> Case:
    path = source.path
    if not files:
        raise InputError(
            f"{path}: holds no DICOM files and no ct{SUFFIXES[0]}. "
            "Give a case's folder, a folder of cases, or an image file"
        )
    drawn = choose_structure_set(files, choices, path, theirs=by_reference) if wanted else None
    series = assemble(choose_series(files, choices, path, drawn if by_reference else None))
    _log_unused(files, series, drawn)
    notices = (*series.notices(), *passed_over(_strays(path, others), "not DICOM"))
    case = Case(source, read_ct(series), series, notices=notices)
    if wanted is None:
        return case
    if drawn is None:
        return replace(case, structures=read_mask_files(path, wanted, case.ct.grid))
    structure_set = read_structure_set(drawn.path)
    rivals = [file.path for file in files if file.is_structure_set and file is not drawn]
    rivals += [other for other in others if other.parent in structure_folders(path)]
    notices += (
        *check_belongs(structure_set, series),
        *passed_over(rivals, f"the contours are those of {drawn.path.name}"),
    )
    structures = tuple(fill_structures(structure_set, series, wanted))
    return replace(case, structures=structures, notices=notices)


def _log_unused(files: Sequence[DicomFile], series: Series, drawn: DicomFile | None) -> None:
    """Doses, plans and scouts lie in most exports, so they are worth no notice."""
    used = {drawn, *(plane.file for plane in (*series.planes, *series.copies))}
    for file in files:
        if file not in used:
            _log.debug("%s: passed over (%s)", file.path, file.text("Modality"))


def read_mask_files(case: Path, wanted: Wanted, ct: Grid | None = None) -> tuple[Structure, ...]:
    """The masks in a case's `structures` folder, which must lie on the CT's voxels if given."""
    paths = [path for folder in structure_folders(case) for path in entries(folder)]
    found = [read_mask_file(path, wanted, ct) for path in paths if not is_document(path)]
    if ct and (result := read_result(case)) and result.command == "segment":
        found = [_by_result(each, result) for each in found]
    return tuple(as_reviewed(found))


def _by_result(structure: Structure, result: CaseResult) -> Structure:
    """A mask of ours that has no stamp is still known by the result that lies with it."""
    organ = result.organs.get(structure.name)
    if structure.author is not Author.OTHER or not (structure.mask and organ and organ.volume_cc):
        return structure
    is_same = abs(structure.mask.volume_cc - organ.volume_cc) < _ROUNDING_CC
    return replace(structure, author=Author.ATLASSEG if is_same else Author.EDITED)


def read_mask_file(path: Path, wanted: Wanted, ct: Grid | None = None) -> Structure:
    if (name := image_stem(path)) is None:
        absence = f"{path.name} is not one of {', '.join(SUFFIXES)}"
        return Structure(as_text(path.stem), None, as_text(absence))
    if not wanted(name):
        return Structure(name, None)
    mask = read_mask(path)
    if mask.is_empty:
        return Structure(name, None, "it is empty")
    if ct is None:
        return Structure(name, mask)
    if not _lies_on(mask, ct):
        raise InputError(
            f"{path}: the mask is not on the CT's grid. Resample it, or export both again"
        )
    author = author_by_stamp(read_description(path), mask, ct)
    return Structure(name, mask, author=author or Author.OTHER)


def _lies_on(mask: Mask, ct: Grid) -> bool:
    """Whether each voxel is one of the CT's, in whatever order the axes are stored."""
    steps = (ct.inverse @ mask.grid.affine)[:3, :3]
    corners = ct.to_index(mask.grid.corners_mm)
    nearest = np.round(corners)
    return bool(
        np.allclose(np.sort(np.abs(steps), axis=0), [[0], [0], [1]], atol=_SAME_VOXEL)
        and np.abs(corners - nearest).max() <= _SAME_VOXEL
        and ((nearest >= 0) & (nearest < ct.shape)).all()
    )


def write_nifti_case(
    folder: Path, ct: Image, masks: Mapping[str, Mask], automatic: Collection[str] = ()
) -> None:
    """The CT, and the masks as `write_masks` writes them."""
    folder.mkdir(parents=True, exist_ok=True)
    write_nifti(ct, folder / "ct.nii.gz")
    write_masks(folder, ct.grid, masks, automatic)


def write_masks(
    folder: Path, grid: Grid, masks: Mapping[str, Mask], automatic: Collection[str] = ()
) -> None:
    """Each on the whole grid, stamped if it is `automatic`. Names must be safe as file names."""
    for name, mask in masks.items():
        (folder / "structures").mkdir(exist_ok=True)
        path = folder / "structures" / f"{name}.nii.gz"
        write_nifti(resample_mask(mask, grid), path, stamp(mask, grid) if name in automatic else "")


def check_choices(choices: Choices, sources: Sequence[Source]) -> None:
    """A choice that names nothing is a slip, and would quietly give another scan's result."""
    series, structure_sets = set(choices.series), set(choices.structure_sets)
    for source in sources:
        if not (series or structure_sets):
            return
        with suppress(InputError):
            files = read_headers(source.path) if source.path.is_dir() else []
            sets = [file for file in files if file.is_structure_set]
            structure_sets -= {c for c in structure_sets for f in sets if names_structure_set(c, f)}
            series -= {
                c for planes in group_planes(files) for c in series if names_series(c, planes)
            }
    for option, unmatched in ("--series", series), ("--structure-set", structure_sets):
        if unmatched:
            raise InputError(
                f"{option} {min(unmatched)!r} matches nothing. Leave it out to see the choices"
            )
