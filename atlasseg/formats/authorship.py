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
from atlasseg.imaging.volumes import Mask

_STAMP = re.compile(r"atlasseg auto ([0-9a-f]{8}) at (-?\d+),(-?\d+),(-?\d+)")
_MERGE = re.compile(_STAMP.pattern + r" merge (\d{1,4}),")
# In the stamp's tenths of a millimetre: more than any rounding, and less than any voxel.
_SAME_PLACE = 2


def stamp(mask: Mask) -> str:
    """A digest of the mask's shape, and its place. How it is stored or cropped changes neither."""
    digest, place = _shape_and_place(mask)
    return f"atlasseg auto {digest} at {','.join(map(str, place))}"


def author_by_stamp(description: str, mask: Mask) -> Author | None:
    """None if the description has no stamp."""
    if (found := _STAMP.search(description)) is None:
        return None
    (stamped, *stamped_place), (digest, place) = found.groups(), _shape_and_place(mask)
    in_place = np.abs(np.array(stamped_place, int) - place).max() <= _SAME_PLACE
    return Author.ATLASSEG if digest == stamped and in_place else Author.EDITED


def merge_mark(number: int) -> str:
    """What follows the stamp of a contour that was added to a case's own set."""
    return f"merge {number},"


def merge_of(description: str) -> int:
    """The number in its `merge_mark`, or 0."""
    return int(found[5]) if (found := _MERGE.search(description)) else 0


def is_same_region(first: Mask, second: Mask) -> bool:
    """Whether two masks on one lattice would have the same stamp."""
    return author_by_stamp(stamp(first), second) is Author.ATLASSEG


def _shape_and_place(mask: Mask) -> tuple[str, list[int]]:
    mask = mask.trimmed().reoriented()
    content = repr(mask.grid.shape).encode() + np.packbits(mask.voxels).tobytes()
    place = [round(10 * mm) for mm in mask.grid.corners_mm[0].tolist()]
    return hashlib.sha256(content).hexdigest()[:8], place


def as_reviewed(structures: Sequence[Structure], *, approved: bool = False) -> list[Structure]:
    """Whoever approved the set, or edited a contour of ours in it, has also passed the others.

    An edit says nothing of the contours that were added in another merge.
    """
    passed = {each.merge for each in structures if approved or each.author is Author.EDITED}
    return [
        replace(each, author=Author.EDITED)
        if each.author is Author.ATLASSEG and each.merge in passed
        else each
        for each in structures
    ]
