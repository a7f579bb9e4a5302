import json
import re
import shutil
from functools import partial

import numpy as np
import pytest
from support import mask_of, phantom, result_of, rows_of, run

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.contouring.verdicts.judge import Contoured, verdict
from atlasseg.contouring.verdicts.limits import Limits, fit, limit_for
from atlasseg.contouring.verdicts.second_opinion import second_opinion
from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.differences import Differences
from atlasseg.metrics.scores import dice


def without_slices(mask, share_from, share_to=None, count=None):
    used = np.flatnonzero(mask.voxels.any(axis=(0, 1)))
    first = used[int(share_from * len(used))]
    voxels = mask.voxels.copy()
    voxels[..., first : first + count if count else share_to] = False
    return Mask(mask.grid, voxels)


def swapped(masks, first, second):
    return {first: masks[second], second: masks[first]}


@pytest.fixture(scope="module")
def faulty_library(library, tmp_path_factory):
    folder = shutil.copytree(library, tmp_path_factory.mktemp("faulty") / "library")
    shutil.copytree(folder / "atlas_4", folder / "copy")
    grid = {seed: phantom(seed).ct.grid for seed in (1, 2, 3)}
    write_masks(folder / "atlas_1", grid[1], swapped(phantom(1).masks, "Parotid_L", "Parotid_R"))
    masks, cord = phantom(2).masks, phantom(2).masks["SpinalCord"]
    short = Mask(cord.grid, cord.voxels & (np.arange(cord.grid.shape[2]) > 35))
    body = Mask(grid[2], phantom(2).ct.voxels > 300)
    write_masks(
        folder / "atlas_2",
        grid[2],
        {"Brainstem": body, "SpinalCord": short, "=PTV": masks["Eye_L"]},
    )
    mandible = without_slices(phantom(3).masks["Bone_Mandible"], 0.5, count=2)
    write_masks(folder / "atlas_3", grid[3], {"Bone_Mandible": mandible})
    (folder / "atlas_3" / "structures" / "OpticChiasm.nii.gz").unlink()
    return folder


def test_audit_finds_each_planted_fault_and_no_other(faulty_library, tmp_path):
    done = run("audit", faulty_library, "--out", tmp_path)
    found = {
        (r["kind"], r["atlas"], r["organ"], r["left_out"])
        for r in rows_of(tmp_path / "findings.csv")
    }
    assert found == {
        ("side swapped", "atlas_1", "", "True"),
        ("missing organ", "atlas_1", "Parotid_L", "False"),
        ("missing organ", "atlas_1", "Parotid_R", "False"),
        ("volume outlier", "atlas_2", "Brainstem", "True"),
        ("uneven tube length", "atlas_2", "SpinalCord", "False"),
        ("name not recognised", "atlas_2", "", "False"),
        ("skipped slices", "atlas_3", "Bone_Mandible", "False"),
        ("missing organ", "atlas_3", "OpticChiasm", "False"),
        ("repeated patient", "copy", "", "False"),
    }
    for text in done.stdout, (tmp_path / "report.html").read_text(encoding="utf-8"):
        assert "the same scan as atlas_4" in text


def test_audit_finds_the_two_wrong_cords_of_the_public_library(openkbp, tmp_path):
    run("audit", openkbp, "--out", tmp_path, "--organ", "SpinalCord")
    left_out = [
        row["atlas"] for row in rows_of(tmp_path / "findings.csv") if row["left_out"] == "True"
    ]
    assert left_out == ["pt_215", "pt_216"]


def test_segment_leaves_a_plainly_wrong_contour_out_and_says_so(faulty_library, patient, tmp_path):
    done = run(
        "segment", patient, "--atlases", faulty_library, "--out", tmp_path, "--organ", "Brainstem"
    )
    assert "atlas_2: its Brainstem is left out" in done.stderr
    assert result_of(tmp_path / "patient")["organs"]["Brainstem"]["atlas_count"] == 4
    assert dice(mask_of(tmp_path / "patient", "Brainstem"), phantom(100).masks["Brainstem"]) > 0.9


