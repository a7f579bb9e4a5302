"""Symmetric block-matching affine registration (Modat et al., 2014)."""

from collections.abc import Sequence

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.transforms import Affine
from atlasseg.imaging.volumes import Image
from atlasseg.registration.affine.blocks import Blocks, choose_blocks, match_blocks
from atlasseg.registration.affine.fitting import Fit, fit_affine, fit_rigid, fit_trimmed
from atlasseg.registration.prepare import at_level
from atlasseg.registration.settings import AffineLevel
from atlasseg.runtime.errors import RegistrationError

_SETTLED_VOXELS = 0.15


def register_affine(
    target: Image, atlas: Image, start: Affine, levels: Sequence[AffineLevel], scan_mm: Floats
) -> Affine:
    """Refine `start`. Swapping the two working images and inverting it gives the inverse."""
    affine = start
    for level in levels:
        voxel_mm = level.voxel.mm(scan_mm)
        pair = (
            choose_blocks(at_level(target, voxel_mm), affine.inverse().map(atlas.grid.corners_mm)),
            choose_blocks(at_level(atlas, voxel_mm), affine.map(target.grid.corners_mm)),
        )
        for fit, steps in (fit_rigid, level.rigid_steps), (fit_affine, level.affine_steps):
            for _ in range(steps):
                previous, affine = affine, _step(*pair, affine, fit)
                if _movement_mm(*pair, previous, affine) < _SETTLED_VOXELS * voxel_mm.max():
                    break
    return affine


def _step(target: Blocks, atlas: Blocks, affine: Affine, fit: Fit) -> Affine:
    forward = fit_trimmed(*match_blocks(target, atlas.image, affine), fit)
    backward = fit_trimmed(*match_blocks(atlas, target.image, affine.inverse()), fit)
    if np.linalg.eigvals(forward @ backward).real.min() < 0.1:
        raise RegistrationError("matching the scans one way contradicts matching them the other")
    return Affine(halfway(forward, backward))


def halfway(forward: Floats, backward: Floats) -> Floats:
    """The geometric mean of `forward` and the inverse of `backward`.

    This is Denman and Beavers' square-root iteration, in which the two become mutual inverses.
    """
    for _ in range(6):
        forward, backward = (
            (forward + np.linalg.inv(backward)) / 2,
            (backward + np.linalg.inv(forward)) / 2,
        )
    return forward


def _movement_mm(target: Blocks, atlas: Blocks, old: Affine, new: Affine) -> float:
    """How far a step moved the blocks of both images, on average."""
    ours, theirs = (side.image.grid.to_world(side.corners) for side in (target, atlas))
    moves = (new.map(ours) - old.map(ours), new.inverse().map(theirs) - old.inverse().map(theirs))
    return float(np.linalg.norm(np.concatenate(moves), axis=1).mean())
