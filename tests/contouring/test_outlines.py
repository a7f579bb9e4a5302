"""Contours from very few atlases are fit to edit, and keep their true shape."""

import numpy as np
import pydicom
import pytest
from commands import run
from outline_measures import loops_by_roi, measures_of, outlines_mm
from scipy import ndimage
from support import DICTIONARY, linked, smooth_noise, still_atlas

from atlasseg.anatomy.skin import _opened, skin_outline
from atlasseg.contouring.verdicts.judge import Contoured, judge_union, verdict
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.fusion.fuse import evened, fuse
from atlasseg.fusion.labels import FULL, PropagatedLabels
from atlasseg.fusion.propagation import propagate
from atlasseg.fusion.settings import Staple, Vote
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.specks import despeckled, holes_of
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.metrics.scores import dice

SCAN = Grid.from_spacing((70, 70, 24), (1, 1, 2.5), (-34.7, -34.2, -29))
COARSE = Grid.from_spacing((17, 17, 21), (4.5, 4.5, 3), (-37, -35.5, -30))


def ball(grid, radius_mm, centre_mm=0.0):
    points_mm = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    return Mask(grid, np.linalg.norm(points_mm - centre_mm, axis=-1) <= radius_mm)


def plain_and_even(mask, settings, **organ):
    labels = propagate([still_atlas(mask)], SCAN)
    fusion = fuse(labels, settings)
    supports = fusion.support, evened(fusion, labels, mask.grid.spacing_mm, **organ)
    return (Mask(SCAN, each.voxels >= 0.5) for each in supports)


@pytest.mark.parametrize("settings", [Vote(), Staple(), Staple(cut="volume", soft_labels=True)])
def test_one_coarse_atlas_does_not_print_its_voxels(settings):
    plain, even = plain_and_even(ball(COARSE, 24), settings)
    truth = ball(SCAN, 24)
    assert even.volume_cc == pytest.approx(plain.volume_cc, rel=0.001)
    assert dice(even, truth) > dice(plain, truth)
    ragged, smooth, ideal = (
        measures_of(outlines_mm(m)).degrees_per_cm for m in (plain, even, truth)
    )
    assert smooth < 1.25 * ideal < ragged


def test_an_eye_keeps_the_hole_for_its_lens():
    lens = ball(SCAN, 2.6, (0, -7, 0))
    eye = Mask(SCAN, ball(SCAN, 12).voxels & ~lens.voxels)
    _, even = plain_and_even(eye, Vote())
    assert np.array_equal(holes_of(even).voxels, lens.voxels)


@pytest.mark.parametrize("box", [np.s_[30:33, 30:33, 9], np.s_[30:33, 10:60, 9], np.s_[9, 9, 9]])
def test_an_organ_of_a_few_voxels_or_one_slice_stays(box):
    voxels = np.zeros(SCAN.shape, bool)
    voxels[box] = True
    _, even = plain_and_even(Mask(SCAN, voxels), Vote())
    assert np.array_equal(even.voxels, voxels)


@pytest.mark.parametrize("radius_mm", [2.2, 3])
def test_an_organ_in_pieces_keeps_a_small_one(radius_mm):
    small = ball(SCAN, radius_mm, (20, 0, 1)).voxels
    _, even = plain_and_even(Mask(SCAN, ball(SCAN, 12).voxels | small), Vote(), in_pieces=True)
    assert even.voxels[small].all()
    assert ndimage.label(despeckled(even).voxels)[1] == 2


def test_a_nerve_is_not_broken_where_it_is_thinnest():
    voxels = np.zeros(SCAN.shape, bool)
    voxels[30:35, 10:25, 9:12] = voxels[31, 25:31, 9] = voxels[30:35, 31:45, 10:13] = True
    _, even = plain_and_even(Mask(SCAN, voxels), Vote())
    assert ndimage.label(despeckled(even).voxels, np.ones((3, 3, 3)))[1] == 1


def test_a_consensus_that_is_smooth_already_is_left_alone():
    centres_mm = np.random.default_rng(0).normal(0, 2, (10, 3))
    shares = np.array([ball(SCAN, 20, each).voxels for each in centres_mm]) * np.uint8(FULL)
    labels = PropagatedLabels(SCAN, shares, [Image(SCAN, np.ones(SCAN.shape, "f4"))] * 10)
    fusion = fuse(labels, read_recipe().fusion)
    assert evened(fusion, labels, COARSE.spacing_mm) is fusion.support


def test_a_union_has_no_pinhole_between_its_parts():
    whole, organ = ball(SCAN, 20).voxels, DICTIONARY["Eyes"]
    left, right = whole.copy(), whole.copy()
    left[35:], right[:35] = False, False
    left[34, 30, 12] = right[35, 30, 12] = False
    masks = Mask(SCAN, left), Mask(SCAN, right)
    parts = [Contoured(organ, verdict(organ, mask, []), mask) for mask in masks]
    assert np.array_equal(judge_union(organ, parts).mask.voxels, whole)


def test_the_body_has_no_burrs_where_a_mesh_touches_it():
    grid = Grid.from_spacing((150, 150, 12), (1, 1, 3))
    radii_mm = np.hypot(*(np.indices(grid.shape)[:2] - 74.6))
    mesh = (radii_mm < 62) & (smooth_noise(np.random.default_rng(0), grid.shape, 0.7) > 0.7)
    body = skin_outline(Image(grid, np.where((radii_mm < 60) | mesh, 0, -1000)))
    found = measures_of(outlines_mm(body))
    assert found.loops == 12
    assert found.degrees_per_cm < 60
    assert dice(body, Mask(grid, radii_mm < 60)) > 0.99


@pytest.mark.parametrize("side_mm", [1, 4, 5, 15, 99])
def test_the_bodys_opening_is_scipys(side_mm):
    voxels = smooth_noise(np.random.default_rng(0), (40, 30, 4), 4) > -0.5
    plain = ndimage.binary_opening(voxels, np.ones((side_mm, max(round(side_mm / 2), 1), 1)))
    assert np.array_equal(_opened(voxels, side_mm, np.array([1, 2, 3])), plain)


@pytest.mark.parametrize("recipe", ["default", "steps-2015"])
def test_from_one_real_atlas_the_outlines_are_as_the_physicians(recipe, archive, data, tmp_path):
    """The brain is drawn round the brainstem, so a slice may truly have several loops."""
    atlas, out = archive("head-neck"), tmp_path / "out"
    atlases = linked(tmp_path / "atlases", atlas.parent, [atlas.name])
    run("convert", data / "pddca" / "0522c0017", "--to", "dicom", "--out", tmp_path / "case")
    (tmp_path / "site.toml").write_text('holes = "nested"')
    options = "--pipeline", recipe, "--site", tmp_path / "site.toml"
    run("segment", tmp_path / "case", "--atlases", atlases, "--out", out, *options)
    ours = loops_by_roi(pydicom.dcmread(out / "case" / "rtstruct.dcm"))
    theirs = loops_by_roi(pydicom.dcmread(atlas / "rtstruct.dcm"))
    for name, their_name in (
        ("Brain", "BRAIN"),
        ("Bone_Mandible", "Mandible"),
        ("Brainstem", "BrainStem"),
    ):
        found, yardstick = measures_of(ours[name]), measures_of(theirs[their_name])
        assert found.smallest_mm2 > 9
        assert found.points_per_cm < 0.7 * yardstick.points_per_cm
        assert found.degrees_per_cm < 1.1 * yardstick.degrees_per_cm
