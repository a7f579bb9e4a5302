"""Free-form deformation (Rueckert et al., 1999): LNCC against bending energy, coarse to fine."""

from collections.abc import Sequence

import numpy as np

from atlasseg.imaging.arrays import Floats, each_vector
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.transforms import Affine, Spline, lattice_over
from atlasseg.imaging.volumes import Image
from atlasseg.registration.deformable.folding import unfold
from atlasseg.registration.deformable.lbfgs import Cost, minimise
from atlasseg.registration.deformable.penalty import Penalty
from atlasseg.registration.deformable.similarity import Similarity
from atlasseg.registration.prepare import at_level
from atlasseg.registration.settings import SplineLevel

# How far beyond the atlas's reach under the affine the deformation may still carry it.
_OVERLAP_MARGIN_MM = 20.0


class Objective:
    """The penalty less the integral of LNCC, as a function of the nodes' offsets."""

    def __init__(
        self,
        target: Image,
        atlas: Image,
        start: Spline,
        level: SplineLevel,
        rigidity: Cost | None = None,
    ) -> None:
        self._affine_nodes = start.affine.indices_on(start.lattice, atlas.grid)
        self._per_mm = atlas.grid.inverse[:3, :3]
        spline = start.bases(target.grid), self._nodes(start.offsets_mm)
        self._similarity = Similarity(target.voxels, atlas.voxels, *spline, level.variance_floor)
        self._voxel_mm3 = 1000 * target.grid.voxel_cc
        self._penalty = Penalty(start.lattice, level.bending_mm2, level.stretching)
        self._rigidity = rigidity

    def __call__(self, offsets_mm: Floats) -> tuple[float, Floats]:
        """The cost of these offsets, and its gradient."""
        similarity, by_node = self._similarity(self._nodes(offsets_mm))
        energy, gradient = self._penalty(offsets_mm)
        if self._rigidity:
            strain, by_offset = self._rigidity(offsets_mm)
            energy += strain
            gradient += by_offset
        gradient -= each_vector(self._voxel_mm3 * self._per_mm.T, by_node)
        return energy - self._voxel_mm3 * similarity, gradient

    def _nodes(self, offsets_mm: Floats) -> Floats:
        nodes = each_vector(self._per_mm, offsets_mm)
        nodes += self._affine_nodes
        return nodes


def register_deformable(
    target: Image,
    atlas: Image,
    start: Affine | Spline,
    levels: Sequence[SplineLevel],
    scan_mm: Floats,
) -> Spline:
    """Refine a transform between two working images."""
    affine = start if isinstance(start, Affine) else start.affine
    reach_mm = affine.inverse().map(atlas.grid.corners_mm)
    region = target.grid.cropped(target.grid.window_round(reach_mm, _OVERLAP_MARGIN_MM))
    lattices = [lattice_over(region, level.node_spacing.mm(scan_mm)) for level in levels]
    if isinstance(start, Affine):
        start = Spline(affine, lattices[0], np.zeros((3, *lattices[0].shape), np.float32))
    deformation = start
    for level, lattice in zip(levels, lattices, strict=True):
        voxel_mm = level.voxel.mm(scan_mm)
        images = rescale(target, region.coarsened(voxel_mm)), at_level(atlas, voxel_mm)
        deformation = descend(*images, deformation.on_lattice(lattice), level, voxel_mm)
    return deformation


def descend(
    target: Image,
    atlas: Image,
    start: Spline,
    level: SplineLevel,
    voxel_mm: Floats,
    rigidity: Cost | None = None,
) -> Spline:
    """One level, on images and nodes that are already at its sizes."""
    objective = Objective(target, atlas, start, level, rigidity)
    least_gain = level.min_gain * 1000 * target.grid.voxel_cc * target.voxels.size
    offsets_mm = minimise(
        objective, start.offsets_mm, level.steps, float(voxel_mm.max()), least_gain
    )
    found = Spline(start.affine, start.lattice, offsets_mm)
    return unfold(found) if level.unfold else found
