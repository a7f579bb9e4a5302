"""Registers one atlas to a target: start pose, affine, deformation, and a test of the result."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from atlasseg.imaging.contrast import AIR
from atlasseg.imaging.local_statistics import local_correlation
from atlasseg.imaging.resample import warp
from atlasseg.imaging.transforms import Affine, Deformation
from atlasseg.imaging.volumes import Image
from atlasseg.registration.affine import register_affine
from atlasseg.registration.deformable import register_deformable
from atlasseg.registration.fitting import nearest_rotation
from atlasseg.registration.prepare import Prepared, at_level
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.registration.start import start_pose
from atlasseg.runtime.errors import RegistrationError

_MAX_SCALE = 1.5
_MAX_TURN_DEGREES = 60.0
# Fixed, so that the figure means the same under every recipe and on every scanner.
_SIMILARITY_VOXEL_MM = 6.0
_SIMILARITY_SIGMA_MM = np.full(3, 9.0)


@dataclass(frozen=True, eq=False)
class Registration:
    """`similarity` is the mean local correlation over the tissue that both scans show."""

    deformation: Deformation
    similarity: float


def register(target: Prepared, atlas: Prepared, settings: RegistrationSettings) -> Registration:
    """Raises `RegistrationError`, with the reason, if there is no plausible alignment."""
    fixed, moving, scan_mm = target.windowed, atlas.windowed, target.grid.spacing_mm
    affine = register_affine(fixed, moving, start_pose(fixed, moving), settings.affine, scan_mm)
    check_plausible(affine)
    deformation = register_deformable(fixed, moving, affine, settings.spline, scan_mm)
    return Registration(deformation, _similarity(fixed, moving, deformation))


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


def _similarity(target: Image, atlas: Image, deformation: Deformation) -> float:
    fixed = at_level(target, _SIMILARITY_VOXEL_MM)
    warped, reach = warp(at_level(atlas, _SIMILARITY_VOXEL_MM), fixed.grid, deformation)
    tissue = reach.voxels & (fixed.voxels > AIR / 2)
    if not tissue.any():
        raise RegistrationError("the two scans have no anatomy in common")
    return float(local_correlation(fixed, warped, reach, _SIMILARITY_SIGMA_MM).voxels[tissue].mean())
