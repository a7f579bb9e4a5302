"""Where a mask's surface lies, to a fraction of a voxel.

It crosses each line from an inside to an outside centre, half-way on average. A margin is set by
the outermost points, though, so the steps of a curved surface would swell it by a third of a voxel.
Each crossing is therefore moved onto a parabola through its neighbours, which leaves a flat face
where it is and does not shrink a round one.
"""

from itertools import product

import numpy as np

from atlasseg.imaging.arrays import Bools, Floats, Ints
from atlasseg.runtime.jit import kernel

# In voxels: how far the surface is followed each way, and how much it may rise at one step.
_ARM, _STEEPEST = 7, 4
# A face that is level both ways for so many steps, and then ends, has a sharp edge.
_LEVEL_STEPS = 2
# In voxels: a smooth surface strays by half of one, so more than this is a corner.
_MAX_MISFIT = 0.7
# In voxels. A surface that touched the next centre would take a margin a whole slice too far.
_MAX_LIFT = 0.35
_LINES = ((1, 0), (0, 1), (1, 1), (1, -1))


def surface_points(voxels: Bools) -> Floats:
    """Indices of shape (n, 3), about a voxel apart. The array's own edge is no surface."""
    found = []
    for axis, sign in product(range(3), (1, -1)):
        points = _tops(np.moveaxis(voxels, axis, 2)[..., ::sign])
        if sign < 0:
            points[:, 2] = voxels.shape[axis] - 1 - points[:, 2]
        found.append(points[:, np.argsort([*(a for a in range(3) if a != axis), axis])])
    return np.concatenate(found)


def _tops(voxels: Bools) -> Floats:
    """Points of the faces that look up the third axis."""
    is_top = voxels[..., :-1] > voxels[..., 1:]
    tops = np.column_stack(np.unravel_index(np.flatnonzero(is_top), is_top.shape))
    lifts, edges = np.empty(len(tops)), np.zeros((len(tops), 3))
    # One layout, so that the kernel is compiled once.
    _fit(np.ascontiguousarray(is_top), tops, lifts, edges)
    points = tops.astype(float)
    points[:, 2] += 0.5 + lifts
    return np.concatenate([points, (points + edges)[edges.any(axis=1)]])


@kernel
def _fit(is_top: Bools, tops: Ints, lifts: Floats, edges: Floats) -> None:
    """Find how far each face is to be lifted, and the way from its middle to a sharp edge."""
    ahead, behind = np.zeros(_ARM + 1, np.int64), np.zeros(_ARM + 1, np.int64)
    for n in range(len(tops)):
        i, j, k = tops[n, 0], tops[n, 1], tops[n, 2]
        total, weight, level_lines = 0.0, 1e-9, 0
        for line, (di, dj) in enumerate(_LINES):
            forth = _follow(is_top, i, j, k, di, dj, ahead)
            back = _follow(is_top, i, j, k, -di, -dj, behind)
            if line < 2 and (_is_level(ahead, forth) or _is_level(behind, back)):
                level_lines += 1
                edges[n, line] = 0.5 * (int(forth == 0) - int(back == 0))
            arm = min(forth, back)
            # Round a corner, a long parabola would both blunt it and bulge beside it.
            while arm > 1 and _misfit(ahead, behind, arm) > _MAX_MISFIT:
                arm -= 1
            if arm > 1:
                total += arm * _parabola(ahead, behind, arm)
                weight += arm
        if level_lines < 2:
            edges[n] = 0.0
        lifts[n] = min(max(total / weight, -_MAX_LIFT), _MAX_LIFT)


@kernel
def _follow(is_top: Bools, i: int, j: int, k: int, di: int, dj: int, rises: Ints) -> int:
    """Note the surface's rise at each step along a line. Gives the number of steps."""
    width, depth, height = is_top.shape
    for step in range(1, _ARM + 1):
        u, v, last = i + step * di, j + step * dj, k + rises[step - 1]
        if not (0 <= u < width and 0 <= v < depth):
            return step - 1
        for change in range(_STEEPEST + 1):
            is_up = last + change < height and is_top[u, v, last + change]
            is_down = last - change >= 0 and is_top[u, v, last - change]
            if is_up or is_down:
                break
        # Two faces that are equally near give no way to go on.
        if is_up == is_down and not (is_up and change == 0):
            return step - 1
        rises[step] = rises[step - 1] + (change if is_up else -change)
    return _ARM


@kernel
def _parabola(ahead: Ints, behind: Ints, arm: int) -> float:
    """The middle of the least-squares parabola, by the weights of Savitzky and Golay."""
    total = 0.0
    for step in range(1, arm + 1):
        total += (3 * arm * arm + 3 * arm - 1 - 5 * step * step) * (ahead[step] + behind[step])
    return 3 * total / ((4 * arm * arm - 1) * (2 * arm + 3))


@kernel
def _misfit(ahead: Ints, behind: Ints, arm: int) -> float:
    """How far the surface lies from that parabola at most, in voxels."""
    middle, squares = _parabola(ahead, behind, arm), arm * (arm + 1) * (2 * arm + 1) / 3
    bend, slope = -middle * (2 * arm + 1) / squares, 0.0
    for step in range(1, arm + 1):
        bend += (ahead[step] + behind[step]) / squares
        slope += step * (ahead[step] - behind[step]) / squares
    worst = abs(middle)
    for step in range(1, arm + 1):
        even = middle + bend * step * step
        worst = max(worst, abs(even + slope * step - ahead[step]))
        worst = max(worst, abs(even - slope * step - behind[step]))
    return worst


@kernel
def _is_level(rises: Ints, steps: int) -> bool:
    return steps >= _LEVEL_STEPS and not rises[: _LEVEL_STEPS + 1].any()
