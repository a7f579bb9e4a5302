"""Statistics round each voxel."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from scipy import ndimage

from atlasseg.imaging.arrays import Array, Floats, along_axes, read_only
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image, Mask


@lru_cache(maxsize=256)
def _gaussian(size: int, sigma: float, precision: type[np.floating[Any]] = np.float32) -> Floats:
    """The matrix of means in a window that is cut at 3σ and at both ends."""
    distance = np.abs(np.arange(size)[:, None] - np.arange(size))
    weights = np.where(distance <= 3 * sigma + 1e-6, np.exp(-0.5 * (distance / sigma) ** 2), 0.0)
    return read_only((weights / weights.sum(axis=1, keepdims=True)).astype(precision))


@lru_cache(maxsize=256)
def _box(size: int, side: int) -> Floats:
    return read_only(ndimage.uniform_filter1d(np.eye(size, dtype=np.float32), side, axis=0))


def box_mean(values: Floats, side: int) -> Floats:
    """In a cube of so many voxels, as SciPy's `uniform_filter` gives it, but sooner."""
    return along_axes(values, [_box(size, side) for size in values.shape[-3:]])


def local_mean(image: Image, sigma_mm: Floats) -> Image:
    """In a Gaussian window cut at 3σ and at the grid's edge."""
    sigmas = sigma_mm / image.grid.spacing_mm
    return Image(image.grid, along_axes(image.voxels, [*map(_gaussian, image.grid.shape, sigmas)]))


def smoothed(image: Image, sigma_mm: float | Floats) -> Image:
    """As SciPy's `gaussian_filter` gives it where the edge's value holds beyond it, but sooner."""
    matrices = [
        ndimage.gaussian_filter(np.eye(size, dtype=np.float32), (sigma, 0), mode="nearest")
        for size, sigma in zip(image.grid.shape, sigma_mm / image.grid.spacing_mm, strict=True)
    ]
    return Image(image.grid, along_axes(image.voxels, matrices))


@dataclass(frozen=True, eq=False)
class Moments:
    """Of two images in a window round each voxel."""

    grid: Grid
    difference: Floats
    variances: tuple[Floats, Floats]
    covariance: Floats

    def correlation(self, variance_floor: float = 0.0) -> Image:
        """Pearson's. With a floor, noise in flat regions correlates with nothing."""
        first, second = (variance + variance_floor for variance in self.variances)
        rho = self.covariance / (np.sqrt(first * second) + 1e-6)
        return Image(self.grid, rho.astype(np.float32))

    def squared_difference(self) -> Image:
        """The mean of the squared differences in each window."""
        squares = self.difference**2 + sum(self.variances) - 2 * self.covariance
        return Image(self.grid, np.maximum(squares, 0).astype(np.float32))


class Neighbourhoods:
    """A Gaussian window, cut at 3σ, round each voxel of an image that others are compared with."""

    def __init__(self, image: Image, sigma_mm: Floats) -> None:
        self.grid = grid = image.grid
        # On raw HU the variances are small differences of large numbers, and need double precision.
        precision = np.float32 if image.voxels.dtype == np.float32 else np.float64
        self._own: Floats = image.voxels.astype(precision, copy=False)
        sigmas = sigma_mm / grid.spacing_mm
        self._window = [*map(partial(_gaussian, precision=precision), grid.shape, sigmas)]

    def moments(self, other: Image, valid: Mask) -> Moments:
        """Only valid voxels are samples."""
        a, b = self._own, other.voxels.astype(self._own.dtype, copy=False)
        if valid.voxels.all():
            (mean_a, aa), (mean_b, bb, ab) = self._own_means, map(self._mean, (b, b * b, a * b))
        else:
            a, b, total = a * valid.voxels, b * valid.voxels, self._mean(valid.voxels) + 1e-12
            mean_a, aa, mean_b, bb, ab = (
                self._mean(v) / total for v in (a, a * a, b, b * b, a * b)
            )
        variances = np.maximum(aa - mean_a**2, 0), np.maximum(bb - mean_b**2, 0)
        return Moments(self.grid, mean_a - mean_b, variances, ab - mean_a * mean_b)

    @cached_property
    def _own_means(self) -> tuple[Floats, Floats]:
        return self._mean(self._own), self._mean(self._own**2)

    def _mean(self, values: Array) -> Floats:
        return along_axes(values, self._window)
