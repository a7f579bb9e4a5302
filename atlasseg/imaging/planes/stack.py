"""Parallel planes at any gaps and with any tilt, beside the regular grid that holds them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from atlasseg.imaging.arrays import Array, Floats, Ints
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample, resample_mask
from atlasseg.imaging.volumes import AIR_HU, Image, Mask

# Scanners round their positions. A plane this close to its regular place is taken to be there.
_JITTER_MM = 0.11
# One pair of nearly coincident planes must not multiply the number of slices without limit.
_FINEST_SLICE_MM = 0.5
# A gap of over this many usual ones, and this many slice thicknesses, is where slices are missing.
_MISSING_RATIO = 1.5


@dataclass(frozen=True, eq=False)
class Stack:
    """`grid` has the planes' own axes and pixels; its third axis is their normal.

    `origins` holds each plane's first pixel in the grid's indices, in order along the normal.
    `thicknesses_mm` are the planes' own.
    """

    grid: Grid
    origins: Floats
    is_regular: bool
    thicknesses_mm: Floats

    @classmethod
    def of_planes(
        cls, shape: tuple[int, int], steps_mm: Floats, origins_mm: Floats, thickness_mm: ArrayLike
    ) -> "Stack":
        """`steps_mm` holds the two vectors from a pixel to its neighbours in the plane."""
        normal = np.cross(*steps_mm)
        normal /= np.linalg.norm(normal)
        heights_mm = (origins_mm - origins_mm[0]) @ normal
        gaps_mm, count = np.diff(heights_mm), len(origins_mm)
        thicknesses_mm = np.full(count, thickness_mm, dtype=float)
        gap_mm = gaps_mm.mean() if count > 1 else thicknesses_mm[0]
        expected_mm = origins_mm[0] + np.outer(np.arange(count) * gap_mm, normal)
        is_regular = bool(np.abs(origins_mm - expected_mm).max() <= _JITTER_MM)
        if not is_regular:
            count = _slice_count(gaps_mm)
            gap_mm = heights_mm[-1] / (count - 1)
        affine = translation(origins_mm[0])
        affine[:3, :3] = np.column_stack([*steps_mm, gap_mm * normal])
        grid = Grid((*shape, count), affine)
        if not is_regular:
            shifts = grid.to_index(origins_mm)[:, :2]
            lower, upper = np.round(shifts.min(axis=0)), np.round(shifts.max(axis=0)) + shape
            grid = grid.cropped(
                (*map(slice, lower.astype(int), upper.astype(int)), slice(0, count))
            )
        return cls(grid, grid.to_index(origins_mm), is_regular, thicknesses_mm)

    @classmethod
    def of_grid(cls, grid: Grid) -> "Stack":
        """The slices of an image that is not a DICOM series."""
        count = grid.shape[2]
        origins = np.outer(np.arange(count, dtype=float), [0, 0, 1])
        return cls(grid, origins, True, np.full(count, grid.spacing_mm[2]))

    @property
    def heights(self) -> Floats:
        """Where each plane lies along the grid's third axis."""
        return self.origins[:, 2]

    @property
    def slices(self) -> Ints:
        """The grid's slice nearest to each plane."""
        return np.asarray(np.floor(self.heights + 0.5), dtype=int)

    @property
    def gaps_mm(self) -> Floats:
        """From each plane to the next."""
        return np.asarray(np.diff(self.heights) * self.grid.spacing_mm[2])

    @property
    def tilt_degrees(self) -> float:
        """The angle between the planes' normal and the line through their origins."""
        run_mm = (self.origins[-1] - self.origins[0]) * self.grid.spacing_mm
        return float(np.degrees(np.arctan2(np.hypot(*run_mm[:2]), run_mm[2])))

    def missing(self) -> list[tuple[float, float]]:
        """The heights of the two planes on either side of each place where slices are missing."""
        if self.is_regular:
            return []
        covered_mm = (self.thicknesses_mm[1:] + self.thicknesses_mm[:-1]) / 2
        usual_mm = np.maximum(covered_mm, np.median(self.gaps_mm))
        wide = np.flatnonzero(self.gaps_mm > _MISSING_RATIO * usual_mm)
        return [(float(self.heights[n]), float(self.heights[n + 1])) for n in wide]

    def on_planes(self, mask: Mask) -> Mask:
        """What contours on the planes can hold of a mask: each slice is its nearest plane's."""
        if self.is_regular:
            return mask
        *in_plane, _ = self.grid.window_round(mask.grid.corners_mm)
        column = resample_mask(mask, self.grid.cropped((*in_plane, slice(0, self.grid.shape[2]))))
        nearest = np.abs(self.heights - np.arange(self.grid.shape[2])[:, None]).argmin(axis=1)
        return Mask(column.grid, column.voxels[..., self.slices[nearest]]).trimmed().reoriented()

    def as_scanned(self, ct: Image) -> Image:
        """An image on the grid, sheared back so that each pixel of the planes is one column."""
        if self.is_regular:
            return ct
        run = self.origins[-1] - self.origins[0]
        shear = translation(self.origins[0])
        shear[:3, 2] = run / run[2]
        pixels = np.array(self.grid.shape) - np.round(np.abs(run)) * [1, 1, 0]
        return resample(ct, Grid(tuple(pixels), self.grid.affine @ shear))

    def image(self, pixels: Array) -> Image:
        """The planes, indexed (plane, row, column), on the grid; linear between them."""
        if self.is_regular:
            return Image(self.grid, pixels.T)
        voxels = np.empty(self.grid.shape[::-1], pixels.dtype)
        places = np.interp(np.arange(len(voxels)), self.heights, np.arange(len(pixels)))
        for k, place in enumerate(places):
            below = min(int(place), len(pixels) - 2)
            lower, upper = (self._shifted(pixels[n], n) for n in (below, below + 1))
            mixed = lower + np.float32(place - below) * (upper - lower)
            voxels[k] = np.rint(mixed) if voxels.dtype.kind == "i" else mixed
        return Image(self.grid, voxels.T)

    def _shifted(self, pixels: Array, plane: int) -> Array:
        offset = -np.round(self.origins[plane, 1::-1], 3)
        if not offset.any() and pixels.shape == self.grid.shape[1::-1]:
            return pixels.astype(np.float32)
        return ndimage.affine_transform(
            pixels, np.eye(2), offset, self.grid.shape[1::-1],
            output=np.float32, order=1, mode="grid-constant", cval=AIR_HU,
        )  # fmt: skip


def _slice_count(gaps_mm: Floats) -> int:
    """Enough slices that each plane has one of its own; just the missing ones, if that is all."""
    least_mm = max(gaps_mm.min(), min(float(np.median(gaps_mm)), _FINEST_SLICE_MM))
    steps = np.round(gaps_mm / least_mm)
    if steps.all() and np.abs(gaps_mm - steps * gaps_mm.sum() / steps.sum()).max() <= _JITTER_MM:
        return int(steps.sum()) + 1
    return int(np.ceil(gaps_mm.sum() / least_mm)) + 1
