"""Grows one regression tree on a table of feature values.

Each node tries a run of neighbouring columns, each at one random threshold. A sample's row is then
contiguous, and all the candidates are tallied in vector registers.
"""

import numpy as np

from atlasseg.imaging.arrays import Array, Floats, Ints
from atlasseg.runtime.jit import kernel

# The samples that choose a split. More would hardly change the choice.
_JURY = 400
# In square pixels. No direction is known better than this, however its few samples lie.
_VARIANCE_FLOOR = 1.0
_ABOVE_ALL = np.iinfo(np.int16).max
LEAF = -1


@kernel
def grow(
    values: Array,
    targets: Floats,
    order: Ints,
    candidates: int,
    min_leaf: int,
    random: np.random.Generator,
) -> tuple[Array, Floats]:
    """The nodes as (feature or LEAF, threshold), and the leaves as (x, y, variance).

    Both are in breadth-first order, so the nth split's children are nodes 2n + 1 and 2n + 2.
    `order` lists the samples, shuffled, and is rearranged.
    """
    most = 2 * (len(order) // min_leaf) + 1
    nodes, spans = np.zeros((most, 2), np.int16), np.zeros((most, 2), np.int64)
    leaves = np.zeros((most, 3), np.float32)
    thresholds, tallies = np.empty(candidates, np.int16), np.empty((6, candidates), np.float32)
    spans[0, 1], node, node_count, leaf_count = len(order), 0, 1, 0
    while node < node_count:
        start, stop = spans[node]
        members, best = order[start:stop], -1
        first = int(random.random() * (values.shape[1] - candidates + 1))
        if len(members) >= 2 * min_leaf:
            _draw_thresholds(values, members, first, random, thresholds)
            _tally(values, targets, members[:_JURY], first, thresholds, tallies)
            best = _best_split(tallies, min_leaf)
        if best < 0:
            nodes[node, 0] = LEAF
            _summarise(targets, members, leaves[leaf_count])
            leaf_count += 1
        else:
            nodes[node, 0], nodes[node, 1] = first + best, thresholds[best]
            middle = start + _partition(values[:, first + best], members, thresholds[best])
            spans[node_count], spans[node_count + 1] = (start, middle), (middle, stop)
            node_count += 2
        node += 1
    return nodes[:node_count].copy(), leaves[:leaf_count].copy()


@kernel
def _draw_thresholds(
    values: Array, members: Ints, first: int, random: np.random.Generator, out: Array
) -> None:
    """Half way between two members. The last takes them all, and so tallies the whole node."""
    one = values[members[int(random.random() * len(members))], first : first + len(out)]
    other = values[members[int(random.random() * len(members))], first : first + len(out)]
    for n in range(len(out)):
        out[n] = (one[n] + other[n] + 1) >> 1
    out[-1] = _ABOVE_ALL


@kernel
def _tally(
    values: Array, targets: Floats, jury: Ints, first: int, thresholds: Array, out: Floats
) -> None:
    """For each candidate, the sums of 1, x, y, xx, yy and xy over the samples under it."""
    out[:] = 0
    count, sum_x, sum_y, sum_xx, sum_yy, sum_xy = out[0], out[1], out[2], out[3], out[4], out[5]
    for sample in jury:
        # From one member, so that single precision loses nothing in a tight node.
        x, y = targets[sample, 0] - targets[jury[0], 0], targets[sample, 1] - targets[jury[0], 1]
        row = values[sample, first : first + len(thresholds)]
        # With all six in one loop, the compiler gives up on proving that they do not overlap.
        for n in range(len(thresholds)):
            below = np.float32(row[n] < thresholds[n])
            count[n] += below
            sum_x[n] += below * x
            sum_y[n] += below * y
        for n in range(len(thresholds)):
            below = np.float32(row[n] < thresholds[n])
            sum_xx[n] += below * (x * x)
            sum_yy[n] += below * (y * y)
            sum_xy[n] += below * (x * y)


@kernel
def _best_split(tallies: Floats, min_leaf: int) -> int:
    """The candidate with the least Σ N log det(covariance) over its sides; −1 if none splits."""
    all_n, all_x, all_y, all_xx, all_yy, all_xy = tallies[:, -1]
    best, least = -1, np.inf
    for k in range(tallies.shape[1]):
        n, x, y = tallies[0, k], tallies[1, k], tallies[2, k]
        xx, yy, xy = tallies[3, k], tallies[4, k], tallies[5, k]
        if min(n, all_n - n) >= min_leaf:
            cost = _entropy(n, x, y, xx, yy, xy)
            cost += _entropy(all_n - n, all_x - x, all_y - y, all_xx - xx, all_yy - yy, all_xy - xy)
            if cost < least:
                best, least = k, cost
    return best


@kernel
def _entropy(n: float, x: float, y: float, xx: float, yy: float, xy: float) -> float:
    x, y, floor = x / n, y / n, np.float32(_VARIANCE_FLOOR)
    determinant = (xx / n - x * x + floor) * (yy / n - y * y + floor) - (xy / n - x * y) ** 2
    return float(n * np.log(determinant))


@kernel
def _partition(column: Array, members: Ints, threshold: int) -> int:
    """Move the members under the threshold to the front, and count them."""
    below = 0
    for n in range(len(members)):
        if column[members[n]] < threshold:
            members[below], members[n] = members[n], members[below]
            below += 1
    return below


@kernel
def _summarise(targets: Floats, members: Ints, out: Floats) -> None:
    x, y = targets[:, 0][members], targets[:, 1][members]
    out[0], out[1], out[2] = x.mean(), y.mean(), x.var() + y.var()
