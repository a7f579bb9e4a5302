"""A random forest on Haar features, whose trees vote on where a landmark lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from atlasseg.ceph.engine.channels import CHANNELS
from atlasseg.ceph.engine.growing import LEAF
from atlasseg.ceph.engine.pose import Points, as_points
from atlasseg.imaging.arrays import Array, Floats, Ints
from atlasseg.runtime.jit import kernel

# Feature values are kept as integers, in this many steps to a grey level.
_STEPS = 32
_MAX_REACH = 200
_LAYOUT = [("int16", (2, 5)), ("int32", ()), ("int16", (2,)), ("float16", (3,))]


def random_features(count: int, reach: int, random: np.random.Generator) -> Array:
    """Shape (count, 2, 5): two boxes, each (channel, left, top, right, bottom) from the sample.

    A feature is the first box's mean less the second's. An empty second box counts as zero.
    """
    # Most features look closely at the sample's own place, and a few look far.
    radius = reach * random.uniform(0.15, 1, (count, 1, 1))
    sides = np.maximum(np.round(radius * random.uniform(0.08, 0.7, (count, 1, 2))), 1)
    corners = np.round(radius * random.uniform(-1, 1, (count, 2, 2)) - sides / 2)
    channels = np.repeat(random.integers(0, CHANNELS, (count, 1, 1)), 2, axis=1)
    kind = random.random(count)
    beside, alone = kind < 0.25, (kind > 0.6) & (channels[:, 0, 0] > 0)
    axis = np.eye(2)[random.integers(0, 2, count)]
    corners[beside, 1] = (corners[:, 0] + sides[:, 0] * axis)[beside]
    corners = np.clip(corners, -reach, reach - sides)
    boxes = np.concatenate([channels, corners, corners + sides], axis=2).astype(np.int16)
    boxes[alone, 1] = 0
    return boxes


def feature_values(features: Array, integrals: Array, places: Ints) -> Array:
    """A row for each (x, y) of `places`, which are pixels of the frame that was integrated."""
    out = np.empty((len(places), len(features)), np.int16)
    _tabulate(*_addressed(features, integrals, places), out)
    return out


@dataclass(frozen=True, eq=False)
class Forest:
    """The trees' nodes and leaves, as `grow` gives them, laid end to end. `sizes` count nodes."""

    features: Array
    sizes: Ints
    nodes: Array
    leaves: Floats

    @classmethod
    def of(cls, features: Array, trees: Sequence[tuple[Array, Floats]]) -> "Forest":
        """Pack trees, each given as its nodes and its leaves, into flat arrays."""
        nodes, leaves = zip(*trees, strict=True)
        sizes = np.array([len(each) for each in nodes], np.int32)
        return cls(features, sizes, np.concatenate(nodes), np.concatenate(leaves, dtype=np.float16))

    @cached_property
    def reach(self) -> int:
        """How far from a place its features read."""
        return int(np.abs(self.features[..., 1:].astype(int)).max())

    @cached_property
    def _links(self) -> Ints:
        """Each split's first child, and each leaf's row."""
        is_leaf = self.nodes[:, 0] == LEAF
        tree = np.repeat(np.arange(len(self.sizes)), self.sizes)
        # A tree has one node more than twice its splits, so each earlier tree adds one.
        children = 2 * np.cumsum(~is_leaf) - 1 + tree
        return np.asarray(np.where(is_leaf, np.cumsum(is_leaf) - 1, children), np.int32)

    def is_sound(self) -> bool:
        """Whether every walk ends in a leaf, within the arrays. The kernels do not test that."""
        arrays = self.features, self.sizes, self.nodes, self.leaves
        if [(each.dtype.name, each.shape[1:]) for each in arrays] != _LAYOUT:
            return False
        if not all(map(len, arrays)) or self.sizes.min() < 1 or self.sizes.sum() != len(self.nodes):
            return False
        feature, channel = self.nodes[:, 0], self.features[..., 0]
        splits = np.flatnonzero(feature != LEAF)
        return bool(
            LEAF <= feature.min() <= feature.max() < len(self.features)
            and 0 <= channel.min() <= channel.max() < CHANNELS
            and self.reach <= _MAX_REACH
            and len(self.leaves) == len(self.nodes) - len(splits)
            and (np.abs(self.leaves[:, :2]) <= _MAX_REACH).all()
            and (self.leaves[:, 2] >= 0).all()
            and (self._links[splits] > splits).all()
            and (self._links[splits] + 1 < len(self.nodes)).all()
        )

    def predict(self, integrals: Array, places: Ints) -> tuple[Points, Floats]:
        """Each tree's displacement from each place, and its variance; both (trees, places)."""
        roots = (np.cumsum(self.sizes) - self.sizes).astype(np.int32)
        at = np.repeat(roots[:, None], len(places), axis=1)
        _descend(*_addressed(self.features, integrals, places), self.nodes, self._links, at)
        leaves = self.leaves[self._links[at]].astype(np.float32)
        return as_points(leaves), leaves[..., 2]


def _addressed(features: Array, integrals: Array, places: Ints) -> tuple[Array, Ints, Ints, Floats]:
    """The integrals flat, the places in them, and each feature's eight corners and two weights."""
    _, height, width = integrals.shape
    channel, left, top, right, bottom = np.moveaxis(features.astype(np.int32), 2, 0)
    reach = np.abs(features[..., 1:]).max()
    if places.min() < reach or (places.max(axis=0) + reach >= (width, height)).any():
        raise ValueError("a feature would reach beyond the frame")
    corners = [(top, left), (top, right), (bottom, left), (bottom, right)]
    offsets = np.stack([(channel * height + y) * width + x for y, x in corners], axis=-1)
    weights = (_STEPS / np.maximum((right - left) * (bottom - top), 1)).astype(np.float32)
    return integrals.ravel(), places[:, 1] * width + places[:, 0], offsets.reshape(-1, 8), weights


@kernel
def _haar(sums: Array, at: int, offsets: Ints, weights: Floats, n: int) -> int:
    index = np.uintp
    first = sums[index(at + offsets[n, 0])] - sums[index(at + offsets[n, 1])]
    first += sums[index(at + offsets[n, 3])] - sums[index(at + offsets[n, 2])]
    second = sums[index(at + offsets[n, 4])] - sums[index(at + offsets[n, 5])]
    second += sums[index(at + offsets[n, 7])] - sums[index(at + offsets[n, 6])]
    return int(np.float32(first) * weights[n, 0] - np.float32(second) * weights[n, 1])


@kernel
def _tabulate(sums: Array, places: Ints, offsets: Ints, weights: Floats, out: Array) -> None:
    for n in range(len(offsets)):
        for row in range(len(places)):
            out[row, n] = _haar(sums, places[row], offsets, weights, n)


@kernel
def _descend(
    sums: Array, places: Ints, offsets: Ints, weights: Floats, nodes: Array, links: Ints, at: Ints
) -> None:
    """In place, move each tree's node for each place down to a leaf."""
    for tree in range(len(at)):
        moving = True
        # All places take a step together, so that no load waits for the one before it.
        while moving:
            moving = False
            for row in range(len(places)):
                node = at[tree, row]
                if nodes[node, 0] != LEAF:
                    value = _haar(sums, places[row], offsets, weights, nodes[node, 0])
                    at[tree, row] = links[node] + (value >= nodes[node, 1])
                    moving = True
