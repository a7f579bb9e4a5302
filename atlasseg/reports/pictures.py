"""Slices of a CT with outlines on them, as the parts of an SVG picture."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import PIL.Image
from numpy.typing import ArrayLike

from atlasseg.imaging.arrays import Array
from atlasseg.imaging.grid import Grid, bounding_window
from atlasseg.imaging.planes.drawing import draw_slice
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Image, Mask

View: TypeAlias = Literal["sagittal", "coronal", "axial"]
# Gives each voxel of a CT a byte of grey, or three of colour.
Paint: TypeAlias = Callable[[Image], Array]
VIEWS: tuple[View, ...] = ("sagittal", "coronal", "axial")
SOFT_TISSUE_HU = (-160, 260)

# The patient's side at the picture's left, right, top and bottom, as radiologists hang them.
SIDES = {"axial": "RLAP", "coronal": "RLSI", "sagittal": "APSI"}
# So many of a mask's voxels show where its middle is.
MIDDLE_SAMPLES = 50_000
JPEG_QUALITY = 82
_WIDEST_MM = 260.0
_LEVEL_MM = 0.1
_CLOSE_MARGIN_MM = 30.0
_MARGIN_MM = (45.0, 60.0, 25.0)


@dataclass(frozen=True, eq=False)
class Overlay:
    """A mask, and how its outline is drawn on a slice."""

    mask: Mask
    colour: str
    dashed: bool = False


@dataclass(frozen=True)
class Picture:
    """Outlines are SVG paths in pixels, each with its colour and whether it is dashed."""

    caption: str
    sides: str
    pixels: tuple[int, ...]
    size_mm: tuple[float, ...]
    image_uri: str
    outlines: tuple[tuple[str, str, bool], ...]


def around(
    ct: Image, masks: Sequence[Mask], margin_mm: ArrayLike = _MARGIN_MM, also_mm: ArrayLike = ()
) -> Image:
    """The reoriented CT, cut down to the masks, any other points, and their surroundings."""
    reoriented = ct.reoriented()
    if not masks:
        return reoriented
    boxes_mm = [mask.trimmed().grid.corners_mm for mask in masks]
    # With the whole body in view, the organs would be shown coarsely.
    boxes_mm = [box for box in boxes_mm if np.ptp(box[:, 0]) < _WIDEST_MM] or boxes_mm
    points_mm = np.concatenate([*boxes_mm, np.reshape(also_mm, (-1, 3))])
    return reoriented.cropped(reoriented.grid.window_round(points_mm, margin_mm))


def is_tilted(grid: Grid, axis: int) -> bool:
    """Whether the position along a reoriented grid's axis varies within a slice."""
    runs_mm = np.delete(grid.affine[axis, :3] * grid.shape, axis)
    return bool(np.abs(runs_mm).sum() > _LEVEL_MM)


def soft_grey(ct: Image) -> Array:
    """The bytes that show soft tissue."""
    return np.asarray(np.interp(ct.voxels, SOFT_TISSUE_HU, (0, 255)), np.uint8)


def picture(
    ct: Image, overlays: Sequence[Overlay], view: View, index: int, paint: Paint = soft_grey
) -> Picture:
    """One slice of a reoriented CT."""
    axis = VIEWS.index(view)
    plane = _plane(ct, axis, index)
    pixels = _as_hung(paint(plane).squeeze(axis), view)
    cuts = (resample_mask(overlay.mask, plane.grid).voxels.squeeze(axis) for overlay in overlays)
    outlines = [
        (_svg_path(_as_hung(cut, view)), overlay.colour, overlay.dashed)
        for cut, overlay in zip(cuts, overlays, strict=True)
        if cut.any()
    ]
    position_mm = plane.grid.corners_mm.mean(axis=0)[axis]
    size_mm = np.delete(ct.grid.spacing_mm * ct.grid.shape, axis)
    caption = f"{view.capitalize()}, {'xyz'[axis]} = {tenths(position_mm)} mm"
    return Picture(
        f"{caption} at the middle (tilted)" if is_tilted(ct.grid, axis) else caption,
        SIDES[view],
        pixels.shape[:2],
        tuple(size_mm.round(1)),
        image_uri(pixels.swapaxes(0, 1), "JPEG"),
        tuple(outlines),
    )


def close_up(ct: Image, overlays: Sequence[Overlay], view: View, index: int) -> Picture:
    """As `picture`, but of a square round the outlines that are on this slice."""
    plane = _plane(ct, VIEWS.index(view), index)
    cuts = [Overlay(resample_mask(o.mask, plane.grid), o.colour, o.dashed) for o in overlays]
    cuts = [cut for cut in cuts if not cut.mask.is_empty]
    if cuts:
        outlined = np.logical_or.reduce([cut.mask.voxels for cut in cuts])
        box = plane.grid.cropped(bounding_window(outlined))
        half_mm = (box.spacing_mm * box.shape).max() / 2 + _CLOSE_MARGIN_MM
        middle_mm = box.corners_mm.mean(axis=0, keepdims=True)
        plane = plane.cropped(plane.grid.window_round(middle_mm, half_mm))
    return picture(plane, cuts, view, 0)


def _plane(ct: Image, axis: int, index: int) -> Image:
    window = [slice(0, size) for size in ct.grid.shape]
    window[axis] = slice(index, index + 1)
    return ct.cropped(tuple(window))


def tenths(position_mm: float) -> str:
    """A position as the viewer's script writes it too. A tie, such as 1.25, always goes up."""
    return f"{position_mm + 1e-4:.1f}"


def _as_hung(pixels: Array, view: View) -> Array:
    """A slice indexed (across, down) as it appears on the page."""
    return pixels if view == "axial" else pixels[:, ::-1]


def _svg_path(pixels: Array) -> str:
    loops = (
        " ".join(f"{i:.1f},{j:.1f}" for i, j in loop + 0.5) for loop in draw_slice(pixels, "nested")
    )
    return "".join(f"M{loop}Z" for loop in loops)


def image_uri(pixels: Array, form: Literal["JPEG", "PNG"], quality: int = JPEG_QUALITY) -> str:
    """The pixels as a data URI, so that a page needs no other file."""
    buffer = io.BytesIO()
    PIL.Image.fromarray(np.ascontiguousarray(pixels)).save(buffer, form, quality=quality)
    return f"data:image/{form.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def middle_index(ct: Image, mask: Mask, view: View) -> int:
    """The slice that halves the mask, and so surely cuts it."""
    along = np.sort(
        np.round(ct.grid.to_index(mask.points_mm(MIDDLE_SAMPLES))[:, VIEWS.index(view)])
    )
    return int(np.clip(along[len(along) // 2], 0, ct.grid.shape[VIEWS.index(view)] - 1))
