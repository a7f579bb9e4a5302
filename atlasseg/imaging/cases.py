"""A case's contents, whatever format they came in."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import bounding_window
from atlasseg.imaging.volumes import AIR_HU, Image, Mask, Volume

NO_CONTOURS, NO_VOXELS = "it has no contours", "it is empty"


class Author(Enum):
    """Who answers for a contour. `EDITED` is ours, since edited or approved by someone."""

    OTHER = auto()
    ATLASSEG = auto()
    EDITED = auto()


@dataclass(frozen=True, eq=False)
class Mark:
    """A point or an open line, with shape (n, 3)."""

    points_mm: Floats


@dataclass(frozen=True, eq=False)
class Structure:
    """An ROI or a mask file under its own name. With no mask, `absence` says why.

    `colour`, `roi_type` and `fma` are as its file gives them. Only an RTSTRUCT has types, and
    `marks`, which are its points and lines.
    If we added it to a case's own set, `merge` says in which merge, counting from 1.
    """

    name: str
    mask: Mask | None
    absence: str = ""
    notices: tuple[str, ...] = ()
    author: Author = Author.OTHER
    colour: str = ""
    roi_type: str | None = None
    fma: int | None = None
    marks: tuple[Mark, ...] = ()
    merge: int = 0

    @property
    def is_blank(self) -> bool:
        """Whether nothing was ever drawn in it."""
        return self.absence in (NO_CONTOURS, NO_VOXELS)

    @property
    def is_target(self) -> bool:
        """Whether it has the type of a tumour or a PTV. Clinics call nodal levels CTVs too."""
        return self.roi_type in ("GTV", "ITV", "PTV")


def notices_of(structures: Iterable[Structure]) -> list[str]:
    """Each notice, after the name of its structure."""
    return [f"{each.name!r}: {notice}" for each in structures for notice in each.notices]


@dataclass(frozen=True)
class Fingerprint:
    """A digest of each slice. Format, axis order, position and the air round it change none."""

    slices: tuple[str, ...] = ()

    @classmethod
    def of(cls, ct: Image) -> "Fingerprint":
        """Of the slices of a CT that show tissue."""
        voxels, digests = ct.reoriented().voxels, set()
        for k in range(voxels.shape[2]):
            plane = voxels[..., k : k + 1]
            if (tissue := plane > AIR_HU / 2).any():
                hu = np.rint(np.clip(plane[bounding_window(tissue)].T, AIR_HU, 3000))
                digests.add(hashlib.sha256(hu.astype("<i2", order="C").data).hexdigest()[:16])
        return cls(tuple(sorted(digests)))

    @property
    def digest(self) -> str:
        """One digest for the whole scan."""
        return joint_digest(self.slices)

    def is_same_scan(self, other: "Fingerprint") -> bool:
        """Also if one has only some of the other's slices."""
        shared = len(set(self.slices) & set(other.slices))
        return 2 * shared > min(len(self.slices), len(other.slices))


def volume_digest(volume: Volume) -> str:
    """Changes with any voxel and with the grid."""
    place = np.round(volume.grid.affine, 5) + 0.0
    digest = hashlib.sha256(repr(volume.grid.shape).encode() + place.tobytes())
    digest.update(np.ascontiguousarray(volume.voxels.T).data)
    return digest.hexdigest()


def joint_digest(*parts: object) -> str:
    """Of values whose `repr` says all there is to say."""
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()
