import numpy as np
import pytest
from scipy import ndimage
from support import smooth_noise, still_atlas

from atlasseg.fusion.propagation import fusion_grid, landings_mm, propagate
from atlasseg.fusion.settings import Vote
from atlasseg.fusion.tubes import down_to_reach, unbroken
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import union
from atlasseg.imaging.volumes import Image, Mask

GRID = Grid.from_spacing((40, 40, 40), (1.5, 1.5, 3))


def rod(bottom, top, centre=(20, 20), lean=0.0):
    i, j, k = np.indices(GRID.shape)
    inside = (i - centre[0]) ** 2 + (j - centre[1] - lean * (k - 20)) ** 2 <= 9
    return Mask(GRID, inside & (k >= bottom) & (k < top))


def piece_count(*masks):
    return ndimage.label(union(masks).voxels)[1]


def mended(mask, above=None):
    return unbroken(mask, Image(GRID, mask.voxels.astype(np.float32)), above)


@pytest.mark.parametrize(("reach", "bottom"), [(0.01, 2), (0.25, 6), (0.5, 20), (1, 28)])
def test_a_tube_runs_down_to_where_the_longest_atlases_end(reach, bottom):
    atlases = [still_atlas(rod(end, 36)) for end in (2, 6, 12, 20, 24, 24, 26, 28)]
    grid = fusion_grid(np.concatenate([landings_mm(a, GRID) for a in atlases]), GRID, Vote().voxel)
    labels = down_to_reach(propagate(atlases, grid, tube=True), reach)
    fused = Mask(labels.grid, labels.mean_share() == 1)
    assert fused.voxels.sum() == rod(bottom, 36).voxels.sum()


def test_a_whole_leaning_tube_is_left_as_it_is():
    tube, added = mended(rod(3, 37, lean=0.9))
    assert np.array_equal(tube.voxels, rod(3, 37, lean=0.9).voxels)
    assert added.is_empty


def test_a_gap_is_closed_and_an_island_dropped():
    island = rod(8, 12, centre=(33, 6)).voxels
    tube, added = mended(Mask(GRID, rod(0, 15).voxels | rod(19, 36, (22, 23)).voxels | island))
    assert piece_count(tube) == 1
    assert not (tube.voxels & island).any()
    assert np.flatnonzero(added.voxels.any(axis=(0, 1))).tolist() == [15, 16, 17, 18]
    assert tube.voxels[..., 15:19].sum(axis=(0, 1)) == pytest.approx([29] * 4, rel=0.3)


@pytest.mark.parametrize("seed", range(25))
def test_any_ragged_tube_comes_out_in_one_piece_that_meets_the_organ_above(seed):
    random = np.random.default_rng(seed)
    top = random.integers(15, 34)
    ragged = rod(2, top, lean=random.uniform(-0.7, 0.7)).voxels
    ragged &= smooth_noise(random, GRID.shape, 1.5) > random.uniform(-1.5, 0.5)
    above = rod(top + random.integers(-3, 5), 40, centre=random.integers(12, 28, 2)).trimmed()
    tube, _ = mended(Mask(GRID, ragged), above)
    assert piece_count(tube) == piece_count(tube, above) == 1
