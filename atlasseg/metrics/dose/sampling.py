"""Points that fill a contoured organ, and the volume that each stands for.

Each slice's contour stands for a slab of the slice's thickness, as in a planning system, and no
point lies outside the slabs. An organ tapers within a slab, though, which moves a sphere's D2% by
up to a fifth of a slice. So a slab's volume is shared out along it by the parabola through its own
and its neighbours' areas. That is exact for spheres, cones and cylinders.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.volumes import Mask

# An organ gets about so many points, unless they would then be further apart than this.
_POINTS, _COARSEST_MM = 200_000, 1.5
# Of a step: pixels that were made for the organ's size are not split again.
_SLACK = 0.2
# Multiples of these fill a cube evenly. Points on a lattice would give a histogram with steps.
_SCATTER = 1.2207440846 ** -np.arange(1.0, 4)
# A speck on the next slice must not stand for the wide contour that it lies beside.
_MAX_WIDENING = 2


def step_mm(volume_cc: float) -> float:
    """How far apart the points of an organ of this size are."""
    return min(float(np.cbrt(1000 * volume_cc / _POINTS)), _COARSEST_MM)


def layers(mask: Mask) -> Iterator[tuple[Floats, float]]:
    """Thin layers of points of shape (n, 3), each with the share of the volume that a point has."""
    grid, areas = mask.grid, np.count_nonzero(mask.voxels, axis=(0, 1))
    parts = np.ceil(grid.spacing_mm / step_mm(mask.volume_cc) - _SLACK).clip(1).astype(int)
    across, down, heights = ((np.arange(n) + 0.5) / n - 0.5 for n in parts)
    within = np.stack(np.meshgrid(across, down, [0]), axis=-1).reshape(-1, 3)
    profile = np.zeros((len(areas), len(heights)))
    for (run,) in ndimage.find_objects(ndimage.label(areas)[0]):
        profile[run] = _areas_within_slabs(areas[run].astype(float), heights)
    shares = profile / profile.sum()
    for k in np.flatnonzero(areas):
        voxels = np.argwhere(mask.voxels[..., k : k + 1]) + np.array([0, 0, k])
        cells = (voxels[:, None] + within).reshape(-1, 3)
        scatter = (0.5 + np.outer(np.arange(len(cells)), _SCATTER)) % 1 - 0.5
        points_mm = grid.to_world(cells + scatter / parts)
        for height, share in zip(heights, shares[k], strict=True):
            yield points_mm + height * grid.affine[:3, 2], share / len(cells)


def _areas_within_slabs(areas: Floats, heights: Floats) -> Floats:
    """For slices with no gap between them: the area at each height, from −½ to ½, in each slab."""
    if len(areas) < 3 or len(heights) < 2:
        return np.outer(areas, np.ones_like(heights))
    profile = np.array([_parabola(areas, k, heights) for k in range(len(areas))])
    # Each end in turn, as the upper one.
    for view, in_order in (profile, areas), (profile[::-1, ::-1], areas[::-1]):
        _close(view[-1], in_order, heights)
        excess = np.maximum(view[1:] - _MAX_WIDENING * in_order[1:, None], 0) * (heights < 0)
        view[1:] -= excess
        view[:-1, -1] += excess.sum(axis=1)
    return profile


def _parabola(areas: Floats, k: int, heights: Floats) -> Floats:
    """Through slice k and its two nearest neighbours, at these heights above it."""
    middle = min(max(k, 1), len(areas) - 2)
    (below, level, above), t = areas[middle - 1 : middle + 2], heights + k - middle
    return np.asarray(level + t * (above - below + t * (above + below - 2 * level)) / 2).clip(0)


def _close(top: Floats, areas: Floats, heights: Floats) -> None:
    """If the top slab narrows fast, the organ ends in a tip, whose volume the slab's face takes."""
    is_outer = heights > 0
    beyond = np.concatenate([heights[is_outer], heights[~is_outer] + 1])
    tip = np.minimum.accumulate(_parabola(areas, len(areas) - 1, beyond).clip(max=areas[-1]))
    if tip[-1] < areas[-1] / 2:
        top[is_outer] = tip[: is_outer.sum()]
        top[-1] += tip[is_outer.sum() :].sum()
    else:
        top[is_outer] = top[is_outer].clip(max=_MAX_WIDENING * areas[-1])
