"""What an image file says of itself, whatever its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from atlasseg.formats.limits import check_grid, check_shape
from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.grid import Grid
from atlasseg.runtime.errors import InputError

DISAGREE = "disagree in handedness or direction, so left and right are unknown. Export it again"
NO_ORIENTATION = "has no orientation, so left and right are unknown. Export it again with one"


@dataclass(frozen=True)
class Label:
    """One named region of a label map: the voxels of a layer that have one of these values."""

    name: str
    values: tuple[int, ...]
    layer: int = 0
    description: str = ""
    colour: str = ""


@dataclass(frozen=True)
class Storage:
    """Where the voxels' bytes are. `offset` is into `file`, and `skip` into it unpacked."""

    file: Path
    dtype: np.dtype
    is_compressed: bool
    offset: int = 0
    skip: int = 0
    slope: float = 1.0
    intercept: float = 0.0


@dataclass(frozen=True, eq=False)
class Header:
    """`read` gives the voxels, with the layers on a fourth axis.

    `storage` is None for an encoding that only `read` can undo.
    """

    grid: Grid
    layers: int
    storage: Storage | None
    read: Callable[[], Array]
    labels: Sequence[Label] = ()
    description: str = ""


def three_axes(shape: tuple[int, ...], source: object) -> tuple[int, ...]:
    """The shape without further axes of length one."""
    if len(shape) < 3 or any(size != 1 for size in shape[3:]):
        raise not_one_volume(shape, source)
    check_shape(shape[:3], source)
    return shape[:3]


def not_one_volume(shape: tuple[int, ...], source: object) -> InputError:
    """The refusal of a picture, a time series or a field of vectors."""
    return InputError(f"{source}: must be one 3-D volume, got shape {shape}. Export a single CT")


def checked_grid(shape: tuple[int, ...], affine: Floats, source: object) -> Grid:
    """Refused if it is beyond the limits."""
    grid = Grid(shape, affine)
    check_grid(grid, source)
    return grid
