"""The registration's inner evaluation: warp, LNCC and gradient in one pass through the planes."""

from collections.abc import Sequence

import numpy as np

from atlasseg.imaging.arrays import Banded, Floats
from atlasseg.registration.deformable.lncc import (
    PLANES_A_BOX,
    RADIUS,
    SIDE,
    Lncc,
    lncc_with,
    take_plane,
)
from atlasseg.registration.deformable.spline_warp import (
    SplineWarp,
    carry_back,
    reach,
    spline_warp,
    warp_plane,
)
from atlasseg.runtime.jit import kernel


class Similarity:
    """The sum of LNCC as a function of a spline's nodes, which are in the atlas's indices.

    Which voxels count is settled at `start`, so that pushing the atlas out of view earns nothing.
    """

    def __init__(
        self, target: Floats, atlas: Floats, bases: Sequence[Floats], start: Floats, floor: float
    ) -> None:
        along_x, along_y, along_z = bases
        target = np.pad(target, ((0, 0), (0, 0), (0, RADIUS)))
        along_z = np.pad(along_z, ((0, RADIUS), (0, 0)), mode="edge")
        self._warp = spline_warp(atlas, (along_x, along_y, along_z))
        rows = start[..., 0].size
        self._to_rows = Banded(along_z, rows)
        self._to_nodes = Banded(PLANES_A_BOX * self._warp.grey[1] * along_z.T, rows)
        valid = np.ones(target.shape, bool)
        valid[..., -RADIUS:] = False
        self._rows = self._to_rows.along_rows(start)
        reach(self._warp, self._rows, valid.reshape(len(valid), -1))
        self._lncc = lncc_with(target, valid, floor)

    def __call__(self, nodes: Floats) -> tuple[float, Floats]:
        """The similarity, and its derivative by each node."""
        total = _sweep(self._warp, self._lncc, self._to_rows.along_rows(nodes, self._rows))
        return PLANES_A_BOX * total, self._to_nodes.along_rows(self._rows)


@kernel
def _sweep(warp: SplineWarp, lncc: Lncc, rows: Floats) -> float:
    """The rows of a node that is done with are replaced by the derivative by them."""
    count, size = lncc.valid.shape
    slopes, gradient = np.empty((SIDE, 3, size), np.float32), np.empty(size, np.float32)
    total = 0.0
    for x in range(count + 2 * RADIUS):
        if x < count:
            warp_plane(warp, rows, x, lncc.warped[x % SIDE], slopes[x % SIDE])
        total += take_plane(lncc, x, gradient)
        done = x - 2 * RADIUS
        if done >= 0:
            carry_back(warp, done, gradient, slopes[done % SIDE], rows)
    return total