@pytest.fixture(scope="module")
def checked(library, tmp_path_factory):
    folder, case = tmp_path_factory.mktemp("check"), phantom(100)
    masks, mandible = case.masks, case.masks["Bone_Mandible"]
    island = np.roll(masks["Lens_L"].voxels | masks["OpticChiasm"].voxels, -20, axis=2)
    planted = {
        **swapped(masks, "Eye_L", "Eye_R"),
        "Parotid_L": Mask(case.ct.grid, np.roll(masks["Parotid_L"].voxels, 4, axis=1)),
        "Parotid_R": without_slices(masks["Parotid_R"], 2 / 3),
        "SpinalCord": without_slices(masks["SpinalCord"], 0.5, count=3),
        "Bone_Mandible": Mask(mandible.grid, mandible.voxels | island),
        "SpinalCanal": masks["Brainstem"],
        "Brainstem": Mask(case.ct.grid, np.roll(masks["Brainstem"].voxels, -3, axis=2)),
    }
    write_nifti_case(folder / "cases" / "good", case.ct, masks | {"Larynx": masks["Lens_L"]})
    write_nifti_case(folder / "cases" / "planted", case.ct, planted)
    write_nifti_case(folder / "cases" / "bare", case.ct, {})
    run("check", folder / "cases", "--atlases", library, "--out", folder / "out", expect=1)
    return folder / "out"


def test_check_passes_true_contours_and_says_what_it_could_not_check(checked):
    result = result_of(checked / "good")
    assert {each["status"] for each in result["organs"].values()} == {"ok"}
    assert result["organs"]["Eye_L"]["volume_cc"] == pytest.approx(
        phantom(100).masks["Eye_L"].volume_cc, abs=1e-3
    )
    row = next(row for row in rows_of(checked / "summary.csv") if row["case"] == "good")
    assert (
        float(row["dice_with_automatic"]) == result["organs"][row["organ"]]["dice_with_automatic"]
    )
    assert "'Larynx' is Larynx, and was not checked" in result["notices"]
    assert "no contour of a known organ" in rows_of(checked / "summary.csv")[0]["reasons"]


@pytest.mark.parametrize(
    ("organ", "status", "words"),
    [
        ("Eye_L", "failed", "not on the patient's left"),
        ("Eye_R", "failed", "not on the patient's right"),
        ("Parotid_L", "review", "mm off"),
        ("Parotid_R", "review", "top may be missing"),
        ("SpinalCord", "review", "skips 3 slices"),
        ("Bone_Mandible", "review", "from the rest"),
        ("SpinalCanal", "failed", "where Brainstem is"),
        ("Brainstem", "review", "may lie too low"),
    ],
)
def test_check_names_each_planted_error_and_its_slices(checked, organ, status, words):
    found = result_of(checked / "planted")["organs"][organ]
    assert found["status"] == status
    assert [bool(each["z_mm"]) for each in found["findings"] if words in each["reason"]] == [True]


def test_checks_report_shows_each_dice(checked):
    report = (checked / "planted" / "report.html").read_text(encoding="utf-8")
    for name, organ in result_of(checked / "planted")["organs"].items():
        [row] = re.findall(rf'(?s)aria-label="Show {name}".*?</tr>', report)
        assert f'<td class="number">{organ["dice_with_automatic"]:.2f}</td>' in row


def reasons_against(name, change, own=None):
    """For a contour that differs from ours by this change of its voxels alone."""
    organ, mask = standard_dictionary()[name], phantom(100).masks[name]
    mask = Mask(mask.grid.padded(8), np.pad(mask.voxels, 8))
    ours = Contoured(organ, verdict(organ, mask, [], atlas_count=9), mask.trimmed())
    drawn = Mask(mask.grid, change(mask.voxels.copy())).trimmed()
    opinion = second_opinion(drawn, ours, [], limit_for(organ, own or {}), mask)
    return "; ".join(opinion.result.reasons)


@pytest.mark.parametrize("organ", ["Parotid_L", "Brainstem"])
@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ((0, 0, 3), "too high: it fits the automatic contour better 9 mm lower"),
        ((0, 0, -3), "too low: it fits the automatic contour better 9 mm higher"),
        ((0, 2, 3), "too high"),
        ((2, 0, -3), "too low"),
    ],
)
def test_a_shift_out_of_the_slices_is_caught(organ, steps, words):
    assert words in reasons_against(organ, lambda voxels: np.roll(voxels, steps, (0, 1, 2)))


