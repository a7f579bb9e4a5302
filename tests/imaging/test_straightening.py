"""Outlines have few points and the mask's own area, and keep clear of every pixel centre."""

import numpy as np
import pytest
import shapely
from outline_measures import measures_of
from support import smooth_noise

from atlasseg.imaging.planes.drawing import draw_slice
from atlasseg.imaging.planes.outlines import fill


@pytest.mark.parametrize("seed", range(40))
def test_no_outline_comes_near_a_centre_or_leaves_the_image(seed):
    random = np.random.default_rng(seed)
    noise = smooth_noise(random, (*random.integers(2, 45, 2), 1), random.uniform(0, 3))[..., 0]
    pixels = noise >= np.quantile(noise, random.uniform(0.05, 0.9))
    loops = list(draw_slice(pixels, "nested"))
    rings = shapely.MultiLineString([shapely.LinearRing(loop) for loop in loops])
    assert rings.is_simple
    assert rings.distance(shapely.multipoints(np.argwhere(np.ones_like(pixels)))) > 0.106
    assert shapely.box(-0.5, -0.5, *np.add(pixels.shape, -0.5)).covers(rings)
    rounded = [np.round(loop, 1) for loop in draw_slice(pixels, "keyhole")]
    assert np.array_equal(fill(rounded, pixels.shape), pixels)


@pytest.mark.parametrize(("radius", "most_points"), [(2, 14), (5, 18), (20, 45), (80, 150)])
def test_an_ellipse_keeps_its_area_and_takes_few_points(radius, most_points):
    i, j = np.indices((200, 200)) - 99.3
    along, across = 0.8 * i + 0.6 * j, 0.8 * j - 0.6 * i
    pixels = (along / 1.2) ** 2 + (across * 1.2) ** 2 <= radius**2
    [loop] = draw_slice(pixels, "keyhole")
    assert shapely.Polygon(loop).area == pytest.approx(pixels.sum(), rel=0.015, abs=0.5)
    assert len(loop) <= most_points


def test_a_slanted_edge_is_no_staircase():
    i, j = np.indices((120, 120)) - 59.6
    pixels = np.maximum(np.abs(0.92 * i + 0.39 * j), np.abs(0.92 * j - 0.39 * i)) < 40
    found = measures_of(list(draw_slice(pixels, "keyhole")))
    # The pixels' own edges turn by 700° in each cm, at a pixel to the millimetre.
    assert found.degrees_per_cm < 40
    assert found.points_per_cm < 3.3
