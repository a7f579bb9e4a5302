"""Between a slice of a mask and closed loops of (i, j) points, exactly in both directions."""

from collections.abc import Iterable
from typing import TypeAlias

import contourpy
import numpy as np

from atlasseg.imaging.arrays import Bools, Floats, Ints

# A loop does not repeat its first point. A piece is an outer loop, then its holes.
Loop: TypeAlias = Floats
Piece: TypeAlias = list[Loop]


def trace(pixels: Bools) -> list[Piece]:
    """The outlines half-way between inside and outside pixel centres."""
    rows, columns = (np.flatnonzero(pixels.any(axis=axis)) for axis in (1, 0))
    if not rows.size:
        return []
    box = np.pad(pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    corner = np.array([rows[0], columns[0]]) - 1
    tracer = contourpy.contour_generator(z=box.T, fill_type=contourpy.FillType.OuterOffset)
    outlines, starts = tracer.filled(0.5, 2)[:2]
    return [
        [loop[:-1] + corner for loop in np.split(np.asarray(points), np.asarray(offsets)[1:-1])]
        for points, offsets in zip(outlines, starts, strict=True)
    ]


def fill(loops: Iterable[Loop], shape: tuple[int, ...]) -> Bools:
    """The pixel centres inside an odd number of loops, which reads every form of hole.

    Edges are half open: of two regions that share one, exactly one has the centres on it.
    """
    flips = np.zeros((shape[0] + 1, shape[1]), np.uint8)
    for loop in loops:
        i, j = _crossings(loop, shape[1])
        np.bitwise_xor.at(flips, (np.clip(np.ceil(i), 0, shape[0]).astype(int), j), 1)
    return np.bitwise_xor.accumulate(flips[:-1], axis=0).view(bool)


def _crossings(loop: Loop, height: int) -> tuple[Floats, Ints]:
    """Where the loop crosses each line of pixel centres j = 0 … height − 1."""
    following = np.roll(loop, -1, axis=0)
    # Each edge is taken upwards, so both passes along a keyhole's channel round alike.
    rising = loop[:, 1:] <= following[:, 1:]
    low, high = np.where(rising, loop, following), np.where(rising, following, loop)
    first, stop = (np.clip(np.ceil(end[:, 1]), 0, height).astype(int) for end in (low, high))
    count = stop - first
    edge = np.repeat(np.arange(len(loop)), count)
    j = np.arange(len(edge)) + (stop - np.cumsum(count))[edge]
    run, rise = (high - low)[edge].T
    return low[edge, 0] + (j - low[edge, 1]) * run / rise, j
