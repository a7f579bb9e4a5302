"""Planted edits against closed forms, round trips that are no edit, and the statistics."""

import numpy as np
import pytest
import shapely
from support import smooth_noise

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.drawing import draw
from atlasseg.imaging.planes.filling import fill_roi
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Mask
from atlasseg.validation.edits.changes import changes
from atlasseg.validation.edits.outlines import Outlined
from atlasseg.validation.edits.report import where
from atlasseg.validation.edits.summaries import share, trend

RADIUS, SLICE_MM, SLICES = 20.0, 2.5, range(2, 8)
DISC = shapely.Point(0, 0).buffer(RADIUS, 64)


def stack_of(pixel_mm):
    count = round(80 / pixel_mm)
    spacing = (pixel_mm, pixel_mm, SLICE_MM)
    return Stack.of_grid(Grid.from_spacing((count, count, 10), spacing, (-40.3, -39.9, 0)))


def filled(contours, stack, as_mask=False):
    mask = fill_roi("organ", contours, stack, xor=False).mask
    return Outlined(mask, () if as_mask else contours)


def prism(regions, stack, as_mask):
    rings = [
        (shapely.get_coordinates(ring)[:-1], k)
        for k, area in regions.items()
        for ring in shapely.get_rings(shapely.get_parts(area))
    ]
    contours = [np.column_stack([xy, np.full(len(xy), k * SLICE_MM)]) for xy, k in rings]
    return filled(contours, stack, as_mask)


def measured(edited, as_mask, pixel_mm=0.98):
    stack, before = stack_of(pixel_mm), dict.fromkeys(SLICES, DISC)
    after = {k: area for k, area in (before | edited).items() if area}
    return changes(prism(before, stack, as_mask), prism(after, stack, as_mask), stack, "left")


def angle(a, b, opposite):
    """Between two sides of a triangle."""
    return np.arccos((a * a + b * b - opposite * opposite) / (2 * a * b))


def lens_mm2(radius):
    """What the disc shares with one whose centre is on its rim."""
    own, small = angle(RADIUS, RADIUS, radius), angle(RADIUS, radius, RADIUS)
    return RADIUS**2 * (own - np.sin(2 * own) / 2) + radius**2 * (small - np.sin(2 * small) / 2)


either_form = pytest.mark.parametrize("as_mask", [False, True], ids=["polygons", "masks"])


@either_form
def test_a_bulge(as_mask):
    area = DISC | shapely.Point(RADIUS, 0).buffer(9, 64)
    found = measured(dict.fromkeys([3, 4], area), as_mask)
    arc_mm = 2 * 9 * (np.pi - angle(RADIUS, 9, RADIUS + 1))
    assert found.added_path_mm == pytest.approx(2 * arc_mm, rel=0.05)
    volume_cc = 2 * (np.pi * 81 - lens_mm2(9)) * SLICE_MM / 1000
    assert found.added_cc["lateral"] == pytest.approx(volume_cc, rel=0.05)
    assert (found.z_mm, found.removed_cc) == ([7.5, 10.0], {})
    base_mm = 2 * RADIUS * angle(RADIUS, RADIUS, 9)
    kept = 1 - 2 * base_mm / (6 * DISC.length)
    assert 1 - found.replaced_mm / found.outline_mm == pytest.approx(kept, abs=0.01)


@either_form
def test_a_bite(as_mask):
    found = measured({5: DISC - shapely.Point(0, -RADIUS).buffer(9, 64)}, as_mask)
    assert found.added_path_mm == pytest.approx(2 * 9 * angle(RADIUS, 9, RADIUS - 1), rel=0.05)
    assert found.removed_cc["front"] == pytest.approx(lens_mm2(9) * SLICE_MM / 1000, rel=0.05)


@either_form
def test_a_slice_added_and_one_removed(as_mask):
    found, slice_cc = measured({8: DISC, 2: None}, as_mask), np.pi * RADIUS**2 * SLICE_MM / 1000
    assert found.added_path_mm == pytest.approx(2 * np.pi * RADIUS, rel=0.01)
    assert (found.added_slices, found.surplus_slices) == (1, 1)
    assert found.added_cc == pytest.approx({"top": slice_cc}, rel=0.01)
    assert found.removed_cc == pytest.approx({"bottom": slice_cc}, rel=0.01)


@either_form
def test_a_shift(as_mask):
    found = measured(dict.fromkeys(SLICES, shapely.Point(-4, 0).buffer(RADIUS, 64)), as_mask)
    near = angle(RADIUS, 4, RADIUS + 1) - angle(RADIUS, 4, RADIUS - 1)
    assert found.added_path_mm == pytest.approx(6 * RADIUS * 2 * (np.pi - near), rel=0.05)
    assert max(found.added_cc, key=found.added_cc.get) == "medial"
    assert max(found.removed_cc, key=found.removed_cc.get) == "lateral"


