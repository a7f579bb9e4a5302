"""Small things that many tests make."""

import csv
import json
import time
from functools import cache

import numpy as np
from commands import command as command
from commands import run as run
from scipy import ndimage
from scipy.spatial.transform import Rotation

from atlasseg.anatomy.naming import name_structures
from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.anatomy.phantom import make_phantom
from atlasseg.formats.dicom.contours.rtstruct_writer import Provenance
from atlasseg.formats.images.files import read_mask
from atlasseg.formats.text.site import read_site
from atlasseg.fusion.propagation import RegisteredAtlas
from atlasseg.imaging.cases import Structure
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample_mask, warp
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import IDENTITY, Affine, Spline, lattice_over
from atlasseg.imaging.volumes import Image, Mask

MADE = Provenance("AUTO", "Automatic", "a method")
DICTIONARY = standard_dictionary()
FIVE_ORGANS = ("Brainstem", "SpinalCord", "Parotid_L", "Parotid_R", "Bone_Mandible")
BENCHMARK_ATLASES = [f"pt_{n:03d}" for n in (2, 4, 13, 17, 20, 21, 24, 30, 31, 34)]
BENCHMARK_TARGETS = [f"pt_{n:03d}" for n in (54, 59, 60, 61, 62, 66)]


@cache
def phantom(seed):
    return make_phantom(seed, (2.5, 2.5, 3.0))


def linked(folder, source, names):
    """A batch of some of the cases in `source`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).symlink_to(source / name, target_is_directory=True)
    return folder


def smooth_noise(random, shape, sigma=1.5):
    values = ndimage.gaussian_filter(random.standard_normal(shape), sigma)
    return (values / values.std()).astype(np.float32)


def random_grid(random, shape):
    """Any voxel size, origin, axis order, handedness and tilt."""
    affine = translation(random.uniform(-300, 300, 3))
    sides = random.uniform(0.5, 3, 3) * random.choice([-1, 1], 3)
    affine[:3, :3] = Rotation.random(rng=random).as_matrix() * sides
    return Grid(shape, affine)


def reordered(volume, order, flips):
    """The same voxels at the same places, stored another way."""
    voxels, affine = volume.voxels.transpose(order), volume.grid.affine[:, [*order, 3]]
    for axis in flips:
        voxels = np.flip(voxels, axis)
        affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
        affine[:, axis] *= -1
    return type(volume)(Grid(voxels.shape, affine), voxels)


def turned(ct, masks, axis, degrees):
    """The patient turned about the scan's centre, and scanned again on the same grid."""
    centre = ct.grid.corners_mm.mean(axis=0)
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
    turn = Affine(translation(centre) @ rotation @ translation(-centre))
    values, reach = warp(ct, ct.grid, turn)
    moved = {n: warp(mask.softened(), ct.grid, turn)[0].voxels >= 0.5 for n, mask in masks.items()}
    hu = Image(ct.grid, np.where(reach.voxels, values.voxels, -1000))
    return hu, {name: Mask(ct.grid, voxels) for name, voxels in moved.items()}


def same_region(first, second):
    """Whether two masks on one lattice hold the same voxel centres."""
    again = resample_mask(first, second.grid).voxels
    return first.voxels.sum() == second.voxels.sum() and np.array_equal(again, second.voxels)


def result_of(folder):
    return json.loads((folder / "result.json").read_text(encoding="utf-8"))


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def summary_of(out):
    return rows_of(out / "summary.csv")


def mask_of(folder, organ):
    return read_mask(folder / "structures" / f"{organ}.nii.gz")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def still_atlas(mask, scan=None):
    """An atlas that needs no moving."""
    scan = scan or mask.grid
    lattice = lattice_over(scan, np.full(3, 10.0))
    still = Spline(IDENTITY, lattice, np.zeros((3, *lattice.shape), np.float32))
    return RegisteredAtlas(mask.trimmed(), WorkingScan(scan, mask, *[None] * 5), still)


def organs_of(names, dictionary=DICTIONARY):
    mask = phantom(1).masks["Brainstem"]
    return [n.organ for n in name_structures([Structure(n, mask) for n in names], dictionary)]


def site_from(tmp_path, text, encoding="utf-8"):
    (tmp_path / "site.toml").write_text(text, encoding=encoding)
    return read_site(tmp_path / "site.toml")
