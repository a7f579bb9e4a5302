"""Free-form deformation (Rueckert et al., 1999): LNCC against bending energy, coarse to fine."""

from collections.abc import Sequence

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.resample import rescale, within
from atlasseg.imaging.transforms import Affine, Spline, lattice_over
from atlasseg.imaging.volumes import Image
from atlasseg.registration.deformable.folding import unfold
from atlasseg.registration.deformable.lbfgs import minimise
from atlasseg.registration.deformable.lncc import RADIUS, Lncc
from atlasseg.registration.deformable.penalty import penalty
from atlasseg.registration.deformable.spline_warp import SplineWarp
from atlasseg.registration.prepare import at_level
from atlasseg.registration.settings import SplineLevel

# How far beyond the atlas's reach under the affine the deformation may still carry it.
_OVERLAP_MARGIN_MM = 20.0


class Objective:
    """The penalty less the integral of LNCC, as a function of the nodes' offsets."""

    def __init__(self, target: Image, atlas: Image, start: Spline, level: SplineLevel) -> None:
        width, depth, height = target.grid.shape
        grid = target.grid.cropped((slice(0, width), slice(0, depth), slice(0, height + RADIUS)))
        # Which voxels count is settled here, so that pushing the atlas out of view earns nothing.
        valid = within(atlas.grid, start.indices_on(grid, atlas.grid))
        valid[..., height:] = False
        padded = np.pad(target.voxels, ((0, 0), (0, 0), (0, RADIUS)))
        self._lncc = Lncc(padded, valid, level.variance_floor)
        self._warp = SplineWarp(atlas.voxels, start.bases(grid))
        self._by_voxel = np.empty(grid.shape, np.float32)
        self._affine_nodes = start.affine.indices_on(start.lattice, atlas.grid)
        self._per_mm = atlas.grid.inverse[:3, :3].astype(np.float32)
        self._voxel_mm3 = 1000 * grid.voxel_cc
        self._spacing_mm, self._level = start.lattice.spacing_mm, level

    def __call__(self, offsets_mm: Floats) -> tuple[float, Floats]:
        """The cost of these offsets, and its gradient."""
        nodes = self._affine_nodes + np.tensordot(self._per_mm, offsets_mm, axes=1)
        similarity = self._lncc(self._warp.forward(nodes), self._by_voxel)
        by_node = self._warp.backward(self._by_voxel)
        energy, gradient = penalty(
            offsets_mm, self._spacing_mm, self._level.bending_mm2, self._level.stretching
        )
        gradient -= np.tensordot(self._voxel_mm3 * self._per_mm.T, by_node, axes=1)
        return energy - self._voxel_mm3 * similarity, gradient


def register_deformable(
    target: Image, atlas: Image, affine: Affine, levels: Sequence[SplineLevel], scan_mm: Floats
) -> Spline:
    """Refine an affine between two working images."""
    reach_mm = affine.inverse().map(atlas.grid.corners_mm)
    region = target.grid.cropped(target.grid.window_round(reach_mm, _OVERLAP_MARGIN_MM))
    lattices = [lattice_over(region, level.node_spacing.mm(scan_mm)) for level in levels]
    deformation = Spline(affine, lattices[0], np.zeros((3, *lattices[0].shape), np.float32))
    for level, lattice in zip(levels, lattices, strict=True):
        voxel_mm = level.voxel.mm(scan_mm)
        images = rescale(target, region.coarsened(voxel_mm)), at_level(atlas, voxel_mm)
        deformation = descend(*images, deformation.on_lattice(lattice), level, voxel_mm)
    return deformation


def descend(
    target: Image, atlas: Image, start: Spline, level: SplineLevel, voxel_mm: Floats
) -> Spline:
    """One level, on images and nodes that are already at its sizes."""
    objective = Objective(target, atlas, start, level)
    offsets_mm = minimise(objective, start.offsets_mm, level.steps, float(voxel_mm.max()))
    found = Spline(start.affine, start.lattice, offsets_mm)
    return unfold(found) if level.unfold else found
