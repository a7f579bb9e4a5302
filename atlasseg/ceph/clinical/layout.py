"""The standard 19 landmarks: their names, and roughly where each lies."""

import numpy as np

from atlasseg.ceph.engine.pose import Points, Pose
from atlasseg.ceph.engine.shape import pose_of, span

# A schematic adult who faces right, in millimetres from the sella, with y down.
_SCHEMATIC_MM = {
    "Sella": 0,
    "Nasion": 66 - 8j,
    "Orbitale": 52 + 22j,
    "Porion": -22 + 20j,
    "Subspinale": 64 + 52j,
    "Supramentale": 58 + 94j,
    "Pogonion": 58 + 108j,
    "Menton": 50 + 114j,
    "Gnathion": 56 + 112j,
    "Gonion": -10 + 80j,
    "Incision inferius": 66 + 74j,
    "Incision superius": 70 + 76j,
    "Upper lip": 82 + 64j,
    "Lower lip": 78 + 86j,
    "Subnasale": 76 + 50j,
    "Soft-tissue pogonion": 70 + 106j,
    "Posterior nasal spine": 16 + 46j,
    "Anterior nasal spine": 66 + 46j,
    "Articulare": -14 + 32j,
}
LANDMARKS = tuple(_SCHEMATIC_MM)
SCHEMATIC_MM = np.array(list(_SCHEMATIC_MM.values()), complex)
# Real skulls keep within half of the first two, which are shares of the face's height.
_MAX_MISFIT = 0.18
_MAX_STRAY = 0.4
_MAX_LEAN_DEGREES = 50
# Landmarks this far apart lie the same way round in every skull.
_APART_MM = 22
NOT_UPRIGHT = "the head is not upright; x must run to the right, and y down"


def landmark_names(shape: Points) -> tuple[str, ...]:
    """The standard names if these are the standard landmarks, and else L1, L2, …"""
    if why_not_standard(shape):
        return tuple(f"L{n}" for n in range(1, len(shape) + 1))
    return LANDMARKS


def leans_over(points: Points) -> bool:
    """Whether these are the standard landmarks, of a head that is not upright."""
    pose = _pose(points) if len(points) == len(LANDMARKS) else None
    if pose is None or not _fits(points, pose):
        return False
    return bool(abs(np.angle(pose.turn, deg=True)) > _MAX_LEAN_DEGREES)


def _pose(points: Points) -> Pose | None:
    """None if too few of the points have a place of their own."""
    if np.isfinite(points).sum() < 3:
        return None
    pose = schematic_pose(points)
    return pose if pose.turn else None


def _fits(points: Points, pose: Pose) -> bool:
    strays = np.abs(pose.to_frame(points) - SCHEMATIC_MM) / span(SCHEMATIC_MM)
    return bool(np.sqrt(np.nanmean(strays**2)) <= _MAX_MISFIT)


def why_not_standard(points: Points) -> str:
    """Empty if they may be the standard landmarks. Any others would give wrong measurements."""
    if len(points) != len(LANDMARKS):
        return f"they need the standard {len(LANDMARKS)} landmarks, and there are {len(points)}"
    if (pose := _pose(points)) is None:
        return "too few of the landmarks have a place of their own"
    own = pose.to_frame(points)
    strays = np.abs(own - SCHEMATIC_MM) / span(SCHEMATIC_MM)
    if not _fits(points, pose):
        return "the points do not lie as the standard landmarks do; check their order"
    if leans_over(points):
        return NOT_UPRIGHT
    if strays[n := int(np.nanargmax(strays))] > _MAX_STRAY:
        return f"point {n + 1} is far from the {LANDMARKS[n].lower()}"
    usual, found = (np.subtract.outer(each, each) for each in (SCHEMATIC_MM, own))
    for a, b in np.argwhere((np.abs(usual) > _APART_MM) & ((found * usual.conj()).real < 0)):
        return f"points {a + 1} and {b + 1} lie the wrong way round; check their order"
    return ""


def schematic_pose(points: Points) -> Pose:
    """From the schematic's millimetres onto the standard landmarks. Any that is NaN is left out."""
    known = np.isfinite(points)
    return pose_of(SCHEMATIC_MM[known], points[known])
