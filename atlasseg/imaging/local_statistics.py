"""Gaussian-weighted statistics round each voxel."""

import numpy as np

from atlasseg.imaging.arrays import Floats, along_axes
from atlasseg.imaging.volumes import Image, Mask


def _gaussian(size: int, sigma: float) -> Floats:
    distance = np.abs(np.arange(size)[:, None] - np.arange(size))
    weights = np.exp(-0.5 * (distance / sigma) ** 2)
    return np.where(distance <= 3 * sigma + 1e-6, weights, 0.0)


def local_correlation(first: Image, second: Image, valid: Mask, sigma_mm: Floats) -> Image:
    """Pearson's correlation in a Gaussian window cut at 3σ. Only valid voxels are samples."""
    grid = first.grid
    sigmas = sigma_mm / grid.spacing_mm
    window = [_gaussian(size, sigma) for size, sigma in zip(grid.shape, sigmas, strict=True)]
    # Double precision, since on raw HU the variances are small differences of large numbers.
    weight = valid.voxels.astype(np.float64)
    a, b = first.voxels * weight, second.voxels * weight
    total = np.maximum(along_axes(weight, window), 1e-12)
    mean_a, mean_b, aa, bb, ab = (
        along_axes(values, window) / total for values in (a, b, a * a, b * b, a * b)
    )
    spread = np.sqrt(np.maximum(aa - mean_a**2, 0) * np.maximum(bb - mean_b**2, 0))
    return Image(grid, ((ab - mean_a * mean_b) / (spread + 1e-6)).astype(np.float32))
