"""Locally linear embedding (Roweis and Saul, 2000), from distances alone."""

import numpy as np

from atlasseg.imaging.arrays import Floats, Ints

_RIDGE = 1e-3


def rank_by_embedding(between: Floats, to_target: Floats, neighbours: int, dimensions: int) -> Ints:
    """The atlases in order of nearness to the target, which is placed after they are embedded.

    With too few atlases for such an embedding, they are ranked by the distance itself.
    """
    if not dimensions < neighbours < len(between):
        return np.argsort(to_target, kind="stable")
    places = embed(between, neighbours, dimensions)
    target = _weights(between, to_target, neighbours) @ places
    return np.argsort(np.linalg.norm(places - target, axis=1), kind="stable")


def embed(between: Floats, neighbours: int, dimensions: int) -> Floats:
    """Coordinates in which each atlas is still the same mix of its neighbours."""
    to_others = between + np.diag(np.full(len(between), np.inf))
    rest = np.eye(len(between)) - [_weights(between, row, neighbours) for row in to_others]
    return np.linalg.eigh(rest.T @ rest).eigenvectors[:, 1 : dimensions + 1]


def _weights(between: Floats, distances: Floats, neighbours: int) -> Floats:
    """The mix of its nearest atlases that rebuilds a point best."""
    near = np.argsort(distances, kind="stable")[:neighbours]
    squares = distances[near] ** 2
    gram = (squares[:, None] + squares - between[np.ix_(near, near)] ** 2) / 2
    # Our distance is not Euclidean, so the matrix may have negative eigenvalues.
    values, vectors = np.linalg.eigh(gram)
    values = np.maximum(values, 0)
    mix = vectors @ (vectors.sum(axis=0) / (values + _RIDGE * values.sum() + 1e-12))
    weights = np.zeros(len(between))
    weights[near] = mix / mix.sum()
    return weights
