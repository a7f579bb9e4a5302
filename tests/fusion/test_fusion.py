import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from support import smooth_noise, still_atlas

from atlasseg.formats.text.recipes import read_recipe
from atlasseg.fusion.fuse import fuse
from atlasseg.fusion.labels import ABSTAIN, FULL, PropagatedLabels, top_ranked
from atlasseg.fusion.propagation import fusion_grid, landings_mm, propagate
from atlasseg.fusion.settings import Staple, Steps, Vote
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import Neighbourhoods, local_mean
from atlasseg.imaging.volumes import Image, Mask

PAPER = Steps(top=7, sigma="1.5 voxels")
METHODS = [Vote(), Staple(), PAPER, read_recipe().fusion]


def labels_of(labels, similarity=None):
    labels = np.asarray(labels)
    grid = Grid.from_spacing(labels.shape[1:], 1)
    if similarity is None:
        similarity = np.ones(labels.shape)
    shares = np.where(np.isnan(labels), ABSTAIN, np.round(np.nan_to_num(labels) * FULL))
    return PropagatedLabels(
        grid, shares.astype(np.uint8), [Image(grid, each) for each in similarity]
    )


def fused(labels, settings):
    return fuse(labels, settings).support.voxels >= 0.5


def raters(error_rates, shape=(20, 20, 20)):
    random = np.random.default_rng(0)
    truth = smooth_noise(random, shape, 3) > 0
    return truth, np.array([truth ^ (random.random(shape) < rate) for rate in error_rates], float)


@pytest.mark.parametrize(("name", "settings"), [("steps", PAPER), ("staple", Staple())])
def test_the_reference_settings_match_niftyseg_at_every_voxel(data, name, settings):
    def load(stem):
        return np.asarray(nib.load(data / "fusion-oracle" / f"{stem}.nii.gz").dataobj, float)

    target = Image(Grid.from_spacing(load("target").shape, 1), load("target"))
    everywhere = Mask(target.grid, np.ones(target.grid.shape, bool))
    similarity = [
        Neighbourhoods(target, np.full(3, 1.5))
        .moments(Image(target.grid, atlas), everywhere)
        .correlation()
        .voxels
        for atlas in np.moveaxis(load("atlases"), 3, 0)
    ]
    labels = labels_of(np.moveaxis(load("labels"), 3, 0), similarity)
    assert np.array_equal(fused(labels, settings), load(name) == 1)
    assert not np.array_equal(fused(labels, Vote()), load(name) == 1)


def test_staple_learns_whom_to_trust():
    truth, labels = raters([0.02, 0.02, 0.02, 0.4, 0.4, 0.4, 0.4])
    staple, vote = ((fused(labels_of(labels), s) != truth).sum() for s in (Staple(), Vote()))
    assert staple < vote / 5


def test_steps_follows_the_atlases_that_match_locally():
    truth, labels = raters([0] * 6)
    similarity = np.full(labels.shape, 0.9)
    for atlases, half in (slice(0, 4), slice(0, 10)), (slice(2, 6), slice(10, 20)):
        labels[atlases, half], similarity[atlases, half] = 1 - labels[atlases, half], 0.1
    assert np.array_equal(fused(labels_of(labels, similarity), Steps(top=2, sigma="2 mm")), truth)


@pytest.mark.parametrize("gland_hu", [-70, 120])
def test_the_scans_own_grey_values_move_the_edge_to_the_gland(gland_hu):
    places, random = np.moveaxis(np.indices((40, 40, 40)), 0, -1), np.random.default_rng(0)

    def ball(centre):
        return np.linalg.norm(places - 20 - centre, axis=-1) < 9

    truth = ball(np.array([2, 0, 0]))
    labels = labels_of([ball(random.normal(0, 2.5, 3)) for _ in range(30)])
    hu = Image(labels.grid, np.where(truth, gland_hu, 40) + random.normal(0, 10, truth.shape))
    blank = Image(labels.grid, np.zeros(truth.shape))
    blind, seeing, unhelped = (
        fuse(labels, read_recipe().fusion, scan).support.voxels >= 0.5 for scan in (None, hu, blank)
    )
    assert (seeing != truth).sum() < (blind != truth).sum() / 2
    assert seeing.sum() == pytest.approx(blind.sum(), rel=0.01)
    assert (unhelped != blind).sum() < 0.03 * blind.sum()


def test_a_local_mean_is_scipys_gaussian_filter_away_from_the_edge():
    image = Image(
        Grid.from_spacing((20, 20, 20), (1, 2, 3)),
        smooth_noise(np.random.default_rng(0), (20, 20, 20)),
    )
    expected = ndimage.gaussian_filter(image.voxels, (2, 1, 1), truncate=3)
    found = local_mean(image, np.array([2, 2, 3])).voxels
    assert found[6:-6, 3:-3, 3:-3] == pytest.approx(expected[6:-6, 3:-3, 3:-3], abs=1e-5)


