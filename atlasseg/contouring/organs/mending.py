"""Fits a contour to its neighbours by the dictionary's rules, and flags what that cannot mend."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.results import Finding
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.shape import pieces
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.fusion.fitting import beyond, bridge, gap_mm, without, without_holes
from atlasseg.fusion.tubes import unbroken
from atlasseg.imaging.resample import resample, union
from atlasseg.imaging.volumes import Image, Mask

# With more outside than this, it is as likely that the host is the one in the wrong place.
_MAX_CLIPPED_SHARE = 1 / 3
_MAX_OUTSIDE_SHARE = 0.1
_MAX_BRIDGE_MM = 15.0
_MAX_GAP_MM = 3.0
# In the optic canal the atlases miss each other by a slice, so seldom more than a third agree.
_WELL_VOTED = 0.25
_SPECK_SHARE = 0.1


def mended(
    organ: Organ, mask: Mask, vote: Image, neighbours: Mapping[str, Mask]
) -> tuple[Mask, Mask | None]:
    """The contour under the rules of anatomy, and what they added that few atlases have."""
    if host := neighbours.get(organ.inside or ""):
        outside = beyond(mask, host, by_slice=organ.tube)
        if outside.volume_cc <= _MAX_CLIPPED_SHARE * mask.volume_cc:
            mask = without(mask, outside)
    ends = [neighbours[name] for name in organ.between if name in neighbours]
    if not (organ.in_pieces or organ.tube):
        mask = _without_specks(mask, ends)
    if organ.between:
        added = bridge(mask, vote, ends, _MAX_BRIDGE_MM)
        unvoted = resample(vote, added.grid, fill=0).voxels < _WELL_VOTED
        return union([mask, added]), Mask(added.grid, added.voxels & unvoted)
    return without_holes(mask, vote), None


def mended_tube(
    organ: Organ, mask: Mask, vote: Image, neighbours: Mapping[str, Mask], *, apart: bool
) -> tuple[Mask, Mask]:
    """One piece up to the organ that it joins, and what that added. If `apart`, not into it."""
    other = neighbours.get(organ.apart_from or "") if apart else None
    mask, added = unbroken(mask, vote, neighbours.get(organ.joins or ""))
    if other and not (rest := without(mask, other)).is_empty:
        # The other organ may have cut off a crescent at the top.
        mask = pieces(rest, corners=False)[0]
    return mask, added


def _without_specks(mask: Mask, ends: Sequence[Mask]) -> Mask:
    """A small piece on the way to one of the `ends` is no speck, but the rest of a nerve."""
    main, *others = pieces(mask)
    kept = [
        piece
        for piece in others
        if piece.volume_cc > _SPECK_SHARE * main.volume_cc
        or any(gap_mm(piece, end) < gap_mm(main, end) for end in ends)
    ]
    return union([main, *kept])


def broken_rules(organ: Organ, mask: Mask, neighbours: Mapping[str, Mask]) -> Iterator[Finding]:
    """A finding for each rule of anatomy that a trimmed contour does not keep."""
    if organ.inside and (host := neighbours.get(organ.inside)):
        outside = beyond(mask, host, by_slice=organ.tube)
        if (share := outside.volume_cc / mask.volume_cc) > _MAX_OUTSIDE_SHARE:
            worst = [np.argmax(outside.voxels.sum(axis=(0, 1)))]
            yield finding(Code.OUTSIDE_HOST, outside, worst, share=share, organ=organ.inside)
    for name in organ.between:
        if name in neighbours and (apart_mm := gap_mm(mask, neighbours[name])) > _MAX_GAP_MM:
            middle = [mask.grid.shape[2] // 2]
            yield finding(Code.STOPS_SHORT, mask, middle, gap_mm=apart_mm, organ=name)
