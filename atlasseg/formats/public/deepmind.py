"""DeepMind's TCIA set: its manifest, and its NRRD files."""

from pathlib import Path

import numpy as np

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.formats.images.files import read_image, read_mask
from atlasseg.formats.public import manifests
from atlasseg.imaging.volumes import Image, Mask


def read_manifest() -> manifests.Manifest:
    """Its paths are nrrds/<split>/oncologist/<patient>/…"""
    return manifests.read_manifest("deepmind.git-sha1", lambda path: path.parts[3])


def read_patient(folder: Path) -> tuple[Image, dict[str, Mask]]:
    """The CT, and each organ that it shows, cut down to its own box."""
    masks = {}
    for path in sorted(folder.glob("*.nrrd")):
        if (organ := organ_of(path.stem)) and not (mask := read_mask(path)).is_empty:
            masks[organ] = mask
    return _compact(read_image(folder / "CT_IMAGE.nrrd")), masks


def organ_of(stem: str) -> str | None:
    """The TG-263 name for a file. What the set calls the orbit is always the globe."""
    organ = standard_dictionary().find(stem)
    return (organ.if_eyeball or organ.name) if organ else None


def _compact(ct: Image) -> Image:
    """In 16 bits, where that loses nothing."""
    short = ct.voxels.astype(np.int16, copy=False)
    return Image(ct.grid, short) if np.array_equal(short, ct.voxels) else ct
