"""Two scans of one patient once they are registered, and how well they then agree."""

from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.contrast import windowed
from atlasseg.imaging.local_statistics import Neighbourhoods
from atlasseg.imaging.resample import rescale, warp
from atlasseg.imaging.transforms import Affine, Spline
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.imaging.warping.deformation import Deformation
from atlasseg.registration.affine.fitting import fit_rigid, fit_trimmed
from atlasseg.registration.prepare import at_level
from atlasseg.registration.same_patient import BONE_HU, SKULL_MM, PatientScan
from atlasseg.runtime.errors import RegistrationError

_VOXEL_MM = 2.0
_WINDOW_MM = 3.0
# On the wide window: noise, and differences of 40 HU or so in soft tissue, are no mismatch.
_VARIANCE_FLOOR = 0.02
_SKULL_POINTS = 5000
# Between two patients the misfit is 1.9 mm or more, and the bones' match is under 0.88.
_MAX_SKULL_MISFIT_MM, _MIN_BONE_MATCH = 1.2, 0.9


@dataclass(frozen=True, eq=False)
class Pair:
    """`forward` takes a point of the new scan to the earlier one, and starts from a rigid match.

    `backward` is a registration of its own, the other way round. `match` is how well the scans
    agree round each point of the new one, from about 0 to 1, and `shared` is where both have data.
    `skull_misfit_mm` is how far the skull's points are from moving as one.
    """

    new: PatientScan
    earlier: PatientScan
    forward: Spline
    backward: Spline
    match: Image
    shared: Mask
    bone_match: float
    skull_misfit_mm: float

    @property
    def skulls_differ(self) -> bool:
        """Whether the skull had to be deformed, which one patient's never needs."""
        return self.skull_misfit_mm > _MAX_SKULL_MISFIT_MM

    @property
    def refusal(self) -> str:
        """Why no contour may be carried; empty if they may."""
        if self.skulls_differ and self.bone_match < _MIN_BONE_MATCH:
            return (
                f"the two scans' skulls differ in shape by {self.skull_misfit_mm:.1f} mm. They are "
                "of two patients, or one is stored the wrong way round"
            )
        return ""

    def to_earlier(self) -> Deformation:
        """`forward`, at any point."""
        return Deformation.from_spline(self.forward, self.new.hu.grid, self.earlier.hu.grid)

    def to_new(self) -> Deformation:
        """`backward`, at any point."""
        return Deformation.from_spline(self.backward, self.earlier.hu.grid, self.new.hu.grid)


def compared(new: PatientScan, earlier: PatientScan, forward: Spline, backward: Spline) -> Pair:
    """Raises `RegistrationError` if the scans have no bone in common."""
    fixed, moving = (at_level(windowed(scan.hu), _VOXEL_MM) for scan in (new, earlier))
    warped, shared = warp(moving, fixed.grid, forward)
    local = Neighbourhoods(fixed, np.full(3, _WINDOW_MM)).moments(warped, shared)
    # Lin's concordance, which unlike a correlation also falls where tissue has turned into air.
    spread = sum(local.variances) + local.difference**2
    match = Image(fixed.grid, (2 * local.covariance + _VARIANCE_FLOOR) / (spread + _VARIANCE_FLOOR))
    bone = Mask(fixed.grid, (rescale(new.hu, fixed.grid).voxels > BONE_HU) & shared.voxels)
    if bone.is_empty:
        raise RegistrationError("the two scans have no bone in common")
    bone_match = float(np.median(match.voxels[bone.voxels]))
    misfit_mm = _skull_misfit_mm(bone, Deformation.from_spline(forward, fixed.grid, moving.grid))
    return Pair(new, earlier, forward, backward, match, shared, bone_match, misfit_mm)


def _skull_misfit_mm(bone: Mask, deformation: Deformation) -> float:
    points_mm = bone.points_mm()
    skull_mm = points_mm[points_mm[:, 2] > points_mm[:, 2].max() - SKULL_MM]
    skull_mm = skull_mm[:: len(skull_mm) // _SKULL_POINTS + 1]
    landed_mm = deformation.map(skull_mm)
    as_one_mm = Affine(fit_trimmed(skull_mm, landed_mm, fit_rigid)).map(skull_mm)
    return float(np.median(np.linalg.norm(landed_mm - as_one_mm, axis=1)))