@pytest.mark.parametrize("margin_mm", [3, -3])
def test_a_margin_falls_on_every_side(margin_mm):
    found = measured(dict.fromkeys(SLICES, DISC.buffer(margin_mm)), as_mask=False)
    ring_cc = np.pi * abs((RADIUS + margin_mm) ** 2 - RADIUS**2) * 6 * SLICE_MM / 1000
    quarters = dict.fromkeys(["medial", "lateral", "front", "back"], ring_cc / 4)
    assert found.added_cc | found.removed_cc == pytest.approx(quarters, rel=0.02)


def test_a_slice_removed_between_others_is_in_the_middle():
    assert list(measured({4: None}, as_mask=False).removed_cc) == ["middle"]


def test_a_ball_that_is_moved_up_gains_at_the_top_and_loses_at_the_bottom():
    stack = stack_of(0.98)
    radii = {k: np.sqrt(10**2 - ((k - 3.5) * SLICE_MM) ** 2) for k in range(8)}
    balls = ({k + up: shapely.Point(0, 0).buffer(r) for k, r in radii.items()} for up in (0, 1))
    found = changes(*(prism(each, stack, as_mask=False) for each in balls), stack, None)
    assert where(found.added_cc, found.removed_cc) in (
        "added top, removed bottom",
        "removed bottom, added top",
    )


def test_small_edits_show():
    nudged = measured({4: shapely.Point(0.6, 0).buffer(RADIUS, 64)}, as_mask=False)
    assert (nudged.z_mm, nudged.added_path_mm) == ([10.0], 0)
    between_centres = measured({4: DISC | shapely.Point(0, RADIUS).buffer(2)}, False, 2.5)
    assert between_centres.z_mm == [10.0]
    assert measured({4: DISC | shapely.Point(0, RADIUS).buffer(1.5)}, False, 4.7).z_mm == [10.0]
    stack = stack_of(0.5)
    mask = prism(dict.fromkeys(SLICES, DISC), stack, as_mask=True).mask
    voxels = mask.voxels.copy()
    voxels[tuple(np.argwhere(voxels)[0])] = False
    assert len(changes(Outlined(mask), Outlined(Mask(mask.grid, voxels)), stack, None).z_mm) == 1


def resampled(points, step_mm):
    ring = shapely.LinearRing(points)
    along = np.linspace(0, 1, max(8, round(ring.length / step_mm)), endpoint=False)
    return shapely.get_coordinates(ring.interpolate(along, normalized=True), include_z=True)


@pytest.mark.parametrize("pixel_mm", [0.5, 1.17, 2.5])
def test_round_trips_of_ragged_shapes_with_holes_are_no_edit(pixel_mm):
    grid = Grid.from_spacing((36, 36, 3), (pixel_mm, pixel_mm, 3), (-11.37, 4.21, 0))
    stack, mask = (
        Stack.of_grid(grid),
        Mask(grid, smooth_noise(np.random.default_rng(1), grid.shape) > -0.4),
    )
    keyholes, nested = ([c.points_mm for c in draw(mask, stack, h)] for h in ("keyhole", "nested"))
    assert len(nested) > len(keyholes)
    trips = {
        "0.1 mm": [np.round(points, 1) for points in keyholes],
        "nested": [np.round(points, 2) for points in nested],
        "reordered": [np.roll(points[::-1], 3, axis=0) for points in keyholes[::-1]],
        "resampled": [np.round(resampled(points, 1.0), 2) for points in nested],
    }
    ours = Outlined(mask, keyholes)
    edited = {name: changes(ours, filled(c, stack), stack, None).z_mm for name, c in trips.items()}
    assert edited == {name: [] for name in trips}


def test_control_limits_come_from_the_baseline_and_a_drift_does_not_widen_them():
    values = [10, 14] * 10 + list(range(13, 43))
    found = trend({f"case {n}": value for n, value in enumerate(values)})
    assert (found.baseline, found.centre, found.upper) == (20, 12, 22.64)
    assert (found.beyond[0], len(found.beyond), found.shifts) == ("case 30", 20, ("case 20",))
    assert trend({"a": 1, "b": 90, "c": 2, "d": 1}) is None


def test_a_share_has_its_exact_interval():
    assert (share(5, 5).low, share(0, 5).high) == pytest.approx((0.025**0.2, 1 - 0.025**0.2), 1e-3)
    assert share(0, 0).value is None
