import math

import numpy as np
import pytest
import surface_distance as peer
from support import reordered, smooth_noise

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice, down_to_reference, score
from atlasseg.metrics.surface import surface_gaps

GRID = Grid.from_spacing((40, 40, 20), (1, 1, 3))


def box(*window, grid=GRID):
    voxels = np.zeros(grid.shape, bool)
    voxels[tuple(slice(*ends) for ends in window)] = True
    return Mask(grid, voxels)


def ball(radius_mm, voxel_mm=0.5):
    size = int(2 * radius_mm / voxel_mm) + 4
    grid = Grid.from_spacing([size] * 3, voxel_mm, -(size - 1) / 2 * voxel_mm)
    squares = (((np.indices(grid.shape) - (size - 1) / 2) * voxel_mm) ** 2).sum(axis=0)
    return Mask(grid, squares <= radius_mm**2)


@pytest.mark.parametrize("seed", range(12))
def test_every_figure_matches_the_surface_distance_package(seed):
    random = np.random.default_rng(seed)
    spacing, shape = random.uniform(0.6, 3, 3), (18, 21, 15)
    a, b = (smooth_noise(random, shape, random.uniform(0.3, 2.5)) > 0.8 for _ in range(2))
    grid = Grid.from_spacing(shape, spacing, random.uniform(-99, 99, 3))
    stored = reordered(Mask(grid, a), random.permutation(3), [seed % 3])
    ours, theirs = score(stored, Mask(grid, b), 2.5), peer.compute_surface_distances(b, a, spacing)
    assert ours.dice == pytest.approx(peer.compute_dice_coefficient(b, a))
    assert ours.hausdorff_mm == pytest.approx(peer.compute_robust_hausdorff(theirs, 100))
    assert ours.hd95_mm == pytest.approx(peer.compute_robust_hausdorff(theirs, 95))
    assert ours.surface_dice == pytest.approx(peer.compute_surface_dice_at_tolerance(theirs, 2.5))
    assert ours.mean_surface_distance_mm == pytest.approx(
        np.mean(peer.compute_average_surface_distance(theirs))
    )


def test_a_shifted_box():
    scores = score(box((14, 34), (10, 20), (5, 10)), box((10, 30), (10, 20), (5, 10)), 4.0)
    assert (scores.dice, scores.hausdorff_mm, scores.hd95_mm) == pytest.approx((0.8, 4, 4))
    assert (scores.surface_dice, scores.centroid_shift_mm, scores.volume_cc) == pytest.approx(
        (1, 4, 3)
    )


def test_concentric_balls():
    scores = score(ball(10), ball(14), tolerance_mm=3)
    assert scores.dice == pytest.approx(2 * 10**3 / (10**3 + 14**3), abs=0.005)
    distances_mm = scores.hausdorff_mm, scores.hd95_mm, scores.mean_surface_distance_mm
    assert distances_mm == pytest.approx((4, 4, 4), abs=0.5)
    assert scores.surface_dice < 0.01


def test_one_voxel_is_an_octahedron():
    voxel = Mask(Grid.from_spacing((1, 1, 1), 2), np.ones((1, 1, 1), bool))
    assert surface_gaps(voxel, voxel)[0].area_mm2.sum() == pytest.approx(4 * math.sqrt(3))


def test_hd95_is_the_worse_direction_and_passes_over_a_speck():
    reference = box((5, 15), (5, 15), (5, 15))
    speck = Mask(GRID, reference.voxels | box((35, 36), (10, 11), (10, 11)).voxels)
    limb = Mask(GRID, reference.voxels | box((33, 36), (5, 15), (9, 11)).voxels)
    assert (score(speck, reference).hd95_mm, score(speck, reference).hausdorff_mm) == (0, 21)
    assert score(limb, reference).hd95_mm == score(reference, limb).hd95_mm >= 18


@pytest.mark.parametrize("missed", [None, box((0, 0), (0, 0), (0, 0))])
def test_a_miss_is_dice_zero_and_the_whole_perimeter(missed):
    scores = score(missed, box((10, 30), (10, 20), (5, 10)))
    assert (scores.dice, scores.surface_dice, scores.hd95_mm) == (0, 0, math.inf)
    # Each of the four corners is cut by a diagonal half a voxel from it.
    assert scores.added_path_length_mm == pytest.approx(5 * (60 - 4 + 2 * math.sqrt(2)))


def test_added_path_length_ignores_surplus_slices_and_what_is_within_tolerance():
    reference = box((10, 30), (10, 20), (5, 10))
    longer = score(box((11, 30), (10, 20), (3, 10)), reference)
    assert (longer.added_path_length_mm, longer.surplus_slices) == (pytest.approx(0, abs=1e-6), 2)
    # One end with its two cut corners, and two sides up to 1 mm from the automatic corners.
    shorter = score(box((20, 30), (10, 20), (5, 10)), reference)
    each_slice_mm = 9 + math.sqrt(2) + 2 * (9.5 - math.sqrt(0.75))
    assert shorter.added_path_length_mm == pytest.approx(5 * each_slice_mm, abs=0.05)


def test_what_lies_beyond_the_references_grid_still_counts():
    reference = box((10, 20), (10, 20), (5, 10)).trimmed()
    fine = Grid.from_spacing((80, 80, 60), (0.5, 0.5, 1), (-0.25, -0.25, -1))
    assert dice(box((20, 60), (20, 40), (15, 30), grid=fine), reference) == pytest.approx(2 / 3)


def test_a_tube_is_not_blamed_for_running_lower():
    reference, longer = box((5, 9), (5, 9), (8, 16)), box((5, 9), (5, 9), (0, 18))
    flipped = reordered(reference, (2, 0, 1), [0])
    assert dice(down_to_reference(longer, flipped), flipped) == pytest.approx(2 * 8 / 18)
