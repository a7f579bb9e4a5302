"""Margins against the closed forms of spheres and boxes."""

import numpy as np
import pytest
from closed_forms import (
    box,
    box_of_voxels,
    centres_mm,
    drawn,
    error_of,
    error_of_margin,
    grid_of,
    sphere,
)
from support import random_grid, reordered, same_region, smooth_noise

from atlasseg.imaging.margins.growing import with_margin
from atlasseg.imaging.margins.margin import Margin
from atlasseg.imaging.margins.reach import reached
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample, resample_mask
from atlasseg.imaging.volumes import Mask

GRIDS = {
    "even": ((1.5, 1.5, 1.5), (0, 0, 0)),
    "thick slices": ((1, 1, 3), (0, 0, 0)),
    "tilted": ((1, 1, 3), (20, 0, 0)),
    "oblique and left-handed": ((-0.9, 1.2, 2.5), (20, -15, 30)),
}
on_each_grid = pytest.mark.parametrize(("spacing_mm", "degrees"), GRIDS.values(), ids=GRIDS)
UNEVEN = Margin(right=2, left=8, anterior=0, posterior=11, inferior=4, superior=7)


def half_voxel_mm(grid):
    return grid.spacing_mm.max() / 2


def grown(shape, grid, margin):
    return with_margin(drawn(shape, grid), margin, Stack.of_grid(grid))


@on_each_grid
def test_a_sphere_is_within_half_a_voxel_and_unbiased(spacing_mm, degrees):
    random, volumes = np.random.default_rng(0), []
    for margin_mm in -4, 2, 5, 10:
        grid = grid_of(spacing_mm, degrees, 56, random.random(3))
        error = error_of_margin(sphere(random.uniform(12, 16)), grid, margin_mm)
        assert error.worst_mm < half_voxel_mm(grid)
        volumes.append(error.volume)
    assert abs(np.mean(volumes)) < 0.02


@on_each_grid
@pytest.mark.parametrize("margin_mm", [-4, 5, 10])
def test_a_box_keeps_its_corners(spacing_mm, degrees, margin_mm):
    grid = grid_of(spacing_mm, degrees, 48)
    assert (
        error_of_margin(box_of_voxels(grid, np.array([9, 8, 12])), grid, margin_mm).worst_mm < 0.2
    )


