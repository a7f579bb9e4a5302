"""Scores one automatic contour against its reference."""

import math
from dataclasses import dataclass, replace

import numpy as np

from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.path_length import added_path_length_mm
from atlasseg.metrics.surface import surface_gaps
from atlasseg.runtime.errors import InputError

SURFACE_TOLERANCE_MM = 2.0
PATH_TOLERANCE_MM = 1.0


@dataclass(frozen=True)
class Scores:
    """A missed organ has Dice 0 and infinite distances, so that no average can drop it."""

    dice: float
    added_path_length_mm: float
    surplus_slices: int
    volume_cc: float
    reference_volume_cc: float
    surface_dice: float = 0.0
    hausdorff_mm: float = math.inf
    hd95_mm: float = math.inf
    mean_surface_distance_mm: float = math.inf
    centroid_shift_mm: float = math.inf


def check_tolerance(tolerance_mm: float) -> None:
    """Raises `InputError` unless a user's tolerance can be that of a surface Dice."""
    if not 0 <= tolerance_mm < math.inf:
        raise InputError(f"the tolerance must be 0 mm or more, got {tolerance_mm}")


def score(auto: Mask | None, reference: Mask, tolerance_mm: float = SURFACE_TOLERANCE_MM) -> Scores:
    """Compare on the reference's voxels. `tolerance_mm` is that of the surface Dice."""
    if reference.is_empty:
        raise ValueError("the reference must not be empty")
    auto, reference = on_one_grid(auto, reference)
    drawn, needed = (mask.voxels.any(axis=(0, 1)) for mask in (auto, reference))
    scores = Scores(
        dice=dice(auto, reference),
        added_path_length_mm=added_path_length_mm(auto, reference, PATH_TOLERANCE_MM),
        surplus_slices=int(np.count_nonzero(drawn & ~needed)),
        volume_cc=auto.volume_cc,
        reference_volume_cc=reference.volume_cc,
    )
    if auto.is_empty:
        return scores
    both = surface_gaps(auto, reference)
    near_mm2 = sum(gaps.area_within_mm2(tolerance_mm) for gaps in both)
    return replace(
        scores,
        surface_dice=near_mm2 / sum(float(gaps.area_mm2.sum()) for gaps in both),
        hausdorff_mm=max(float(gaps.distance_mm[-1]) for gaps in both),
        hd95_mm=max(gaps.percentile_mm(95) for gaps in both),
        mean_surface_distance_mm=sum(gaps.mean_mm() for gaps in both) / 2,
        centroid_shift_mm=float(np.linalg.norm(auto.centre_mm() - reference.centre_mm())),
    )


def dice(auto: Mask, reference: Mask) -> float:
    """Twice the overlap over the sum of the two volumes."""
    if not auto.grid.matches(reference.grid):
        auto, reference = on_one_grid(auto, reference)
    shared, first, second = (
        int(np.count_nonzero(voxels))
        for voxels in (auto.voxels & reference.voxels, auto.voxels, reference.voxels)
    )
    return 2 * shared / (first + second)


def on_one_grid(auto: Mask | None, reference: Mask) -> tuple[Mask, Mask]:
    """Both masks on the reference's lattice, reoriented, in a window that holds the two whole."""
    reference = reference.trimmed().reoriented()
    if auto is None or auto.is_empty:
        return Mask(reference.grid, np.zeros_like(reference.voxels)), reference
    auto = auto.trimmed()
    corners_mm = np.concatenate([auto.softened().grid.corners_mm, reference.grid.corners_mm])
    grid = reference.grid.extended_round(corners_mm)
    return resample_mask(auto, grid), resample_mask(reference, grid)


def down_to_reference(auto: Mask, reference: Mask) -> Mask:
    """A tube without its slices below the reference's lowest: clinicians stop at any level."""
    auto, reference = on_one_grid(auto, reference)
    reached = np.logical_or.accumulate(reference.voxels.any(axis=(0, 1)))
    return Mask(auto.grid, auto.voxels & reached)
