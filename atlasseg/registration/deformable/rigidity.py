"""What it costs to strain the bones, which between two scans of one patient only move and turn."""

from itertools import product

import numpy as np
from scipy import sparse

from atlasseg.imaging.arrays import Floats, Ints
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Image

_LEAST_SHARE = 0.1
# Past this strain the cost grows only linearly, so a bone that has plainly changed is followed.
_YIELD = 0.1
_CORNERS = np.array(list(product((0, 1), repeat=3)))


class Rigidity:
    """The integral over bone of the strain |FᵀF − I|, which is squared while it is small.

    F is the derivative of the deformation, taken in each cell of the lattice from its eight nodes.
    No rotation strains, so each bone may turn by itself. `bone` is each voxel's share of bone.
    """

    def __init__(self, start: Spline, bone: Image, weight: float) -> None:
        lattice = start.lattice
        cells = Grid(tuple(np.subtract(lattice.shape, 1)), lattice.affine @ translation([0.5] * 3))
        share = rescale(bone, cells).voxels
        self._weights = weight * 1000 * cells.voxel_cc * share[share > _LEAST_SHARE] ** 2
        self._slopes = _slopes_per_mm(lattice, np.argwhere(share > _LEAST_SHARE))
        self._linear = start.affine.matrix[:3, :3].astype(np.float32)

    def __call__(self, offsets_mm: Floats) -> tuple[float, Floats]:
        """The cost, and its gradient."""
        # Each cell's Fᵀ.
        turned = (self._slopes @ offsets_mm.reshape(3, -1).T).reshape(-1, 3, 3) + self._linear.T
        strain = turned @ turned.swapaxes(1, 2) - np.eye(3, dtype=np.float32)
        eased = np.sqrt(1 + np.einsum("nij,nij->n", strain, strain) / _YIELD**2)
        stress = (self._weights / eased)[:, None, None] * strain
        gradient = self._slopes.T @ (4 * stress @ turned).reshape(-1, 3)
        cost = 2 * _YIELD**2 * float(np.vdot(self._weights, eased - 1))
        return cost, gradient.T.reshape(offsets_mm.shape)


def _slopes_per_mm(lattice: Grid, cells: Ints) -> sparse.csr_array:
    """The matrix from values at the nodes to their slopes along x, y and z in each cell."""
    weights = ((_CORNERS - 0.5) / 2 @ lattice.inverse[:3, :3]).T.astype(np.float32)
    nodes = np.ravel_multi_index(tuple((cells[:, None] + _CORNERS).T), lattice.shape).T
    entries = np.tile(weights.ravel(), len(cells)), np.repeat(nodes, 3, axis=0).ravel()
    starts = np.arange(3 * len(cells) + 1) * len(_CORNERS)
    return sparse.csr_array((*entries, starts), (3 * len(cells), int(np.prod(lattice.shape))))
