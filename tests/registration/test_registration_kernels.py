"""Each compiled kernel against a plain NumPy twin, and each gradient against finite differences."""

import numpy as np
import pytest
from scipy import ndimage
from support import smooth_noise

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.transforms import IDENTITY, Spline, lattice_over
from atlasseg.imaging.volumes import Image
from atlasseg.registration.affine.blocks import Blocks, match_blocks
from atlasseg.registration.deformable.folding import _crushed_nodes
from atlasseg.registration.deformable.free_form import Objective
from atlasseg.registration.deformable.lbfgs import minimise
from atlasseg.registration.deformable.penalty import Penalty
from atlasseg.registration.deformable.similarity import Similarity
from atlasseg.registration.settings import SplineLevel

VARIANCE_FLOOR = 0.003


def plain_lncc(target, warped, valid):
    def mean(values):
        total = ndimage.uniform_filter(valid * 1.0, 5, mode="constant")
        return ndimage.uniform_filter(valid * values, 5, mode="constant") / np.maximum(total, 1e-9)

    r, w = target.astype(float), warped.astype(float)
    variances = [mean(x * x) - mean(x) ** 2 + VARIANCE_FLOOR for x in (r, w)]
    rho = (mean(r * w) - mean(r) * mean(w)) / np.sqrt(np.prod(variances, 0))
    return 2 * rho[::2][valid[::2]].sum()


def penalty(offsets, spacing, bending, stretching):
    return Penalty(Grid.from_spacing(offsets.shape[1:], spacing), bending, stretching)(offsets)


def plain_penalty(offsets, spacing, bending, stretching):
    total = 0.0
    for a in range(3):
        slope = np.diff(offsets.astype(float), axis=a + 1) / spacing[a]
        total += stretching * (slope**2).sum()
        total += bending * sum(
            ((np.diff(slope, axis=b + 1) / spacing[b]) ** 2).sum() for b in range(3)
        )
    return total * np.prod(spacing)


def central_difference(function, point, index, step=1e-4):
    ahead, behind = point.astype(float), point.astype(float)
    ahead[index] += step
    behind[index] -= step
    return (function(ahead) - function(behind)) / (2 * step)


