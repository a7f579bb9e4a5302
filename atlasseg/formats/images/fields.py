"""ITK's displacement fields: at each voxel of the fixed image, a vector in LPS millimetres."""

from pathlib import Path
from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np

from atlasseg.formats.images.header import three_axes
from atlasseg.formats.images.nifti import nifti_image, save_nifti
from atlasseg.formats.images.objects import (
    FROM_NIBABEL,
    FROM_SITK,
    nibabel_grid,
    sitk_geometry,
    sitk_grid,
    sitk_image,
)
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.runtime.errors import InputError, check_type, reading

if TYPE_CHECKING:
    import SimpleITK

_STEPS_A_MM = 128


def field_to_sitk(grid: Grid, field_mm: Floats) -> "SimpleITK.DisplacementFieldTransform":
    """`field_mm` has shape (*grid.shape, 3)."""
    import SimpleITK

    vectors = SimpleITK.Cast(sitk_image(grid, field_mm), SimpleITK.sitkVectorFloat64)
    return SimpleITK.DisplacementFieldTransform(vectors)


def field_from_sitk(
    source: "SimpleITK.Transform | SimpleITK.Image", grid: Grid | None
) -> tuple[Grid, Floats]:
    """A field's own grid and vectors, or those of any transform on `grid`."""
    import SimpleITK

    check_type("the transform", source, SimpleITK.Transform, SimpleITK.Image)
    if isinstance(source, SimpleITK.Transform):
        source = _as_field(source, grid)
    elif grid is not None:
        raise InputError("a displacement field has a grid of its own, so give no other")
    if (components := source.GetNumberOfComponentsPerPixel()) != 3:
        raise InputError(f"{FROM_SITK}: a field must have 3 values a voxel, got {components}")
    return sitk_grid(source), SimpleITK.GetArrayFromImage(source).swapaxes(0, 2)


def field_to_nibabel(grid: Grid, field_mm: Floats) -> nib.Nifti1Image:
    """`field_mm` has shape (*grid.shape, 3)."""
    image = nifti_image(grid, field_mm[:, :, :, None])
    image.header.set_intent("vector")
    return image


def write_field(path: Path, grid: Grid, field_mm: Floats) -> None:
    """As a .nii.gz. Digits that mean nothing are dropped, which halves its size."""
    save_nifti(field_to_nibabel(grid, np.round(field_mm * _STEPS_A_MM) / _STEPS_A_MM), path)


def field_from_nibabel(image: nib.Nifti1Image) -> tuple[Grid, Floats]:
    """Other programs' fields have other axes or hold positions, so only ITK's layout is taken."""
    check_type("the field", image, nib.Nifti1Image)
    intent, _, name = image.header.get_intent()
    # NiftyReg uses the same layout for RAS vectors and for positions, and gives them a name.
    if image.shape[3:] != (1, 3) or intent != "vector" or name.startswith("NREG"):
        raise InputError(
            f"{FROM_NIBABEL}: an ITK displacement field has shape (x, y, z, 1, 3) and the intent "
            f"'vector', got {image.shape} and {name or intent!r}. Convert it to ITK's form"
        )
    if (unit := image.header.get_xyzt_units()[0]) not in ("mm", "unknown"):
        raise InputError(f"{FROM_NIBABEL}: a field's unit must be mm, got {unit}")
    grid = nibabel_grid(image, three_axes(image.shape[:3], FROM_NIBABEL))
    with reading(FROM_NIBABEL):
        return grid, np.asanyarray(image.dataobj)[:, :, :, 0]


def _as_field(transform: "SimpleITK.Transform", grid: Grid | None) -> "SimpleITK.Image":
    import SimpleITK

    if transform.GetDimension() != 3:
        raise InputError(f"the transform must be 3-D, got {transform.GetDimension()}-D")
    field: SimpleITK.Image
    if grid is not None:
        check_type("grid", grid, Grid)
        field = SimpleITK.TransformToDisplacementField(
            transform, SimpleITK.sitkVectorFloat32, grid.shape, *sitk_geometry(grid)
        )
    elif transform.GetTransformEnum() == SimpleITK.sitkDisplacementField:
        field = transform.Downcast().GetDisplacementField()
    else:
        raise InputError(
            f"this {transform.GetName()} has no grid of its own. Give the fixed image's as `grid`"
        )
    return field
