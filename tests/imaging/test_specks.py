"""Specks and pinholes go, and true pieces and holes stay."""

import numpy as np
import pytest
from scipy import ndimage
from support import smooth_noise

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.specks import despeckled
from atlasseg.imaging.volumes import Mask

GRID = Grid.from_spacing((50, 44, 12), (1, 1, 3), (-7, 5, 100))
BLOCK = np.s_[5:25, 5:25, 2:8]


def drawn(*boxes, without=(), grid=GRID):
    voxels = np.zeros(grid.shape, bool)
    for box in boxes:
        voxels[box] = True
    for box in without:
        voxels[box] = False
    return Mask(grid, voxels)


@pytest.mark.parametrize(
    "speckled",
    [
        pytest.param(drawn(BLOCK, np.s_[40:43, 30:33, 4]), id="apart"),
        pytest.param(drawn(BLOCK, np.s_[10:12, 10:12, 8]), id="on top"),
        pytest.param(drawn(BLOCK, np.s_[25, 25, 4]), id="at a corner"),
        pytest.param(drawn(BLOCK, np.s_[49, 43, 10:]), id="at the grid's edge"),
        pytest.param(drawn(BLOCK, without=[np.s_[10:13, 10:13, 4]]), id="pinhole"),
        pytest.param(drawn(BLOCK, without=[np.s_[10, 10, 6:8]]), id="pit"),
    ],
)
def test_a_speck_or_a_pinhole_goes(speckled):
    found = despeckled(speckled)
    assert found.grid is GRID
    assert np.array_equal(found.voxels, drawn(BLOCK).voxels)


@pytest.mark.parametrize(
    "mask",
    [
        pytest.param(drawn(), id="nothing"),
        pytest.param(drawn(np.s_[:]), id="everything"),
        pytest.param(drawn(np.s_[3, 3, 3]), id="one voxel"),
        pytest.param(drawn(np.s_[3:6, 3:6, 3], np.s_[4:6, 4, 4]), id="cochlea"),
        pytest.param(drawn(BLOCK, np.s_[40:44, 30:33, 4]), id="a node of 12 mm2"),
        pytest.param(drawn(BLOCK, np.s_[10:12, 10:12, 8:11]), id="a thin process"),
        pytest.param(drawn(BLOCK, np.s_[9, 9, 8], np.s_[5:25, 5:25, 9]), id="a neck"),
        pytest.param(drawn(BLOCK, np.s_[24:28, 9, 8], np.s_[27:40, 5:25, 7]), id="a bridge"),
        pytest.param(drawn(BLOCK, without=[np.s_[10:12, 10:12, 2:8]]), id="a canal"),
        pytest.param(
            drawn(BLOCK, without=[np.s_[8:14, 8:12, 4], np.s_[9:12, 9:11, 3:6]]),
            id="a lens's place",
        ),
        pytest.param(
            drawn(BLOCK, np.s_[40, 30, 4], grid=Grid.from_spacing(GRID.shape, (4.7, 4.7, 3))),
            id="a coarse voxel",
        ),
    ],
)
def test_true_parts_and_holes_stay(mask):
    assert np.array_equal(despeckled(mask).voxels, mask.voxels)


def test_a_tip_stays_if_it_alone_reaches_the_next_organ():
    cord = drawn(BLOCK, np.s_[10:12, 10:12, 8])
    near, far = (drawn(np.s_[5:25, 5:25, first:]).trimmed() for first in (9, 10))
    assert np.array_equal(despeckled(cord, [near]).voxels, cord.voxels)
    assert np.array_equal(despeckled(cord, [far]).voxels, drawn(BLOCK).voxels)


def test_a_pinhole_is_not_filled_over_the_next_organ():
    tip = np.s_[10:12, 10:12, 7:]
    cord = drawn(BLOCK, without=[tip])
    assert np.array_equal(despeckled(cord, [drawn(tip)]).voxels, cord.voxels)


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_broken_in_two_and_little_changes(seed):
    random = np.random.default_rng(seed)
    voxels = smooth_noise(random, GRID.shape, (1.5, 1.5, 0.4)) > random.uniform(-1, 1)
    found = despeckled(Mask(GRID, voxels)).voxels
    before, after = (ndimage.label(each, np.ones((3, 3, 3)))[0] for each in (voxels, found))
    pairs = np.unique([before[voxels & found], after[voxels & found]], axis=1)
    assert len(set(pairs[0])) == pairs.shape[1]
    assert 0 < (found ^ voxels).mean() < 0.02