@pytest.mark.parametrize(
    ("shape", "node_mm"),
    [((4, 9, 6), 9), ((11, 7, 12), 5), ((1, 5, 5), 9), ((6, 50, 47), 30), ((7, 6, 5), 0.4)],
)
def test_the_similarity_and_its_gradient_match_scipys_warp_and_box_filter(shape, node_mm):
    """Part of the target lands beyond the atlas. The nodes may be closer than the voxels."""
    random, grid = np.random.default_rng(shape), Grid.from_spacing(shape, 2)
    target, atlas = smooth_noise(random, shape), smooth_noise(random, np.maximum(shape, 3))
    lattice = lattice_over(grid, np.full(3, node_mm))
    nodes = IDENTITY.indices_on(lattice, grid) + random.standard_normal((3, *lattice.shape), "f")
    nodes[2] += 1.5
    bases = Spline(IDENTITY, lattice, nodes).bases(grid)

    def landed(nodes):
        return np.einsum("cijk,xi,yj,zk->cxyz", nodes, *bases, optimize=True)

    ends = np.reshape(atlas.shape, (3, 1, 1, 1)) - 0.5
    valid = ((landed(nodes) >= -0.5) & (landed(nodes) <= ends)).all(axis=0)

    def plain(nodes):
        warped = ndimage.map_coordinates(atlas * 1.0, landed(nodes), float, 1, "nearest")
        return plain_lncc(target, warped, valid)

    similarity = Similarity(target, atlas, bases, nodes, VARIANCE_FLOOR)
    similarity(nodes + 1)
    value, gradient = similarity(nodes)
    assert 0 < valid.mean() < 1
    assert value == pytest.approx(plain(nodes), abs=0.02, rel=1e-4)
    largest = np.argsort(np.abs(gradient), axis=None)[-4:]
    for index in *largest, *random.integers(nodes.size, size=8):
        at = np.unravel_index(index, nodes.shape)
        assert gradient[at] == pytest.approx(central_difference(plain, nodes, at), 2e-3, 5e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_crushed_nodes_are_those_nearest_to_a_low_jacobian(seed):
    random = np.random.default_rng(seed)
    lattice = Grid.from_spacing(random.integers(5, 11, 3), (4, 5, 6))
    offsets_mm = 6 * random.standard_normal((3, *lattice.shape), np.float32)
    inner = lattice.cropped(tuple(slice(1, size - 1) for size in lattice.shape))
    samples = Grid(2 * np.array(inner.shape) - 1, inner.affine * [0.5, 0.5, 0.5, 1])
    expected = np.zeros(lattice.shape, bool)
    for low in np.argwhere(Spline(IDENTITY, lattice, offsets_mm).jacobian_on(samples) < 0.1):
        expected[tuple(map(slice, low // 2 + 1, (low + 1) // 2 + 2))] = True
    found = _crushed_nodes(offsets_mm, np.float32(lattice.affine[:3, :3]), np.float32(120))
    assert expected.any()
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(("bending", "stretching"), [(3.0, 0.0), (0.0, 0.5), (2.0, 0.1)])
def test_bending_energy_and_its_gradient(bending, stretching):
    random = np.random.default_rng(0)
    offsets, spacing = random.standard_normal((3, 5, 6, 7), np.float32), np.array([2.0, 3.0, 5.0])
    energy, gradient = penalty(offsets, spacing, bending, stretching)
    assert energy == pytest.approx(plain_penalty(offsets, spacing, bending, stretching), rel=1e-5)
    for index in map(tuple, random.integers(0, offsets.shape, (40, 4))):
        expected = central_difference(
            lambda nodes: plain_penalty(nodes, spacing, bending, stretching), offsets, index
        )
        assert gradient[index] == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_an_affine_does_not_bend_and_a_parabola_bends_by_its_curvature():
    x, y, z = 4.0 * np.indices((6, 7, 8), np.float32)
    spacing = np.full(3, 4.0)
    assert penalty(np.stack([x + 2 * y, 3 - z, y]), spacing, 1, 0)[0] == pytest.approx(0, abs=1e-6)
    energy, _ = penalty(np.stack([0.25 * x**2, 0 * x, 0 * x]), spacing, 1, 0)
    assert energy == pytest.approx(0.5**2 * (4 * 7 * 8) * 4.0**3)


def test_the_whole_objective_matches_finite_differences():
    random = np.random.default_rng(2)
    grid = Grid.from_spacing((20, 20, 20), (2, 2, 3))
    target, atlas = (Image(grid, smooth_noise(random, grid.shape, 2.5)) for _ in range(2))
    lattice = lattice_over(grid, np.full(3, 12.0))
    offsets = random.standard_normal((3, *lattice.shape), np.float32)
    level = SplineLevel(voxel="2 mm", node_spacing="12 mm", steps=1, bending_mm2=20, stretching=0.1)
    objective = Objective(target, atlas, Spline(IDENTITY, lattice, offsets), level)
    gradient = objective(offsets)[1]
    for _ in range(5):
        step = 0.02 * (random.standard_normal(offsets.shape, np.float32) + np.sign(gradient))
        change = (objective(offsets + step)[0] - objective(offsets - step)[0]) / 2
        assert np.vdot(gradient, step) == pytest.approx(change, rel=0.02)


def test_the_block_search_finds_the_best_correlation():
    random = np.random.default_rng(3)
    grid = Grid.from_spacing((16, 16, 16), 1)
    image, other = (Image(grid, smooth_noise(random, grid.shape, 1)) for _ in range(2))
    corners = random.integers(3, 10, (12, 3))
    centres, matches = match_blocks(Blocks(image, corners), other, IDENTITY)
    for corner, shift in zip(corners, matches - centres, strict=True):
        block = image.voxels[tuple(slice(c, c + 4) for c in corner)].ravel()
        scores = np.zeros((7, 7, 7))
        for trial in np.ndindex(7, 7, 7):
            there = other.voxels[tuple(slice(c, c + 4) for c in corner + trial - 3)]
            scores[trial] = np.corrcoef(block, there.ravel())[0, 1]
        best = np.array(np.unravel_index(scores.argmax(), scores.shape)) - 3
        assert np.abs(shift - best).max() <= 0.5


def test_the_optimiser_finds_the_bottom_of_a_bowl():
    weights, bottom = np.linspace(1, 30, 20), np.linspace(-3, 3, 20)

    def bowl(point):
        return float(weights @ (point - bottom) ** 2), 2 * weights * (point - bottom)

    assert minimise(bowl, np.zeros(20), 60, max_move=1) == pytest.approx(bottom, abs=1e-3)


def test_the_optimiser_stops_once_two_steps_gain_too_little():
    weights, values = np.linspace(1, 30, 20), []

    def bowl(point):
        values.append(float(weights @ (point - 1) ** 2))
        return values[-1], 2 * weights * (point - 1)

    minimise(bowl, np.zeros(20), 60, max_move=1, least_gain=0.01)
    lows = np.unique(np.minimum.accumulate(values))
    assert lows[2] - lows[0] < 0.01 <= lows[3] - lows[1]
