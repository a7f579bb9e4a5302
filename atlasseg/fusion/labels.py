"""The atlases' propagated labels of one organ, and their ranking at each voxel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from atlasseg.imaging.arrays import Array, Bools, Floats, Ints
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import sample
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.jit import kernel

# The share of a voxel that an atlas calls organ is kept in one byte, from 0 to FULL.
FULL = 254
ABSTAIN = 255
_CHUNK_VOXELS = 1 << 15
_SUM_VOXELS = 1 << 12


def shares_of(share: Image, known: Mask) -> Array:
    """One atlas's shares. Where it does not know, it abstains: unknown is not background."""
    shares = (share.voxels * np.float32(FULL) + np.float32(0.5)).astype(np.uint8)
    shares[~known.voxels] = ABSTAIN
    return shares


class Tally(NamedTuple):
    """For each atlas, sums over the voxels on which it does not abstain.

    They are of its `own` shares, of the consensus, of their product, and of their distance.
    """

    own: Floats
    heard: Floats
    shared: Floats
    apart: Floats


@dataclass(frozen=True, eq=False)
class PropagatedLabels:
    """Shares with shape (atlases, *grid.shape) and, for STEPS, each atlas's local similarity."""

    grid: Grid
    shares: Array
    similarity: Sequence[Image] = ()

    def from_slice(self, first: int) -> "PropagatedLabels":
        """Without the slices below `first`."""
        width, depth, height = self.grid.shape
        grid = self.grid.cropped((slice(0, width), slice(0, depth), slice(first, height)))
        return replace(self, grid=grid, shares=self.shares[..., first:])

    def of_atlases(self, chosen: list[int]) -> "PropagatedLabels":
        """Without the other atlases."""
        similarity = [self.similarity[n] for n in chosen] if self.similarity else ()
        return replace(self, shares=self.shares[chosen], similarity=similarity)

    @cached_property
    def atlas_counts(self) -> Ints:
        """How many atlases do not abstain at each voxel."""
        count = np.zeros(self.grid.shape, np.uint16)
        for shares in self.shares:
            count += shares != ABSTAIN
        return count

    def mean_share(self) -> Floats:
        """The plain vote; zero where all abstain."""
        counts = self.atlas_counts
        abstentions = len(self.shares) - counts.astype(np.int32)
        total = self.shares.sum(axis=0, dtype=np.int32) - ABSTAIN * abstentions
        return np.asarray(total / (np.float32(FULL) * np.maximum(counts, 1)), np.float32)

    def tally(self, consensus: Floats | Bools) -> Tally:
        """Each atlas against a consensus, which runs from 0 to 1."""
        shares = np.ascontiguousarray(self.shares).reshape(len(self.shares), -1)
        return Tally(*_sums(shares, np.ascontiguousarray(consensus, np.float32).reshape(-1)))


@kernel
def _sums(shares: Array, consensus: Floats) -> Floats:
    totals = np.zeros((4, len(shares)))
    for n in range(len(shares)):
        # Single precision vectorises best, and is enough for a part at a time.
        for start in range(0, consensus.size, _SUM_VOXELS):
            part, theirs = consensus[start : start + _SUM_VOXELS], shares[n][start:]
            own = heard = shared = apart = np.float32(0)
            for i in range(part.size):
                known = np.float32(theirs[i] != ABSTAIN)
                share, value = known * np.float32(theirs[i]) / np.float32(FULL), known * part[i]
                own, heard = own + share, heard + value
                shared, apart = shared + share * value, apart + abs(share - value)
            for k, total in enumerate((own, heard, shared, apart)):
                totals[k, n] += total
    return totals


@dataclass(frozen=True, eq=False)
class RankedLabels:
    """The atlases fused at some voxels, their shares and their weights; all (ranks, voxels)."""

    atlases: Ints
    shares: Array
    weights: Floats

    def at(self, voxels: Bools) -> "RankedLabels":
        """At those of our voxels that are true."""
        return RankedLabels(
            self.atlases[:, voxels], self.shares[:, voxels], self.weights[:, voxels]
        )

    def hardened(self) -> "RankedLabels":
        """Each share rounded to all or nothing."""
        rounded = np.where(self.shares >= FULL // 2, np.uint8(FULL), np.uint8(0))
        return replace(self, shares=np.where(self.shares == ABSTAIN, self.shares, rounded))

    def mean_share(self) -> Floats:
        """The weighted vote; exactly 0 or 1 where all agree."""
        organ, background = np.zeros((2, self.shares.shape[1]))
        for shares, weights in zip(self.shares, self.weights, strict=True):
            counted = np.where(shares == ABSTAIN, 0, weights)
            organ += counted * shares
            background += counted * (FULL - shares)
        return np.asarray(organ / (organ + background))


def all_labels(labels: PropagatedLabels, voxels: Bools) -> RankedLabels:
    """Every atlas, at each of the voxels."""
    shares = labels.shares[:, voxels]
    atlases = np.broadcast_to(np.arange(len(shares), dtype=np.int16)[:, None], shares.shape)
    return RankedLabels(atlases, shares, np.broadcast_to(np.float32(1), shares.shape))


def top_ranked(
    labels: PropagatedLabels, voxels: Bools, top: int, weighting: float = 0.0
) -> RankedLabels:
    """At each of the voxels, the `top` atlases most like the target. The earlier one wins a tie.

    Weights are the similarity to the power `weighting`, and average 1 where they do not abstain.
    """
    shares = labels.shares[:, voxels]
    indices = labels.similarity[0].grid.to_index(Mask(labels.grid, voxels).points_mm()).T
    atlases = np.empty((min(top, len(shares)), shares.shape[1]), np.int16)
    weights = np.empty(atlases.shape, np.float32)
    for start in range(0, shares.shape[1], _CHUNK_VOXELS):
        chunk = slice(start, start + _CHUNK_VOXELS)
        points = np.ascontiguousarray(indices[:, chunk], np.float32)
        scores = np.maximum([sample(image, points) for image in labels.similarity], 0)
        scores[shares[:, chunk] == ABSTAIN] = -1
        atlases[:, chunk] = np.argsort(-scores, axis=0, kind="stable")[:top]
        best = np.take_along_axis(scores, atlases[:, chunk], axis=0)
        raised = np.where(best >= 0, np.maximum(best, 1e-3) ** weighting, 0)
        weights[:, chunk] = raised * (best >= 0).sum(axis=0) / raised.sum(axis=0)
    return RankedLabels(atlases, np.take_along_axis(shares, atlases, axis=0), weights)
