"""Describes each voxel near the atlases' edge by what lies round it, for the trees.

Every length is in millimetres, so that one corrector serves scans of any voxel size.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy import ndimage

from atlasseg.fusion.correction.view import View
from atlasseg.fusion.grey_values import grey_log_odds
from atlasseg.imaging.arrays import Bools, Floats, Ints
from atlasseg.imaging.resample import sample
from atlasseg.imaging.volumes import Image

_ACROSS_EDGE_MM = (-6, -4, -2, 2, 4)
_ALONG_AXES_MM = (-6, -3, 3, 6)
# The vote spreads freely where neighbours differ by less than this in the soft window: 12 HU.
_EDGE_GREY = 0.12
_SPREADS_MM = (2.2, 4.0)
_FLOW = 0.2


def features(view: View, voxels: Bools) -> Floats:
    """With shape (features, voxels)."""
    indices, places = np.argwhere(voxels), np.flatnonzero(voxels)
    images = chain(_of_the_vote(view), _of_the_scan(view), _spread_votes(view))
    columns = chain(
        (image.take(places) for image in images),
        _of_the_place(view, indices),
        _further_off(view, indices),
    )
    # One at a time, since each image is far larger than its column.
    return np.fromiter(columns, np.dtype((np.float32, (len(places),))))


def _slopes(view: View, values: Floats) -> list[Floats]:
    return list(np.gradient(values, *view.grid.spacing_mm))


def _of_the_vote(view: View) -> Iterator[Floats]:
    weighted = view.weighted.voxels
    yield from (weighted, view.vote.voxels, view.outside_mm)
    yield from (view.blurred(weighted, sigma_mm) for sigma_mm in (1.5, 4.0))
    yield from _slopes(view, view.blurred(weighted, 2.0))


def _of_the_scan(view: View) -> Iterator[Floats]:
    grey, calm = view.grey, view.calm
    yield from (view.hu.voxels, view.expected.voxels, view.surprise)
    yield view.blurred(view.surprise, 2.0)
    yield from _slopes(view, calm)
    # Against this patient's own organ: as a whole, nearby, and by its histogram.
    yield calm - view.own_grey
    yield from (view.blurred(grey, sigma_mm) - view.own_grey for sigma_mm in (2.0, 4.0))
    yield from (view.blurred(np.abs(calm - view.own_grey), sigma_mm) for sigma_mm in (2.0, 4.0))
    sure = view.weighted.voxels**4
    yield calm - view.blurred(calm * sure, 6.0) / (view.blurred(sure, 6.0) + 1e-6)
    odds = grey_log_odds(view.hu, view.weighted)
    yield from (view.blurred(odds, sigma_mm) for sigma_mm in (0.8, 1.5, 3.0))
    # Texture, and the thin planes of fat that part a gland from a muscle.
    yield calm - view.blurred(grey, 2.5)
    yield view.blurred(np.abs(grey - calm), 2.0)
    side = (*(2 * np.round(2 / view.grid.spacing_mm[:2]).astype(int) + 1), 1)
    yield from (ndimage.minimum_filter(calm, side), ndimage.maximum_filter(calm, side))


def _spread_votes(view: View) -> Iterator[Floats]:
    """The vote as it spreads through even tissue and stops at edges: Perona-Malik diffusion."""
    calm, spacing_mm = view.calm, view.grid.spacing_mm
    flows = [
        np.float32(_FLOW * (spacing_mm.min() / side_mm) ** 2)
        * np.exp(-((np.diff(calm, axis=axis) / _EDGE_GREY) ** 2))
        for axis, side_mm in enumerate(spacing_mm)
    ]
    vote, done = view.weighted.voxels.copy(), 0
    for spread_mm in _SPREADS_MM:
        rounds = round(spread_mm**2 / (2 * _FLOW * spacing_mm.min() ** 2))
        for _ in range(rounds - done):
            for axis, flow in enumerate(flows):
                moved = np.moveaxis(flow * np.diff(vote, axis=axis), axis, 0)
                np.moveaxis(vote, axis, 0)[:-1] += moved
                np.moveaxis(vote, axis, 0)[1:] -= moved
        done = rounds
        yield from (vote.copy(), vote - view.blurred(view.weighted.voxels, 0.7 * spread_mm))


def _of_the_place(view: View, indices: Ints) -> Iterator[Floats]:
    """Where in the organ it is. Clinicians draw by the slice, and end an organ on a whole one."""
    weighted, slices = view.weighted.voxels, indices[:, 2]
    yield from ((indices - ndimage.center_of_mass(weighted)) * view.grid.spacing_mm).T
    areas, peaks = weighted.sum(axis=(0, 1)), weighted.max(axis=(0, 1))
    below = (np.cumsum(areas) - areas / 2) / areas.sum()
    yield from (each[slices] for each in (areas / areas.max(), peaks, below))
    yield weighted[tuple(indices.T)] / (peaks[slices] + 0.01)


def _further_off(view: View, indices: Ints) -> Iterator[Floats]:
    """The grey values across the atlases' edge, and along each axis."""
    relative = Image(view.grid, view.calm - view.own_grey)
    slopes = _slopes(view, view.blurred(view.outside_mm, 2.0))
    outward = np.stack([slope[tuple(indices.T)] for slope in slopes], axis=1)
    outward /= np.linalg.norm(outward, axis=1, keepdims=True) + 1e-6
    steps_mm = chain(
        (length_mm * outward for length_mm in _ACROSS_EDGE_MM),
        (length_mm * axis for length_mm in _ALONG_AXES_MM for axis in np.eye(3)),
    )
    for step_mm in steps_mm:
        yield sample(relative, (indices + step_mm / view.grid.spacing_mm).T)
