"""The start pose: an exhaustive search, so that origin and scan range do not matter."""

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from atlasseg.imaging.arrays import Floats, cosine
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import warp
from atlasseg.imaging.transforms import Affine
from atlasseg.imaging.volumes import Image
from atlasseg.registration.prepare import at_level

_VOXEL_MM = 10.0
_PATTERN_VOXELS = 7
# The chin's height differs between patients far more than any other angle does. Block matching
# reaches the rest.
_NODS_DEGREES = (0, -15, 15, -30, 30)
# Along each axis, the correlation is padded by the smaller image's size over this.
_WRAP = np.array([4, 3, 1])


def start_pose(target: Image, atlas: Image) -> Affine:
    """The nod and translation under which two working images' local patterns agree most."""
    fixed, moving = _pattern(target), _pattern(atlas)
    trials = []
    for degrees in _NODS_DEGREES:
        # Each image turns half way, so that neither is favoured.
        half = np.eye(4)
        half[:3, :3] = Rotation.from_euler("x", degrees / 2, degrees=True).as_matrix()
        score, shift_mm = best_shift(_turned(fixed, half), _turned(moving, half.T))
        trials.append((score, Affine(half @ translation(shift_mm) @ half)))
    return max(trials, key=lambda trial: trial[0])[1]


def start_similarity(target: Image, atlas: Image) -> float:
    """How well the two patterns correlate in the start pose, for a tenth of a registration."""
    fixed = _pattern(target)
    moved, reach = warp(_pattern(atlas), fixed.grid, start_pose(target, atlas))
    return cosine(fixed.voxels[reach.voxels], moved.voxels[reach.voxels])


def pattern_on_world(working: Image) -> Image:
    """The pattern on the world's axes, where `best_shift` can compare any two."""
    return _turned(_pattern(working), np.eye(4))


def _pattern(working: Image) -> Image:
    """The coarse image less its local mean. Edges of bone and air count; bulk does not."""
    coarse = at_level(working, _VOXEL_MM)
    mean = ndimage.uniform_filter(coarse.voxels, _PATTERN_VOXELS, mode="nearest")
    return Image(coarse.grid, coarse.voxels - mean)


def _turned(pattern: Image, rotation: Floats) -> Image:
    """The pattern turned about the origin, on the world's axes; zero where it does not reach."""
    turn = Affine(rotation)
    corners_mm = turn.map(pattern.grid.corners_mm)
    shape = np.round(np.ptp(corners_mm, axis=0) / _VOXEL_MM) + 1
    origin_mm = corners_mm.mean(axis=0) - (shape - 1) * _VOXEL_MM / 2
    values, reach = warp(pattern, Grid.from_spacing(shape, _VOXEL_MM, origin_mm), turn.inverse())
    return Image(values.grid, np.where(reach.voxels, values.voxels, 0))


def best_shift(fixed: Image, moving: Image) -> tuple[float, Floats]:
    """The peak of the cross-correlation, and the shift in mm from `fixed` to `moving` there.

    Two scans may share any of their slices, but both show the middle of each. So the correlation
    may wrap round across the slices, where a shift by half of their width is never the right one.
    """
    ours, theirs = np.array(fixed.grid.shape), np.array(moving.grid.shape)
    sizes = np.maximum(ours, theirs) + np.minimum(ours, theirs) // _WRAP
    shape = np.array([fft.next_fast_len(int(size), real=True) for size in sizes])
    spectrum = fft.rfftn(fixed.voxels, shape).conj() * fft.rfftn(moving.voxels, shape)
    score = fft.irfftn(spectrum, shape)
    peak = np.array(np.unravel_index(score.argmax(), score.shape))
    least = (theirs - ours - shape + 1) // 2
    shift = (peak - least) % shape + least
    return float(score.max()), moving.grid.to_world(shift) - fixed.grid.to_world([0, 0, 0])
