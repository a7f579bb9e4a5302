"""Reads a case of either kind, and writes one as NIfTI."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from atlasseg.formats.dicom.choice import (
    Choices,
    choose_series,
    choose_structure_set,
    names_series,
    names_structure_set,
)
from atlasseg.formats.dicom.files import is_document, read_headers, survey
from atlasseg.formats.dicom.rtstruct import check_belongs, fill_structures, read_structure_set
from atlasseg.formats.dicom.series import Series, assemble, group_planes, read_ct
from atlasseg.formats.image_files import SUFFIXES, image_stem, read_image, read_mask, write_nifti
from atlasseg.formats.limits import check_contourable
from atlasseg.formats.sources import Source, ct_files, entries, passed_over, structure_folders
from atlasseg.imaging.cases import Structure
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError

Wanted = Callable[[str], object]
_SAME_VOXEL = 0.02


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

    def check_contourable(self) -> None:
        gaps_mm = self.series.stack.gaps_mm if self.series else np.zeros(0)
        check_contourable(self.ct, max([*self.ct.grid.spacing_mm, *gaps_mm]), self.source.path)


def read_case(
    source: Source, choices: Choices, wanted: Wanted | None = None, *, by_reference: bool = False
) -> Case:
    """The CT and the structures whose names are `wanted`. With None, no contour is even opened.

    With `by_reference`, the series that the structure set names is taken among several.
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
    if found := ct_files(path):
        if len(found) > 1:
            raise InputError(f"{path}: holds both {found[0].name} and {found[1].name}. Keep one")
        ct = read_image(found[0])
        return Case(source, ct, None, read_mask_files(path, wanted, ct.grid) if wanted else ())
    return _read_dicom_case(source, choices, wanted, by_reference)


def _read_dicom_case(
    source: Source, choices: Choices, wanted: Wanted | None, by_reference: bool
) -> Case:
    files, others = survey(source.path)
    if not files:
        raise InputError(
            f"{source.path}: holds no DICOM files and no ct{SUFFIXES[0]}. "
            "Give a case's folder, a folder of cases, or an image file"
        )
    drawn = choose_structure_set(files, choices, source.path) if wanted else None
    series = assemble(choose_series(files, choices, source.path, drawn if by_reference else None))
    strays = [path for path in others if path.parent not in structure_folders(source.path)]
    case = Case(
        source,
        read_ct(series),
        series,
        notices=(*series.notices(), *passed_over(strays, "not DICOM")),
    )
    if wanted is None:
        return case
    if drawn is None:
        return replace(case, structures=read_mask_files(source.path, wanted, case.ct.grid))
    structure_set = read_structure_set(drawn.path)
    notices = (*case.notices, *check_belongs(structure_set, series))
    structures = tuple(fill_structures(structure_set, series, wanted))
    return replace(case, structures=structures, notices=notices)


def read_mask_files(case: Path, wanted: Wanted, ct: Grid | None = None) -> tuple[Structure, ...]:
    """The masks in a case's `structures` folder, which must lie on the CT's voxels if given."""
    paths = [path for folder in structure_folders(case) for path in entries(folder)]
    return tuple(read_mask_file(path, wanted, ct) for path in paths if not is_document(path))


def read_mask_file(path: Path, wanted: Wanted, ct: Grid | None = None) -> Structure:
    if (name := image_stem(path)) is None:
        return Structure(path.stem, None, f"{path.name} is not one of {', '.join(SUFFIXES)}")
    if not wanted(name):
        return Structure(name, None)
    mask = read_mask(path)
    if mask.is_empty:
        return Structure(name, None, "it is empty")
    if ct is not None and not _lies_on(mask, ct):
        raise InputError(
            f"{path}: the mask is not on the CT's grid. Resample it, or export both again"
        )
    return Structure(name, mask)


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


def write_nifti_case(folder: Path, ct: Image, masks: Mapping[str, Mask]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_nifti(ct, folder / "ct.nii.gz")
    write_masks(folder, ct.grid, masks)


def write_masks(folder: Path, grid: Grid, masks: Mapping[str, Mask]) -> None:
    """Each on the whole grid. The names must be safe as file names."""
    for name, mask in masks.items():
        (folder / "structures").mkdir(exist_ok=True)
        write_nifti(resample_mask(mask, grid), folder / "structures" / f"{name}.nii.gz")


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