@on_each_grid
@pytest.mark.parametrize("way", range(6), ids=Margin._fields)
@pytest.mark.parametrize("mm", [8, -5])
def test_a_margin_goes_the_patients_way(spacing_mm, degrees, way, mm):
    """A sphere becomes a capsule, or the lens that it shares with a shifted copy."""
    grid = grid_of(spacing_mm, degrees, 40, (0.2, 0.3, 0.4))
    outwards, points = np.eye(3)[way // 2] * (1 if way % 2 else -1), centres_mm(grid)
    if mm > 0:
        exact = sphere(9)(points - np.clip(points @ outwards, 0, mm)[..., None] * outwards)
    else:
        exact = np.maximum(sphere(9)(points), sphere(9)(points - mm * outwards))
    found = grown(sphere(9), grid, Margin(**{Margin._fields[way]: mm}))
    assert error_of(found, exact, grid).worst_mm < half_voxel_mm(grid)


def test_the_directions_have_their_anatomical_names():
    grid = grid_of((1, 1, 1), side_mm=44)
    points = grown(box(np.full(3, 5)), grid, UNEVEN).points_mm()
    # In LPS, the larger numbers are left, posterior and superior.
    assert (points.max(axis=0) + 0.5).tolist() == [5 + 8, 5 + 11, 5 + 7]
    assert (points.min(axis=0) - 0.5).tolist() == [-5 - 2, -5, -5 - 4]


@pytest.mark.parametrize(("order", "flips"), [((0, 1, 2), (0, 2)), ((1, 2, 0), (1,))])
def test_feet_first_and_any_order_of_axes_give_the_same(order, flips):
    grid = grid_of((1, 1.5, 3), side_mm=44, shift=(0.1, 0.2, 0.3))
    other = reordered(drawn(sphere(8), grid), order, flips)
    found = with_margin(other, UNEVEN, Stack.of_grid(other.grid))
    assert same_region(found, grown(sphere(8), grid, UNEVEN))


@pytest.mark.parametrize("seed", range(4))
def test_a_margin_of_whole_slices_goes_no_slice_further(seed):
    grid = grid_of((1, 1, 3), side_mm=50)
    voxels = smooth_noise(np.random.default_rng(seed), grid.shape, (3, 3, 1)) > 1
    found = with_margin(Mask(grid, voxels), Margin(superior=3), Stack.of_grid(grid))
    voxels[..., 1:] |= voxels[..., :-1].copy()
    assert np.array_equal(resample_mask(found, grid).voxels, voxels)


def test_a_single_slice_keeps_its_thickness():
    grid = grid_of((1, 1, 3), side_mm=30, shift=(0, 0, 0.5))
    assert error_of_margin(box(np.array([4, 4, 1.5])), grid, 5).worst_mm < 0.2


def test_the_scans_end_is_no_surface():
    grid = grid_of((1, 1, 3), side_mm=30)
    rod = box(np.array([10, 10, 99]))
    assert error_of_margin(rod, grid, -3).worst_mm == 0
    assert grown(rod, grid, Margin.even(2)).length_mm == 30 + 2 * 3


@pytest.mark.parametrize("margin_mm", [-4, 5, 9])
def test_uneven_and_tilted_planes_are_measured_where_they_are(margin_mm):
    heights_mm = np.cumsum(np.resize([2.0, 2.0, 3.0, 3.0, 3.0], 26)) - 34
    steps_mm = np.array([[1, 0, 0], [0, np.cos(0.3), np.sin(0.3)]])
    origins_mm = np.outer(heights_mm, [0, 0, 1]) - 28 * steps_mm.sum(axis=0)
    stack = Stack.of_planes((56, 56), steps_mm, origins_mm, 2.0)
    indices = np.moveaxis(np.indices((*stack.grid.shape[:2], len(heights_mm)), float), 0, -1)
    indices[..., 2] = stack.heights
    exact = sphere(14)(stack.grid.to_world(indices))
    voxels = np.zeros(stack.grid.shape, bool)
    voxels[..., stack.slices] = exact <= 0
    found = with_margin(stack.on_planes(Mask(stack.grid, voxels)), Margin.even(margin_mm), stack)
    wrong = resample_mask(found, stack.grid).voxels[..., stack.slices] != (exact <= margin_mm)
    assert not stack.is_regular
    assert np.abs(exact[wrong] - margin_mm).max() < 1.5


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_what_trying_every_pair_does(seed):
    random = np.random.default_rng(seed)
    grid = random_grid(random, (14, 11, 9))
    surface, reach_mm = random.uniform(0, 8, (12, 3)), random.uniform(3.5, 6, (3, 2))
    offsets_mm = centres_mm(grid)[..., None, :] - grid.to_world(surface)
    shares = offsets_mm / (np.where(offsets_mm > 0, reach_mm[:, 1], reach_mm[:, 0]) + 1e-3)
    region = random.random(grid.shape) < 0.2
    found = reached(region, grid.affine[:3, :3], np.arange(9.0), surface, reach_mm)
    assert np.array_equal(found, region | (np.linalg.norm(shares, axis=-1) <= 1).any(axis=-1))


@pytest.mark.parametrize("seed", range(8))
def test_a_mask_is_pasted_where_interpolation_puts_it(seed):
    random = np.random.default_rng(seed)
    grid = random_grid(random, (9, 8, 7))
    window = grid.cropped(tuple(slice(a, a + 6) for a in random.integers(-7, 8, 3)))
    mask = Mask(window, random.random(window.shape) < 0.5)
    mask = reordered(mask, random.permutation(3), np.flatnonzero(random.random(3) < 0.5))
    interpolated = resample(mask.softened(), grid).voxels >= 0.5
    assert np.array_equal(resample_mask(mask, grid).voxels, interpolated)
