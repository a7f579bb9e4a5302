"""Carries the atlases' contours of one organ onto the target, as a ballot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atlasseg.fusion.ballot import Ballot, marks_of
from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import local_correlation
from atlasseg.imaging.resample import landing, sample, warp, within
from atlasseg.imaging.transforms import Deformation
from atlasseg.imaging.volumes import Image, Mask

# No contour is surer than this, so finer voxels would only cost time.
_FUSION_VOXEL_MM = 1.2


@dataclass(frozen=True, eq=False)
class Voter:
    """One registered atlas: its contour, what its scan covers, and the image it is ranked by."""

    mask: Mask
    scan: Grid
    image: Image
    deformation: Deformation


def fusion_grid(voters: Sequence[Voter], scan: Grid) -> Grid | None:
    """The box of an upright scan that some voter's contour reaches; None if none does."""
    points_mm = np.concatenate([landing(v.mask, scan, v.deformation) for v in voters])
    if not len(points_mm):
        return None
    bins = np.maximum(np.round(_FUSION_VOXEL_MM / scan.spacing_mm), 1)
    return scan.cropped(scan.window_round(points_mm)).coarsened(bins * scan.spacing_mm)


def poll(voters: Sequence[Voter], grid: Grid) -> Array:
    """Each voter's marks on the grid."""
    marks = np.empty((len(voters), *grid.shape), np.uint8)
    for out, voter in zip(marks, voters, strict=True):
        soft = voter.mask.softened()
        indices = voter.deformation.indices_on(grid, soft.grid)
        share = Image(grid, sample(soft, indices))
        out[:] = marks_of(share, _reach(voter, grid, indices, soft.grid))
    return marks


def _reach(voter: Voter, grid: Grid, indices: Floats, indexed: Grid) -> Mask:
    """Where the voter's scan covers the grid, whose voxels land at `indices` of `indexed`."""
    matrix = (voter.scan.inverse @ indexed.affine).astype(np.float32)
    in_scan = np.tensordot(matrix[:3, :3], indices, axes=1) + matrix[:3, 3, None, None, None]
    return Mask(grid, within(voter.scan, in_scan))


def ranked(ballot: Ballot, voters: Sequence[Voter], target: Image, sigma_mm: Floats) -> Ballot:
    """The ballot with each voter's local similarity to the target."""
    near = target.cropped(target.grid.window_round(ballot.grid.corners_mm, 3 * sigma_mm))
    similarity = [
        local_correlation(near, *warp(voter.image, near.grid, voter.deformation), sigma_mm)
        for voter in voters
    ]
    return Ballot(ballot.grid, ballot.marks, similarity)
