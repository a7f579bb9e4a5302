from dataclasses import replace

import numpy as np
import pytest
from support import phantom

from atlasseg.anatomy.organs import Organ, standard_dictionary
from atlasseg.contouring.recipe import ReviewLimits
from atlasseg.contouring.results import AtlasResult, DiceEstimate
from atlasseg.contouring.screening import enough_matched, poor_matches
from atlasseg.contouring.verdicts.evidence import Evidence, Profile, low_agreement
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import failed, judge, judge_union
from atlasseg.contouring.verdicts.wording import Code, worded
from atlasseg.fusion.labels import ABSTAIN, FULL, PropagatedLabels
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.prepare import prepare

ORGANS = standard_dictionary()
CASE = phantom(1)
PAROTID = CASE.masks["Parotid_L"].trimmed()
SLICES = np.arange(PAROTID.grid.shape[2])
MIDDLE_MM = round(float(PAROTID.grid.to_world([0, 0, 7])[2]), 2)
LOW_IN_THE_MIDDLE = Profile(0.4, np.where(SLICES == 7, 0.1, 0.9))


def verdict(organ, mask, ct=CASE.ct, **changes):
    mask = mask.trimmed()
    good = Profile(0.9, np.full(mask.grid.shape[2], 0.9))
    usual = Evidence(
        mask.softened(), 9, good, 0.8, good, np.array([mask.volume_cc]), mask.length_mm
    )
    return judge(ORGANS[organ], mask, replace(usual, **changes), prepare(ct, 3), ReviewLimits())


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"atlas_count": 3}, None),
        ({"atlas_count": 2}, "only 2 atlases"),
        ({"folded_share": 0.02}, "fold in 2.0%"),
        ({"converged": False}, "did not settle"),
        ({"beyond_atlases": True}, "may go on"),
        ({"agreement": LOW_IN_THE_MIDDLE, "low_agreement": 0.4}, "a Dice of 0.40 or less"),
        ({"agreement": LOW_IN_THE_MIDDLE, "low_agreement": 0.0}, "some miss it altogether"),
        ({"similarity": LOW_IN_THE_MIDDLE}, "looks unlike"),
        ({"library_cc": np.array([3 * PAROTID.volume_cc])}, "volume is 0.3 times"),
        ({"library_cc": np.array([PAROTID.volume_cc / 2])}, "volume is 2.0 times"),
        ({"mended": PAROTID}, "filled in"),
    ],
)
def test_each_signal(changes, reason):
    result = verdict("Parotid_L", PAROTID, **changes).result
    assert result.status == ("review" if reason else "ok")
    assert [reason in each for each in result.reasons] == [True] * bool(reason)
    if LOW_IN_THE_MIDDLE in changes.values():
        assert result.findings[0].z_mm[0] == MIDDLE_MM


def test_low_agreement_is_the_tenth_percentile_of_the_atlases_that_can_see_the_organ():
    grid, along = Grid.from_spacing((40, 1, 1), 1), np.arange(40).reshape(-1, 1, 1)
    shifted = [FULL * ((along >= n) & (along < n + 20)) for n in range(11)]
    half_blind, blind = np.where(along < 10, ABSTAIN, shifted[0]), np.full_like(along, ABSTAIN)
    marks = np.array([half_blind, *shifted[1:], blind], np.uint8)
    assert low_agreement(PropagatedLabels(grid, marks), Mask(grid, along < 20)) == pytest.approx(
        11 / 20
    )


def estimate_of(dice):
    return DiceEstimate(dice=dice, low=0.5, high=0.9, usual=0.85, limit=0.8)


def test_an_estimate_takes_the_place_of_the_atlases_agreement():
    good, poor = (
        verdict("Parotid_L", PAROTID, estimate=estimate_of(dice), low_agreement=0.3).result
        for dice in (0.81, 0.79)
    )
    assert (good.status, good.estimate.dice) == ("ok", 0.81)
    assert [each.numbers for each in poor.findings] == [{"dice": 0.79, "usual_dice": 0.85}]


@pytest.mark.parametrize("changes", [{"beyond_atlases": True}, {"atlas_count": 2}])
def test_an_organ_that_is_cut_or_hardly_known_has_no_estimate(changes):
    result = verdict("Parotid_L", PAROTID, estimate=estimate_of(0.9), **changes).result
    assert (result.status, result.estimate) == ("review", None)


def test_a_small_organ_may_agree_less_and_a_variable_one_may_be_larger():
    nerve = CASE.masks["OpticNrv_L"]
    statuses = [verdict("OpticNrv_L", nerve, low_agreement=d).result.status for d in (0.4, 0.2)]
    assert statuses == ["ok", "review"]
    varied = PAROTID.volume_cc / 2 * np.array([0.5, 1, 2])
    assert verdict("Parotid_L", PAROTID, library_cc=varied).result.status == "ok"


