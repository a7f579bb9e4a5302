"""Registers two CTs of one patient: a rigid match, and then a deformation that spares the bones.

Unlike an atlas, an earlier scan has the same bones and a partner for every detail. So nothing is
scaled, the whole body counts, and the last level looks at the scan's own voxels.
"""

from dataclasses import dataclass

import numpy as np

from atlasseg.anatomy.skin import filled, skin_outline
from atlasseg.imaging.contrast import AIR, GreyWindow, windowed
from atlasseg.imaging.grid import Grid, bounding_window
from atlasseg.imaging.morphology import grown
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask, warp
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Affine, Spline, lattice_over
from atlasseg.imaging.volumes import AIR_HU, Image, Mask
from atlasseg.registration.affine.matching import register_affine
from atlasseg.registration.affine.start import start_pose
from atlasseg.registration.deformable.free_form import descend
from atlasseg.registration.deformable.rigidity import Rigidity
from atlasseg.registration.prepare import at_level, prepare
from atlasseg.registration.register import check_plausible
from atlasseg.registration.settings import AffineLevel, SplineLevel
from atlasseg.runtime.errors import RegistrationError

BONE_HU = 200
# The uppermost part of what both scans show is the skull, which no pose or diet changes.
SKULL_MM = 80.0
# On the wide window. The two matches of a symmetric phantom differ by a third of this.
_CHANCE_DIFFERENCE = 0.005
# The brain shows little but noise, which a deformation would follow if the skull did not hold it.
_ENCLOSED = np.float32(0.75)
_BONE_VOXEL_MM = 2.0
_WORKING_VOXEL_MM = 3.0
_AIR_MARGIN_MM = 15.0
# The blur at the skin is kept, and what lies further out, such as the patient's mask, is not.
_SKIN_BLUR_MM = 2.0
# A level takes about 40 bytes a voxel.
_MAX_VOXELS = 12e6


@dataclass(frozen=True)
class _Level:
    voxel_mm: float
    node_spacing_mm: float
    steps: int
    bending_mm2: float
    stretching: float
    rigidity: float
    window: GreyWindow = "wide"
    variance_floor: float = 0.003

    def settings(self) -> SplineLevel:
        return SplineLevel.model_validate(
            {
                "voxel": f"{self.voxel_mm} mm",
                "node_spacing": f"{self.node_spacing_mm} mm",
                "steps": self.steps,
                "bending_mm2": self.bending_mm2,
                "stretching": self.stretching,
                "variance_floor": self.variance_floor,
            }
        )


_RIGID_LEVELS, _SKULL_LEVELS = (
    [AffineLevel.model_validate({"voxel": voxel, "rigid_steps": 5}) for voxel in voxels]
    for voxels in (("9 mm", "5 mm"), ("5 mm", "3 mm"))
)
# A cell of the coarse levels holds several bones, which must be free to move apart.
_LEVELS = (
    _Level(8, 48, steps=25, bending_mm2=30, stretching=0.02, rigidity=0),
    _Level(5, 24, steps=30, bending_mm2=10, stretching=0.02, rigidity=0),
    _Level(3, 12, steps=30, bending_mm2=6, stretching=0.005, rigidity=0.7),
    _Level(2, 8, steps=25, bending_mm2=3, stretching=0.005, rigidity=1.5),
    _Level(1, 6, 25, 3, 0.005, 1.5, window="soft", variance_floor=0.01),
)


@dataclass(frozen=True, eq=False)
class PatientScan:
    """`hu` is the whole patient, reoriented, with air in place of all that is beyond the `skin`."""

    working: WorkingScan
    skin: Mask
    hu: Image


def prepare_patient(ct: Image, stack: Stack | None = None) -> PatientScan:
    """Raises `InputError` if the CT shows no patient."""
    working, whole = prepare(ct, _WORKING_VOXEL_MM, stack), ct.reoriented()
    skin = skin_outline(whole)
    margin_mm = (_AIR_MARGIN_MM, _AIR_MARGIN_MM, 0)
    near = whole.cropped(whole.grid.window_round(skin.grid.corners_mm, margin_mm))
    reach = np.round(_SKIN_BLUR_MM / near.grid.spacing_mm).astype(int).tolist()
    kept = grown(np.ascontiguousarray(resample_mask(skin, near.grid).voxels), reach)
    hu = np.where(kept, np.clip(near.voxels, AIR_HU, -3 * AIR_HU), AIR_HU).astype(np.int16)
    return PatientScan(working, skin, Image(near.grid, hu))


