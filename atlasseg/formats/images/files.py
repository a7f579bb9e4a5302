"""NIfTI, NRRD and MetaImage files. One that does not say which way is left is refused."""

from pathlib import Path

import numpy as np

from atlasseg.formats.images.header import Header, not_one_volume
from atlasseg.formats.images.itk import META_SUFFIXES, NRRD_SUFFIXES, itk_header
from atlasseg.formats.images.nifti import nifti_header
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.grid import bounding_window
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.paths import check_is_file
from atlasseg.runtime.text import as_text

SUFFIXES = (".nii.gz", ".nii", *NRRD_SUFFIXES, *META_SUFFIXES)
# How far a resampler or a scale factor may leave a label from its value.
WHOLE_NUMBER = 2e-3
_MASK_REMEDY = "Threshold it, or give a label map a name that is no organ's"


def image_stem(path: Path) -> str | None:
    """The name without its suffix, or None if this is not an image file."""
    name = path.name.lower()
    suffix = next((s for s in (".seg.nrrd", *SUFFIXES) if name.endswith(s)), None)
    return as_text(path.name[: -len(suffix)]) if suffix else None


def read_image_header(path: Path) -> Header:
    """Without reading a voxel."""
    with reading(path):
        check_is_file(path)
        is_itk = path.suffix.lower() in (*NRRD_SUFFIXES, *META_SUFFIXES)
        return itk_header(path) if is_itk else nifti_header(path)


def read_layers(header: Header, path: Path) -> list[Image]:
    """One image, unless the file is a label map with layers."""
    with reading(path):
        voxels = checked_voxels(header.read(), path)
    return [Image(header.grid, voxels[..., layer]) for layer in range(header.layers)]


def checked_voxels(voxels: Array, source: object) -> Array:
    """Refused unless they are plain, finite numbers."""
    if voxels.dtype.kind not in "biuf":
        raise InputError(f"{source}: voxels must be plain numbers, got {voxels.dtype}")
    if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
        raise InputError(f"{source}: holds NaN or infinite values. Replace them or export it again")
    return voxels


def read_image(path: Path) -> Image:
    """One 3-D volume."""
    header = read_image_header(path)
    if header.layers > 1:
        raise not_one_volume((*header.grid.shape, header.layers), path)
    return read_layers(header, path)[0]


def read_mask(path: Path) -> Mask:
    """The smallest window that holds the mask."""
    if (mask := as_mask(image := occupied(read_image(path)))) is None:
        raise not_a_mask(image, path)
    return mask


def occupied(image: Image) -> Image:
    """The window round all that is not zero."""
    return image.cropped(bounding_window(image.voxels != 0))


def as_mask(image: Image) -> Mask | None:
    """As `region_of`, trimmed."""
    mask = region_of(image)
    return mask.trimmed() if mask else None


def region_of(image: Image) -> Mask | None:
    """The mask, if the image holds zero and one value above it, but for rounding."""
    top = float(image.voxels.max())
    inside = image.voxels > top / 2
    if np.abs(image.voxels - np.where(inside, np.float32(top), 0)).max() > WHOLE_NUMBER * top:
        return None
    return Mask(image.grid, inside)


def not_a_mask(image: Image, source: object, remedy: str = _MASK_REMEDY) -> InputError:
    """The refusal of a file that should be one organ's."""
    values = image.voxels[image.voxels != 0]
    return InputError(
        f"{source}: a mask must hold zero and one value above it, got {values.min():g} to "
        f"{values.max():g}. {remedy}"
    )
