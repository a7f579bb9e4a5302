"""A patient's CT and contours in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from atlasseg.anatomy.naming import Naming, name_structures, organ_masks
from atlasseg.formats import cases as on_disk
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import Source, find_case
from atlasseg.formats.text.site import read_site
from atlasseg.imaging.arrays import read_only
from atlasseg.imaging.cases import Author, Structure, notices_of
from atlasseg.imaging.grid import Grid, Window
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask, with_unions
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError, check_type
from atlasseg.runtime.paths import AnyPath


@dataclass(frozen=True, eq=False)
class SeriesImage(Image):
    """A CT that knows the true planes of its DICOM series, which may have gaps."""

    stack: Stack | None = None

    def cropped(self, window: Window) -> Self:
        """A copy of the window, of the same series."""
        return replace(super().cropped(window), stack=self.stack)

    def reoriented(self) -> Self:
        """With the axes in the world's order, of the same series."""
        return replace(super().reoriented(), stack=self.stack)


@dataclass(frozen=True, eq=False)
class AutomaticMask(Mask):
    """One of atlasseg's own contours that nobody has reviewed, which no atlas may lend."""


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One patient's CT, with any contours. Read one with `read_case`, or make one from images.

    Attributes:
        ct: The scan, in Hounsfield units.
        structures: The masks by name. In a case that was read, each is on the CT's grid, and
            read-only. An organ is under its standard name, and any other structure under its own.
        name: The name of its folder or file.
        notices: What was unusual about its files, and each doubt about a structure's name.
    """

    ct: Image
    structures: Mapping[str, Mask] = field(default_factory=dict)
    name: str = ""
    notices: tuple[str, ...] = ()
    read_from: on_disk.Case | None = None

    def __repr__(self) -> str:
        size = " × ".join(map(str, self.ct.grid.shape))
        return f"<Case {self.name!r}: a CT of {size} voxels, with {list(self.structures)}>"


def read_case(
    path: AnyPath,
    *,
    site: AnyPath | None = None,
    series: str | None = None,
    structure_set: str | None = None,
    with_structures: bool = True,
) -> Case:
    """Read one case, in any form that the commands read.

    Args:
        path: The case's folder, image file or archive.
        site: A site file, with your own names for organs.
        series: Which CT to read, where there are several: its UID, number or description.
        structure_set: Which structure set to read, where there are several.
        with_structures: With False, only the CT is read.

    Raises:
        InputError: The case cannot be read, or it is unclear which CT or contours are meant.
    """
    source = find_case(full_path(path))
    choices = Choices((series,) if series else (), (structure_set,) if structure_set else ())
    check_choices(choices, [source])
    return case_at(
        source, full_path(site) if site else None, choices, with_structures=with_structures
    )


def full_path(path: AnyPath) -> Path:
    """One that still holds after a notebook has changed its folder."""
    return Path(path).expanduser().absolute()


def case_at(
    source: Source,
    site_file: Path | None,
    choices: Choices,
    *,
    with_structures: bool = True,
    as_atlas: bool = False,
) -> Case:
    """The case with every structure, whether or not it is an organ."""
    site = read_site(site_file)
    read = on_disk.read_case(
        source, choices, bool if with_structures else None, site, as_atlas=as_atlas
    )
    namings = name_structures(read.structures, site.dictionary)
    organs = organ_masks(namings, read.structures)
    organs = with_unions(organs, {organ.name: organ.parts for organ in site.dictionary})
    names = [each.name for each in read.structures]
    # Of two structures with one name, neither can be told to be the one that is meant.
    own = {s.name: s.mask for s in read.structures if s.mask and names.count(s.name) == 1}
    others = [each.name for each in namings if not each.organ and each.name in own]
    automatic = _automatic(read.structures, namings)
    masks = {
        name: AutomaticMask(mask.grid, mask.voxels) if name in automatic else mask
        for name, mask in (own | organs).items()
    }
    notices = (
        *read.notices,
        *(str(each) for each in namings if each.doubtful),
        *notices_of(read.structures),
    )
    return Case(
        SeriesImage(read.ct.grid, read.ct.voxels, read.stack) if read.stack else read.ct,
        OnGrid(
            read.ct.grid, masks, [*dict.fromkeys([*organs, *others])], read.structures, site_file
        ),
        source.name,
        notices,
        read,
    )


def _automatic(structures: Sequence[Structure], namings: Sequence[Naming]) -> set[str | None]:
    """The own names and the organs of those that are atlasseg's, and unreviewed."""
    pairs = zip(structures, namings, strict=True)
    ours = [naming for each, naming in pairs if each.author is Author.ATLASSEG]
    # In a merged set, the organ of that name may be the physician's.
    organs = {naming.organ for naming in namings}
    return {n.organ for n in ours} | {n.name for n in ours if n.name not in organs}


def on_grid(mask: Mask, grid: Grid) -> Mask:
    """On the whole grid, and read-only: an edit to this copy would be lost."""
    return type(mask)(grid, read_only(resample_mask(mask, grid).voxels))


def without_stack(ct: Image) -> tuple[Image, Stack | None]:
    """The plain image, and the planes of its series if it has one."""
    return Image(ct.grid, ct.voxels), ct.stack if isinstance(ct, SeriesImage) else None


@dataclass(frozen=True, eq=False, repr=False)
class OnGrid(Mapping[str, Mask]):
    """Keeps masks cropped, and puts each on the whole grid when it is asked for.

    `listed` are the names that are shown. `as_read` has all that the files say of each structure.
    """

    grid: Grid
    masks: Mapping[str, Mask]
    listed: Sequence[str]
    as_read: Sequence[Structure]
    site_file: Path | None

    def __getitem__(self, name: str) -> Mask:
        if name not in self:
            raise KeyError(f"no structure is named {name!r}; the case has {self.listed}")
        return on_grid(self.masks[name], self.grid)

    def __contains__(self, name: object) -> bool:
        return name in self.masks

    def __iter__(self) -> Iterator[str]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)

    def __repr__(self) -> str:
        return f"<structures {', '.join(self.listed)}>"


def as_structures(masks: Mapping[str, Mask], ct: Grid, whose: str) -> Sequence[Structure]:
    """A caller's masks. Raises `InputError` unless they are on the CT's grid."""
    # Only the files say which structure is a target volume, and what else is wrong with one.
    if isinstance(masks, OnGrid):
        structures, grids = masks.as_read, [masks.grid]
    else:
        structures = [_structure(name, mask, whose) for name, mask in masks.items()]
        grids = [mask.grid for mask in masks.values()]
    if not all(grid.lies_on(ct) or ct.lies_on(grid) for grid in grids):
        raise InputError(f"{whose}: a mask is not on the CT's grid. Resample it")
    return structures


def _structure(name: str, mask: Mask, whose: str) -> Structure:
    check_type(f"{name!r} of {whose}", mask, Mask)
    if mask.is_empty:
        return Structure(name, None, "it is empty")
    author = Author.ATLASSEG if isinstance(mask, AutomaticMask) else Author.OTHER
    return Structure(name, Mask(mask.grid, mask.voxels).trimmed(), author=author)
