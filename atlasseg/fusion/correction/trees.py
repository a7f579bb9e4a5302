"""Boosted trees that tell organ from background by a voxel's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atlasseg.fusion.correction.features import features
from atlasseg.fusion.correction.view import View
from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.volumes import Image

_VOXELS_PER_CONTOUR = 6000
_ROUNDS = 150
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "num_leaves": 31,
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
        return cls(features(view, drawn), truth.voxels[drawn] >= 0.5)


def grow(contours: Sequence[Voxels]) -> str:
    """The trees, in LightGBM's text form."""
    # Only a library that learns needs it, and it takes a while to import.
    import lightgbm

    rows = np.concatenate([each.rows for each in contours])
    labels = np.concatenate([each.is_organ for each in contours]).astype(np.float32)
    return lightgbm.train(_SETTINGS, lightgbm.Dataset(rows, labels), _ROUNDS).model_to_string()


def predict(forests: Sequence[str], view: View) -> Floats:
    """For each set of trees, the chance that each of the view's voxels is organ."""
    import lightgbm

    rows = features(view, view.band)
    chances = np.zeros((len(forests), *view.grid.shape), np.float32)
    for chance, text in zip(chances, forests, strict=True):
        chance[view.band] = lightgbm.Booster(model_str=text).predict(rows, num_threads=1)
    return chances
