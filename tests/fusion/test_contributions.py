import numpy as np
import pytest

from atlasseg.fusion.contributions import dice_gains
from atlasseg.fusion.fuse import fuse
from atlasseg.fusion.labels import ABSTAIN, FULL, PropagatedLabels
from atlasseg.fusion.settings import Steps, Vote
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image


def vote_dice(labels, settings, reference, scored):
    """The vote is taken afresh, and counts as organ in proportion from 0.2 to 0.8."""
    organ = np.interp(fuse(labels, settings).weighted.voxels, [0.2, 0.8], [0, 1]) * scored
    return 2 * (organ * reference).sum() / (organ.sum() + reference.sum() + 10)


@pytest.mark.parametrize(
    "settings", [Vote(), Steps(top=6, sigma="3 mm", weighting=1.5, soft_labels=True)]
)
def test_a_gain_is_what_the_vote_loses_when_it_is_taken_again_without_the_atlas(settings):
    random, grid = np.random.default_rng(3), Grid((30, 30, 24), np.eye(4))
    shares = random.choice([0, 100, FULL], (6, *grid.shape)).astype(np.uint8)
    shares[4, :10] = ABSTAIN
    similarity = [
        Image(grid, random.uniform(0.1, 1, grid.shape).astype(np.float32)) for _ in shares
    ]
    labels, owners = PropagatedLabels(grid, shares, similarity), [0, 1, 2, 1, 3, 4]
    reference, scored = (shares[0] > 0) * 1.0, np.indices(grid.shape)[2] > 1

    fusion = fuse(labels, settings)
    gains = dice_gains(labels, fusion, owners, reference, reference.sum() + 10, scored)

    whole = vote_dice(labels, settings, reference, scored)
    for atlas, gain in enumerate(gains):
        others = labels.of_atlases([n for n, owner in enumerate(owners) if owner != atlas])
        assert gain == pytest.approx(
            whole - vote_dice(others, settings, reference, scored), abs=1e-5
        )
    assert gains.argmax() == 0
