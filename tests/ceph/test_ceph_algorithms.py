"""Each kernel against plain NumPy, and the geometry against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import procrustes
from scipy.stats import chi2

from atlasseg.ceph.clinical.layout import SCHEMATIC_MM
from atlasseg.ceph.engine.channels import CHANNELS, integrals
from atlasseg.ceph.engine.forest import Forest, feature_values, random_features
from atlasseg.ceph.engine.growing import LEAF, grow
from atlasseg.ceph.engine.pose import Pose, as_pairs, as_points
from atlasseg.ceph.engine.pyramid import Pyramid
from atlasseg.ceph.engine.shape import ShapeModel, pose_of
from atlasseg.ceph.engine.votes import Votes


def noise(seed, shape, sigma=2):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), sigma)
    return ((values - values.min()) / np.ptp(values)).astype(np.float32)


def channels_of(grey):
    return np.diff(np.diff(integrals(grey), axis=1), axis=2)


@pytest.mark.parametrize("seed", range(4))
def test_a_fitted_pose_leaves_the_misfit_that_scipys_procrustes_does(seed):
    random = np.random.default_rng(seed)
    true = Pose(complex(*random.normal(size=2)), complex(*random.normal(0, 99, 2)), bool(seed % 2))
    points = true.to_image(SCHEMATIC_MM + as_points(random.normal(0, 2, (19, 2))))
    pose = pose_of(SCHEMATIC_MM, points)
    misfit = (np.abs(pose.to_image(SCHEMATIC_MM) - points) ** 2).mean() / points.var()
    assert misfit == pytest.approx(procrustes(as_pairs(points), as_pairs(SCHEMATIC_MM))[2])
    assert pose.mirrored == true.mirrored
    assert pose.to_image(pose.to_frame(points)) == pytest.approx(points)


def test_the_shape_model_finds_a_planted_mode_whichever_way_the_skulls_face():
    random, jaw = np.random.default_rng(0), np.isin(np.arange(19), [5, 6, 7, 8])
    skulls = [
        Pose(random.uniform(5, 9) * np.exp(0.1j * random.normal()), 900, n % 3 == 0).to_image(
            SCHEMATIC_MM + 3 * random.normal() * jaw
        )
        for n in range(60)
    ]
    model = ShapeModel.learned(skulls)
    assert len(model.modes) == 1
    assert not pose_of(SCHEMATIC_MM, model.mean).mirrored
    usual = SCHEMATIC_MM + 4 * jaw
    assert model.nearest(usual) == pytest.approx(usual, abs=0.2)
    extreme = model.mean + 10 * as_points(model.modes[0].reshape(-1, 2))
    pulled = np.linalg.norm(model.nearest(extreme) - model.mean) / np.linalg.norm(model.modes[0])
    assert pulled == pytest.approx(np.sqrt(chi2.ppf(0.98, 1)), rel=0.01)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_cut_is_scipys_bilinear_interpolation(mirrored):
    pyramid, frame = Pyramid.of(noise(0, (90, 70))), Pose(np.exp(0.4j), 30 + 50j, mirrored)
    y, x = np.mgrid[-35:36, -45:46]
    places = frame.to_image(x + 1j * y)
    expected = ndimage.map_coordinates(
        pyramid.levels[0].grey / 255,
        [places.imag - 0.5, places.real - 0.5],
        order=1,
        mode="nearest",
    )
    assert pyramid.cut(frame, 45, 35) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("aspect", [1, 0.5])
@pytest.mark.parametrize("pixel", [0.7, 2.0, 5.3])
def test_a_spot_is_at_its_place_on_every_level(aspect, pixel):
    y, x = np.indices((801, 1410)) + 0.5
    spot = 350.3 + 400.8j
    grey = np.maximum(30 - np.abs(x * aspect + 1j * y - spot), 0).astype(np.float32)
    # These mark the corners of the film, within a blank border.
    grey[21:120, 13:130] = grey[-110:-9, -130:-30] = 20
    pyramid = Pyramid.of(grey, aspect)
    assert pyramid.corner == complex(13 * aspect, 21)
    for each in pyramid, pyramid.around(np.array([spot]), 70):
        centre = ndimage.center_of_mass(each.cut(Pose(pixel, spot), 50, 50))
        assert centre == pytest.approx([50, 50], abs=0.06)


def test_a_window_a_gamma_and_a_burnt_in_label_change_nothing():
    grey = noise(1, (200, 200))
    other = 4000 * grey**2.2 + 100
    other[:10, :60] = 65535
    first, second = (Pyramid.of(each).levels[0].grey[10:].astype(int) for each in (grey, other))
    assert np.abs(first - second).max() <= 4


def test_the_channels_are_their_formulas():
    grey = noise(2, (60, 50))
    across, down = (np.pad(ndimage.sobel(grey, axis)[1:-1, 1:-1] / 8, 1) for axis in (1, 0))
    slope = np.hypot(across, down)
    gain = 1 / (ndimage.uniform_filter(slope, 25) + 0.004)
    near, far = (ndimage.uniform_filter(grey, size) for size in (7, 21))
    fine, broad = (grey - near) * gain, (near - far) * gain
    lobes = np.cos(np.arctan2(down, across) - np.arange(8)[:, None, None] * np.pi / 4) - 0.7
    expected = [
        255 * grey,
        127 + 127 * fine / (np.abs(fine) + 1),
        127 + 127 * broad / (np.abs(broad) + 2),
        *np.clip(300 * lobes * slope * gain, 0, 255),
    ]
    assert channels_of(grey) == pytest.approx(np.array(expected) - 0.5, abs=0.51)


def test_a_haar_feature_is_a_difference_of_box_means():
    grey, features = noise(3, (50, 60)), random_features(200, 12, np.random.default_rng(0))
    channels, places = channels_of(grey), np.array([[12, 12], [48, 38], [30, 20]])

    def mean(box, x, y):
        channel, left, top, right, bottom = box
        inside = channels[channel, y + top : y + bottom, x + left : x + right]
        return inside.mean() if inside.size else 0

    expected = [[mean(a, x, y) - mean(b, x, y) for a, b in features] for x, y in places]
    found = feature_values(features, integrals(grey), places)
    assert found / 32 == pytest.approx(np.array(expected), abs=0.04)
    assert set(features[:, 0, 0]) == set(range(CHANNELS))
    with pytest.raises(ValueError, match="beyond the frame"):
        feature_values(features, integrals(grey), np.array([[49, 20]]))


def leaf_of(nodes, row):
    node = 0
    while nodes[node, 0] != LEAF:
        node = 2 * (nodes[:node, 0] != LEAF).sum() + 1 + (row[nodes[node, 0]] >= nodes[node, 1])
    return (nodes[:node, 0] == LEAF).sum()


def test_a_tree_splits_on_the_telling_feature_and_its_leaves_are_their_samples_moments():
    random = np.random.default_rng(0)
    values = random.integers(-99, 99, (600, 32)).astype(np.int16)
    targets = (values[:, 7:8] * [0.3, 0.1] + random.normal(0, 1, (600, 2))).astype(np.float32)
    nodes, leaves = grow(values, targets, random.permutation(600), 32, 10, random)
    assert nodes[0, 0] == 7
    reached = np.array([leaf_of(nodes, row) for row in values])
    assert np.bincount(reached, minlength=len(leaves)).min() >= 10
    for n, leaf in enumerate(leaves):
        members = targets[reached == n]
        assert leaf == pytest.approx([*members.mean(axis=0), members.var(axis=0).sum()], abs=1e-3)


@pytest.fixture(scope="module")
def grown():
    random, sums = np.random.default_rng(0), integrals(noise(4, (60, 60)))
    features, places = random_features(40, 8, random), random.integers(8, 52, (300, 2))
    values, targets = feature_values(features, sums, places), (30 - places).astype(np.float32)
    trees = [grow(values, targets, random.permutation(300), 16, 4, random) for _ in range(3)]
    return Forest.of(features, trees), trees, sums, places, values


def test_a_forest_predicts_what_a_plain_walk_down_each_tree_finds(grown):
    forest, trees, sums, places, values = grown
    expected = np.array(
        [[leaves[leaf_of(nodes, row)] for row in values] for nodes, leaves in trees]
    )
    shifts, variances = forest.predict(sums, places)
    assert shifts == pytest.approx(as_points(expected), abs=0.02)
    assert variances == pytest.approx(expected[..., 2], rel=1e-3)
    assert forest.is_sound()


@pytest.mark.parametrize(
    ("part", "index", "value"),
    [
        ("nodes", (0, 0), 40),
        ("nodes", (0, 0), -2),
        ("nodes", (0, 0), LEAF),
        ("nodes", (-1, 0), 3),
        ("sizes", 0, 1),
        ("features", (0, 0, 0), CHANNELS),
        ("features", (0, 0, 1), -32768),
        ("leaves", (0, 0), np.nan),
    ],
)
def test_a_forest_that_would_read_astray_is_not_sound(grown, part, index, value):
    array = getattr(grown[0], part).copy()
    array[index] = value
    assert not replace(grown[0], **{part: array}).is_sound()


def test_votes_give_the_best_peak_within_the_radius_and_its_mode():
    random = np.random.default_rng(0)
    points = as_points(random.normal(0, 1, (3000, 2))) + np.repeat([0.3, 0.3, 20.4 - 5j], 1000)
    votes = Votes(Pose(2j, 100), points, np.ones(3000), 0)
    large, small = votes.frame.to_image([0.3, 20.4 - 5j])
    assert votes.best_near(small, 30) == pytest.approx(large, abs=2)
    assert votes.best_near(small + 6, 5) == pytest.approx(small, abs=2)
    assert votes.best_near(900, 5) == 900
    assert votes.mode_near(small + 2, 3) == pytest.approx(small, abs=0.2)
    assert votes.share_near(large, 8) == pytest.approx(2 / 3)
