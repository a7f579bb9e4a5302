"""The standard 19 landmarks: their names, and roughly where each lies."""

import numpy as np

from atlasseg.ceph.pose import Points
from atlasseg.ceph.shape import pose_of, span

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
# As shares of the face's height. Real skulls keep within half of these.
_MAX_MISFIT = 0.18
_MAX_STRAY = 0.4


def landmark_names(shape: Points) -> tuple[str, ...]:
    """The standard names if these are the standard landmarks, and else L1, L2, …"""
    if why_not_standard(shape):
        return tuple(f"L{n}" for n in range(1, len(shape) + 1))
    return LANDMARKS


def why_not_standard(points: Points) -> str:
    """Empty if they may be the standard landmarks. Any others would give wrong measurements."""
    if len(points) != len(LANDMARKS):
        return f"they need the standard {len(LANDMARKS)} landmarks, and there are {len(points)}"
    fitted = pose_of(SCHEMATIC_MM, points).to_image(SCHEMATIC_MM)
    strays = np.abs(points - fitted) / max(span(fitted), 1e-9)
    if not span(fitted) or np.sqrt(np.mean(strays**2)) > _MAX_MISFIT:
        return "the points do not lie as the standard landmarks do; check their order"
    if strays.max() > _MAX_STRAY:
        return f"point {strays.argmax() + 1} is far from the {LANDMARKS[strays.argmax()].lower()}"
    return ""


def faces_left(points: Points) -> bool:
    """Of the standard landmarks."""
    return pose_of(SCHEMATIC_MM, points).mirrored
