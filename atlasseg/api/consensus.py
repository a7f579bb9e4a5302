"""The consensus of a user's own masks of one structure in one patient."""

import math
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from atlasseg.api.checks import check_placed
from atlasseg.formats.images.files import checked_voxels
from atlasseg.fusion.fuse import fuse
from atlasseg.fusion.labels import PropagatedLabels, shares_of
from atlasseg.fusion.settings import FusionSettings, Staple, Steps, Vote
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import Neighbourhoods
from atlasseg.imaging.resample import resample_mask, warp
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError, check_type

_V = TypeVar("_V", Image, Mask)
# As in Hoang Duc et al. (2015).
_MAX_TOP = 7


def vote(masks: Iterable[Mask]) -> Mask:
    """The voxels that half of the masks or more hold.

    The masks may be on different windows or grids of one patient. The result is on their grid if
    they share one, and otherwise on the finest, enlarged as far as it must be to hold them all.
    """
    return _consensus(_listed("masks", masks, Mask), Vote())


def staple(masks: Iterable[Mask]) -> Mask:
    """The STAPLE consensus (Warfield et al., 2004), which weighs each mask by its performance.

    Sensitivities and specificities are estimated on the voxels where the masks disagree, with even
    prior odds, so the amount of background round them does not matter. SimpleITK's filter counts
    every voxel, and so may differ. A tie is inside: two masks cannot outvote each other, and give
    their union. The result's grid is as for `vote`.
    """
    return _consensus(_listed("masks", masks, Mask), Staple())


def steps(
    masks: Iterable[Mask],
    images: Iterable[Image],
    target: Image,
    *,
    top: int | None = None,
    sigma_mm: float = 3.0,
) -> Mask:
    """The STEPS consensus (Cardoso et al., 2013), on the grid of `target`.

    Each mask comes with the image that it was drawn on, and both must already be registered to
    `target`, as by `Deformation.warp`. At each voxel, STAPLE runs on the `top` masks whose images
    correlate best with `target` in a Gaussian window of `sigma_mm`. By default that is half of
    them, rounded up, and at most 7. A mask abstains beyond its image's grid.
    """
    masks, images = _listed("masks", masks, Mask), _listed("images", images, Image)
    check_type("target", target, Image)
    check_placed({"target": target, "masks[0]": masks[0], "images[0]": images[0]})
    if len(images) != len(masks):
        raise InputError(f"each mask needs its image, got {len(masks)} and {len(images)}")
    settings = _steps_settings(top, sigma_mm, len(masks))
    placed = [resample_mask(mask, target.grid).trimmed() for mask in masks]
    for n, (mask, inside) in enumerate(zip(masks, placed, strict=True)):
        if inside.is_empty and not mask.is_empty:
            raise InputError(f"masks[{n}] holds no voxel of the target. Warp it onto the target")
    window = target.grid.window_round(_box(placed).corners_mm, 3 * sigma_mm)
    with threadpool_limits(1):
        labels = _ranked_labels(placed, images, target.cropped(window), sigma_mm)
        return _fused(labels, settings, target.grid)


def _listed(name: str, values: Iterable[_V], kind: type[_V]) -> list[_V]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, got one {type(values).__name__}")
    if not (listed := list(values)):
        raise InputError(f"{name} is empty; a consensus needs at least one")
    for n, value in enumerate(listed):
        check_type(f"{name}[{n}]", value, kind)
    check_placed({f"{name}[{n}]": value for n, value in enumerate(listed)})
    return listed


def _steps_settings(top: int | None, sigma_mm: float, count: int) -> Steps:
    if top is None:
        top = min(math.ceil(count / 2), _MAX_TOP)
    if not (isinstance(top, Integral) and top >= 1):
        raise InputError(f"top must be a whole number of 1 or more, got {top!r}")
    if not 0.01 <= sigma_mm <= 500:
        raise InputError(f"sigma_mm must be from 0.01 to 500, got {sigma_mm!r}")
    return Steps.model_validate({"top": int(top), "sigma": f"{sigma_mm:f} mm"})


def _consensus(masks: Sequence[Mask], settings: Vote | Staple) -> Mask:
    # Of equally fine grids the largest, which is the CT's own where the others are its windows.
    grid = min(
        (mask.grid for mask in masks),
        key=lambda each: (float(f"{each.voxel_cc:.3g}"), -math.prod(each.shape)),
    )
    placed = [_on_lattice(mask, grid) for mask in masks]
    box = _box(placed)
    everywhere = Mask(box, np.ones(box.shape, bool))
    labels = PropagatedLabels(box, np.array([_shares(mask, everywhere) for mask in placed]))
    if not all(mask.is_empty for mask in placed):
        grid = grid.extended_round(np.concatenate([grid.corners_mm, box.corners_mm]))
    with threadpool_limits(1):
        return _fused(labels, settings, grid)


def _on_lattice(mask: Mask, grid: Grid) -> Mask:
    """The whole region in voxels like those of `grid`, even where it lies beyond it."""
    reach_mm = mask.trimmed().grid.padded(1).corners_mm
    return resample_mask(mask, grid.extended_round(reach_mm)).trimmed()


def _box(masks: Sequence[Mask]) -> Grid:
    """The smallest grid round trimmed masks on one lattice."""
    drawn = [mask for mask in masks if not mask.is_empty] or masks[:1]
    return drawn[0].grid.extended_round(np.concatenate([mask.grid.corners_mm for mask in drawn]))


def _shares(mask: Mask, known: Mask) -> Array:
    return shares_of(Image(known.grid, resample_mask(mask, known.grid).voxels), known)


def _ranked_labels(
    masks: Sequence[Mask], images: Sequence[Image], target: Image, sigma_mm: float
) -> PropagatedLabels:
    # Local variances of raw values need double precision.
    target = Image(target.grid, checked_voxels(target.voxels, "target").astype(np.float64))
    shares, similarity = [], []
    for n, (mask, image) in enumerate(zip(masks, images, strict=True)):
        values, reach = warp(image, target.grid)
        checked_voxels(values.voxels, f"images[{n}]")
        if reach.is_empty and not mask.is_empty:
            raise InputError(f"images[{n}] does not reach the masks. Warp it onto the target")
        shares.append(_shares(mask, reach))
        similarity.append(
            Neighbourhoods(target, np.full(3, sigma_mm)).moments(values, reach).correlation()
        )
    return PropagatedLabels(target.grid, np.array(shares), similarity)


def _fused(labels: PropagatedLabels, settings: FusionSettings, grid: Grid) -> Mask:
    fusion = fuse(labels, settings)
    if not fusion.converged:
        warnings.warn("the consensus did not settle, so check it", RuntimeWarning, stacklevel=3)
    return resample_mask(Mask(labels.grid, fusion.support.voxels >= 0.5), grid)