def test_a_bridge_within_one_slice_is_measured_along_it():
    grid = PAROTID.grid.cropped((slice(0, 1), slice(0, 6), slice(0, 1)))
    bridge = Mask(grid, np.ones(grid.shape, bool))
    [found] = verdict("OpticNrv_L", CASE.masks["OpticNrv_L"], mended=bridge).result.findings
    assert (found.code, found.numbers) == ("gap_filled", {"length_mm": 12.5})


def test_the_wrong_side_fails():
    contoured = verdict("Parotid_R", PAROTID)
    assert (contoured.mask, contoured.result.status) == (None, "failed")


def test_a_skipped_slice_and_an_island_are_named_with_their_slices():
    [gap] = verdict("Parotid_L", Mask(PAROTID.grid, PAROTID.voxels & (SLICES != 7))).result.findings
    assert (gap.reason, gap.z_mm) == ("it skips 1 slice", (MIDDLE_MM,))
    whole = CASE.masks["Parotid_L"]
    island = np.roll(whole.voxels & np.roll(whole.voxels, 6, axis=0), 25, axis=1)
    [piece] = verdict("Parotid_L", Mask(whole.grid, whole.voxels | island)).result.findings
    assert "from the rest" in piece.reason


def test_metal_counts_beside_a_gland_but_not_far_from_it():
    hu = CASE.ct.voxels.copy()
    hu[tuple(np.round(CASE.ct.grid.to_index(PAROTID.centre_mm() - [14, 0, 0])).astype(int))] = 3071
    scan = Image(CASE.ct.grid, hu)
    assert verdict("Parotid_L", PAROTID, scan).result.reasons == ("metal lies in or beside it",)
    assert verdict("Parotid_R", CASE.masks["Parotid_R"], scan).result.status == "ok"


def test_a_tube_is_cut_only_if_the_scan_ends_early():
    cord = CASE.masks["SpinalCord"]
    assert verdict("SpinalCord", cord).result.status == "ok"
    longer = {"library_length_mm": 2 * cord.length_mm, "library_cc": np.array([2 * cord.volume_cc])}
    assert verdict("SpinalCord", cord, **longer).result.reasons == ("cut by the scan's lower edge",)


def test_a_union_with_a_failed_part_fails():
    parts = [
        verdict("Eye_L", phantom(1).masks["Eye_L"]),
        failed(ORGANS["Eye_R"], finding(Code.NO_ATLAS)),
    ]
    union = judge_union(Organ("Both", "Both", "#ffffff"), parts)
    assert (union.mask, union.result.reasons) == (None, ("Eye_R: no usable atlas has it",))
    assert [(f.code, f.about) for f in union.result.findings] == [("no_atlas", {"part": "Eye_R"})]


def test_poor_matches_are_dropped_outright_and_against_the_others():
    assert poor_matches({"a": 0.7, "b": 0.5, "c": float("nan")}, 0.66).keys() == {"b", "c"}
    assert poor_matches({"a": 0.9, "b": 0.88, "c": 0.7}, 0.66).keys() == {"c"}
    assert [enough_matched(*pair) for pair in ((0, 1), (1, 2), (3, 90))] == [False, True, False]


def test_a_finding_has_its_code_and_its_numbers():
    result = verdict("Parotid_L", PAROTID, library_cc=np.array([PAROTID.volume_cc / 2.5])).result
    assert result.model_dump(mode="json")["findings"] == [
        {
            "code": "unusual_size",
            "reason": "its volume is 2.5 times the library's median",
            "numbers": {"ratio": 2.5},
            "about": {"measure": "volume"},
            "z_mm": [],
            "points_mm": [],
        }
    ]


def test_every_code_has_words_of_its_own():
    names = "count dice share length_mm gap_mm median_hu usual_hu difference_hu ratio volume_cc"
    numbers = dict.fromkeys([*names.split(), "shift_mm", "usual_dice", "misfit_mm", "change"], 2)
    about = dict.fromkeys(["side", "cause", "edge", "measure", "name", "organ", "end"], "x")
    about |= {"hint": "", "names": "y", "remark": "z"}
    assert len({worded(code, numbers, about) for code in Code}) == len(Code)


def test_an_atlas_is_at_fault_by_its_code_and_by_its_words_only_where_it_has_none():
    assert not AtlasResult(used=False, code="not_selected", reason="other words").has_fault
    assert AtlasResult(used=False, code="poor_match", reason="other words").has_fault
    assert not AtlasResult(used=False, reason="other atlases are more like the scan").has_fault
    assert AtlasResult(used=False, reason="it is this very scan").has_fault
