import json
import re
import shutil

import numpy as np
import pytest
from support import mask_of, phantom, result_of, rows_of, run

from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.imaging.volumes import Mask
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
