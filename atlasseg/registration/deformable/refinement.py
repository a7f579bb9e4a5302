"""A second registration round one organ, on a grey scale that suits it."""

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.contrast import GreyWindow, windowed
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import seen_from
from atlasseg.imaging.transforms import Spline, lattice_over
from atlasseg.imaging.volumes import Image
from atlasseg.registration.deformable.free_form import descend
from atlasseg.registration.prepare import at_level
from atlasseg.registration.settings import SplineLevel


def refine(
    target: Image,
    atlas: Image,
    start: Spline,
    box: Grid,
    level: SplineLevel,
    scan_mm: Floats,
    window: GreyWindow,
) -> Spline:
    """The images are in HU. The result holds within `box` alone."""
    voxel_mm = level.voxel.mm(scan_mm)
    near = target.cropped(target.grid.window_round(box.corners_mm))
    fixed = at_level(windowed(near, window), voxel_mm)
    moving = at_level(windowed(seen_from(fixed.grid, atlas, start), window), voxel_mm)
    lattice = lattice_over(box, level.node_spacing.mm(scan_mm))
    return descend(fixed, moving, start.near(box).on_lattice(lattice), level, voxel_mm)
