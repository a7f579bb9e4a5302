"""Images and masks as SimpleITK's and nibabel's objects, held to the rules for files."""

from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np

from atlasseg.formats.images.files import checked_voxels, not_a_mask, region_of
from atlasseg.formats.images.header import NO_ORIENTATION, checked_grid, not_one_volume, three_axes
from atlasseg.formats.images.itk import itk_affine
from atlasseg.formats.images.nifti import nifti_grid, nifti_image
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image, Mask, Volume
from atlasseg.runtime.errors import InputError, check_type, reading

if TYPE_CHECKING:
    import SimpleITK

FROM_SITK, FROM_NIBABEL = "the SimpleITK image", "the nibabel image"


def to_sitk(volume: Volume) -> "SimpleITK.Image":
    """A copy."""
    return sitk_image(volume.grid, _numbers(volume))


def to_nibabel(volume: Volume) -> nib.Nifti1Image:
    """A copy."""
    return nifti_image(volume.grid, _numbers(volume))


def image_from_sitk(image: "SimpleITK.Image") -> Image:
    """A copy of one 3-D volume."""
    import SimpleITK

    check_type("the image", image, SimpleITK.Image)
    grid = sitk_grid(image)
    if (components := image.GetNumberOfComponentsPerPixel()) > 1:
        raise not_one_volume((*grid.shape, components), FROM_SITK)
    voxels = SimpleITK.GetArrayFromImage(image).reshape(grid.shape[::-1]).T
    return Image(grid, checked_voxels(voxels, FROM_SITK))


def image_from_nibabel(image: nib.Nifti1Image) -> Image:
    """A copy of one 3-D volume."""
    check_type("the image", image, nib.Nifti1Image)
    grid = nibabel_grid(image, three_axes(image.shape, FROM_NIBABEL))
    with reading(FROM_NIBABEL):
        voxels = np.asanyarray(image.dataobj).reshape(grid.shape)
    return Image(grid, checked_voxels(np.array(voxels), FROM_NIBABEL))


def mask_from_sitk(image: "SimpleITK.Image") -> Mask:
    """On the image's whole grid."""
    return _mask(image_from_sitk(image), FROM_SITK)


def mask_from_nibabel(image: nib.Nifti1Image) -> Mask:
    """On the image's whole grid."""
    return _mask(image_from_nibabel(image), FROM_NIBABEL)


def sitk_image(grid: Grid, voxels: Array) -> "SimpleITK.Image":
    """A fourth axis of `voxels` holds each one's vector."""
    import SimpleITK

    image = SimpleITK.GetImageFromArray(voxels.swapaxes(0, 2), isVector=voxels.ndim == 4)
    origin, spacing, direction = sitk_geometry(grid)
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


def sitk_geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    """The origin, spacing and direction."""
    direction = grid.affine[:3, :3] / grid.spacing_mm
    return grid.affine[:3, 3].tolist(), grid.spacing_mm.tolist(), direction.ravel().tolist()


def sitk_grid(image: "SimpleITK.Image") -> Grid:
    """Refused if it came from a NIfTI file with no orientation, for which ITK makes one up."""
    shape = three_axes(image.GetSize(), FROM_SITK)
    codes = "qform_code", "sform_code"
    if all(image.HasMetaDataKey(code) and image.GetMetaData(code) == "0" for code in codes):
        raise InputError(f"{FROM_SITK}: its file {NO_ORIENTATION}")
    with reading(FROM_SITK):
        return checked_grid(shape, itk_affine(image), FROM_SITK)


def nibabel_grid(image: nib.Nifti1Image, shape: tuple[int, ...]) -> Grid:
    """The grid that the image would have if it were saved and read."""
    with reading(FROM_NIBABEL):
        # An affine that was changed in place reaches the header only in a new image.
        saved = type(image)(image.dataobj, image.affine, image.header)
        return nifti_grid(saved, shape, FROM_NIBABEL)


def _numbers(volume: Volume) -> Array:
    """A copy of the voxels, in a type and byte order that both libraries take."""
    dtype = volume.voxels.dtype
    return volume.voxels.astype(np.uint8 if dtype == np.bool_ else dtype.newbyteorder("="))


def _mask(image: Image, source: str) -> Mask:
    if (mask := region_of(image)) is None:
        raise not_a_mask(image, source, "Threshold it, or pick one label")
    return mask
