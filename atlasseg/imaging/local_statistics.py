"""Gaussian-weighted statistics round each voxel."""

from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.arrays import Floats, along_axes
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image, Mask


def _gaussian(size: int, sigma: float) -> Floats:
    distance = np.abs(np.arange(size)[:, None] - np.arange(size))
    weights = np.exp(-0.5 * (distance / sigma) ** 2)
    return np.where(distance <= 3 * sigma + 1e-6, weights, 0.0)


def local_mean(image: Image, sigma_mm: Floats) -> Image:
    """In a Gaussian window cut at 3σ and at the grid's edge."""
    windows = map(_gaussian, image.grid.shape, sigma_mm / image.grid.spacing_mm)
    means = [(each / each.sum(axis=1, keepdims=True)).astype(np.float32) for each in windows]
    return Image(image.grid, along_axes(image.voxels, means))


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


def local_moments(first: Image, second: Image, valid: Mask, sigma_mm: Floats) -> Moments:
    """In a Gaussian window cut at 3σ. Only valid voxels are samples."""
    grid = first.grid
    sigmas = sigma_mm / grid.spacing_mm
    # On raw HU the variances are small differences of large numbers, and need double precision.
    precision = np.float32 if first.voxels.dtype == np.float32 else np.float64
    window: list[Floats] = [
        _gaussian(*each).astype(precision) for each in zip(grid.shape, sigmas, strict=True)
    ]
    weight = valid.voxels.astype(precision)
    a, b = first.voxels * weight, second.voxels * weight
    total = np.maximum(along_axes(weight, window), 1e-12)
    mean_a, mean_b, aa, bb, ab = (
        along_axes(values, window) / total for values in (a, b, a * a, b * b, a * b)
    )
    variances = np.maximum(aa - mean_a**2, 0), np.maximum(bb - mean_b**2, 0)
    return Moments(grid, mean_a - mean_b, variances, ab - mean_a * mean_b)
