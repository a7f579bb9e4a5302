"""A replan's report.html: the carried contours, both scans blended, and the Jacobian."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from atlasseg.contouring.replanning.pair import Pair
from atlasseg.contouring.replanning.rois import CarriedRoi
from atlasseg.contouring.results import WORST_FIRST, CaseResult
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample, resample_mask, rescale
from atlasseg.imaging.volumes import AIR_HU, Image
from atlasseg.reports.case_report import places_mm, still_planes
from atlasseg.reports.pages import render
from atlasseg.reports.pictures import SIDES, around, close_up, picture, soft_grey
from atlasseg.reports.viewer import (
    DETAIL_QUALITY,
    Layer,
    box,
    in_each_window,
    links,
    viewer_data,
    viewer_grid,
)

_JACOBIAN_VOXEL_MM = 2.5
_AXIAL_STILLS = 6
# For each byte of the Jacobian, from half the volume to double: red, green, blue and opacity.
_DOUBLINGS = np.linspace(-1, 1, 256)
_TINTS = np.column_stack(
    [
        np.where(_DOUBLINGS[:, None] < 0, (0, 90, 255), (255, 40, 0)),
        0.85 * np.tanh(2 * np.abs(_DOUBLINGS)),
    ]
).round(2)


def replan_report(
    result: CaseResult, prior_name: str, ct: Image, pair: Pair | None, rois: Sequence[CarriedRoi]
) -> str:
    """With no pair, the page shows the new scan and why nothing was carried."""
    rois = sorted(rois, key=lambda roi: WORST_FIRST.index(roi.contoured.result.status))
    layers = [
        Layer(each.organ.name, each.organ.colour, each.mask, roi.unchanged)
        for roi in rois
        if (each := roi.contoured).mask
    ]
    organs = [roi.contoured for roi in rois]
    overlays = [overlay for layer in layers for overlay in layer.overlays]
    near = around(ct, [layer.mask for layer in layers], also_mm=places_mm(organs))
    planes, viewer = still_planes(near, layers), viewer_data(near, layers)
    blends, jacobians = [], []
    if pair:
        grid, some = (
            viewer_grid(near.grid),
            planes[:2] + planes[2 :: len(planes) // _AXIAL_STILLS + 1],
        )
        jacobian = _jacobian_bytes(pair, grid.coarsened(_JACOBIAN_VOXEL_MM))
        viewer["earlier"] = in_each_window(_earlier_on(grid, pair), near.grid)
        viewer["jacobian"] = box(jacobian, near.grid, quality=DETAIL_QUALITY)
        viewer["tints"] = _TINTS.tolist()
        blends = [picture(near, (), *at, partial(_blended, pair)) for at in some]
        jacobians = [picture(near, (), *at, partial(_tinted, jacobian)) for at in some]
    return render(
        "replan.html",
        result=result,
        prior_name=prior_name,
        organs=organs,
        sides=SIDES,
        viewer=viewer,
        links=partial(links, near.grid),
        is_paired=any(layer.dashed for layer in layers),
        pictures=[close_up(near, overlays, *at) for at in planes],
        blends=blends,
        jacobians=jacobians,
        scale_colours=["rgb({:g} {:g} {:g} / {:g})".format(*tint) for tint in _TINTS[::15]],
    )


def _earlier_on(grid: Grid, pair: Pair) -> Image:
    return resample(pair.earlier.hu, grid, pair.forward, AIR_HU)


def _jacobian_bytes(pair: Pair, grid: Grid) -> Image:
    """Neutral outside the patient, and where the earlier scan does not reach."""
    known = resample_mask(pair.new.skin, grid).voxels & resample_mask(pair.shared, grid).voxels
    doublings = -np.log2(np.clip(pair.forward.jacobian_on(grid), 0.5, 2))
    return Image(grid, 127.5 * (1 + np.where(known, doublings, 0)))


def _blended(pair: Pair, plane: Image) -> Array:
    new, earlier = soft_grey(plane), soft_grey(_earlier_on(plane.grid, pair))
    return np.stack([earlier, new, earlier], axis=-1)


def _tinted(jacobian: Image, plane: Image) -> Array:
    tints = _TINTS[rescale(jacobian, plane.grid).voxels.astype(np.uint8)]
    grey = soft_grey(plane)[..., None]
    return np.asarray(grey + tints[..., 3:] * (tints[..., :3] - grey), np.uint8)
