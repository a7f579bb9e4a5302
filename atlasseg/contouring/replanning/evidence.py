"""What the registration itself says of a carried contour. Masks here are reoriented and trimmed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from atlasseg.contouring.replanning.pair import Pair
from atlasseg.contouring.results import Carriage, Finding
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.arrays import Floats, Ints
from atlasseg.imaging.morphology import grown
from atlasseg.imaging.resample import resample, sample, within
from atlasseg.imaging.volumes import Mask
from atlasseg.registration.same_patient import BONE_HU

_SAMPLES = 20_000
_SLICES_SHOWN = 3
_MIN_MATCH = 0.6
# So much of a small ROI with its rim, or so many cm³ of a large one.
_MAX_MISMATCH_SHARE, _MAX_MISMATCH_CC = 0.1, 1.5
# About a slice, which is the tolerance of AAPM's TG-132.
_MAX_INCONSISTENCY_MM = 2.0
_MAX_RATIO = 2.0
# A parotid often loses a quarter over a course, and the registration follows that. A bone cannot.
_MAX_CHANGE, _MAX_BONE_CHANGE = 0.35, 0.1


@dataclass(frozen=True, eq=False)
class Evidence:
    """The figures of one carried contour, and the doubts that they raise."""

    carriage: Carriage
    similarity: float
    findings: tuple[Finding, ...]


def weighed(earlier: Mask, mask: Mask, pair: Pair, *, is_cut: bool) -> Evidence:
    """`mask` is what became of `earlier`. If it `is_cut`, their volumes cannot be compared."""
    points_mm = mask.points_mm(at_most=_SAMPLES)
    landed_mm, jacobians = pair.to_earlier().stages[0].map_with_jacobian(points_mm)
    if (seen := within(earlier.grid, earlier.grid.to_index(landed_mm).T)).any():
        points_mm, landed_mm, jacobians = points_mm[seen], landed_mm[seen], jacobians[seen]
    ratio = 1 / float(jacobians.mean()) if is_cut else mask.volume_cc / earlier.volume_cc
    gaps_mm = np.linalg.norm(pair.to_new().map(landed_mm) - points_mm, axis=1)
    near = _with_rim(mask, pair)
    match = resample(pair.match, near.grid).voxels
    unlike = Mask(near.grid, near.voxels & (match < _MIN_MATCH))
    least, greatest = np.percentile(1 / jacobians, [1, 99])
    carriage = Carriage(
        earlier_volume_cc=round(earlier.volume_cc, 6),
        volume_change=round(ratio - 1, 3),
        is_cut=is_cut,
        mismatch_cc=round(unlike.volume_cc, 2),
        inconsistency_mm=round(float(np.percentile(gaps_mm, 95)), 2),
        least_ratio=round(float(least), 2),
        greatest_ratio=round(float(greatest), 2),
    )
    findings = []
    if unlike.volume_cc > min(_MAX_MISMATCH_SHARE * near.volume_cc, _MAX_MISMATCH_CC):
        slices = _fullest_slices(mask, unlike.points_mm())
        findings.append(finding(Code.SCANS_DIFFER, mask, slices, volume_cc=unlike.volume_cc))
    if carriage.inconsistency_mm > _MAX_INCONSISTENCY_MM:
        slices = _fullest_slices(mask, points_mm[gaps_mm > _MAX_INCONSISTENCY_MM])
        findings.append(finding(Code.INCONSISTENT, mask, slices, gap_mm=carriage.inconsistency_mm))
    if max(1 / least, greatest) > _MAX_RATIO:
        slices = _fullest_slices(mask, points_mm[np.maximum(jacobians, 1 / jacobians) > _MAX_RATIO])
        extreme = least if 1 / least > greatest else greatest
        findings.append(finding(Code.STRAINED, mask, slices, ratio=extreme))
    findings += _on_the_volume(carriage.volume_change, points_mm, pair)
    similarity = float(match[near.voxels].mean()) if near.voxels.any() else 0.0
    return Evidence(carriage, round(similarity, 3), tuple(findings))


def _with_rim(mask: Mask, pair: Pair) -> Mask:
    """The region and its neighbours on the voxels of the match, as far as both scans reach."""
    grid = pair.match.grid
    shared = pair.shared.cropped(grid.window_round(mask.grid.corners_mm, 2 * grid.spacing_mm))
    touched = resample(mask.softened(), shared.grid).voxels > 0
    return Mask(shared.grid, grown(touched, (1, 1, 1)) & shared.voxels)


def _fullest_slices(mask: Mask, points_mm: Floats) -> Ints:
    """The mask's slices that have the most of these points."""
    slices = np.clip(np.round(mask.grid.to_index(points_mm)[:, 2]), 0, mask.grid.shape[2] - 1)
    found, counts = np.unique(slices.astype(int), return_counts=True)
    return found[np.argsort(-counts, kind="stable")[:_SLICES_SHOWN]]


def _on_the_volume(change: float, points_mm: Floats, pair: Pair) -> Iterator[Finding]:
    hu = pair.new.hu.cropped(pair.new.hu.grid.window_round(points_mm))
    is_bone = np.median(sample(hu, hu.grid.to_index(points_mm).T)) > BONE_HU
    if abs(change) > (_MAX_BONE_CHANGE if is_bone else _MAX_CHANGE):
        yield finding(Code.VOLUME_CHANGED, change=change)
