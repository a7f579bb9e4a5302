"""Synthetic head-and-neck patients, for the demo and the tests. They only resemble people."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from atlasseg.anatomy.phantom_template import template
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample, resample_mask, warp_mask
from atlasseg.imaging.transforms import Affine, Spline, lattice_over
from atlasseg.imaging.volumes import AIR_HU, Image, Mask

_FIELD_MM = np.array([270.0, 260.0, 290.0])
_FIELD_CENTRE_MM = np.array([0.0, 5.0, -45.0])
_SHAPE_NODES_MM = 55.0
_SHAPE_CHANGE_MM = 5.0
_NOISE_HU = 8.0
_COUCH_Y_MM = (122.0, 127.0)


@dataclass(frozen=True, eq=False)
class Phantom:
    """A synthetic CT of the head and neck, and its true organs by name."""

    ct: Image
    masks: dict[str, Mask]


def make_phantom(seed: int, voxel_mm: tuple[float, float, float] = (1.6, 1.6, 2.5)) -> Phantom:
    """One seed, one patient: organ sizes, shape, pose and the scanner's origin all follow it."""
    random = np.random.default_rng(seed)
    hu, masks = template(random)
    shape = np.round(_FIELD_MM / voxel_mm)
    scan = Grid.from_spacing(shape, voxel_mm, _FIELD_CENTRE_MM - (shape - 1) * voxel_mm / 2)
    deformation = _variation(scan, random)
    voxels = ndimage.gaussian_filter(resample(hu, scan, deformation).voxels, 0.5)
    noise = _NOISE_HU * random.standard_normal(scan.shape, np.float32)
    voxels += np.where(voxels > AIR_HU + 1, noise, 0)
    y_mm = scan.affine[1, 3] + voxel_mm[1] * np.arange(scan.shape[1])
    voxels[:, (y_mm > _COUCH_Y_MM[0]) & (y_mm < _COUCH_Y_MM[1])] = 200
    placed = Grid(scan.shape, translation(np.round(random.uniform(-200, 200, 3))) @ scan.affine)
    organs = {
        name: Mask(placed, resample_mask(warp_mask(mask, scan, deformation), scan).voxels)
        for name, mask in masks.items()
    }
    return Phantom(Image(placed, np.rint(voxels).astype(np.int16)), organs)


def _variation(scan: Grid, random: np.random.Generator) -> Spline:
    matrix: Floats = translation(random.uniform(-5, 5, 3))
    turn = Rotation.from_rotvec(random.uniform(-1, 1, 3) * [7, 4, 5], degrees=True)
    matrix[:3, :3] = turn.as_matrix() * random.uniform(0.94, 1.08, 3)
    lattice = lattice_over(scan, np.full(3, _SHAPE_NODES_MM))
    offsets_mm = _SHAPE_CHANGE_MM * random.standard_normal((3, *lattice.shape), np.float32)
    return Spline(Affine(matrix), lattice, offsets_mm)
