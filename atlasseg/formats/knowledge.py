"""What was learned from a library, as the bytes of a NumPy archive. It holds no pickle."""

import io
from typing import Any

import numpy as np
from pydantic import BaseModel

from atlasseg.contouring.learning.estimate import Trial
from atlasseg.contouring.learning.knowledge import Fold, Knowledge
from atlasseg.fusion.correction.corrector import Corrector

_CONTENTS = "contents.json"


class _Fold(BaseModel):
    unseen: frozenset[str]
    trees: dict[str, str]
    layers: tuple[str, ...]
    outputs: tuple[str, ...]


class _Contents(BaseModel):
    pupils: frozenset[str]
    folds: tuple[_Fold, ...]
    trials: tuple[Trial, ...]


def packed(knowledge: Knowledge) -> bytes:
    """The networks' weights as arrays, and all else as JSON."""
    arrays: dict[str, Any] = {}
    folds = []
    for n, fold in enumerate(knowledge.folds):
        trees, weights, outputs = (
            fold.corrector.trees,
            fold.corrector.network,
            fold.corrector.outputs,
        )
        folds.append(
            _Fold(unseen=fold.unseen, trees=dict(trees), layers=tuple(weights), outputs=outputs)
        )
        arrays |= {f"{n}/{name}": values for name, values in weights.items()}
    contents = _Contents(pupils=knowledge.pupils, folds=tuple(folds), trials=knowledge.trials)
    arrays[_CONTENTS] = np.frombuffer(contents.model_dump_json().encode(), np.uint8)
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def unpacked(content: bytes) -> Knowledge:
    """The archive's checksums make a damaged one raise."""
    with np.load(io.BytesIO(content)) as arrays:
        contents = _Contents.model_validate_json(arrays[_CONTENTS].tobytes())
        folds = tuple(
            Fold(
                fold.unseen,
                Corrector(
                    fold.trees, {name: arrays[f"{n}/{name}"] for name in fold.layers}, fold.outputs
                ),
            )
            for n, fold in enumerate(contents.folds)
        )
    return Knowledge(contents.pupils, folds, contents.trials)
