"""Refuses images from a caller that the commands would refuse as files."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from atlasseg.api.cases import without_stack
from atlasseg.formats.limits import check_contourable, check_grid
from atlasseg.imaging.volumes import Image, Volume
from atlasseg.runtime.errors import InputError, check_type


def check_ct(ct: Image, what: str) -> None:
    """Raises `InputError` unless the image is a CT that can be contoured."""
    check_type(what, ct, Image)
    check_grid(ct.grid, what)
    if not np.isfinite([ct.voxels.min(), ct.voxels.max()]).all():
        raise InputError(f"{what}: has voxels that are not numbers. Fill them with air, −1000 HU")
    check_contourable(*without_stack(ct), what)


def check_placed(volumes: Mapping[str, Volume]) -> None:
    """Refuse one that was made from another's bare array, and so is nowhere near the patient."""
    for (name, volume), other in product(volumes.items(), volumes.values()):
        if volume.grid.is_bare_copy_of(other.grid):
            raise InputError(
                f"{name} has lost its geometry: its grid has 1 mm voxels and no origin. "
                "Give it the CT's, as SimpleITK's CopyInformation does"
            )
