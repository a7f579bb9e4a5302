"""Made-up cephalograms with known landmarks, for the demo and the tests."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from atlasseg.ceph.clinical.layout import SCHEMATIC_MM
from atlasseg.ceph.engine.pose import Points, as_pairs, as_points
from atlasseg.ceph.files.point_files import write_points
from atlasseg.imaging.arrays import Array

PIXEL_MM = 0.4
_SIZE = 480, 600
_SELLA_PIXEL = 210 + 250j
_SUPERSAMPLING = 2
_WAVES, _WAVE_MM, _WAVE_LENGTH_MM = 6, 1.3, 140.0


def synthetic_cephalogram(seed: int) -> tuple[Array, Points]:
    """An image in bytes, and its landmarks in pixels. The face looks right."""
    random = np.random.default_rng(seed)
    directions, shifts = as_points(random.normal(size=(2, _WAVES, 2)))
    phases = random.uniform(0, 2 * np.pi, _WAVES)
    turn, shift = as_points(random.uniform(-1, 1, (2, 2)))

    def to_pixels(points_mm: Points) -> Points:
        along = (points_mm[:, None] * directions.conj()).real * 2 * np.pi / _WAVE_LENGTH_MM
        bent = points_mm + _WAVE_MM * np.sin(along + phases) @ shifts
        return np.asarray(bent * np.exp(0.08 * turn) / PIXEL_MM + _SELLA_PIXEL + 15 * shift)

    density = np.zeros(_SIZE[::-1])
    for outline_mm, weight in _parts():
        density += weight * random.uniform(0.85, 1.15) * _filled(to_pixels(outline_mm))
    mottle = ndimage.gaussian_filter(random.normal(0, 30, density.shape), 6)
    grey = ndimage.gaussian_filter(density, 0.8) + mottle + random.normal(30, 1.5, density.shape)
    return np.clip(grey, 0, 255).astype(np.uint8), to_pixels(SCHEMATIC_MM)


def write_synthetic(images: Path, points: Path, seeds: Iterable[int]) -> None:
    """Write a made-up cephalogram for each seed, and a point file of the same name."""
    for folder in images, points:
        folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        grey, pixels = synthetic_cephalogram(seed)
        Image.fromarray(grey).save(images / f"synthetic_{seed:03d}.png", compress_level=1)
        write_points(points / f"synthetic_{seed:03d}.txt", pixels)


def _parts() -> Iterator[tuple[Points, float]]:
    """Outlines that have the landmarks as corners or centres, and what each adds to the grey."""
    at = dict(enumerate(SCHEMATIC_MM, start=1))
    ring = np.exp(2j * np.pi * np.arange(24) / 24)
    outlines = [
        ([60 - 75j, 74 - 10j, 92 + 42j, at[15], at[13], 74 + 75j, at[14], 67 + 95j, at[16],
          52 + 122j, 10 + 120j, 5 + 170j, -100 + 170j, -100 - 75j], 40),
        ([-90 - 85j, 40 - 85j, 68 - 25j, at[2], 70 + 8j, 40 - 4j, 8 + 8j, -10 + 14j, -30 + 45j,
          -90 + 30j], 55),
        ([at[17], 40 + 40j, 60 + 40j, at[18], at[5], 65 + 62j, 22 + 60j], 60),
        ([at[19], -4 + 30j, 14 + 68j, 58 + 82j, at[6], at[7], at[9], at[8], at[10]], 55),
        ([56 + 56j, 63 + 56j, at[12]], 50),
        ([52 + 92j, 58 + 90j, at[11]], 50),
        ([30 + 6j, 50 + 10j, at[3], 46 + 27j, 30 + 22j], 35),
        (at[1] + 5 * ring, -35),
        (at[4] + 4j + 4 * ring, -35),
        *((-32 + 1j * y + 8 * ring, 45) for y in (62, 82, 102, 122)),
    ]  # fmt: skip
    return ((np.array(outline), weight) for outline, weight in outlines)


def _filled(outline: Points) -> Array:
    canvas = Image.new("L", (_SUPERSAMPLING * _SIZE[0], _SUPERSAMPLING * _SIZE[1]))
    corners = (as_pairs(outline) + 0.5) * _SUPERSAMPLING - 0.5
    ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), 255)
    return np.asarray(np.array(canvas.reduce(_SUPERSAMPLING)) / 255)
