"""What the atlases say of one organ, and which of them are heard at each voxel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from atlasseg.imaging.arrays import Array, Bools, Floats, Ints
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import sample
from atlasseg.imaging.volumes import Image, Mask

# A mark is the share of a voxel that an atlas calls organ, in one byte.
FULL = 254
ABSTAIN = 255
_CHUNK_VOXELS = 1 << 15


def shares_of(share: Image, known: Mask) -> Array:
    """One atlas's marks. Where it does not know, it abstains: unknown is not background."""
    marks = (share.voxels * np.float32(FULL) + np.float32(0.5)).astype(np.uint8)
    marks[~known.voxels] = ABSTAIN
    return marks


@dataclass(frozen=True, eq=False)
class PropagatedLabels:
    """Marks with shape (atlases, *grid.shape) and, for STEPS, each atlas's local similarity."""

    grid: Grid
    marks: Array
    similarity: Sequence[Image] = ()

    def from_slice(self, first: int) -> "PropagatedLabels":
        width, depth, height = self.grid.shape
        grid = self.grid.cropped((slice(0, width), slice(0, depth), slice(first, height)))
        return replace(self, grid=grid, marks=self.marks[..., first:])

    def atlas_counts(self) -> Ints:
        """How many atlases do not abstain at each voxel."""
        count = np.zeros(self.grid.shape, np.int32)
        for marks in self.marks:
            count += marks != ABSTAIN
        return count

    def mean_share(self) -> Floats:
        """The plain vote; zero where all abstain."""
        total = np.zeros(self.grid.shape, np.int32)
        for marks in self.marks:
            total += marks * (marks != ABSTAIN)
        return np.asarray(total / (FULL * np.maximum(self.atlas_counts(), 1)), np.float32)


@dataclass(frozen=True, eq=False)
class RankedLabels:
    """The atlases heard at some voxels, their marks and their weights; all (seats, voxels)."""

    atlases: Ints
    marks: Array
    weights: Floats

    def at(self, voxels: Bools) -> "RankedLabels":
        return RankedLabels(self.atlases[:, voxels], self.marks[:, voxels], self.weights[:, voxels])

    def hardened(self) -> "RankedLabels":
        """Each mark rounded to all or nothing."""
        rounded = np.uint8(FULL) * (self.marks >= FULL // 2)
        return replace(self, marks=np.where(self.marks == ABSTAIN, self.marks, rounded))

    def mean_share(self) -> Floats:
        """Exactly 0 or 1 where the panel is of one mind."""
        ayes, noes = np.zeros((2, self.marks.shape[1]))
        for marks, weights in zip(self.marks, self.weights, strict=True):
            heard = weights * (marks != ABSTAIN)
            ayes += heard * marks
            noes += heard * (FULL - marks)
        return np.asarray(ayes / (ayes + noes))


def all_labels(labels: PropagatedLabels, voxels: Bools) -> RankedLabels:
    """Every atlas, at each of the voxels."""
    marks = labels.marks[:, voxels]
    atlases = np.broadcast_to(np.arange(len(marks), dtype=np.int16)[:, None], marks.shape)
    return RankedLabels(atlases, marks, np.broadcast_to(np.float32(1), marks.shape))


def top_ranked(
    labels: PropagatedLabels, voxels: Bools, top: int, weighting: float = 0.0
) -> RankedLabels:
    """At each of the voxels, the `top` atlases most like the target. The earlier one wins a tie.

    Weights are the similarity to the power `weighting`, and average 1 over the seats that vote.
    """
    marks = labels.marks[:, voxels]
    indices = labels.similarity[0].grid.to_index(Mask(labels.grid, voxels).points_mm()).T
    atlases = np.empty((min(top, len(marks)), marks.shape[1]), np.int16)
    weights = np.empty(atlases.shape, np.float32)
    for start in range(0, marks.shape[1], _CHUNK_VOXELS):
        chunk = slice(start, start + _CHUNK_VOXELS)
        points = np.ascontiguousarray(indices[:, chunk], np.float32)
        scores = np.maximum([sample(image, points) for image in labels.similarity], 0)
        scores[marks[:, chunk] == ABSTAIN] = -1
        atlases[:, chunk] = np.argsort(-scores, axis=0, kind="stable")[:top]
        seated = np.take_along_axis(scores, atlases[:, chunk], axis=0)
        raised = (seated >= 0) * np.maximum(seated, 1e-3) ** weighting
        weights[:, chunk] = raised * (seated >= 0).sum(axis=0) / raised.sum(axis=0)
    return RankedLabels(atlases, np.take_along_axis(marks, atlases, axis=0), weights)
