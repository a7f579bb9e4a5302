"""Growing and shrinking regions by shifted copies, which is far faster than SciPy's filters."""

from collections.abc import Sequence

import numpy as np

from atlasseg.imaging.arrays import Bools


def grown(voxels: Bools, reach: Sequence[int]) -> Bools:
    """Dilated by a box that reaches so many voxels each way along each axis."""
    for axis, steps in enumerate(reach):
        for _ in range(steps):
            voxels = _with_neighbours(voxels, [axis])
    return voxels


def opened(voxels: Bools, reach: Sequence[int]) -> Bools:
    """Only what such a box can cover while it lies wholly in the region."""
    outside = grown(~np.pad(voxels, 1), reach)[1:-1, 1:-1, 1:-1]
    return grown(~outside, reach)


def spread(voxels: Bools, steps: int = 1, into: Bools | None = None) -> Bools:
    """Dilated through faces so many times, and only `into` some voxels."""
    for _ in range(steps):
        wider = _with_neighbours(voxels, range(3))
        voxels = wider if into is None else voxels | (wider & into)
    return voxels


def _with_neighbours(voxels: Bools, axes: Sequence[int]) -> Bools:
    wider = voxels.copy(order="K")
    for axis in axes:
        into, source = wider.swapaxes(0, axis), voxels.swapaxes(0, axis)
        into[1:] |= source[:-1]
        into[:-1] |= source[1:]
    return wider
