"""A field of view's edge is told from a straight arm."""

import numpy as np
import pytest
from scipy import ndimage

from atlasseg.anatomy.field_of_view import cut_surface_mm
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image

GRID = Grid.from_spacing((120, 120, 30), (2, 2, 3), (-119, -119, 0))
X_MM, Y_MM = np.indices(GRID.shape)[:2] * 2.0 - 119


def arm(x_mm, field_mm, padding_hu=-1000):
    """As straight as a wall, with noise wherever the field reaches."""
    hu = np.where(np.hypot(X_MM - x_mm, Y_MM) < 45, 30, -1000)
    hu = hu + np.random.default_rng(0).normal(0, 6, GRID.shape).round()
    return np.where(np.hypot(X_MM, Y_MM) < field_mm, hu, padding_hu)


def test_a_straight_arm_is_no_cut():
    for hu in arm(30, 115), np.maximum(arm(30, 115), -1000):
        assert len(cut_surface_mm(Image(GRID, hu))) == 0


@pytest.mark.parametrize(
    ("hu", "edge_mm"),
    [
        pytest.param(arm(50, 80), 80, id="padded with air"),
        pytest.param(arm(50, 80, -3024), 80, id="padded with less"),
        pytest.param(ndimage.shift(arm(50, 80), (0.5, 0, 0), mode="nearest"), 81, id="resampled"),
        pytest.param(arm(90, 999), 120, id="at the image's edge"),
    ],
)
def test_an_arm_that_the_field_cuts_is_found(hu, edge_mm):
    x_mm, y_mm, _ = cut_surface_mm(Image(GRID, hu)).T
    assert x_mm[np.abs(y_mm) < 5].max() == pytest.approx(edge_mm, abs=2)
