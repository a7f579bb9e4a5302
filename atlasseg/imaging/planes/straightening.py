"""Turns a traced staircase into a smooth outline of few points, round the same pixel centres.

Each traced vertex is the middle of a gate: the line from an inside centre to the outside one next
to it. Any outline that passes through the same gates in the same order encloses the same centres,
and crosses no other outline of the slice. Lengths here are in pixels, and a point is the complex
number i + j√−1.
"""

from functools import lru_cache

import numpy as np

from atlasseg.imaging.arrays import Array, Floats, Ints
from atlasseg.imaging.planes.outlines import Loop
from atlasseg.runtime.jit import kernel

# Where on a gate an outline may have a point. It keeps 0.15 from both ends, and so passes no centre
# closer than 0.106: a planning system that rounds the points then moves no voxel.
_PLACES = np.linspace(-0.35, 0.35, 5)
# The blur along a loop, in vertices. It is less on a small loop, which it would shrink.
_BLUR_SHARE, _MAX_BLUR = 1 / 14, 2.0
# One point is worth this sum of squared distances between the outline and the smooth curve. It is
# less on a small loop, which would otherwise look angular.
_COST_SHARE, _MAX_COST = 1 / 1600, 0.1
# Each pixel of length costs as much as so many points, which pulls out zigzags.
_POINTS_PER_PIXEL = 10.0
# In gates. It bounds the search along a straight edge.
_LONGEST_SIDE = 32


def straightened(loop: Loop, shape: tuple[int, ...]) -> Loop:
    """The outline for a traced loop, within the edges of an image of this shape."""
    traced = _as_points(loop)
    gates = np.sign(_as_pairs(_normals(traced))) * (loop % 1 != 0)
    places = np.clip(loop[:, None] + gates[:, None] * _PLACES[:, None], -0.5, np.add(shape, -0.5))
    return _as_pairs(_best_round(_as_points(places), _smoothed(traced)))


def _as_points(pairs: Floats) -> Array:
    return np.ascontiguousarray(pairs, np.float64).view(np.complex128)[..., 0]


def _as_pairs(points: Array) -> Floats:
    return points[:, None].view(np.float64)


def _normals(points: Array) -> Array:
    """To the right of the way round, each as long as its point's share of the loop."""
    padded = np.concatenate([points[-1:], points, points[:1]])
    return np.asarray((padded[2:] - padded[:-2]) / 2j)


def _smoothed(traced: Array) -> Array:
    """The curve that the staircase stands for, with the area of its pixels."""
    curve = np.fft.ifft(np.fft.fft(traced) * _low_pass(len(traced)))
    normals = _normals(curve)
    traced_area, area = np.vdot(traced, _normals(traced)).real / 2, np.vdot(curve, normals).real / 2
    # Tracing cuts the corners off, which come to half a pixel.
    missing = traced_area + np.copysign(0.5, traced_area) - area
    return np.asarray(curve + normals * missing / np.vdot(normals, normals).real)


@lru_cache(maxsize=1024)
def _low_pass(count: int) -> Floats:
    sigma = min(_BLUR_SHARE * count, _MAX_BLUR)
    blur = np.exp(-2 * (np.pi * sigma * np.fft.fftfreq(count)) ** 2)
    # Adding back the blurred remainder undoes most of the shrinking that a blur causes.
    return np.asarray(blur * (2 - blur))


def _best_round(places: Array, curve: Array) -> Array:
    """The places of the cheapest outline, from the one on the first gate that fits best."""
    places, curve = np.concatenate([places, places[:1]]), np.append(curve, curve[0])
    costs, before = np.full(places.shape, np.inf), np.zeros(places.shape, np.int64)
    first = int(np.abs(places[0] - curve[0]).argmin())
    costs[0, first] = 0
    _find_sides(places, curve, min(_COST_SHARE * len(curve), _MAX_COST), costs, before)
    chosen = [before.item(-1, first)]
    while chosen[-1] != first:
        chosen.append(before.item(chosen[-1]))
    return np.asarray(places.ravel()[chosen[::-1]])


@kernel
def _find_sides(
    places: Array, curve: Array, point_cost: float, costs: Floats, before: Ints
) -> None:
    """In place, the least cost of reaching each place, and the flat index of the one before it.

    A side may run to any later place that is in sight through all the gates between. On each gate
    the places run from left to right.
    """
    count, width = places.shape
    for origin in range((count - 1) * width):
        start, place = divmod(origin, width)
        here, cost = places[start, place], costs[start, place] + point_cost
        left, right = places[start + 1, 0] - here, places[start + 1, -1] - here
        # Sums over the curve's points, from which their squared distances to any side follow.
        squares, norms = 0j, 0.0
        for end in range(start + 1, min(start + _LONGEST_SIDE + 1, count)):
            point = curve[end] - here
            squares, norms = squares + point * point, norms + (point * point.conjugate()).real
            for other in range(width):
                side = places[end, other] - here
                if end == start + 1 or (_is_left(side, right) and _is_left(left, side)):
                    back = side.conjugate()
                    length2 = (side * back).real
                    misses = (norms - (squares * back * back).real / length2) / 2
                    total = cost + misses + point_cost * _POINTS_PER_PIXEL * np.sqrt(length2)
                    if total < costs[end, other]:
                        costs[end, other], before[end, other] = total, origin
            if _is_left(left, places[end, 0] - here):
                left = places[end, 0] - here
            if _is_left(places[end, -1] - here, right):
                right = places[end, -1] - here
            if not _is_left(left, right):
                break


@kernel
def _is_left(direction: complex, of: complex) -> bool:
    return (direction * of.conjugate()).imag > 0
