"""A doubt about a contour, with its numbers and the slices to look at."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.results import Finding
from atlasseg.contouring.verdicts.shape import pieces, skipped_slices
from atlasseg.contouring.verdicts.wording import Code, worded
from atlasseg.imaging.arrays import Array, Floats, Ints
from atlasseg.imaging.volumes import Mask

# A speck beside the organ is the raggedness of a threshold, not a second piece.
_MIN_PIECE_CC = 0.2
_MIN_PIECE_SHARE = 0.2
_MIN_GAP_MM = 6.0


def finding(
    code: Code, mask: Mask | None = None, slices: ArrayLike = (), /, **facts: float | str
) -> Finding:
    """`slices` are along the reoriented mask's third axis, and are named by their z."""
    about = {name: fact for name, fact in facts.items() if isinstance(fact, str)}
    numbers = {name: fact for name, fact in facts.items() if not isinstance(fact, str)}
    found = Finding(
        code=code.value,
        reason=worded(code, numbers, about),
        numbers={name: round(float(number), 4) for name, number in numbers.items()},
        about=about,
    )
    return placed(found, _points_on(mask, slices)) if mask else found


def placed(found: Finding, points_mm: Floats) -> Finding:
    """With the places to look at. On a tilted scan, z alone does not say which slice is meant."""
    points = tuple(map(tuple, points_mm.round(2).tolist()))
    return found.model_copy(update={"z_mm": tuple(z for *_, z in points), "points_mm": points})


def of_part(part: Organ, found: Finding) -> Finding:
    """A part's finding as its union's."""
    changes = {"reason": f"{part.name}: {found.reason}", "about": found.about | {"part": part.name}}
    return found.model_copy(update=changes)


def _points_on(mask: Mask, slices: ArrayLike) -> Floats:
    """On each slice, a voxel of the mask; or, if it has none, one in line with the nearest."""
    used, indices = np.flatnonzero(mask.voxels.any(axis=(0, 1))), []
    for k in np.asarray(slices):
        plane = mask.voxels[..., used[np.abs(used - k).argmin()] if used.size else 0]
        j = _halfway(plane.sum(axis=0))
        indices.append((_halfway(plane[:, j]), j, k))
    return mask.grid.to_world(np.reshape(indices, (-1, 3)))


def _halfway(counts: Array) -> int:
    running = np.cumsum(counts)
    return int(np.searchsorted(running, running[-1] / 2))


def breaks(organ: Organ, mask: Mask) -> Iterator[Finding]:
    """Skipped slices and extra pieces of a reoriented, trimmed mask."""
    if organ.parts or organ.in_pieces:
        return
    main, *others = pieces(mask)
    if len(skipped := skipped_slices(mask)):
        yield finding(Code.SKIPPED_SLICES, mask, skipped, count=len(skipped))
    for piece in others:
        if piece.volume_cc >= min(_MIN_PIECE_CC, _MIN_PIECE_SHARE * main.volume_cc):
            gap_mm = distances_mm(piece.points_mm(), main).min()
            if gap_mm > _MIN_GAP_MM:
                slices = range(piece.grid.shape[2])
                yield finding(
                    Code.STRAY_PIECE, piece, slices, volume_cc=piece.volume_cc, gap_mm=gap_mm
                )
                return


def slices_near(points_mm: Floats, mask: Mask, limit_mm: float) -> Ints:
    """The reoriented mask's slice for each of the points that is within the limit of it."""
    indices, margin = mask.grid.to_index(points_mm), limit_mm / mask.grid.spacing_mm
    boxed = ((indices >= -margin) & (indices <= np.add(mask.grid.shape, margin))).all(axis=1)
    if not boxed.any():
        return np.zeros(0, int)
    # Of a whole body, only the little that lies round the points is worth searching.
    part = mask.cropped(mask.grid.window_round(points_mm[boxed], limit_mm))
    near = indices[boxed][distances_mm(points_mm[boxed], part) <= limit_mm]
    return np.asarray(np.clip(np.round(near[:, 2]), 0, mask.grid.shape[2] - 1), int)


def distances_mm(points_mm: Floats, mask: Mask) -> Floats:
    """From each point to the nearest voxel centre of the mask."""
    return np.asarray(KDTree(mask.points_mm(), balanced_tree=False).query(points_mm)[0])