def test_the_markov_field_removes_speckle():
    truth, labels = raters([0.2] * 5)
    plain, smooth = ((fused(labels_of(labels), Staple(mrf=b)) != truth).sum() for b in (0, 0.7))
    assert smooth < plain / 2


@pytest.mark.parametrize("settings", METHODS)
def test_abstentions_are_not_background(settings):
    truth, labels = raters([0, 0])
    silent = np.full((5, *truth.shape), np.nan)
    assert np.array_equal(fused(labels_of([*silent, *labels]), settings), truth)
    assert not fused(labels_of(silent), settings).any()


@pytest.mark.parametrize("settings", METHODS)
@pytest.mark.parametrize("copies", [1, 2, 20])
def test_one_opinion_comes_back_as_it_is(settings, copies):
    share = np.clip(0.3 + smooth_noise(np.random.default_rng(1), (20, 20, 20), 2), 0, 1)
    clear = np.abs(share - 0.5) > 0.1
    assert np.array_equal(fused(labels_of([share] * copies), settings)[clear], (share > 0.5)[clear])


@pytest.mark.parametrize("settings", [Vote(), Staple()])
def test_a_tie_is_organ(settings):
    assert fused(labels_of(np.reshape([1.0, 0, 0, 1], (2, 2, 1, 1))), settings).all()


def test_atlases_past_the_256th_are_ranked():
    labels, similarity = np.zeros((300, 2, 2, 2)), np.zeros((300, 2, 2, 2))
    labels[290:], similarity[290:] = 1, 1
    labels = labels_of(labels, similarity)
    assert top_ranked(labels, np.ones((2, 2, 2), bool), 7).atlases[:, 0].tolist() == [
        *range(290, 297)
    ]
    assert fused(labels, PAPER).all()


def test_counts_do_not_stall_on_a_whole_scan():
    """Over 2**24 disputed voxels, where single-precision sums stop growing."""
    shares = np.zeros((3, 512, 512, 70), np.uint8)
    shares[0], shares[1, :256], shares[2, 256:500] = FULL, FULL, FULL
    labels = PropagatedLabels(Grid.from_spacing(shares.shape[1:], 1), shares)
    whole = fuse(labels, Staple()).support.voxels[:, 0, 0]
    line = PropagatedLabels(Grid.from_spacing((512, 8, 8), 1), shares[:, :, :8, :8])
    assert whole == pytest.approx(fuse(line, Staple()).support.voxels[:, 0, 0], abs=1e-3)


def test_an_atlas_abstains_beyond_its_scan():
    scan = Grid.from_spacing((10, 10, 20), 2)
    rod = np.zeros(scan.shape, bool)
    rod[4:6, 4:6] = True
    long = Mask(scan, rod)
    short = long.cropped((slice(0, 10), slice(0, 10), slice(0, 8)))
    atlases = [still_atlas(mask) for mask in (short, short, long)]
    landed_mm = np.concatenate([landings_mm(atlas, scan) for atlas in atlases])
    labels = propagate(atlases, fusion_grid(landed_mm, scan, Vote().voxel))
    assert labels.atlas_counts[0, 0].tolist() == [3] * 8 + [1] * 12
    assert fused(labels, Vote()).sum() == rod.sum()


def scattered_balls(radius, scatter, count=20):
    centres = 15.5 + np.random.default_rng(0).normal(0, scatter, (count, 3, 1, 1, 1))
    return np.linalg.norm(np.indices((32, 32, 32)) - centres, axis=1) <= radius


@pytest.mark.parametrize(("radius", "scatter"), [(8, 2.0), (3, 1.8)])
def test_the_volume_cut_keeps_the_size_that_a_vote_loses(radius, scatter):
    balls = scattered_balls(radius, scatter)
    vote, cut = (
        fused(labels_of(balls * 1.0), settings).sum() / balls[0].sum()
        for settings in (Vote(), Staple(cut="volume"))
    )
    assert vote < 0.92
    assert cut == pytest.approx(1, abs=0.06)


def test_weights_let_one_close_match_outvote_two_poor_ones():
    truth, labels = raters([0, 1, 1])
    labels = labels_of(labels, np.array([0.9, 0.3, 0.3])[:, None, None, None] + 0 * labels)
    assert np.array_equal(fused(labels, Steps(top=3, sigma="2 mm")), ~truth)
    assert np.array_equal(fused(labels, Steps(top=3, sigma="2 mm", weighting=2)), truth)
