"""A vote, STAPLE and STEPS on a user's own masks."""

import numpy as np
import pytest
import SimpleITK
from support import random_grid, reordered, same_region, smooth_noise

from atlasseg.api.consensus import staple, steps, vote
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError

GRID = random_grid(np.random.default_rng(0), (24, 22, 20))
FLAT = Image(GRID, np.zeros(GRID.shape))
EMPTY = Mask(GRID, np.zeros(GRID.shape, bool))


def ball(radius=6, centre=(12, 11, 10)):
    offsets = np.moveaxis(np.indices(GRID.shape), 0, -1) - centre
    return Mask(GRID, np.linalg.norm(offsets, axis=-1) <= radius)


def test_staple_is_simpleitks_on_the_disputed_voxels():
    random, truth = np.random.default_rng(0), ball(10).voxels
    rates = 0.03, 0.06, 0.3, 0.35, 0.4
    drawn = np.array([truth ^ (random.random(GRID.shape) < rate) for rate in rates])
    disputed = drawn.any(axis=0) & ~drawn.all(axis=0)
    rows = drawn[:, disputed].astype(np.uint8)
    # SimpleITK's prior is the mean of the labels, times this weight.
    chance = SimpleITK.STAPLE(
        [SimpleITK.GetImageFromArray(r[None]) for r in rows], 0.5 / rows.mean()
    )
    masks = [Mask(GRID, each) for each in drawn]
    ours = staple(masks).voxels
    assert np.mean(ours[disputed] == (SimpleITK.GetArrayFromImage(chance)[0] >= 0.5)) > 0.98
    assert np.array_equal(ours[~disputed], drawn[0][~disputed])
    assert (ours != truth).sum() < (vote(masks).voxels != truth).sum()


@pytest.mark.parametrize("fuse", [vote, staple])
def test_closed_forms(fuse):
    first, second = ball(5), ball(6, (15, 11, 10))
    assert np.array_equal(fuse([first]).voxels, first.voxels)
    assert np.array_equal(fuse([first, second]).voxels, first.voxels | second.voxels)
    assert np.array_equal(fuse(ball(r) for r in (5, 7, 6)).voxels, ball(6).voxels)
    assert np.array_equal(fuse([EMPTY, first, first]).voxels, first.voxels)
    assert fuse([EMPTY, EMPTY]).is_empty


@pytest.mark.parametrize("fuse", [vote, staple])
def test_windows_and_storage_order_change_nothing(fuse):
    masks = [ball(5, (9, 11, 10)), ball(6), ball(5, (15, 13, 10))]
    whole, windows = fuse(masks), [mask.trimmed() for mask in masks]
    assert whole.grid.matches(GRID)
    mixed = fuse([windows[0], masks[1], reordered(windows[2], (2, 0, 1), [1])])
    assert mixed.grid.matches(GRID)
    assert np.array_equal(mixed.voxels, whole.voxels)
    assert same_region(whole, fuse(windows))


def test_the_finest_grid_is_enlarged_to_hold_the_rest():
    fine = Mask(Grid.from_spacing((2, 2, 2), 1, 1), np.ones((2, 2, 2), bool))
    coarse = Mask(Grid.from_spacing((2, 2, 2), 2, 11.5), np.ones((2, 2, 2), bool))
    both = vote([coarse, fine])
    assert both.grid.matches(Grid.from_spacing((14, 14, 14), 1, 1))
    assert both.voxels[:2, :2, :2].all()
    assert both.voxels[10:, 11:13, 11:13].all()


def test_steps_follows_the_image_that_matches_in_each_place():
    random = np.random.default_rng(0)
    target, *others = (smooth_noise(random, GRID.shape, 0.7) for _ in range(3))
    low = np.indices(GRID.shape)[2] < 10
    images = [
        Image(GRID, np.where(low, target, others[0])),
        Image(GRID, np.where(low, others[1], target)),
    ]
    found = steps([ball(9).trimmed(), ball(5)], images, Image(GRID, target))
    assert found.grid is GRID
    assert np.array_equal(found.voxels[..., :7], ball(9).voxels[..., :7])
    assert np.array_equal(found.voxels[..., 13:], ball(5).voxels[..., 13:])


def test_in_steps_a_mask_abstains_beyond_its_image():
    window = slice(0, 12), slice(0, 22), slice(0, 20)
    masks = [ball().cropped(window)] * 2 + [ball()]
    found = steps(masks, [FLAT.cropped(window)] * 2 + [FLAT], FLAT, top=3)
    assert np.array_equal(found.voxels, ball().voxels)


def far(volume):
    return type(volume)(Grid(GRID.shape, translation(500) @ GRID.affine), volume.voxels)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: staple([]), "masks is empty"),
        (lambda: steps([ball()], [FLAT, FLAT], FLAT), "each mask needs its image"),
        (lambda: steps([ball()], [FLAT], FLAT, top=0), "top must be"),
        (lambda: steps([ball()], [FLAT], FLAT, sigma_mm=0), "sigma_mm must be"),
        (lambda: steps([far(ball())], [FLAT], FLAT), r"masks\[0\] holds no voxel"),
        (lambda: steps([ball()], [far(FLAT)], FLAT), r"images\[0\] does not reach"),
        (lambda: steps([ball()], [Image(GRID, FLAT.voxels * np.nan)], FLAT), "NaN"),
    ],
)
def test_a_wrong_call_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: vote(ball()), "must be a list, got one Mask"),
        (lambda: vote([ball(), ball().voxels]), r"masks\[1\] must be of type atlasseg.Mask"),
        (lambda: steps([ball()], [FLAT], ball()), "target must be"),
    ],
)
def test_a_wrong_type_is_refused(call, cause):
    with pytest.raises(TypeError, match=cause):
        call()
