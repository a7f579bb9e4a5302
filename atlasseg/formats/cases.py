"""Reads a case in any form, and writes one as NIfTI."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from atlasseg.formats.authorship import stamp
from atlasseg.formats.dicom.choice import Choices, choose_series
from atlasseg.formats.dicom.contours.rtstruct import (
    StructureSet,
    check_belongs,
    fill_structures,
    read_structure_set,
)
from atlasseg.formats.dicom.contours.segmentation import read_segmentation
from atlasseg.formats.dicom.ct.series import Series, read_ct
from atlasseg.formats.images.files import read_image
from atlasseg.formats.images.kinds import Kind, kind_of
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.formats.layout.archives import Unpacked, is_archive
from atlasseg.formats.layout.parts import Listing, Parts, find_parts, listed
from atlasseg.formats.layout.words import is_structures, stem_of
from atlasseg.formats.limits import check_contourable
from atlasseg.formats.mask_files import Wanted, read_mask_files
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import Author, Structure
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.text import as_text


@dataclass(frozen=True, eq=False)
class Case:
    """A CT with its contours. `unpacked` keeps the series' files, if they came in an archive.

    `structure_set` is the RTSTRUCT that the structures were read from, if they were.
    """

    source: Source
    ct: Image
    series: Series | None = None
    structures: tuple[Structure, ...] = ()
    notices: tuple[str, ...] = ()
    unpacked: Unpacked | None = None
    structure_set: StructureSet | None = None

    @property
    def patient_id(self) -> str:
        """Empty unless the CT is DICOM."""
        return self.series.file.text("PatientID") if self.series else ""

    @property
    def stack(self) -> Stack | None:
        """The true planes of a DICOM series."""
        return self.series.stack if self.series else None

    @property
    def planes(self) -> Stack:
        """The true planes of a DICOM series, or else the image's slices."""
        return self.stack or Stack.of_grid(self.ct.grid)

    def check_contourable(self) -> None:
        """Raises `InputError` unless the CT is in HU, long enough and without wide gaps."""
        check_contourable(self.ct, self.stack, self.source.path)


@dataclass(frozen=True, eq=False)
class Contours:
    """A case's structures, and what was unusual about their files.

    If they are the ROIs of `structure_set`, they were filled on the planes of `stack`.
    """

    structures: tuple[Structure, ...]
    notices: tuple[str, ...] = ()
    structure_set: StructureSet | None = None
    stack: Stack | None = None


def read_case(
    source: Source,
    choices: Choices,
    wanted: Wanted | None = None,
    site: Site | None = None,
    *,
    as_atlas: bool = False,
) -> Case:
    """The CT and the structures whose names are `wanted`. With None, no contour is read.

    For an atlas, a clinician's structure set is taken before one of ours, and chooses its series.
    """
    with listed(source) as listing:
        parts = find_parts(listing, choices, with_contours=wanted is not None, as_atlas=as_atlas)
        if parts.series is None and parts.image is None:
            parts = find_parts(listing, _last_resort(listing), with_contours=wanted is not None)
        ct = read_ct(parts.series) if parts.series else read_image(parts.image or source.path)
        found = read_contours(parts, wanted, site or Site(), ct.grid) if wanted else Contours(())
        if as_atlas and wanted:
            parts, found = _unless_only_ours(parts, found, choices, wanted, site or Site(), ct.grid)
    notices = (*(parts.series.notices() if parts.series else ()), *parts.notices, *found.notices)
    return Case(
        source, ct, parts.series, found.structures, notices, listing.unpacked, found.structure_set
    )


def _unless_only_ours(
    parts: Parts, found: Contours, choices: Choices, wanted: Wanted, site: Site, ct: Grid
) -> tuple[Parts, Contours]:
    """A case's other contours, if it has any and the first choice turns out to be our own."""
    if {each.author for each in found.structures if each.mask} != {Author.ATLASSEG}:
        return parts, found
    ours, listing = {parts.structure_set, *parts.segmentations, *parts.masks}, parts.listing
    rest = replace(
        listing,
        dicom=[file for file in listing.dicom if file not in ours],
        images=[path for path in listing.images if path not in ours],
    )
    with suppress(InputError):
        others = find_parts(rest, choices, with_contours=True, as_atlas=True)
        theirs = read_contours(replace(others, series=parts.series), wanted, site, ct)
        if any(each.mask and each.author is not Author.ATLASSEG for each in theirs.structures):
            notice = "its contours by atlasseg are passed over for its others"
            return others, replace(theirs, notices=(notice, *theirs.notices))
    return parts, found


def _last_resort(listing: Listing) -> Choices:
    """With nothing in Hounsfield units, a lone image stands for the CT, and shows its own fault."""
    images = [each for each in listing.images if not is_structures(each.parent)]
    if len(scans := [each for each in images if kind_of(each) is not Kind.CONTOURS]) == 1:
        return Choices(series=(str(scans[0]),))
    if packed := next(filter(is_archive, listing.others), None):
        raise InputError(f"{packed}: has other files of the case beside it. Unpack it there")
    if listing.dicom:
        choose_series(listing.dicom, Choices(), listing.folder)
    if scans:
        raise InputError(
            f"{listing.folder}: none of {', '.join(each.name for each in scans[:5])} is a readable "
            "CT in Hounsfield units. If one is the CT, choose it with --series and its file name"
        )
    raise InputError(
        f"{listing.folder}: holds no DICOM files and no image that is a CT. "
        "Give a case's folder, a folder of cases, or an image file"
    )


def read_contours(parts: Parts, wanted: Wanted, site: Site, ct: Grid | None) -> Contours:
    """Masks must lie on the CT's voxels if those are known."""
    if parts.structure_set and parts.series:
        structure_set = read_structure_set(parts.structure_set.path)
        notices = check_belongs(structure_set, parts.series)
        structures = fill_structures(structure_set, parts.series, wanted)
        return Contours(tuple(structures), tuple(notices), structure_set, parts.series.stack)
    if parts.structure_set:
        notice = f"passed over, as it needs its DICOM CT: {parts.structure_set.path.name}"
        return Contours((), (as_text(notice),))
    if parts.segmentations:
        found = [read_segmentation(file, parts.series, wanted) for file in parts.segmentations]
        return Contours(
            tuple(structure for structures, _ in found for structure in structures),
            tuple(notice for _, notices in found for notice in notices),
        )
    names = [stem_of(path) for path in (parts.listing.folder.absolute(), parts.image) if path]
    return Contours(tuple(read_mask_files(parts.masks, wanted, site, ct, names)))


def read_own_masks(
    folder: Path, wanted: Wanted = bool, site: Site | None = None
) -> list[Structure]:
    """The masks that `write_masks` left in a folder."""
    return read_mask_files(sorted(folder.glob("structures/*.nii.gz")), wanted, site or Site())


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
        write_nifti(resample_mask(mask, grid), path, stamp(mask) if name in automatic else "")
