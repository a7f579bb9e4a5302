"""What each atlas adds to a weighted vote, judged against a reference."""

from collections.abc import Iterator, Sequence

import numpy as np

from atlasseg.fusion.fuse import Fusion
from atlasseg.fusion.labels import ABSTAIN, FULL, PropagatedLabels, RankedLabels, all_labels
from atlasseg.imaging.arrays import Bools, Floats, Ints

_CHUNK_VOXELS = 1 << 14
# Over this range round a half, a voxel's vote turns it from background to organ. A sharp cut would
# leave the result to the few voxels that happen to lie on it.
_RAMP = 0.6


def dice_gains(
    labels: PropagatedLabels,
    fusion: Fusion,
    owners: Sequence[int],
    reference: Floats,
    reference_voxels: float,
    scored: Bools,
) -> Floats:
    """For each atlas, the vote's Dice with it less the vote's Dice without it.

    `owners` numbers the atlas of each label: a contour and its mirror image go together.
    `reference` is the share of each voxel that is truly organ, and `reference_voxels` its size
    with what lies outside the grid. Only the `scored` voxels count.
    """
    split = (fusion.vote.voxels > 0) & (fusion.vote.voxels < 1)
    chosen = (fusion.chosen or all_labels(labels, split)).at(scored[split])
    organ, truth = _as_organ(fusion.weighted.voxels) * scored, reference[split & scored]
    shared, size = (organ * reference).sum(dtype=float), organ.sum(dtype=float) + reference_voxels
    more_shared, more_size = np.zeros((2, max(owners) + 1))
    for voxels, change in _changes(chosen, np.asarray(owners)):
        more_shared += (change * truth[voxels]).sum(axis=1)
        more_size += change.sum(axis=1)
    return np.asarray(2 * shared / size - 2 * (shared + more_shared) / (size + more_size))


def _changes(chosen: RankedLabels, owners: Ints) -> Iterator[tuple[slice, Floats]]:
    """For some voxels at a time, how much more each is organ without each atlas."""
    for start in range(0, chosen.shares.shape[1], _CHUNK_VOXELS):
        voxels = slice(start, start + _CHUNK_VOXELS)
        shares = chosen.shares[:, voxels]
        weights = np.where(shares == ABSTAIN, 0, chosen.weights[:, voxels])
        shape = owners.max() + 1, shares.shape[1]
        cells = (owners[chosen.atlases[:, voxels]] * shape[1] + np.arange(shape[1])).ravel()
        say, ayes = (
            np.bincount(cells, each.ravel(), shape[0] * shape[1]).reshape(shape)
            for each in (weights, weights * shares / FULL)
        )
        vote, others = ayes.sum(axis=0) / say.sum(axis=0), say.sum(axis=0) - say
        # Where one atlas speaks alone there is no vote to take it out of.
        without = np.broadcast_to(vote, shape).copy()
        np.divide(ayes.sum(axis=0) - ayes, others, out=without, where=others > 0)
        yield voxels, _as_organ(without) - _as_organ(vote)


def _as_organ(vote: Floats) -> Floats:
    return np.asarray(np.clip(0.5 + (vote - 0.5) / _RAMP, 0, 1))
