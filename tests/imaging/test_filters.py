"""Our quicker filters and products against SciPy's and NumPy's."""

import numpy as np
import pytest
from scipy import ndimage
from support import smooth_noise

from atlasseg.imaging.arrays import along_axes
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.local_statistics import box_mean, smoothed
from atlasseg.imaging.morphology import grown, opened, spread
from atlasseg.imaging.resample import chained, rescale
from atlasseg.imaging.transforms import Affine, Spline, lattice_over
from atlasseg.imaging.volumes import Image
from atlasseg.imaging.warping.deformation import Deformation


@pytest.mark.parametrize("seed", range(5))
def test_morphology_is_scipys(seed):
    random = np.random.default_rng(seed)
    voxels, into = (smooth_noise(random, (14, 11, 9)) > level for level in (0.2, -0.5))
    reach = random.integers(0, 3, 3)
    box = np.ones(2 * reach + 1, bool)
    assert np.array_equal(grown(voxels, reach), ndimage.binary_dilation(voxels, box))
    assert np.array_equal(opened(voxels, reach), ndimage.binary_opening(voxels, box))
    assert np.array_equal(spread(voxels, 3, into), ndimage.binary_dilation(voxels, None, 3, into))


def test_blurs_are_scipys():
    grid = Grid.from_spacing((12, 3, 20), (1, 2, 3))
    values = smooth_noise(np.random.default_rng(0), grid.shape)
    assert box_mean(values, 5) == pytest.approx(ndimage.uniform_filter(values, 5), abs=1e-5)
    for sigma_mm in 0, 2.5:
        expected = ndimage.gaussian_filter(values, sigma_mm / grid.spacing_mm, mode="nearest")
        assert smoothed(Image(grid, values), sigma_mm).voxels == pytest.approx(expected, abs=1e-5)


def test_a_large_banded_product_is_the_plain_one():
    random = np.random.default_rng(1)
    values = random.standard_normal((50, 60, 70))
    matrices = [np.triu(np.tril(random.standard_normal((n + 30, n)), 4), -3) for n in values.shape]
    expected = np.einsum("ijk,xi,yj,zk->xyz", values, *matrices, optimize=True)
    assert np.allclose(along_axes(values, matrices), expected)


@pytest.mark.parametrize("start", [-9, -2, 0, 3, 3.5, 9, 30])
@pytest.mark.parametrize("step", [1, -1, 0.4])
def test_rescaling_without_shrinking_is_linear_interpolation(start, step):
    image = Image(
        Grid.from_spacing((12, 5, 6), 1), smooth_noise(np.random.default_rng(2), (12, 5, 6))
    )
    grid = Grid((5, 5, 6), translation([start, 0, 0]) @ np.diag([step, 1, 1, 1]))
    at = np.indices(grid.shape) * np.reshape([step, 1, 1], (3, 1, 1, 1)) + 0.0
    at[0] += start
    found = rescale(image, grid).voxels
    assert found == pytest.approx(
        ndimage.map_coordinates(image.voxels, at, None, 1, "nearest"), abs=1e-5
    )
    assert not np.shares_memory(found, image.voxels)


def warped(random, grid):
    lattice, matrix = lattice_over(grid, np.full(3, 8.0)), translation(random.uniform(-5, 5, 3))
    matrix[:3, :3] += random.uniform(-0.08, 0.08, (3, 3))
    offsets_mm = 3 * np.stack([smooth_noise(random, lattice.shape, 3) for _ in range(3)])
    return Spline(Affine(matrix), lattice, offsets_mm)


def test_two_splines_chained_or_one_mirrored_map_points_as_they_should():
    random, grid = np.random.default_rng(3), Grid.from_spacing((60, 60, 60), 3, -80)
    first, second = warped(random, grid), warped(random, grid)
    points_mm, flip = random.uniform(-40, 50, (200, 3)), np.array([-1, 1, 1])

    def mapped(spline, points_mm):
        return Deformation.from_spline(spline, grid, grid).map(points_mm)

    in_turn_mm = mapped(second, mapped(first, points_mm))
    assert mapped(chained(first, second), points_mm) == pytest.approx(in_turn_mm, abs=0.5)
    mirrored_mm = mapped(first.mirrored(), flip * points_mm)
    assert mirrored_mm == pytest.approx(flip * mapped(first, points_mm), abs=1e-3)


def test_a_large_crop_of_a_files_voxels_is_the_same_in_another_order():
    voxels = np.random.default_rng(4).integers(0, 3000, (70, 80, 90), np.int16).T[::-1]
    window = slice(3, 88), slice(1, 80), slice(0, 69)
    part = Image(Grid.from_spacing(voxels.shape, 1), voxels).cropped(window).voxels
    assert part.flags.c_contiguous
    assert np.array_equal(part, voxels[window])
