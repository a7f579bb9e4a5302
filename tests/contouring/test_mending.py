"""The dictionary's rules of anatomy: what they mend, and what they flag."""

import numpy as np
import pytest
from scipy import ndimage
from support import DICTIONARY

from atlasseg.contouring.organs.mending import broken_rules, mended, mended_tube
from atlasseg.contouring.plan import plan_organs
from atlasseg.fusion.fitting import gap_mm
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Image, Mask

GRID = Grid.from_spacing((50, 100, 16), (1, 1, 2.5))
X, Y, Z = np.moveaxis(GRID.to_world(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
NERVE, LENS, CORD = (DICTIONARY[name] for name in ("OpticNrv_L", "Lens_L", "SpinalCord"))


def ball(y_mm, radius_mm):
    return Mask(GRID, (X - 25) ** 2 + (Y - y_mm) ** 2 + (Z - 20) ** 2 <= radius_mm**2).trimmed()


def whole(mask):
    return resample_mask(mask, GRID).voxels


def as_vote(voxels):
    return Image(GRID, 0.3 * voxels.astype(np.float32))


EYE, CHIASM = ball(25, 12), ball(85, 5)
ORBIT = {"Eye_L": EYE, "OpticChiasm": CHIASM}
# It bows 6 mm to the side, so a straight bridge would leave it.
COURSE = (
    ((X - 25 - 6 * np.sin((Y - 37) * np.pi / 44)) ** 2 + (Z - 20) ** 2 <= 5) & (Y > 36) & (Y < 82)
)


@pytest.mark.parametrize("missing", [(71, 90), (30, 44), (52, 64), (64, 78)])
def test_a_nerve_is_carried_along_the_votes_to_its_eye_and_the_chiasm(missing):
    drawn = COURSE & ~((missing[0] < Y) & (missing[1] > Y)) & ~whole(EYE) & ~whole(CHIASM)
    nerve, added = mended(NERVE, Mask(GRID, drawn).trimmed(), as_vote(COURSE), ORBIT)
    assert ndimage.label(whole(nerve), np.ones((3, 3, 3)))[1] == 1
    assert gap_mm(nerve, EYE) == gap_mm(nerve, CHIASM) == 0
    assert (whole(nerve) >= drawn).all()
    assert not (whole(nerve) & ~ndimage.binary_dilation(COURSE)).any()
    assert not (whole(added) & COURSE).any()
    assert not list(broken_rules(NERVE, nerve, ORBIT))


def test_a_nerve_that_is_whole_is_left_as_it_is():
    nerve, added = mended(NERVE, Mask(GRID, COURSE).trimmed(), as_vote(COURSE), ORBIT)
    assert added.is_empty
    assert np.array_equal(whole(nerve), COURSE)


def test_a_bridge_that_no_atlas_voted_for_is_owned_up_to():
    stub = COURSE & (Y < 70)
    nerve, added = mended(NERVE, Mask(GRID, stub).trimmed(), as_vote(stub), ORBIT)
    assert gap_mm(nerve, CHIASM) == 0
    assert np.array_equal(whole(added), whole(nerve) & ~stub)


def test_a_stray_voxel_grows_no_spur_on_a_nerve():
    stray = Mask(GRID, COURSE | ((X == 15) & (Y == 60) & (Z == 20)))
    assert np.array_equal(whole(mended(NERVE, stray, as_vote(COURSE), ORBIT)[0]), COURSE)


def test_a_nerve_that_stops_far_short_is_flagged_and_not_invented():
    stump = Mask(GRID, COURSE & (Y < 56)).trimmed()
    nerve, added = mended(NERVE, stump, as_vote(COURSE), ORBIT)
    [found] = broken_rules(NERVE, nerve.trimmed(), ORBIT)
    assert added.is_empty
    assert (found.code, found.about) == ("stops_short", {"organ": "OpticChiasm"})
    assert found.numbers["gap_mm"] == pytest.approx(24, abs=1)


def test_a_lens_that_juts_out_is_cut_to_its_eye():
    lens, _ = mended(LENS, ball(15, 4), as_vote(COURSE), ORBIT)
    assert 0.7 < lens.volume_cc / ball(15, 4).volume_cc < 0.95
    assert not list(broken_rules(LENS, lens.trimmed(), ORBIT))


def test_a_lens_that_lies_mostly_outside_is_flagged_whole():
    lens, _ = mended(LENS, ball(11, 4), as_vote(COURSE), ORBIT)
    [found] = broken_rules(LENS, lens.trimmed(), ORBIT)
    assert lens.volume_cc == ball(11, 4).volume_cc
    assert found.code == "outside_host"
    assert found.numbers["share"] > 0.7


def test_a_lens_in_a_hole_of_its_eye_is_inside():
    hollow = {"Eye_L": Mask(GRID, whole(EYE) & ~whole(ball(18, 4)))}
    lens, _ = mended(LENS, ball(18, 4), as_vote(COURSE), hollow)
    assert lens.volume_cc == ball(18, 4).volume_cc
    assert not list(broken_rules(LENS, lens, hollow))


def test_the_cord_keeps_to_the_canal_and_meets_the_brainstem_without_overlap():
    canal = Mask(GRID, (np.hypot(X - 25, Y - 50) <= 7) & (Z >= 10))
    brainstem = Mask(GRID, (np.hypot(X - 25, Y - 50) <= 9) & (Z >= 30))
    drawn = Mask(GRID, (np.hypot(X - 29, Y - 50) <= 5) & (Z <= 35))
    near, vote = {"SpinalCanal": canal, "Brainstem": brainstem}, as_vote(drawn.voxels)
    cord, _ = mended(CORD, drawn, vote, near)
    cord = whole(mended_tube(CORD, cord, vote, near, apart=True)[0])
    assert not (cord & brainstem.voxels).any()
    assert (ndimage.binary_dilation(cord) & brainstem.voxels).any()
    assert not (cord & ~ndimage.binary_dilation(canal.voxels) & (Z >= 10)).any()
    # Where the canal was not drawn, it says nothing of the cord.
    assert np.array_equal(cord & (Z < 10), drawn.voxels & (Z < 10))


def test_a_speck_is_dropped_and_a_large_piece_is_kept_for_its_finding():
    pieces = Mask(GRID, whole(ball(25, 12)) | whole(ball(60, 8)) | whole(ball(85, 2)))
    gland, _ = mended(DICTIONARY["Parotid_L"], pieces, as_vote(COURSE), {})
    assert np.array_equal(whole(gland), whole(ball(25, 12)) | whole(ball(60, 8)))


def test_a_hole_is_filled_unless_the_atlases_have_it_too():
    hollow = Mask(GRID, whole(EYE) & ~whole(ball(25, 4)))
    for vote in whole(EYE), hollow.voxels:
        eye, _ = mended(DICTIONARY["Eye_L"], hollow, Image(GRID, vote.astype(np.float32)), {})
        assert np.array_equal(whole(eye), vote)


def test_an_organ_is_drawn_after_its_neighbours_even_if_it_alone_is_asked_for():
    lent = {organ.name for organ in DICTIONARY} - {"Eye_R"}
    plan = plan_organs([NERVE, CORD], DICTIONARY, lent)
    assert [organ.name for organ in plan.fused] == [
        "Brainstem", "SpinalCanal", "SpinalCord", "OpticChiasm", "Eye_L", "OpticNrv_L",
        "OpticNrv_R",
    ]  # fmt: skip
    assert plan.wanted == (CORD, NERVE)


def test_each_rule_names_an_organ_of_the_same_side():
    for organ in DICTIONARY:
        assert {DICTIONARY[name].side for name in organ.neighbours} <= {None, organ.side}
