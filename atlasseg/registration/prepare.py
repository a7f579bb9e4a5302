"""Reduces a CT to what registration looks at: the patient near the midline, without the couch."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from atlasseg.anatomy.body import find_body, scanned_part
from atlasseg.anatomy.field_of_view import cut_surface_mm
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.contrast import AIR, windowed
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.morphology import grown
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
_SHARP_VOXEL_MM = 1.0
# Coarser pixels than these do not show an optic nerve.
_MAX_SHARP_PIXEL_MM = 2.0


def prepare_each(
    ct: Image, details_mm: Collection[float], stack: Stack | None = None
) -> dict[float, WorkingScan]:
    """The scan at each of these voxel sizes, and with its sharp image."""
    scans = {detail_mm: prepare(ct, detail_mm, stack) for detail_mm in details_mm}
    sharp = _sharp(ct.reoriented(), scans[max(scans)])
    return {detail_mm: replace(scan, sharp=sharp) for detail_mm, scan in scans.items()}


def _sharp(ct: Image, scan: WorkingScan) -> Image | None:
    if ct.grid.spacing_mm[:2].max() > _MAX_SHARP_PIXEL_MM:
        return None
    rim_mm = (scan.hu.grid.spacing_mm - ct.grid.spacing_mm) / 2
    hu = ct.cropped(ct.grid.window_round(scan.hu.grid.corners_mm, rim_mm))
    hu = Image(hu.grid, np.clip(hu.voxels, AIR_HU, _DENSEST_HU))
    if (grid := hu.grid.binned(_SHARP_VOXEL_MM)).shape != hu.grid.shape:
        hu = rescale(hu, grid)
    return Image(grid, hu.voxels.astype(np.int16, order="C"))


def prepare(ct: Image, voxel_mm: float, stack: Stack | None = None) -> WorkingScan:
    """The working image of a CT, with voxels no finer than `voxel_mm`."""
    cut_mm = cut_surface_mm((stack.as_scanned(ct) if stack else ct).reoriented())
    ct = scanned_part(ct)
    body = find_body(ct)
    hu = ct.cropped(ct.grid.window_round(_central_part(body).grid.corners_mm, _AIR_MARGIN_MM))
    grid = hu.grid.coarsened(voxel_mm)
    # A voxel's rim keeps the skin, and the blur beside it, as it was scanned.
    kept = rescale(Image(body.grid.padded(2), grown(np.pad(body.voxels, 2), (1, 1, 1))), grid)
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
    indices = grid.to_index(Mask(ct.grid, ct.voxels >= _METAL_HU).trimmed().points_mm())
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
