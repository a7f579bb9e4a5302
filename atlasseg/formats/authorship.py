"""Tells our own contours from a clinician's, so that the program never learns from itself.

Each contour that we draw is stamped with a digest of its voxels. Rounding by another system changes
no voxel and keeps the stamp true, and an edit breaks it.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from atlasseg.imaging.cases import Author, Structure
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask

_STAMP = re.compile(r"atlasseg auto [0-9a-f]{10}")


def stamp(mask: Mask, ct: Grid) -> str:
    """Of a mask that lies on the CT's voxels, however either of them is stored."""
    mask = mask.trimmed().upright()
    whole = Mask(ct, np.broadcast_to(False, ct.shape)).upright()
    place = np.round(whole.grid.to_index(mask.grid.corners_mm[0])).astype(int).tolist()
    content = repr((place, mask.grid.shape)).encode() + np.packbits(mask.voxels).tobytes()
    return f"atlasseg auto {hashlib.sha256(content).hexdigest()[:10]}"


def author_by_stamp(description: str, mask: Mask, ct: Grid) -> Author | None:
    """None if the description has no stamp."""
    if (found := _STAMP.search(description)) is None:
        return None
    return Author.ATLASSEG if found[0] == stamp(mask, ct) else Author.EDITED


def as_reviewed(structures: Sequence[Structure], *, approved: bool = False) -> list[Structure]:
    """Whoever approved the set, or edited a contour of ours in it, has also passed the others."""
    if not (approved or any(each.author is Author.EDITED for each in structures)):
        return list(structures)
    return [
        replace(each, author=Author.EDITED) if each.author is Author.ATLASSEG else each
        for each in structures
    ]
