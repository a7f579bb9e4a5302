"""Spheres and boxes, whose margins are known exactly, and grids to draw them on."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.margins.growing import with_margin
from atlasseg.imaging.margins.margin import Margin
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask


def grid_of(spacing_mm, degrees=(0, 0, 0), side_mm=70, shift=(0, 0, 0)):
    """About the origin, which is `shift` voxels from a corner between voxels."""
    shape = 2 * np.ceil(side_mm / np.abs(spacing_mm) / 2).astype(int)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing_mm
    return Grid(tuple(shape), affine @ translation(np.add(shift, (1 - shape) / 2)))


def centres_mm(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def sphere(radius_mm):
    """The signed distance from its surface, as are the others."""
    return lambda points: np.linalg.norm(points, axis=-1) - radius_mm


def box(half_mm, axes=None):
    def distance(points):
        beyond = np.abs(points if axes is None else points @ axes) - half_mm
        return np.linalg.norm(np.maximum(beyond, 0), axis=-1) + np.minimum(beyond.max(axis=-1), 0)

    return distance


def box_of_voxels(grid, half_mm):
    """With the grid's own axes, and its faces half-way between centres."""
    whole_mm = np.round(half_mm / grid.spacing_mm) * grid.spacing_mm
    return box(whole_mm, grid.affine[:3, :3] / grid.spacing_mm)


def drawn(shape, grid):
    return Mask(grid, shape(centres_mm(grid)) <= 0)


@dataclass(frozen=True)
class Error:
    """How far the worst centre lies on the wrong side, and the volume's excess as a share."""

    worst_mm: float
    volume: float


def error_of(mask, distances_mm, grid):
    found, true = resample_mask(mask, grid).voxels, distances_mm <= 0
    return Error(np.abs(distances_mm[found != true]).max(initial=0), found.sum() / true.sum() - 1)


def error_of_margin(shape, grid, margin_mm):
    grown = with_margin(drawn(shape, grid), Margin.even(margin_mm), Stack.of_grid(grid))
    return error_of(grown, shape(centres_mm(grid)) - margin_mm, grid)