def test_an_oblique_shift_does_not_slip_between_the_two_limits():
    own = {"Parotid_L": Differences(0.9, 5.5, 1, 1, 3.0, 20, 20)}
    found = [
        bool(reasons_against("Parotid_L", partial(np.roll, shift=steps, axis=(0, 1, 2)), own))
        for steps in [(0, 2, 0), (0, 0, -1), (0, 2, -1)]
    ]
    assert found == [False, False, True]


def test_one_slice_up_is_no_finding():
    assert not reasons_against("Parotid_L", lambda voxels: np.roll(voxels, 1, 2))


@pytest.mark.parametrize(
    ("organ", "step", "reasons"),
    [
        ("Parotid_L", 1, "its top runs on 15 mm beyond ours"),
        ("Parotid_L", -1, "its bottom runs on 15 mm beyond ours"),
        ("SpinalCord", 1, "its top runs on 15 mm beyond ours"),
        ("SpinalCord", -1, ""),
    ],
)
def test_only_a_tubes_bottom_may_run_on(organ, step, reasons):
    def run_on(voxels):
        last = np.flatnonzero(voxels.any(axis=(0, 1)))[::step][-1]
        voxels[..., last + step * np.arange(1, 6)] = voxels[..., last, None]
        return voxels

    assert reasons_against(organ, run_on) == reasons


def test_a_larynx_may_have_its_epiglottis():
    larynx, parotid = (limit_for(standard_dictionary()[n], {}) for n in ("Larynx", "Parotid_L"))
    assert parotid.extra_top_mm < 18 < larynx.extra_top_mm


def test_limits_that_say_nothing_of_height_leave_it_to_the_built_in_ones():
    stored = {"mismatch": 0.9, "axial_shift_mm": 7, "missed_top_share": 1, "missed_bottom_share": 1}
    own = Limits.model_validate({"pipelines": {"fast": {"Parotid_L": stored}}}).pipelines["fast"]
    assert not reasons_against("Parotid_L", lambda voxels: np.roll(voxels, 1, 2), own)
    assert "too high" in reasons_against("Parotid_L", lambda voxels: np.roll(voxels, 3, 2), own)


@pytest.mark.parametrize(
    ("kept", "words"), [(0.7, None), (0.2, "bottom may be missing"), (1, "mm off")]
)
def test_a_cord_may_stop_early_but_not_be_a_stump_or_stray(kept, words):
    cord, organ = phantom(100).masks["SpinalCord"].trimmed(), standard_dictionary()["SpinalCord"]
    drawn = Mask(cord.grid.padded(6), np.pad(cord.voxels, 6))
    drawn.voxels[..., : 6 + round((1 - kept) * cord.grid.shape[2])] = False
    if kept == 1:
        drawn.voxels[..., 20:30] = np.roll(drawn.voxels[..., 20:30], 4, axis=0)
    ours = Contoured(organ, verdict(organ, cord, [], atlas_count=9), cord)
    opinion = second_opinion(drawn.trimmed(), ours, [], limit_for(organ, {}), cord)
    assert any(words in r for r in opinion.result.reasons) if words else not opinion.result.reasons


def test_a_sites_own_limits_take_the_place_of_ours(checked, library, tmp_path):
    loose = {"mismatch": 0.9, "axial_shift_mm": 20, "missed_top_share": 1, "missed_bottom_share": 1}
    (tmp_path / "limits.json").write_text(
        json.dumps({"pipelines": {"default": {"Parotid_L": loose}}})
    )
    call = "check", checked.parent / "cases" / "planted", "--atlases", library, "--limits", tmp_path
    run(*call, "--out", tmp_path / "out", "--organ", "Parotid_L", "--organ", "Parotid_R")
    organs = result_of(tmp_path / "out" / "planted")["organs"]
    assert (organs["Parotid_L"]["status"], organs["Parotid_R"]["status"]) == ("ok", "review")
    assert (
        "limits for default"
        in run(*call, "--out", tmp_path / "o", "--pipeline", "fast", expect=2).text
    )


def test_a_few_bad_contours_do_not_loosen_fitted_limits():
    random = np.random.default_rng(0)
    usual = [Differences(m, 2, 0, 0) for m in random.normal(0.3, 0.04, 200)]
    limit = fit(usual).mismatch
    assert 0.36 < limit < 0.45
    assert fit([*usual, *[Differences(1, 50, 1, 1)] * 6]).mismatch == pytest.approx(limit, abs=0.02)
