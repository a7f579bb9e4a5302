"""The data behind a report's slice viewer. Each volume travels as one picture of tiled slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from atlasseg.contouring.results import Finding
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.grid import Grid, Window
from atlasseg.imaging.resample import resample_mask, rescale, warp
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.reports.pictures import (
    JPEG_QUALITY,
    MIDDLE_SAMPLES,
    SOFT_TISSUE_HU,
    Overlay,
    image_uri,
    is_tilted,
    tenths,
)
from atlasseg.reports.strokes import strokes

_WINDOWS_HU = {"soft": SOFT_TISSUE_HU, "bone": (-450, 1550)}
# These keep the page to a few megabytes.
_MAX_VOXELS = 9e6
_MAX_DETAIL_VOXELS = 2e6
_FINEST_PIXEL_MM = 0.8
# For what is seen much enlarged, where JPEG's ripples would pass for anatomy.
DETAIL_QUALITY = 95
_SMALL_ORGAN_CC = 15.0
_ORGAN_MARGIN_MM = 8.0
# The share of the atlases in the minority at which each level of doubt starts.
_DOUBT_LEVELS = (0.2, 0.3, 0.4)


@dataclass(frozen=True, eq=False)
class Layer:
    """One organ: its outline, a dashed one to compare it with, and the atlases' vote."""

    name: str
    colour: str
    mask: Mask
    dashed: Mask | None = None
    vote: Image | None = None

    @property
    def overlays(self) -> list[Overlay]:
        """For a still picture, the solid one first."""
        second = [Overlay(self.dashed, self.colour, dashed=True)] if self.dashed else []
        return [Overlay(self.mask, self.colour), *second]

    def window_on(self, grid: Grid) -> Window:
        """The part of the grid that holds both outlines and some of their surroundings."""
        corners_mm = np.concatenate([each.mask.grid.corners_mm for each in self.overlays])
        return grid.window_round(corners_mm, _ORGAN_MARGIN_MM)


@dataclass(frozen=True)
class Link:
    """A place that the viewer can go to, as the CT's indices, and the z that it shows there."""

    at: list[float]
    z_mm: float

    @property
    def text(self) -> str:
        """The same figure as in the axial plane's caption."""
        return f"z = {tenths(self.z_mm)}"


def links(ct: Grid, found: Finding) -> list[Link]:
    """One for each slice of the finding that the reoriented CT has."""
    indices = ct.to_index(np.reshape(found.points_mm, (-1, 3)))
    indices[:, 2] = indices[:, 2].round()
    on_scan = indices[(indices[:, 2] >= 0) & (indices[:, 2] < ct.shape[2])]
    on_scan = np.clip(on_scan, 0, np.subtract(ct.shape, 1)).round(3)
    by_slice = {at[2]: Link(at.tolist(), float(ct.to_world(at)[2])) for at in on_scan}
    return list(by_slice.values())


def viewer_grid(ct: Grid) -> Grid:
    """The voxels on which the viewer shows a reoriented CT, except round small organs."""
    pixel_mm = _FINEST_PIXEL_MM
    # The slices stay the scan's own for as long as the pixels can give way instead.
    while np.prod((grid := ct.coarsened([pixel_mm, pixel_mm, pixel_mm / 2])).shape) > _MAX_VOXELS:
        pixel_mm *= 1.1
    return grid


def viewer_data(ct: Image, layers: Sequence[Layer]) -> dict[str, Any]:
    """`ct` is reoriented, and already cut down to what is worth showing."""
    grid = viewer_grid(ct.grid)
    small = [] if grid.shape == ct.grid.shape else _small(layers, ct.grid)
    details = [ct.cropped(layer.window_on(ct.grid)) for layer in small]
    # An outline keeps every slice, since a finding may be about any one of them.
    outlined = ct.grid.coarsened([*grid.spacing_mm[:2], 0])
    return {
        "shape": ct.grid.shape,
        "spacing": ct.grid.spacing_mm.tolist(),
        "affine": ct.grid.affine[:3].tolist(),
        "tilted": [is_tilted(ct.grid, axis) for axis in range(3)],
        "whole": in_each_window(rescale(ct, grid), ct.grid),
        "details": [in_each_window(detail, ct.grid, DETAIL_QUALITY) for detail in details],
        "organs": [
            _organ(each, ct.grid if each in small else outlined, ct.grid) for each in layers
        ],
    }


def in_each_window(part: Image, ct: Grid, quality: int = JPEG_QUALITY) -> dict[str, dict[str, Any]]:
    """Hounsfield units, as one box for each grey window."""
    boxes = {}
    for name, (low, high) in _WINDOWS_HU.items():
        grey = np.clip(part.voxels, low, high, dtype=np.float32)
        grey -= low
        grey *= 255 / (high - low)
        boxes[name] = box(Image(part.grid, grey), ct, quality=quality)
    return boxes


def box(
    part: Image, ct: Grid, form: Literal["JPEG", "PNG"] = "JPEG", quality: int = JPEG_QUALITY
) -> dict[str, Any]:
    """Values from 0 to 255, and where they lie in the CT's indices. JPEG changes them a little."""
    return {
        "shape": part.grid.shape,
        "start": ct.to_index(part.grid.affine[:3, 3]).round(4).tolist(),
        "step": (part.grid.spacing_mm / ct.spacing_mm).round(6).tolist(),
        "sheet": image_uri(_tiled(part.voxels), form, quality),
    }


def _small(layers: Sequence[Layer], ct: Grid) -> list[Layer]:
    """The organs that are shown on the CT's own voxels: the smallest, while there is room."""
    small = [layer for layer in layers if layer.mask.volume_cc < _SMALL_ORGAN_CC]
    sizes = {layer: np.prod(ct.cropped(layer.window_on(ct)).shape) for layer in small}
    small.sort(key=sizes.__getitem__)
    totals = np.cumsum([sizes[layer] for layer in small])
    return small[: np.searchsorted(totals, _MAX_DETAIL_VOXELS)]


def _organ(layer: Layer, lattice: Grid, ct: Grid) -> dict[str, Any]:
    """Bit 0 of a voxel's code is the outline, bit 1 the dashed one, and the rest is doubt."""
    grid = lattice.cropped(layer.window_on(lattice))
    codes = resample_mask(layer.mask, grid).voxels.astype(np.uint8)
    if layer.dashed:
        codes += 2 * resample_mask(layer.dashed, grid).voxels.view(np.uint8)
    if layer.vote:
        vote, known = warp(layer.vote, grid)
        share = vote.voxels * known.voxels
        minority = np.minimum(share, 1 - share)
        for level in _DOUBT_LEVELS:
            codes += 4 * (minority >= level).view(np.uint8)
    points = np.round(ct.to_index(layer.mask.points_mm(MIDDLE_SAMPLES)))
    return {
        "name": layer.name,
        "strokes": {"solid": strokes(layer.colour, False), "dashed": strokes(layer.colour, True)},
        "middle": points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()].tolist(),
        # Spread out, so that a browser which disturbs a canvas's last bits changes no code.
        "codes": box(Image(grid, 16 * codes + 8), ct, "PNG"),
    }


def _tiled(voxels: Array) -> Array:
    """The axial slices in reading order on a square sheet, as rows of bytes."""
    width, depth, height = voxels.shape
    across = int(np.ceil(np.sqrt(height)))
    slices = np.zeros((across * -(-height // across), depth, width), np.uint8)
    slices[:height] = voxels.T
    return slices.reshape(-1, across, depth, width).swapaxes(1, 2).reshape(-1, across * width)
