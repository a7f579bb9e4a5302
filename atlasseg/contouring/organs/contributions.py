"""What each atlas added to one organ of a target that has a reference. Only a validation asks."""

import numpy as np

from atlasseg.contouring.organs.drafting import Draft
from atlasseg.fusion.contributions import dice_gains
from atlasseg.imaging.resample import resample_mask, rescale
from atlasseg.imaging.volumes import Image, Mask

_DECIMALS = 6


def gains_of(draft: Draft, reference: Mask) -> dict[str, float]:
    """By atlas, the Dice that the vote loses without it. One atlas alone makes no vote.

    A tube counts down to the reference's end, as in its other scores.
    """
    names, owners = np.unique([lender.atlas for lender in draft.lenders], return_inverse=True)
    if len(names) < 2:
        return {}
    grid, scan = draft.labels.grid, draft.target.grid
    near = scan.cropped(scan.window_round(grid.corners_mm, grid.spacing_mm))
    share = rescale(Image(near, resample_mask(reference, near).voxels.astype(np.float32)), grid)
    scored = np.ones(grid.shape, bool)
    if draft.organ.tube:
        lowest = grid.to_index(reference.points_mm())[:, 2].min()
        scored[..., : max(round(lowest), 0)] = False
    size = reference.volume_cc / grid.voxel_cc
    gains = dice_gains(draft.labels, draft.fusion, owners.tolist(), share.voxels, size, scored)
    return dict(zip(names.tolist(), gains.round(_DECIMALS).tolist(), strict=True))
