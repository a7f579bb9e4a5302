"""The data behind a report's slice viewer. Each volume travels as one picture of tiled slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from atlasseg.imaging.arrays import Array
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample_mask, rescale, warp
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.reports.pictures import MIDDLE_SAMPLES, SOFT_TISSUE_HU, image_uri

_WINDOWS_HU = {"soft": SOFT_TISSUE_HU, "bone": (-450, 1550)}
# This keeps the page to a few megabytes.
_MAX_VOXELS = 9e6
_FINEST_PIXEL_MM = 0.8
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


def viewer_grid(ct: Grid) -> Grid:
    """The voxels on which the viewer shows a reoriented CT."""
    pixel_mm = _FINEST_PIXEL_MM
    # The slices stay the scan's own for as long as the pixels can give way instead.
    while np.prod((grid := ct.coarsened([pixel_mm, pixel_mm, pixel_mm / 2])).shape) > _MAX_VOXELS:
        pixel_mm *= 1.1
    return grid


def viewer_data(ct: Image, layers: Sequence[Layer]) -> dict[str, Any]:
    """`ct` is reoriented, and already cut down to what is worth showing."""
    grid = viewer_grid(ct.grid)
    return {
        "shape": grid.shape,
        "spacing": grid.spacing_mm.tolist(),
        "affine": grid.affine[:3].tolist(),
        "windows": in_each_window(rescale(ct, grid)),
        "organs": [_organ(layer, grid) for layer in layers],
    }


def in_each_window(ct: Image) -> dict[str, str]:
    """A CT on the viewer's voxels, as one sheet for each grey window."""
    return {
        name: sheet_uri(np.clip((ct.voxels - low) * (255 / (high - low)), 0, 255))
        for name, (low, high) in _WINDOWS_HU.items()
    }


def sheet_uri(voxels: Array) -> str:
    """Values from 0 to 255, which arrive a little changed."""
    return image_uri(_tiled(voxels), "JPEG")


def _organ(layer: Layer, grid: Grid) -> dict[str, Any]:
    """Bit 0 of a voxel's code is the outline, bit 1 the dashed one, and the rest is doubt."""
    corners_mm = np.concatenate(
        [mask.grid.corners_mm for mask in (layer.mask, layer.dashed) if mask]
    )
    window = grid.window_round(corners_mm, 8.0)
    box = grid.cropped(window)
    codes = resample_mask(layer.mask, box).voxels.astype(np.uint8)
    if layer.dashed:
        codes += 2 * resample_mask(layer.dashed, box).voxels.view(np.uint8)
    if layer.vote:
        vote, known = warp(layer.vote, box)
        share = vote.voxels * known.voxels
        codes += 4 * np.digitize(np.minimum(share, 1 - share), _DOUBT_LEVELS).astype(np.uint8)
    points = np.round(grid.to_index(layer.mask.points_mm(MIDDLE_SAMPLES)))
    return {
        "name": layer.name,
        "colour": layer.colour,
        "start": [part.start for part in window],
        "shape": box.shape,
        "middle": points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()].tolist(),
        # Spread out, so that a browser which disturbs a canvas's last bits changes no code.
        "codes": image_uri(_tiled(16 * codes + 8), "PNG"),
    }


def _tiled(voxels: Array) -> Array:
    """The axial slices in reading order on a square sheet, as rows of bytes."""
    width, depth, height = voxels.shape
    across = int(np.ceil(np.sqrt(height)))
    slices = np.zeros((across * -(-height // across), depth, width), np.uint8)
    slices[:height] = voxels.T
    return slices.reshape(-1, across, depth, width).swapaxes(1, 2).reshape(-1, across * width)
