"""Makes a patient's second CT from the first, by a known change that is no B-spline."""

from dataclasses import dataclass

import numpy as np
import SimpleITK
from scipy import ndimage
from scipy.spatial.transform import Rotation

from atlasseg.anatomy.skin import skin_outline
from atlasseg.formats.cases import read_own_masks, write_nifti_case
from atlasseg.formats.images.files import read_image
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample_mask, rescale
from atlasseg.imaging.volumes import Image, Mask

# The registration was tuned on 0002, 0014 and 0079, and on none of these.
PATIENTS = [f"0522c{number:04d}" for number in (9, 17, 77, 81, 159)]
NECK_MM = 70.0
FIELD_VOXEL_MM = 2.0


@dataclass(frozen=True)
class Change:
    nod_degrees: float = 8.0
    turn_degrees: float = 4.0
    weight_loss_mm: float = 5.0
    parotid_share: float = 0.75
    noise_hu: float = 15.0
    spares_bones: bool = True


class SecondScan:
    """`ct` and `masks` are the new scan's. `map` takes its points to the first scan."""

    def __init__(self, ct, masks, change, seed):
        random, ct = np.random.default_rng(seed), ct.reoriented()
        self.change, self.sign = change, random.choice([-1, 1], 2)
        self.chin_mm = masks["Bone_Mandible"].points_mm()[:, 2].min()
        self.pivot_mm = np.array([*masks["Brainstem"].centre_mm()[:2], self.chin_mm - NECK_MM / 3])
        self.setup = Rotation.from_rotvec(random.uniform(-2, 2, 3), degrees=True)
        self.origin_mm = random.uniform(-100, 100, 3)
        self.field_grid = ct.grid.coarsened(FIELD_VOXEL_MM).padded(10)
        self.field_mm = self._wasting_mm(ct, masks)
        # The slices fall elsewhere than they did, and the scanner has another origin.
        grid = ct.grid.cropped(tuple(map(slice, (-10, -20, 0), np.add(ct.grid.shape, (10, 20, 0)))))
        shift_mm = self.origin_mm + random.uniform(-3, 3, 3)
        grid = Grid(grid.shape, translation(shift_mm) @ grid.affine)
        landed_mm = self.map(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)))
        hu = at(ct, landed_mm, "nearest") + change.noise_hu * random.standard_normal(grid.shape)
        # Where the first scan does not reach, nothing is known of the patient.
        reached = np.abs(landed_mm - ct.grid.corners_mm.mean(axis=0))
        hu[(reached > ct.grid.spacing_mm * ct.grid.shape / 2).any(axis=-1)] = -1000
        self.ct = Image(grid, np.rint(np.maximum(hu, -1024)).astype(np.int16))
        self.masks = {name: self._carried(mask, landed_mm) for name, mask in masks.items()}

    def map(self, points_mm):
        arms_mm = self.setup.apply((points_mm - self.origin_mm - self.pivot_mm).reshape(-1, 3))
        # The head turns as one, the shoulders stay, and the neck bends between them.
        share = smoothstep(1 + (arms_mm[:, 2] + self.pivot_mm[2] - self.chin_mm) / NECK_MM)
        nod, turn = self.sign * np.radians([self.change.nod_degrees, self.change.turn_degrees])
        for (a, b), angle in ((1, 2), share * nod), ((0, 1), share * turn):
            turned = (arms_mm[:, a] + 1j * arms_mm[:, b]) * np.exp(1j * angle)
            arms_mm[:, a], arms_mm[:, b] = turned.real, turned.imag
        bent_mm = (arms_mm + self.pivot_mm).reshape(points_mm.shape)
        wasted_mm = [at(Image(self.field_grid, each), bent_mm, "nearest") for each in self.field_mm]
        return bent_mm + np.stack(wasted_mm, axis=-1)

    def _wasting_mm(self, ct, masks):
        grid, spacing_mm = self.field_grid, self.field_grid.spacing_mm

        def distance_mm(voxels):
            return ndimage.distance_transform_edt(~voxels, spacing_mm)

        def blurred(values, sigma_mm):
            return ndimage.gaussian_filter(values, sigma_mm / spacing_mm, mode="nearest")

        body = resample_mask(skin_outline(ct), grid).voxels[..., 10:-10]
        body = np.pad(body, ((0, 0), (0, 0), (10, 10)), mode="edge")
        depth_mm = blurred(distance_mm(~body) - distance_mm(body), 6)
        points_mm = np.moveaxis(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)
        below_eyes = smoothstep((masks["Brainstem"].centre_mm()[2] + 10 - points_mm[2]) / 30)
        under_skin = np.exp(-((np.maximum(depth_mm - self.change.weight_loss_mm, 0) / 25) ** 2))
        outwards = -np.array(np.gradient(depth_mm, *spacing_mm))
        field_mm = self.change.weight_loss_mm * outwards * under_skin * below_eyes
        for name in "Parotid_L", "Parotid_R":
            near = np.exp(-((distance_mm(resample_mask(masks[name], grid).voxels) / 10) ** 2))
            arms_mm = points_mm - masks[name].centre_mm()[:, None, None, None]
            field_mm += (self.change.parotid_share ** (-1 / 3) - 1) * arms_mm * blurred(near, 2)
        if self.change.spares_bones:
            bone = ndimage.binary_closing(rescale(ct, grid).voxels > 250, iterations=2)
            field_mm *= blurred(smoothstep(distance_mm(bone) / 14), 2)
        return field_mm.astype(np.float32)

    def _carried(self, mask, landed_mm):
        soft = mask.trimmed().softened()
        low, high = soft.grid.corners_mm.min(axis=0), soft.grid.corners_mm.max(axis=0)
        voxels = np.ones(self.ct.grid.shape, bool)
        for axis in range(3):
            voxels &= (landed_mm[..., axis] > low[axis]) & (landed_mm[..., axis] < high[axis])
        voxels[voxels] = at(soft, landed_mm[voxels], "constant") >= 0.5
        return Mask(self.ct.grid, voxels).trimmed()


def write_second_scan(earlier, folder, change, seed):
    masks = {each.name: each.mask for each in read_own_masks(earlier)}
    second = SecondScan(read_image(earlier / "ct.nii.gz"), masks, change, seed)
    write_nifti_case(folder, second.ct, {})
    return second


def errors_mm(field_path, second):
    """In each organ, the mean distance from where SimpleITK takes a point to where it belongs."""
    field = SimpleITK.ReadImage(field_path, SimpleITK.sitkVectorFloat64)
    transform, errors = SimpleITK.DisplacementFieldTransform(field), {}
    for organ, mask in second.masks.items():
        points_mm = mask.points_mm(at_most=3000)
        landed_mm = [transform.TransformPoint(point) for point in points_mm.tolist()]
        errors[organ] = float(np.linalg.norm(landed_mm - second.map(points_mm), axis=1).mean())
    return errors


def at(image, points_mm, beyond):
    indices = np.moveaxis(image.grid.to_index(points_mm), -1, 0)
    return ndimage.map_coordinates(image.voxels, indices, np.float32, order=1, mode=beyond)


def smoothstep(x):
    x = np.clip(x, 0, 1)
    return x * x * (3 - 2 * x)
