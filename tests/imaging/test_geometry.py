import itertools

import numpy as np
import pytest
from scipy import ndimage
from support import random_grid, reordered, same_region, smooth_noise

from atlasseg.imaging.cases import Fingerprint
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import Neighbourhoods
from atlasseg.imaging.resample import resample, resample_mask, rescale, sample, warp_mask
from atlasseg.imaging.transforms import IDENTITY, Affine, Spline, lattice_over
from atlasseg.imaging.volumes import Image, Mask


def random_deformation(random, grid, size_mm=2.0):
    lattice = lattice_over(grid, np.full(3, 12.0))
    matrix = np.eye(4)
    matrix[:3] += random.normal(0, 0.03, (3, 4))
    offsets_mm = size_mm * random.standard_normal((3, *lattice.shape), np.float32)
    return Spline(Affine(matrix), lattice, offsets_mm)


@pytest.mark.parametrize("affine", [np.zeros((4, 4)), np.full((4, 4), np.nan), np.eye(3)])
def test_a_grid_refuses_an_impossible_affine(affine):
    with pytest.raises(ValueError, match="grid"):
        Grid((2, 2, 2), affine)


@pytest.mark.parametrize("seed", range(10))
def test_reorienting_moves_no_voxel(seed):
    random = np.random.default_rng(seed)
    image = Image(random_grid(random, (4, 5, 6)), np.arange(120).reshape(4, 5, 6))
    reoriented = image.reoriented()
    assert (np.diag(reoriented.grid.affine) > 0).all()
    for index in np.ndindex(*reoriented.grid.shape):
        there = np.round(image.grid.to_index(reoriented.grid.to_world(index))).astype(int)
        assert reoriented.voxels[index] == image.voxels[tuple(there)]


def test_a_scan_is_known_again_in_any_storage():
    random = np.random.default_rng(0)
    ct = Image(Grid.from_spacing((6, 7, 8), 2), random.integers(-400, 900, (6, 7, 8)))
    padded = Image(ct.grid.padded(2), np.pad(ct.voxels, 2, constant_values=-1024).astype("f4"))
    known = Fingerprint.of(ct)
    assert Fingerprint.of(reordered(padded, (2, 0, 1), [1])) == known
    assert known.is_same_scan(Fingerprint.of(ct.cropped((slice(0, 6), slice(0, 7), slice(2, 5)))))
    assert not known.is_same_scan(Fingerprint.of(Image(ct.grid, ct.voxels + 1)))


def test_sampling_matches_scipy():
    random = np.random.default_rng(1)
    image = Image(Grid.from_spacing((7, 8, 9), 1), smooth_noise(random, (7, 8, 9)))
    indices = random.uniform(-2, 11, (3, 500))
    expected = ndimage.map_coordinates(image.voxels, indices, order=1, mode="nearest")
    assert sample(image, indices) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_mask_resamples_exactly_onto_its_own_lattice(order):
    random = np.random.default_rng(2)
    mask = Mask(random_grid(random, (9, 10, 11)), random.random((9, 10, 11)) < 0.4)
    other = reordered(mask, order, [0, 2])
    assert np.array_equal(resample_mask(mask, other.grid).voxels, other.voxels)


def test_rescaling_keeps_a_ramp_in_place():
    grid = Grid.from_spacing((40, 30, 20), (1, 1, 2), (5, -7, 3))
    ramp = Image(grid, IDENTITY.indices_on(grid, Grid.from_spacing((1, 1, 1), 1)).sum(axis=0))
    coarse = rescale(ramp, grid.coarsened(4))
    expected = resample(ramp, coarse.grid).voxels
    assert coarse.voxels[1:-1, 1:-1, 1:-1] == pytest.approx(expected[1:-1, 1:-1, 1:-1], abs=1e-3)


def test_the_spline_matches_scipy():
    grid = Grid.from_spacing((20, 18, 16), (2, 2, 3), (1, 2, 3))
    deformation = random_deformation(np.random.default_rng(3), grid)
    world = Grid.from_spacing((1, 1, 1), 1)
    moved = deformation.indices_on(grid, world) - deformation.affine.indices_on(grid, world)
    nodes = IDENTITY.indices_on(grid, deformation.lattice)
    for ours, offsets in zip(moved, deformation.offsets_mm, strict=True):
        theirs = ndimage.map_coordinates(offsets, nodes, order=3, prefilter=False, mode="nearest")
        assert ours == pytest.approx(theirs, abs=1e-3)


def test_the_jacobian_matches_finite_differences():
    grid = Grid.from_spacing((60, 60, 60), 0.4)
    deformation = random_deformation(np.random.default_rng(4), grid)
    points = deformation.indices_on(grid, Grid.from_spacing((1, 1, 1), 1))
    slopes = np.stack([np.stack(np.gradient(axis, 0.4), axis=-1) for axis in points], axis=-2)
    inner = (slice(1, -1),) * 3
    assert deformation.jacobian_on(grid)[inner] == pytest.approx(
        np.linalg.det(slopes)[inner], abs=3e-3
    )


@pytest.mark.parametrize("seed", range(5))
def test_warping_a_small_mask_on_a_window_loses_nothing(seed):
    random = np.random.default_rng(seed)
    grid = Grid.from_spacing((60, 60, 40), (1, 1, 2))
    deformation = random_deformation(random, grid, size_mm=4)
    small = Mask(Grid.from_spacing((4, 3, 2), (1, 1, 2), (30, 25, 40)), np.ones((4, 3, 2), bool))
    whole = Mask(grid, resample(small.softened(), grid, deformation).voxels >= 0.5)
    assert not whole.is_empty
    assert same_region(warp_mask(small, grid, deformation), whole)


@pytest.mark.parametrize("valid_share", [0.8, 1])
def test_local_correlation_is_weighted_pearson_over_valid_voxels(valid_share):
    random = np.random.default_rng(5)
    grid = Grid.from_spacing((9, 9, 9), 2)
    a, b = (Image(grid, 100 * smooth_noise(random, grid.shape)) for _ in range(2))
    valid = Mask(grid, random.random(grid.shape) < valid_share)
    weights = np.exp(-((np.indices(grid.shape) - 4) ** 2).sum(axis=0) / (2 * 1.5**2)) * valid.voxels
    cov = np.cov(a.voxels.ravel(), b.voxels.ravel(), aweights=weights.ravel())
    moments = Neighbourhoods(a, np.full(3, 3.0)).moments(b, valid)
    squares = np.average((a.voxels - b.voxels) ** 2, weights=weights)
    assert moments.squared_difference().voxels[4, 4, 4] == pytest.approx(squares, rel=1e-4)
    ours = moments.correlation().voxels[4, 4, 4]
    assert ours == pytest.approx(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]), abs=1e-5)