def match_rigidly(fixed: PatientScan, moving: PatientScan) -> Affine:
    """Raises `RegistrationError` if there is no plausible match."""
    rigid = _rigid(fixed.working.windowed, moving.working.windowed)
    check_plausible(rigid)
    return rigid


def is_mirrored(fixed: PatientScan, moving: PatientScan, rigid: Affine) -> bool:
    """Whether the two skulls fit better once one scan's left and right are exchanged.

    Only a rigid match shows that, since a deformation makes any head fit its mirror image.
    """
    ours, theirs = fixed.working.windowed, moving.working.windowed
    try:
        mirrored = _skull_difference(ours, theirs.mirrored(), _rigid(ours, theirs.mirrored()))
        return _skull_difference(ours, theirs, rigid) > 1.05 * mirrored + _CHANCE_DIFFERENCE
    except RegistrationError:
        return False


def _rigid(fixed: Image, moving: Image) -> Affine:
    start = start_pose(fixed, moving)
    return register_affine(fixed, moving, start, _RIGID_LEVELS, fixed.grid.spacing_mm)


def _skull_difference(fixed: Image, moving: Image, start: Affine) -> float:
    """The mean difference in the top of what both scans show, once that is matched by itself."""
    _, reach = warp(moving, fixed.grid, start)
    *sides, slices = bounding_window(reach.voxels & (fixed.voxels > AIR / 2))
    lowest = max(slices.stop - round(SKULL_MM / fixed.grid.spacing_mm[2]), slices.start)
    skull = fixed.cropped((*sides, slice(lowest, slices.stop)))
    rigid = register_affine(skull, moving, start, _SKULL_LEVELS, fixed.grid.spacing_mm)
    warped, reach = warp(moving, skull.grid, rigid)
    return float(np.abs(warped.voxels - skull.voxels)[reach.voxels].mean())


def deform(
    fixed: PatientScan, moving: PatientScan, rigid: Affine, *, is_check: bool = False
) -> Spline:
    """Takes each point of the fixed scan to the moving one, and does not fold.

    One that only `is_check` of another leaves out the last level, which takes most of the time.
    """
    levels = _LEVELS[:-1] if is_check else _LEVELS
    bone = _stiff_parts(fixed.hu)
    lattices = [lattice_over(fixed.hu.grid, np.full(3, each.node_spacing_mm)) for each in levels]
    found = Spline(rigid, lattices[0], np.zeros((3, *lattices[0].shape), np.float32))
    least_mm = max(_finest_mm(scan.hu.grid) for scan in (fixed, moving))
    for level, lattice in zip(levels, lattices, strict=True):
        voxel_mm, start = np.full(3, max(level.voxel_mm, least_mm)), found.on_lattice(lattice)
        target, atlas = (at_level(windowed(s.hu, level.window), voxel_mm) for s in (fixed, moving))
        rigidity = Rigidity(start, bone, level.rigidity) if level.rigidity else None
        found = descend(target, atlas, start, level.settings(), voxel_mm, rigidity)
    return found


def _stiff_parts(hu: Image) -> Image:
    """Each voxel's share of bone. What a ring of bone encloses counts for a part."""
    bone = at_level(Image(hu.grid, (hu.voxels > BONE_HU).view(np.uint8)), _BONE_VOXEL_MM)
    walls = grown(bone.voxels > 0.3, (1, 1, 0))
    return Image(bone.grid, np.maximum(bone.voxels, _ENCLOSED * (filled(walls, 2) & ~walls)))


def _finest_mm(grid: Grid) -> float:
    """The smallest voxels at which the image is not too large to register."""
    voxel_mm = _LEVELS[-1].voxel_mm
    while np.prod(grid.coarsened(voxel_mm).shape) > _MAX_VOXELS:
        voxel_mm *= 1.1
    return voxel_mm
