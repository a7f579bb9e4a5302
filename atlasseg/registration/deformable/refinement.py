"""A second registration round one organ, on a grey scale made for soft tissue."""

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.contrast import soft_windowed
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.transforms import Spline, lattice_over
from atlasseg.imaging.volumes import Image
from atlasseg.registration.deformable.free_form import descend
from atlasseg.registration.prepare import at_level
from atlasseg.registration.settings import SplineLevel

_ATLAS_MARGIN_MM = 15.0


def refine(
    target: Image, atlas: Image, start: Spline, box: Grid, level: SplineLevel, scan_mm: Floats
) -> Spline:
    """The images are working images in HU. The result holds within `box` alone."""
    voxel_mm = level.voxel.mm(scan_mm)
    fixed = at_level(_soft(target, box.corners_mm, 0.0), voxel_mm)
    landed = start.indices_on(fixed.grid.coarsened(_ATLAS_MARGIN_MM), atlas.grid).reshape(3, -1)
    moving = at_level(_soft(atlas, atlas.grid.to_world(landed.T), _ATLAS_MARGIN_MM), voxel_mm)
    lattice = lattice_over(box, level.node_spacing.mm(scan_mm))
    return descend(fixed, moving, start.near(box).on_lattice(lattice), level, voxel_mm)


def _soft(hu: Image, points_mm: Floats, margin_mm: float) -> Image:
    return soft_windowed(hu.cropped(hu.grid.window_round(points_mm, margin_mm)))
