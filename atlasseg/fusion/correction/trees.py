"""Boosted trees that tell organ from background by a voxel's features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from atlasseg.fusion.correction.features import features
from atlasseg.fusion.correction.view import View
from atlasseg.imaging.arrays import Bools, Floats, Ints
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.jit import kernel

if TYPE_CHECKING:
    import lightgbm

_VOXELS_PER_CONTOUR = 6000
_ROUNDS = 150
_LEAVES = 31
_RUN = 1024
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "num_leaves": _LEAVES,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.3,
    "lambda_l2": 10,
    "max_bin": 63,
    # The same trees on any number of workers.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


@dataclass(frozen=True, eq=False)
class Voxels:
    """Some of one contour's voxels: a row of features for each, and whether it is organ."""

    rows: Floats
    is_organ: Bools

    @classmethod
    def of(cls, view: View, truth: Image) -> "Voxels":
        """As many from a small patient as from a large one."""
        share = _VOXELS_PER_CONTOUR / np.count_nonzero(view.band)
        drawn = view.band & (np.random.default_rng(0).random(view.grid.shape, np.float32) < share)
        return cls(features(view, drawn).T, truth.voxels[drawn] >= 0.5)


@dataclass(frozen=True, eq=False)
class Forest:
    """A row for each tree. Its splits are in any order, and its `leaves` from left to right.

    A split sends a voxel right if its feature is over the threshold, which rules out the leaves on
    its left: `survivors` has a bit for each of the others. The voxel's leaf is the first that
    survives every split (Lucchese et al., 2015), so no branch is taken and the loop vectorises.
    """

    features: Ints
    thresholds: Floats
    survivors: Ints
    leaves: Floats

    @classmethod
    def of(cls, booster: "lightgbm.Booster") -> "Forest":
        """The same trees."""
        trees = [each["tree_structure"] for each in booster.dump_model()["tree_info"]]
        shape = len(trees), _LEAVES
        forest = cls(
            np.zeros(shape, np.int32),
            np.full(shape, np.inf, np.float32),
            np.zeros(shape, np.uint32),
            np.zeros(shape, np.float32),
        )
        for row, root in enumerate(trees):
            forest._fill(row, root, 0)
        return forest

    def _fill(self, row: int, node: Mapping[str, Any], first: int) -> int:
        """Write a node whose leaves start at `first`, and return where they stop."""
        if "leaf_value" in node:
            self.leaves[row, first] = node["leaf_value"]
            return first + 1
        middle = self._fill(row, node["left_child"], first)
        threshold = np.float32(node["threshold"])
        if float(threshold) > node["threshold"]:
            threshold = np.nextafter(threshold, np.float32(-np.inf))
        self.features[row, middle], self.thresholds[row, middle] = node["split_feature"], threshold
        self.survivors[row, middle] = (1 << 32) - 1 - ((1 << middle) - (1 << first))
        return self._fill(row, node["right_child"], middle)

    def chances(self, columns: Floats) -> Floats:
        """That each voxel is organ. `columns` has shape (features, voxels)."""
        splits = self.features, self.thresholds, self.survivors
        return np.asarray(expit(_log_odds(columns, *splits, self.leaves)))


@kernel
def _log_odds(
    columns: Floats, features: Ints, thresholds: Floats, survivors: Ints, leaves: Floats
) -> Floats:
    totals, alive = np.zeros(columns.shape[1], np.float32), np.empty(_RUN, np.uint32)
    first = np.empty(_RUN, np.float32)
    exponents = first.view(np.uint32)
    for start in range(0, totals.size, _RUN):
        run = totals[start : start + _RUN]
        for tree in range(len(leaves)):
            alive[:] = 0xFFFFFFFF
            for split in range(1, leaves.shape[1]):
                values, limit = columns[features[tree, split]][start:], thresholds[tree, split]
                kept = survivors[tree, split]
                for i in range(run.size):
                    alive[i] &= kept if values[i] > limit else np.uint32(0xFFFFFFFF)
            # The lowest bit, as a float, has its place in the exponent.
            for i in range(run.size):
                first[i] = np.int32(alive[i]) & -np.int32(alive[i])
            for i in range(run.size):
                run[i] += leaves[tree, (exponents[i] >> np.uint32(23)) - np.uint32(127)]
    return totals


def boosted(contours: Sequence[Voxels]) -> "lightgbm.Booster":
    """The trees as LightGBM grows them."""
    # Only a library that learns needs it, and it takes a while to import.
    import lightgbm

    rows = np.concatenate([each.rows for each in contours])
    labels = np.concatenate([each.is_organ for each in contours]).astype(np.float32)
    return lightgbm.train(_SETTINGS, lightgbm.Dataset(rows, labels), _ROUNDS)


def predict(forests: Sequence[Forest], view: View) -> Floats:
    """For each forest, the chance that each of the view's voxels is organ."""
    columns = features(view, view.band)
    chances = np.zeros((len(forests), *view.grid.shape), np.float32)
    for chance, forest in zip(chances, forests, strict=True):
        chance[view.band] = forest.chances(columns)
    return chances
