"""The body's outline on a CT's own voxels, without the couch, the base plate or the mask."""

import numpy as np
from scipy import ndimage

from atlasseg.anatomy.body import TISSUE_HU, find_body
from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.grid import bounding_window
from atlasseg.imaging.local_statistics import smoothed
from atlasseg.imaging.planes.specks import despeckled
from atlasseg.imaging.volumes import Image, Mask

# Plates and pads are thinner than the first, and a mask or a couch's shell than the second.
_CORE_MM = 15.0
_SHEET_MM = 4.0
# How far the nose can stand out from the core, which ends behind the sinuses.
_THIN_PARTS_MM = 80.0
# What the patient lies on is this near to the back, where the patient has no thin part.
_BACK_MM = 60.0
_ALWAYS = 0.95
_BURR_MM = 1.5


def skin_outline(ct: Image) -> Mask:
    """Everything within the skin, airways included, reoriented and trimmed."""
    whole = ct.reoriented()
    near = whole.cropped(whole.grid.window_round(find_body(whole).grid.corners_mm, _THIN_PARTS_MM))
    spacing_mm, tissue = near.grid.spacing_mm, np.ascontiguousarray(near.voxels > TISSUE_HU)
    tissue &= ~_couch(tissue, spacing_mm)[..., None]
    core = _largest(_opened(tissue, _CORE_MM, spacing_mm))
    back = max(bounding_window(core)[1].stop - round(_BACK_MM / spacing_mm[1]), 1)
    core = _reaching_forward(core, back)
    thin_parts = _opened(tissue, _SHEET_MM, spacing_mm)
    thin_parts[:, back:] = False
    body = _grown(core, thin_parts, _THIN_PARTS_MM, spacing_mm)
    # On the slice through the nostrils, the nose's tip hangs only from the slice above.
    body = ndimage.binary_dilation(body, np.ones((1, 1, 3), bool), mask=thin_parts)
    body = _grown(body, thin_parts, _CORE_MM, spacing_mm)
    # This gives back the rim that the openings took.
    body = _grown(body, tissue, _SHEET_MM / 2, spacing_mm)
    solid = _without_burrs(Mask(near.grid, filled(filled(body, 2), 1)).trimmed())
    return despeckled(Mask(solid.grid, filled(solid.voxels, 2))).trimmed()


def _without_burrs(body: Mask) -> Mask:
    """Smoothed within each slice. The rim has bits of the mask's mesh wherever that touches."""
    blurred = smoothed(body.softened(), np.array([_BURR_MM, _BURR_MM, 0]))
    return Mask(body.grid, blurred.voxels[1:-1, 1:-1, 1:-1] >= 0.5)


def _couch(tissue: Bools, spacing_mm: Floats) -> Bools:
    """The pixels that are solid on every slice, apart from the patient's neck."""
    always = tissue.mean(axis=2) >= _ALWAYS
    pieces, _ = ndimage.label(always)
    depth = ndimage.distance_transform_edt(np.pad(always, 1), sampling=spacing_mm[:2])
    neck = pieces.flat[np.asarray(depth)[1:-1, 1:-1].argmax()]
    # In a short scan the face is solid on every slice too, but it lies in front of the neck.
    behind = np.arange(always.shape[1]) > np.flatnonzero((pieces == neck).any(axis=0)).max()
    return np.asarray(always & behind)


def _opened(voxels: Bools, side_mm: float, spacing_mm: Floats) -> Bools:
    """The parts that a square of this side fits into, slice by slice."""
    sides = np.maximum(np.round(side_mm / spacing_mm[:2]), 1).astype(int)
    # First the corner of each square that fits, and then the squares from their corners.
    corners = voxels.copy()
    for rows, side in zip((corners, corners.swapaxes(0, 1)), sides, strict=True):
        for _ in range(side - 1):
            rows[:-1] &= rows[1:]
            rows[-1] = False
    for rows, side in zip((corners, corners.swapaxes(0, 1)), sides, strict=True):
        for _ in range(side - 1):
            rows[1:] |= rows[:-1]
    return corners


def _reaching_forward(voxels: Bools, row: int) -> Bools:
    """Without the pieces of a slice that lie wholly behind this row, as rails and clamps do."""
    pieces, count = ndimage.label(voxels, _cross(2))
    kept = np.bincount(pieces[:, :row][voxels[:, :row]], minlength=count + 1) > 0
    return np.asarray(kept[pieces] & voxels)


def _largest(voxels: Bools) -> Bools:
    pieces, _ = ndimage.label(voxels)
    return np.asarray(pieces == 1 + np.bincount(pieces[voxels], minlength=2)[1:].argmax())


def _grown(seed: Bools, into: Bools, reach_mm: float, spacing_mm: Floats) -> Bools:
    steps = max(round(reach_mm / spacing_mm[:2].mean()), 1)
    return np.asarray(ndimage.binary_dilation(seed, _cross(2), steps, mask=into))


def filled(voxels: Bools, axis: int) -> Bools:
    """With the holes of each plane across this axis filled."""
    planes = np.pad(np.moveaxis(~voxels, axis, 0), 1, constant_values=True)
    # With each plane whole in memory, labelling takes half as long.
    air, _ = ndimage.label(np.ascontiguousarray(planes), _cross(0))
    # Each plane's corner is outside.
    return np.asarray(np.moveaxis(air != air[:, :1, :1], 0, axis))[1:-1, 1:-1, 1:-1]


def _cross(axis: int) -> Bools:
    """A voxel's neighbours within the plane across this axis."""
    faces = ndimage.generate_binary_structure(3, 1)
    np.moveaxis(faces, axis, 0)[[0, 2]] = False
    return faces
