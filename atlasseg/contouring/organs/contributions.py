"""What each atlas added to one organ of a target that has a reference. Only a validation asks."""

import numpy as np

from atlasseg.contouring.organs.drafting import Draft
from atlasseg.fusion.contributions import dice_gains
from atlasseg.imaging.resample import resample_mask, rescale
from atlasseg.imaging.volumes import Image, Mask

_DECIMALS = 6


def gains_of(draft: Draft, reference: Mask) -> dict[str, dict[str, float]]:
    """The Dice that the vote loses without each contour, by its organ and then by its atlas.

    A mirrored atlas lends its other side. One atlas alone makes no vote. A tube counts down to the
    reference's end, as in its other scores.
    """
    if len({lender.atlas for lender in draft.lenders}) < 2:
        return {}
    lent = [(lender.organ_name(draft.organ), lender.atlas) for lender in draft.lenders]
    contours = sorted(set(lent))
    owners = [contours.index(each) for each in lent]
    grid, scan = draft.labels.grid, draft.target.grid
    near = scan.cropped(scan.window_round(grid.corners_mm, grid.spacing_mm))
    share = rescale(Image(near, resample_mask(reference, near).voxels.astype(np.float32)), grid)
    scored = np.ones(grid.shape, bool)
    if draft.organ.tube:
        lowest = grid.to_index(reference.points_mm())[:, 2].min()
        scored[..., : max(round(lowest), 0)] = False
    size = reference.volume_cc / grid.voxel_cc
    gains = dice_gains(draft.labels, draft.fusion, owners, share.voxels, size, scored)
    found: dict[str, dict[str, float]] = {}
    for (organ, atlas), gain in zip(contours, gains.round(_DECIMALS).tolist(), strict=True):
        found.setdefault(organ, {})[atlas] = gain
    return found
