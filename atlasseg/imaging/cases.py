"""A case's contents, whatever format they came in."""

import hashlib
from dataclasses import dataclass

import numpy as np

from atlasseg.imaging.grid import bounding_window
from atlasseg.imaging.volumes import AIR_HU, Image, Mask, Volume


@dataclass(frozen=True, eq=False)
class Structure:
    """An ROI or a mask file under its own name. With no mask, `absence` says why."""

    name: str
    mask: Mask | None
    absence: str = ""
    notices: tuple[str, ...] = ()


def scan_digest(ct: Image) -> str:
    """The same for one scan in any format, axis order and position, with any air round it."""
    upright = ct.upright()
    patient = upright.voxels[bounding_window(upright.voxels > AIR_HU / 2)]
    digest = hashlib.sha256(repr(patient.shape).encode())
    for k in range(patient.shape[2]):
        digest.update(np.rint(np.clip(patient[..., k].T, AIR_HU, 3000)).astype("<i2", order="C"))
    return digest.hexdigest()


def volume_digest(volume: Volume) -> str:
    """Changes with any voxel and with the grid."""
    place = np.round(volume.grid.affine, 5) + 0.0
    digest = hashlib.sha256(repr(volume.grid.shape).encode() + place.tobytes())
    digest.update(np.ascontiguousarray(volume.voxels.T).data)
    return digest.hexdigest()


def joint_digest(*parts: object) -> str:
    """Of values whose `repr` says all there is to say."""
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()
