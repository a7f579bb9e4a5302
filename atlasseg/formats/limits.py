"""What a scan may claim of its size, tested before any voxel is read, and what it must hold."""

import math
from collections.abc import Sequence

import numpy as np

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.errors import InputError

MAX_AXIS_VOXELS = 4096
MAX_VOXELS = 512 * 512 * 2048
VOXEL_MM = (0.05, 100.0)
MAX_EXTENT_MM = 3000.0
MAX_CONTOURING_VOXEL_MM = 15.0
MIN_CONTOURING_EXTENT_MM = 30.0


def check_shape(shape: Sequence[int], source: object) -> None:
    """Raise `InputError` on an empty array, or one larger than any scan."""
    if min(shape) < 1 or max(shape) > MAX_AXIS_VOXELS or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{source}: the header claims {' × '.join(map(str, shape))} voxels; the limits are "
            f"{MAX_AXIS_VOXELS} on an axis and {MAX_VOXELS:,} in all. Crop it or export it again"
        )


def check_grid(grid: Grid, source: object) -> None:
    """Raise `InputError` on a shape, a voxel size or an extent that no scan has."""
    check_shape(grid.shape, source)
    sides_mm, (least_mm, most_mm) = grid.spacing_mm, VOXEL_MM
    too_long = (sides_mm * grid.shape).max() > MAX_EXTENT_MM
    if sides_mm.min() < least_mm or sides_mm.max() > most_mm or too_long:
        raise InputError(
            f"{source}: the header claims voxels of {' × '.join(f'{s:.3g}' for s in sides_mm)} mm; "
            f"the limits are {least_mm:g} to {most_mm:g} mm a voxel and {MAX_EXTENT_MM:g} mm a "
            "scan. Correct its spacing or units"
        )


def why_not_hounsfield(ct: Image) -> str:
    """Empty if the image has both air and soft tissue."""
    hu = ct.voxels[::3, ::3, ::3]
    if np.mean(hu <= -800) >= 0.002 and np.mean(np.abs(hu) <= 200) >= 0.002:
        return ""
    return (
        f"values run from {hu.min():g} to {hu.max():g}, which is not a patient in Hounsfield "
        "units (air −1000, water 0). Export the CT with no offset, window or scaling"
    )


def check_contourable(ct: Image, stack: Stack | None, source: object) -> None:
    """Contouring needs Hounsfield units, and slices close enough to show an organ."""
    if fault := why_not_hounsfield(ct):
        raise InputError(f"{source}: {fault}")
    widest_gap_mm = max([*ct.grid.spacing_mm, *(stack.gaps_mm if stack else ())])
    if widest_gap_mm > MAX_CONTOURING_VOXEL_MM:
        raise InputError(
            f"{source}: slices are up to {widest_gap_mm:.3g} mm apart, and contouring needs "
            f"{MAX_CONTOURING_VOXEL_MM:g} mm or less. Export the whole series"
        )
    if (extent_mm := (ct.grid.spacing_mm * ct.grid.shape).min()) < MIN_CONTOURING_EXTENT_MM:
        raise InputError(
            f"{source}: covers only {extent_mm:.3g} mm, and contouring needs "
            f"{MIN_CONTOURING_EXTENT_MM:g} mm or more. Export the whole series"
        )
    tissue = np.count_nonzero(ct.reoriented().voxels[::3, ::3] > -400, axis=(0, 1))
    body = np.flatnonzero(tissue > tissue.max() / 10)
    if body.size and (blank := int((tissue[body[0] : body[-1]] == 0).sum())):
        raise InputError(f"{source}: {blank} slices within the patient are blank. Export it again")
