"""Reduces a CT to what registration looks at: the patient near the midline, without the couch."""

import numpy as np
from scipy import ndimage

from atlasseg.anatomy.body import find_body, scanned_part
from atlasseg.anatomy.field_of_view import cut_surface_mm
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.contrast import AIR, windowed
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import AIR_HU, Image, Mask

# Shoulders and arms lie beyond. Their pose says nothing of the organs, yet they outweigh the head.
_HALF_WIDTH_MM = 105.0
_AIR_MARGIN_MM = 15.0
_DENSEST_HU = 3071
# Enamel reaches 2700 HU, and some scanners stop at 2976.
_METAL_HU = 2900


def prepare(ct: Image, voxel_mm: float, stack: Stack | None = None) -> WorkingScan:
    """The working image of a CT, with voxels no finer than `voxel_mm`."""
    cut_mm = cut_surface_mm((stack.as_scanned(ct) if stack else ct).reoriented())
    ct = scanned_part(ct)
    body = find_body(ct)
    hu = ct.cropped(ct.grid.window_round(_central_part(body).grid.corners_mm, _AIR_MARGIN_MM))
    grid = hu.grid.coarsened(voxel_mm)
    # A voxel's rim keeps the skin, and the blur beside it, as it was scanned.
    rimmed = body.softened(rim=2)
    kept = rescale(Image(rimmed.grid, ndimage.maximum_filter(rimmed.voxels, 3)), grid)
    working = AIR + (rescale(windowed(hu), grid).voxels - AIR) * kept.voxels
    clamped = rescale(Image(hu.grid, np.clip(hu.voxels, AIR_HU, _DENSEST_HU)), grid)
    return WorkingScan(
        ct.grid,
        body,
        Image(grid, working),
        Image(grid, clamped.voxels.astype(np.int16)),
        _metal_mm(hu, grid),
        cut_mm,
        stack,
    )


def _metal_mm(ct: Image, grid: Grid) -> Floats:
    """The centres of the voxels of `grid` that hold metal."""
    indices = grid.to_index(Mask(ct.grid, ct.voxels >= _METAL_HU).points_mm())
    return grid.to_world(np.unique(np.round(indices), axis=0))


def at_level(working: Image, voxel_mm: Floats | float) -> Image:
    """One level of a working image's pyramid."""
    return rescale(working, working.grid.coarsened(voxel_mm))


def _central_part(body: Mask) -> Mask:
    """The body within reach of each slice's middle, which follows a patient who lies askew."""
    area = body.voxels.sum(axis=1)
    across_mm = np.arange(len(area))[:, None] * body.grid.spacing_mm[0]
    middle_mm = (area * across_mm).sum(axis=0) / np.maximum(area.sum(axis=0), 1)
    near = np.abs(across_mm - middle_mm) <= _HALF_WIDTH_MM - _AIR_MARGIN_MM
    return Mask(body.grid, body.voxels & near[:, None]).trimmed()
