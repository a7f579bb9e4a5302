"""A patient's CT and contours in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from atlasseg.anatomy.naming import name_structures, organ_masks
from atlasseg.formats import cases as on_disk
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import Source, find_case
from atlasseg.formats.text.site import Site, read_site
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask, with_unions
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.paths import AnyPath


@dataclass(frozen=True, eq=False)
class SeriesImage(Image):
    """A CT that knows the true planes of its DICOM series, which may have gaps."""

    stack: Stack | None = None


@dataclass(frozen=True, eq=False)
class Case:
    """One patient's CT, with any contours. Read one with `read_case`, or make one from images.

    Attributes:
        ct: The scan, in Hounsfield units.
        structures: The masks by name. In a case that was read, each is on the CT's grid. An
            organ is under its standard name and any other structure under its own.
        name: The name of its folder or file.
        notices: What was unusual about its files, and each doubt about a structure's name.
    """

    ct: Image
    structures: Mapping[str, Mask] = field(default_factory=dict)
    name: str = ""
    notices: tuple[str, ...] = ()
    read_from: on_disk.Case | None = field(default=None, repr=False)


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
    source = find_case(Path(path))
    choices = Choices((series,) if series else (), (structure_set,) if structure_set else ())
    check_choices(choices, [source])
    return case_at(source, site_from(site), choices, with_structures=with_structures)


def site_from(path: AnyPath | None) -> Site:
    """With no file, the standard names."""
    return read_site(None if path is None else Path(path))


def case_at(
    source: Source,
    site: Site,
    choices: Choices,
    *,
    with_structures: bool = True,
    as_atlas: bool = False,
) -> Case:
    """The case with every structure, whether or not it is an organ."""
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
    notices = (
        *read.notices,
        *(str(each) for each in namings if each.doubtful),
        *(f"{each.name!r}: {notice}" for each in read.structures for notice in each.notices),
    )
    return Case(
        SeriesImage(read.ct.grid, read.ct.voxels, read.stack) if read.stack else read.ct,
        OnGrid(read.ct.grid, own | organs, [*dict.fromkeys([*organs, *others])]),
        source.name,
        notices,
        read,
    )


def without_stack(ct: Image) -> tuple[Image, Stack | None]:
    """The plain image, and the planes of its series if it has one."""
    return Image(ct.grid, ct.voxels), ct.stack if isinstance(ct, SeriesImage) else None


class OnGrid(Mapping[str, Mask]):
    """Keeps masks cropped, and puts each on the whole grid when it is asked for."""

    def __init__(self, grid: Grid, masks: Mapping[str, Mask], listed: Sequence[str]) -> None:
        self._grid, self._masks, self._listed = grid, masks, listed

    def __getitem__(self, name: str) -> Mask:
        if name not in self:
            raise KeyError(f"no structure is named {name!r}; the case has {self._listed}")
        return resample_mask(self._masks[name], self._grid)

    def __contains__(self, name: object) -> bool:
        return name in self._masks

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)

    def __repr__(self) -> str:
        return f"<structures {', '.join(self._listed)}>"
