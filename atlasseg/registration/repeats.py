"""Knows a scan again after it has been resampled, cropped, moved or turned.

Two patients need a deformation before their fine detail agrees. A scan and its copy need none.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import fft

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import apply_affine
from atlasseg.imaging.resample import rescale, within
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import IDENTITY, Spline
from atlasseg.imaging.volumes import Image
from atlasseg.registration.affine.fitting import fit_rigid
from atlasseg.registration.register import FAILURES, Registration, detail_similarity, register
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.runtime.errors import RegistrationError

DETAIL_MM = 5.0
_MIN_SIMILARITY = 0.75
_MAX_BEND_MM = 1.5
# By way of a template, real copies came to 0.95 or more and bent by under 3 mm.
_SUSPECT_SIMILARITY, _SUSPECT_BEND_MM = 0.92, 4.0
_POINTS_MM = 10.0
_SETTINGS = RegistrationSettings.model_validate(
    {
        "affine": [{"voxel": "9 mm", "rigid_steps": 6}],
        "spline": [{"voxel": "7 mm", "node_spacing": "35 mm", "steps": 12, "bending_mm2": 30}],
    }
)


def is_copy(
    target: WorkingScan,
    atlas: WorkingScan,
    registration: Registration,
    max_bend_mm: float = _MAX_BEND_MM,
) -> bool:
    """Whether the registration matched the two without bending either."""
    if registration.similarity < _MIN_SIMILARITY:
        return False
    return _bend_mm(target, atlas, registration.deformation) < max_bend_mm


def may_be_copy(target: WorkingScan, atlas: WorkingScan, registration: Registration) -> bool:
    """As `is_copy`, for a registration whose start may have left some bend in it."""
    if registration.similarity >= _SUSPECT_SIMILARITY:
        return True
    return is_copy(target, atlas, registration, _SUSPECT_BEND_MM)


def is_copy_anywhere(first: WorkingScan, second: WorkingScan) -> bool:
    """Whether the two show one scan, wherever each of them lies."""
    try:
        return is_copy(first, second, register(first, second, _SETTINGS))
    except FAILURES:
        return False


def is_copy_in_place(first: WorkingScan, second: WorkingScan) -> bool:
    """Whether the two show one scan at the same coordinates."""
    try:
        in_place = detail_similarity(first, second, IDENTITY) >= _MIN_SIMILARITY
    except RegistrationError:
        return False
    return in_place and is_copy_anywhere(first, second)


def _bend_mm(target: WorkingScan, atlas: WorkingScan, deformation: Spline) -> float:
    """How far the deformation takes the body from the nearest rigid motion, as a median."""
    grid = target.windowed.grid.coarsened(_POINTS_MM)
    landed = deformation.indices_on(grid, atlas.grid)
    shared = (rescale(target.body.softened(), grid).voxels > 0.5) & within(atlas.grid, landed)
    ours, theirs = grid.to_world(np.argwhere(shared)), atlas.grid.to_world(landed[:, shared].T)
    rigid = apply_affine(fit_rigid(ours, theirs), ours)
    return float(np.median(np.linalg.norm(rigid - theirs, axis=1)))


def likeliest_copies(patterns: Sequence[Image]) -> set[tuple[int, int]]:
    """The pairs that are worth a registration: each scan, with the two that are most like it."""
    largest = np.max([pattern.grid.shape for pattern in patterns], axis=0)
    shape = [fft.next_fast_len(int(size), real=True) for size in largest]
    spectra = [fft.rfftn(pattern.voxels, shape) for pattern in patterns]
    scores = np.full((len(patterns), len(patterns)), -np.inf)
    by_size = sorted(range(len(patterns)), key=lambda n: patterns[n].voxels.size)
    for small, large in combinations(by_size, 2):
        products = fft.irfftn(spectra[small].conj() * spectra[large], shape)
        score = _cosine_at_peak(products, patterns[small].voxels, patterns[large].voxels)
        scores[small, large] = scores[large, small] = score
    return {
        (min(n, int(other)), max(n, int(other)))
        for n, row in enumerate(scores)
        for other in np.argsort(-row, kind="stable")[:2]
        if other != n
    }


def _cosine_at_peak(products: Floats, small: Floats, large: Floats) -> float:
    """Of the small pattern and what it covers of the large. The shift wraps round, harmlessly."""
    peak = np.unravel_index(products.argmax(), products.shape)
    covered = large
    for axis, (shift, period) in enumerate(zip(peak, products.shape, strict=True)):
        under = (np.arange(large.shape[axis]) - shift) % period < small.shape[axis]
        covered = covered.compress(under, axis)
    return float(products.max() / (np.linalg.norm(small) * np.linalg.norm(covered) + 1e-6))
