"""A library's mean image, and each patient's shape as the deformation of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Floats, along_axes
from atlasseg.imaging.contrast import AIR
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample, sample, warp, within
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import IDENTITY, Spline
from atlasseg.imaging.volumes import Image, Mask

_SHAPE_VOXEL_MM = 6.0
_REGION_MARGIN_VOXELS = 2


@dataclass(frozen=True, eq=False)
class Shape:
    """The non-rigid displacement on the mean image's shape grid; NaN beyond the patient's scan."""

    displacement_mm: Floats


def shape_grid(mean: WorkingScan) -> Grid:
    """The coarse grid over the mean image on which shapes are compared."""
    return mean.windowed.grid.coarsened(_SHAPE_VOXEL_MM)


def mean_image(frame: WorkingScan, images: Sequence[tuple[Image, Spline]]) -> WorkingScan:
    """The mean of working images, each with its deformation from `frame`, in their mean shape."""
    grid = frame.windowed.grid
    total, count = np.zeros((2, *grid.shape), np.float32)
    drift_mm = np.zeros((3, *grid.shape), np.float32)
    for image, deformation in images:
        values, reach = warp(image, grid, deformation)
        total += np.where(reach.voxels, values.voxels - AIR, 0)
        count += reach.voxels
        drift_mm += _displacement_mm(deformation, grid) / len(images)
    mean = Image(grid, AIR + total / np.maximum(count, 1))
    # What all the patients share is the frame's own oddity, and is undone to first order.
    indices = IDENTITY.indices_on(grid, grid) - np.tensordot(grid.inverse[:3, :3], drift_mm, 1)
    return replace(frame, windowed=Image(grid, sample(mean, indices)))


def region_of(mean: WorkingScan, contours: Sequence[tuple[Mask, Spline]]) -> Mask:
    """Round an organ in the mean image, from patients' contours of it."""
    grid = shape_grid(mean)
    vote = np.mean(
        [resample(mask.softened(), grid, each).voxels for mask, each in contours], axis=0
    )
    return Mask(
        grid, ndimage.binary_dilation(vote > vote.max() / 4, iterations=_REGION_MARGIN_VOXELS)
    )


def shape_of(mean: WorkingScan, scan: WorkingScan, deformation: Spline) -> Shape:
    """A patient's shape, from the deformation that takes the mean image to their scan."""
    grid = shape_grid(mean)
    seen = within(scan.grid, deformation.indices_on(grid, scan.grid))
    return Shape(np.where(seen, _displacement_mm(deformation, grid), np.float32(np.nan)))


def _displacement_mm(deformation: Spline, grid: Grid) -> Floats:
    """The spline's part, turned back onto the axes of `grid`'s patient."""
    back = np.linalg.inv(deformation.affine.matrix[:3, :3]).astype(np.float32)
    return along_axes(np.tensordot(back, deformation.offsets_mm, 1), deformation.bases(grid))


def shape_distances(shapes: Sequence[Shape], region: Mask) -> Floats:
    """For each pair, the mean length of their displacements' difference where both are known."""
    vectors = np.array([shape.displacement_mm[:, region.voxels] for shape in shapes])
    distances = np.empty((len(shapes), len(shapes)))
    for row, own in zip(distances, vectors, strict=True):
        lengths = np.linalg.norm(vectors - own, axis=1)
        known = np.isfinite(lengths)
        with np.errstate(invalid="ignore"):
            row[:] = lengths.sum(axis=1, where=known) / known.sum(axis=1)
    # Two scans that share no part of the region are as far apart as any.
    return np.nan_to_num(distances, nan=np.nan_to_num(distances).max())
