"""Registers one atlas to a target: start pose, affine, deformation, and a test of the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from atlasseg.imaging.arrays import Floats, cosine
from atlasseg.imaging.contrast import AIR
from atlasseg.imaging.local_statistics import box_mean
from atlasseg.imaging.morphology import spread
from atlasseg.imaging.resample import rescale, warp
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Affine, Spline, Transform
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.affine.fitting import nearest_rotation
from atlasseg.registration.affine.matching import register_affine
from atlasseg.registration.affine.start import start_pose
from atlasseg.registration.deformable.free_form import register_deformable
from atlasseg.registration.prepare import at_level
from atlasseg.registration.settings import RegistrationSettings, SplineLevel
from atlasseg.runtime.errors import RegistrationError

# What the registration of two scans that are unlike may raise.
FAILURES = RegistrationError, np.linalg.LinAlgError
_MAX_SCALE = 1.5
_MAX_TURN_DEGREES = 60.0
_MIN_OVERLAP = 0.3
# Fixed, so that the figure is taken at one scale on every scanner.
_SIMILARITY_VOXEL_MM = 5.0
_DETAIL_VOXELS = 5


@dataclass(frozen=True, eq=False)
class Registration:
    """`similarity` is the correlation of fine detail, inside the body where both scans reach."""

    deformation: Spline
    similarity: float


def register(
    target: WorkingScan, atlas: WorkingScan, settings: RegistrationSettings
) -> Registration:
    """Raises `RegistrationError`, with the reason, if there is no plausible alignment."""
    fixed, moving, scan_mm = target.windowed, atlas.windowed, target.grid.spacing_mm
    affine = register_affine(fixed, moving, start_pose(fixed, moving), settings.affine, scan_mm)
    check_plausible(affine)
    deformation = register_deformable(fixed, moving, affine, settings.spline, scan_mm)
    return Registration(deformation, detail_similarity(target, atlas, deformation))


def register_from(
    start: Spline, target: WorkingScan, atlas: WorkingScan, levels: Sequence[SplineLevel]
) -> Registration:
    """As `register`, from a start that leaves only these levels to do."""
    scan_mm = target.grid.spacing_mm
    deformation = register_deformable(target.windowed, atlas.windowed, start, levels, scan_mm)
    return Registration(deformation, detail_similarity(target, atlas, deformation))


def check_plausible(affine: Affine) -> None:
    """Refuse what no two patients on a couch differ by."""
    linear = affine.matrix[:3, :3]
    if not np.linalg.det(linear) > 0:
        raise RegistrationError("the best alignment mirrors the patient")
    scales = np.linalg.svd(linear, compute_uv=False)
    if (scale := max(scales.max(), 1 / scales.min())) > _MAX_SCALE:
        raise RegistrationError(f"the best alignment scales the patient by {scale:.1f} times")
    degrees = np.degrees(Rotation.from_matrix(nearest_rotation(linear)).magnitude())
    if degrees > _MAX_TURN_DEGREES:
        raise RegistrationError(f"the best alignment turns the patient by {degrees:.0f} degrees")


def detail_similarity(target: WorkingScan, atlas: WorkingScan, transform: Transform) -> float:
    """Raises `RegistrationError` if the transform leaves the two little in common."""
    fixed = at_level(target.windowed, _SIMILARITY_VOXEL_MM)
    warped, reach = warp(at_level(atlas.windowed, _SIMILARITY_VOXEL_MM), fixed.grid, transform)
    body = rescale(target.body.softened(), fixed.grid).voxels > 0.5
    # Any skin can be pulled onto any other, so only what lies under it tells a true match.
    inside = ~spread(~body, 2) & reach.voxels
    shared_cc = Mask(fixed.grid, body & reach.voxels).volume_cc
    smaller_cc = min(Mask(fixed.grid, body).volume_cc, _central_volume_cc(atlas))
    if shared_cc < _MIN_OVERLAP * smaller_cc or not inside.any():
        raise RegistrationError("the two scans have too little anatomy in common")
    return cosine(_detail(fixed)[inside], _detail(warped)[inside])


def _central_volume_cc(scan: WorkingScan) -> float:
    return Mask(scan.windowed.grid, scan.windowed.voxels > AIR + 0.2).volume_cc


def _detail(image: Image) -> Floats:
    return np.asarray(image.voxels - box_mean(image.voxels, _DETAIL_VOXELS))
