"""Takes out of a mask the loops that are too small to mean anything, or to edit."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Bools, Ints
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.morphology import grown
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask

# A loop is small under this area, which is less in an organ as small as a lens.
_SMALL_MM2, _SMALL_SHARE = 10.0, 0.1
# Small loops that follow each other for longer than this are a thin part, or a canal.
_SHORT_MM = 6.5
# Under this area, not even a thin part or the end of a true hole is worth a loop.
_PINPOINT_MM2 = 3.0
_CORNERS = np.ones((3, 3, 3), bool)
# As outlines are traced: pixels join by their sides, and the gaps between them by corners too.
_AROUND = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))
_BESIDE = _AROUND & ndimage.generate_binary_structure(3, 1)


def despeckled(mask: Mask, joined_to: Sequence[Mask] = ()) -> Mask:
    """The mask without specks and pinholes in the slices across its third axis, on its own grid.

    A speck stays if it holds two parts together, or a part to one of the masks it is `joined_to`.
    A pinhole stays where one of those lies in it. The result is empty only if the mask is.
    """
    if mask.is_empty:
        return mask
    grid, voxels = mask.grid.padded(1), _in_slices(mask)
    pixel_mm2 = float(grid.spacing_mm[:2].prod())
    islands, sizes = _regions(voxels, _BESIDE)
    small = min(_SMALL_MM2 / pixel_mm2, _SMALL_SHARE * sizes[1:].max())
    specks = _short_runs(_those(islands, sizes < small), grid)
    specks |= _those(islands, sizes < min(small, _PINPOINT_MM2 / pixel_mm2))
    others = np.zeros_like(voxels)
    for other in joined_to:
        others |= resample_mask(other, grid).voxels.T
    if specks.any():
        voxels &= ~specks
        voxels |= _links(specks, voxels | others)
    return _as_mask(voxels | (_pinholes(voxels, grid, pixel_mm2) & ~others), mask.grid)


def holes_of(mask: Mask) -> Mask:
    """What the mask encloses within each slice, on its own grid."""
    gaps, sizes = _holes(_in_slices(mask))
    return _as_mask(_those(gaps, sizes > 0), mask.grid)


def necks_lost(before: Mask, after: Mask) -> Mask:
    """What held the parts of `after` together in `before`, which has the same grid."""
    voxels = _in_slices(after)
    return _as_mask(_links(_in_slices(before) & ~voxels, voxels), after.grid)


def _in_slices(mask: Mask) -> Bools:
    """Indexed slice first, with a rim that makes each slice's outside one region."""
    return np.pad(np.ascontiguousarray(mask.voxels.T), 1)


def _as_mask(slices: Bools, grid: Grid) -> Mask:
    return Mask(grid, np.ascontiguousarray(slices[1:-1, 1:-1, 1:-1].T))


def _holes(voxels: Bools) -> tuple[Ints, Ints]:
    """As `_regions` gives the gaps, with a size of zero for all that are no holes."""
    gaps, sizes = _regions(~voxels, _AROUND)
    sizes[0] = sizes[gaps[:, 0, 0]] = 0
    return gaps, sizes


def _pinholes(voxels: Bools, grid: Grid, pixel_mm2: float) -> Bools:
    gaps, sizes = _holes(voxels)
    areas_mm2 = sizes * pixel_mm2
    small = _short_runs(_those(gaps, (sizes > 0) & (areas_mm2 < _SMALL_MM2)), grid)
    if not small.any():
        return small
    ends = gaps[small & grown(_those(gaps, areas_mm2 >= _SMALL_MM2), (1,))]
    return small & ~np.isin(gaps, ends[areas_mm2[ends] >= _PINPOINT_MM2])


def _regions(voxels: Bools, neighbours: Bools) -> tuple[Ints, Ints]:
    """Each region's number, from 1, and how many voxels have each number."""
    numbers, count = ndimage.label(voxels, neighbours)
    # Stretch by stretch along the rows, which is many times sooner than voxel by voxel.
    flat = numbers.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    lengths = np.diff(starts, append=flat.size)
    return numbers, np.bincount(flat[starts], lengths, count + 1).astype(int)


def _those(numbers: Ints, chosen: Bools) -> Bools:
    """The regions whose numbers are chosen. Number 0 is no region."""
    chosen = np.append(False, chosen[1:])
    return chosen[numbers] if chosen.any() else np.zeros(numbers.shape, bool)


def _short_runs(small: Bools, grid: Grid) -> Bools:
    if not small.any():
        return small
    runs, _ = ndimage.label(small, _CORNERS)
    slices = np.array([0, *(box[0].stop - box[0].start for box in ndimage.find_objects(runs))])
    return _those(runs, slices <= max(_SHORT_MM / grid.spacing_mm[2], 1))


def _links(specks: Bools, rest: Bools) -> Bools:
    """The runs of specks without which the rest would be in more parts."""
    parts, _ = ndimage.label(rest, _CORNERS)
    runs, count = ndimage.label(specks, _CORNERS)
    is_link = np.zeros(count + 1, bool)
    for number, box in enumerate(ndimage.find_objects(runs), start=1):
        near = tuple(slice(side.start - 1, side.stop + 1) for side in box)
        touched = parts[near][grown(runs[near] == number, (1, 1, 1))]
        is_link[number] = len(np.unique(touched[touched > 0])) > 1
    return _those(runs, is_link)
