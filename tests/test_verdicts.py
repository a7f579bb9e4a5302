import numpy as np
import pytest
from support import phantom

from atlasseg.anatomy.body import find_body
from atlasseg.anatomy.organs import Organ, standard_dictionary
from atlasseg.imaging.volumes import Mask
from atlasseg.quality.atlases import enough_matched, poor_matches
from atlasseg.quality.verdicts import Evidence, failed, judge, judge_union

ORGANS = standard_dictionary()


def verdict(organ, mask, **evidence):
    ct = phantom(1).ct
    return judge(
        ORGANS[organ], mask, Evidence(**{"atlas_count": 9} | evidence), ct.grid, find_body(ct)
    )


@pytest.mark.parametrize(
    ("drawn", "evidence", "status", "reason"),
    [
        ("Parotid_L", {"atlas_count": 3}, "ok", ""),
        ("Parotid_R", {}, "failed", "not on the patient's left"),
        ("Parotid_L", {"atlas_count": 2}, "review", "only 2 atlases"),
        ("Parotid_L", {"folded_share": 0.02}, "review", "fold in 2.0%"),
        ("Parotid_L", {"converged": False}, "review", "did not settle"),
        ("Parotid_L", {"beyond_atlases": True}, "review", "may go on"),
    ],
)
def test_each_signal(drawn, evidence, status, reason):
    contoured = verdict("Parotid_L", phantom(1).masks[drawn], **evidence)
    assert contoured.result.status == status
    assert reason in "".join(contoured.result.reasons)
    assert (contoured.mask is None) == (status == "failed")


def test_an_empty_contour_fails():
    grid = phantom(1).ct.grid
    assert verdict("Brainstem", Mask(grid, np.zeros(grid.shape, bool))).result.status == "failed"


def test_a_union_with_a_failed_part_fails():
    parts = [verdict("Eye_L", phantom(1).masks["Eye_L"]), failed(ORGANS["Eye_R"], "lost")]
    union = judge_union(Organ("Both", "Both", "#ffffff"), parts)
    assert (union.mask, union.result.reasons) == (None, ("Eye_R: lost",))


def test_poor_matches_are_dropped_outright_and_against_the_others():
    assert poor_matches({"a": 0.7, "b": 0.5, "c": float("nan")}, 0.66).keys() == {"b", "c"}
    assert poor_matches({"a": 0.9, "b": 0.88, "c": 0.7}, 0.66).keys() == {"c"}
    assert [enough_matched(*pair) for pair in ((0, 1), (1, 2), (3, 90))] == [False, True, False]
