"""Distances between two surfaces, as Nikolov et al. (2021) define them.

A surface element sits on each voxel corner that has both inside and outside voxels round it, and is
weighted by the area of its marching-cubes triangles.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Mask


@dataclass(frozen=True, eq=False)
class Gaps:
    """How far each element of one surface is from the other surface, nearest first."""

    distance_mm: Floats
    area_mm2: Floats

    def mean_mm(self) -> float:
        """The mean distance, weighted by area."""
        return float(np.average(self.distance_mm, weights=self.area_mm2))

    def percentile_mm(self, percent: float) -> float:
        """The distance within which this share of the area lies, without interpolation."""
        share = np.cumsum(self.area_mm2) / self.area_mm2.sum()
        return float(self.distance_mm[np.searchsorted(share[:-1], percent / 100)])

    def area_within_mm2(self, tolerance_mm: float) -> float:
        """How much of this surface lies within the tolerance of the other."""
        # Voxel sides come from single-precision headers, and a gap of exactly the tolerance counts.
        return float(self.area_mm2[self.distance_mm <= tolerance_mm + 1e-4].sum())


def surface_gaps(first: Mask, second: Mask) -> tuple[Gaps, Gaps]:
    """From the first surface to the second, and back. Neither mask may be empty."""
    ours, theirs = _elements(first), _elements(second)
    return _gaps(*ours, theirs[0]), _gaps(*theirs, ours[0])


def _gaps(points_mm: Floats, area_mm2: Floats, others_mm: Floats) -> Gaps:
    distance_mm = np.asarray(KDTree(others_mm).query(points_mm)[0])
    order = np.argsort(distance_mm, kind="stable")
    return Gaps(distance_mm[order], area_mm2[order])


def _elements(mask: Mask) -> tuple[Floats, Floats]:
    """The position and the area of each surface element."""
    rimmed = mask.trimmed().softened()
    x, y, z = (size - 1 for size in rimmed.grid.shape)
    codes = np.zeros((x, y, z), np.uint8)
    for bit, (i, j, k) in enumerate(np.ndindex(2, 2, 2)):
        codes |= rimmed.voxels[i : i + x, j : j + y, k : k + z] << bit
    surface = (codes != 0) & (codes != 255)
    # An area vector goes through an affine by the matrix of cofactors.
    linear = mask.grid.affine[:3, :3]
    cofactors = np.linalg.inv(linear) * np.linalg.det(linear)
    areas = np.array([np.linalg.norm(each @ cofactors, axis=1).sum() for each in _area_vectors()])
    return rimmed.grid.to_world(np.argwhere(surface) + 0.5), areas[codes[surface]]


@cache
def _area_vectors() -> list[Floats]:
    """For each of the 256 ways to fill a cube's corners, its triangles' normals times areas."""
    vectors: list[Floats] = [np.zeros((0, 3))] * 256
    for code in range(1, 255):
        corners = ((code >> np.arange(8)) & 1).reshape(2, 2, 2)
        # Lorensen and Cline's table treats a cube and its complement alike.
        minority = 1 - corners if corners.sum() > 4 else corners
        vertices, faces, *_ = marching_cubes(minority, 0.5, method="lorensen")
        a, b, c = vertices[faces].astype(np.float64).swapaxes(0, 1)
        vectors[code] = np.cross(b - a, c - a) / 2
    return vectors
