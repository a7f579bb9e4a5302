"""Reads a case's image files of contours: a mask for each structure, or label maps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from atlasseg.anatomy.naming import names_target, organ_named
from atlasseg.formats.authorship import as_reviewed, author_by_stamp
from atlasseg.formats.images.files import (
    WHOLE_NUMBER,
    as_mask,
    not_a_mask,
    occupied,
    read_image,
    read_image_header,
    read_layers,
)
from atlasseg.formats.images.header import Header, Label
from atlasseg.formats.images.kinds import Kind, kind_of
from atlasseg.formats.images.label_names import DESCRIPTION, dataset_labels
from atlasseg.formats.layout.prefixes import without_shared_prefix
from atlasseg.formats.layout.words import is_structures, key_of, stem_of
from atlasseg.formats.result_files import read_result
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import NO_VOXELS, Author, Structure
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import union
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.text import as_text

Wanted = Callable[[str], object]
_ROUNDING_CC = 6e-4
_MAX_LABEL = 1 << 16


class _UnnamedError(InputError):
    """A file has several labels, and nothing gives their names."""


def read_mask_files(
    paths: Sequence[Path],
    wanted: Wanted,
    site: Site,
    ct: Grid | None = None,
    case_names: Sequence[str] = (),
) -> list[Structure]:
    """Every structure, with a mask if it is `wanted`. Each must lie on the CT's voxels if given.

    `case_names` are those of the case and its CT, which the files' names may begin with.
    """
    is_organ = partial(organ_named, dictionary=site.dictionary)
    usable = [
        each for each in paths if is_structures(each.parent) or kind_of(each) is Kind.CONTOURS
    ]
    own_words = {word for name in case_names for word in key_of(name)}
    shorten = partial(without_shared_prefix, own_words=own_words, is_organ=is_organ)
    names = dict(zip(usable, shorten([stem_of(each) for each in usable]), strict=True))
    structures: list[Structure] = []
    faults: list[InputError] = []
    for path in paths:
        name = names.get(path) or shorten([stem_of(path)])[0]
        # Only the one file that is the case's label map may take the names from a table.
        is_plain = own_words >= set(key_of(stem_of(path)))
        if is_plain and not is_organ(name) and is_organ(path.parent.name):
            name = as_text(path.parent.name)
        file = _File(path, name, bool(is_organ(name)), ct)
        if path not in names and not file.is_organ:
            faults += _faults(path)
            continue
        try:
            structures += file.structures(wanted, site, is_plain=is_plain, is_lone=len(usable) == 1)
        except _UnnamedError as error:
            faults.append(error)
            structures.append(Structure(name, None, "it is a label map whose labels have no names"))
    if faults and not any(each.mask for each in structures):
        raise faults[0]
    return as_reviewed(_by_result(structures, paths) if ct else structures)


def _faults(path: Path) -> list[InputError]:
    """Why a file cannot be read, in case it was meant to have the contours."""
    try:
        if kind_of(path) is Kind.UNREADABLE:
            read_image(path)
    except InputError as error:
        return [error]
    return []


@dataclass(frozen=True)
class _File:
    path: Path
    name: str
    is_organ: bool
    ct: Grid | None

    def structures(
        self, wanted: Wanted, site: Site, *, is_plain: bool, is_lone: bool
    ) -> list[Structure]:
        """`is_plain` says that its name tells nothing of what it holds, as `label` does."""
        may_be_map = not self.is_organ and not names_target(self.name) and (is_plain or is_lone)
        if not (wanted(self.name) or may_be_map or _may_name_labels(self.path)):
            return [Structure(self.name, None)]
        header = read_image_header(self.path)
        if header.labels and not (self.is_organ and len(header.labels) == 1):
            return self._split(header, header.labels, wanted)
        if not (wanted(self.name) or may_be_map):
            return [Structure(self.name, None)]
        image = occupied(read_layers(header, self.path)[0])
        mask = as_mask(image)
        labels = _from_tables(self.path, site) if may_be_map else []
        # A lone `mask` of ones is as likely a tumour as the table's first organ.
        is_labels = "label" in f"{self.path.parent.name} {self.path.name}".casefold()
        if labels and (mask is None or (is_plain and is_labels)):
            return self._split(header, labels, wanted, [image])
        if mask is None:
            raise not_a_mask(image, self.path) if self.is_organ else _unnamed(image, self.path)
        description = header.description + "".join(each.description for each in header.labels)
        structure = self._structure(self.name, mask if wanted(self.name) else None, description)
        return [replace(structure, colour="".join(each.colour for each in header.labels))]

    def _split(
        self, header: Header, labels: Sequence[Label], wanted: Wanted, layers: Sequence[Image] = ()
    ) -> list[Structure]:
        regions = [_regions(each, self.path) for each in layers or read_layers(header, self.path)]
        labels = [label for label in labels if any(label.values)]
        if any(not 0 <= label.layer < len(regions) for label in labels):
            raise InputError(f"{self.path}: names a layer that it lacks. Export it again")
        named = {(label.layer, value) for label in labels for value in label.values}
        labels += [
            Label(f"label {value}", (value,), layer)
            for layer, found in enumerate(regions)
            for value in found
            if (layer, value) not in named
        ]
        structures = []
        for label in labels:
            # A table lists every label of a data set, and a case need not have them all.
            if masks := list(filter(None, map(regions[label.layer].get, label.values))):
                mask = union(masks) if wanted(label.name) else None
                structure = self._structure(label.name, mask, label.description)
                structures.append(replace(structure, colour=label.colour))
        return structures

    def _structure(self, name: str, mask: Mask | None, description: str) -> Structure:
        if mask and mask.is_empty:
            return Structure(name, None, NO_VOXELS)
        if mask is None or self.ct is None:
            return Structure(name, mask)
        if not mask.grid.lies_on(self.ct):
            raise InputError(
                f"{self.path}: the mask is not on the CT's grid. Resample it, or export both again"
            )
        return Structure(name, mask, author=author_by_stamp(description, mask) or Author.OTHER)


def _may_name_labels(path: Path) -> bool:
    """A file that is not wanted by its name is no fault of the case if it cannot be read."""
    return kind_of(path) is Kind.CONTOURS


def _from_tables(path: Path, site: Site) -> list[Label]:
    return dataset_labels(path) or [Label(name, (value,)) for value, name in site.labels.items()]


def _unnamed(image: Image, path: Path) -> InputError:
    if not _is_whole(image):
        return not_a_mask(image, path)
    values = np.unique(np.rint(image.voxels[image.voxels > 0.5]).astype(int)).tolist()
    return _UnnamedError(
        f"{path}: is a label map with the labels {str(values[:30])[1:-1]}, which have no names. "
        f'Give them in a site file\'s [labels] table, as {values[0]} = "Brainstem", or in a '
        f"{DESCRIPTION}"
    )


def _is_whole(image: Image) -> bool:
    voxels = image.voxels
    is_rounded = voxels.dtype.kind != "f" or np.abs(voxels - np.rint(voxels)).max() <= WHOLE_NUMBER
    return bool(is_rounded and voxels.min() > -0.5 and voxels.max() < _MAX_LABEL)


def _regions(layer: Image, path: Path) -> dict[int, Mask]:
    """Each label's trimmed mask, all found in one pass."""
    if not _is_whole(layer := occupied(layer)):
        raise InputError(
            f"{path}: a label map must hold whole numbers from 0 to {_MAX_LABEL - 1}. Export it "
            "again with nearest-neighbour interpolation"
        )
    values = (np.rint(layer.voxels) if layer.voxels.dtype.kind == "f" else layer.voxels).astype(
        "u2"
    )
    return {
        value: Mask(layer.grid.cropped(window), values[window] == value)
        for value, window in enumerate(ndimage.find_objects(values), start=1)
        if window
    }


def _by_result(structures: list[Structure], paths: Sequence[Path]) -> list[Structure]:
    """A mask of ours that has no stamp is still known by the result that lies with it."""
    result = read_result(paths[0].parent.parent) if paths else None
    if result is None or result.command != "segment":
        return structures
    volumes_cc = {name: organ.volume_cc for name, organ in result.organs.items()}
    return [_by_volume(each, volumes_cc.get(each.name)) for each in structures]


def _by_volume(structure: Structure, our_cc: float | None) -> Structure:
    if structure.author is not Author.OTHER or not (structure.mask and our_cc):
        return structure
    is_same = abs(structure.mask.volume_cc - our_cc) < _ROUNDING_CC
    return replace(structure, author=Author.ATLASSEG if is_same else Author.EDITED)
