"""The OpenKBP data set: its manifest, and its sparse CSV volumes."""

from pathlib import Path

import numpy as np

from atlasseg.formats.public import manifests
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.grid import Grid, bounding_window
from atlasseg.imaging.volumes import AIR_HU, Image, Mask

_SIDE = 128
_MAX_STORED = 4095
_MARGIN_VOXELS = 3
_ORGANS = {
    "Brainstem": "Brainstem",
    "SpinalCord": "SpinalCord",
    "LeftParotid": "Parotid_L",
    "RightParotid": "Parotid_R",
    "Mandible": "Bone_Mandible",
    "Larynx": "Larynx",
    "Esophagus": "Esophagus",
}


def read_manifest() -> manifests.Manifest:
    """Upstream's pt_2 is our pt_002."""
    return manifests.read_manifest(
        "openkbp.sha256", lambda path: f"pt_{int(path.parent.name[3:]):03d}"
    )


def read_patient(folder: Path) -> tuple[Image, dict[str, Mask]]:
    """The CT in HU, cut down to the patient, and the organs that were contoured."""
    spacing_mm = np.loadtxt(folder / "voxel_dimensions.csv")[[1, 0, 2]]
    grid = Grid.from_spacing([_SIDE] * 3, spacing_mm, -_SIDE / 2 * spacing_mm)
    indices, values = np.loadtxt(folder / "ct.csv", delimiter=",", skiprows=1, unpack=True)
    hu = _dense(indices, np.clip(values, 0, _MAX_STORED).astype(np.int16)) + np.int16(AIR_HU)
    window = (*bounding_window(hu > AIR_HU, _MARGIN_VOXELS)[:2], bounding_window(hu > AIR_HU)[2])
    masks = {}
    for stem, organ in _ORGANS.items():
        if (path := folder / f"{stem}.csv").exists():
            inside = np.loadtxt(path, delimiter=",", skiprows=1, usecols=0, ndmin=1)
            masks[organ] = Mask(grid, _dense(inside, np.array(True))).cropped(window)
    return Image(grid, hu).cropped(window), masks


def _dense(indices: Array, values: Array) -> Array:
    """Upstream's axes run to posterior, to the left and to inferior."""
    flat = np.zeros(_SIDE**3, values.dtype)
    flat[indices.astype(int)] = values
    return flat.reshape([_SIDE] * 3).swapaxes(0, 1)[..., ::-1]
