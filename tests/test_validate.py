import csv
import shutil

import numpy as np
import pytest
from dicom_making import edit
from support import phantom, run

from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.formats.image_files import read_mask
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.workflows.convert import convert

ORGANS = "--organ", "Parotid_L", "--organ", "SpinalCord"


def scores_in(out):
    with (out / "scores.csv").open(encoding="utf-8", newline="") as file:
        return {(r["case"], r["organ"], r["pipeline"]): r for r in csv.DictReader(file)}


def record_times(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("cases/*/*/scores.json")}


@pytest.fixture(scope="module")
def validated(library, tmp_path_factory):
    """Four patients, one of them twice, one with a short cord, and a scan that is no head."""
    folder = tmp_path_factory.mktemp("validation")
    atlases = shutil.copytree(library, folder / "library")
    shutil.copytree(atlases / "atlas_1", atlases / "=<script>again")
    cord = phantom(2).masks["SpinalCord"]
    short = Mask(cord.grid, cord.voxels & (np.arange(cord.grid.shape[2]) >= 25))
    write_masks(atlases / "atlas_2", cord.grid, {"SpinalCord": short})
    ct = phantom(5).ct
    marbled = np.where(
        ct.voxels > -500, np.random.default_rng(0).normal(0, 200, ct.grid.shape), -1000
    )
    write_nifti_case(atlases / "other", Image(ct.grid, marbled), phantom(5).masks)
    (folder / "lle.toml").write_text(
        'based_on = "fast"\n[selection]\nmethod = "lle"\ncount = 2\n'
        "neighbours = 2\ndimensions = 1\n"
    )
    recipes = "--pipeline", "fast", "--pipeline", folder / "lle.toml"
    call = "validate", atlases, "--out", folder / "out", *ORGANS, *recipes
    return folder / "out", call, run(*call, expect=1)


def test_a_row_for_each_case_organ_and_recipe_with_failures_counted(validated):
    out, _, done = validated
    scores = scores_in(out)
    assert len(scores) == 6 * 2 * 2
    for (case, _, pipeline), row in scores.items():
        if case == "other":
            assert (float(row["dice"]), float(row["hd95_mm"]), row["status"]) == (
                0,
                np.inf,
                "failed",
            )
        else:
            # Two atlases may include the one whose cord is short.
            assert float(row["trimmed_dice"] or row["dice"]) > (0.75 if pipeline == "fast" else 0.6)
            assert pipeline == "fast" or int(row["atlas_count"]) <= 2
    mean = np.mean([float(r["dice"]) for k, r in scores.items() if k[1:] == ("Parotid_L", "fast")])
    assert f"{mean:.3f}" in done.stdout
    assert f"{mean:.3f}" in (out / "report.html").read_text(encoding="utf-8")


def test_a_tube_is_scored_whole_and_down_to_the_references_end(validated):
    row = scores_in(validated[0])["atlas_2", "SpinalCord", "fast"]
    assert float(row["dice"]) + 0.15 < float(row["trimmed_dice"])


def test_a_patient_who_is_there_twice_is_left_out_twice(validated):
    out, _, done = validated
    scores = scores_in(out)
    assert "Left out together" in done.stderr
    assert scores["atlas_1", "Parotid_L", "fast"]["atlas_count"] == "3"
    assert scores["'=<script>again", "Parotid_L", "fast"]["atlas_count"] == "3"


def test_the_report_has_every_part_and_needs_no_other_file(validated):
    report = (validated[0] / "report.html").read_text(encoding="utf-8")
    for words in "signed-rank", "rank-sum", "library size", "worst", "Definitions", "other got no":
        assert words in report
    assert report.count("data:image/svg+xml") == 4
    assert "<script>" not in report
    assert "http" not in report.replace("http-equiv", "")


def test_running_again_does_only_what_is_missing(validated):
    out, call, _ = validated
    before, scores = record_times(out), scores_in(out)
    shutil.rmtree(out / "cases" / "lle" / "atlas_3")
    run(*call, "--target", "atlas_3", expect=1)
    assert [p.parts[-3:-1] for p, t in record_times(out).items() if t != before[p]] == [
        ("lle", "atlas_3")
    ]
    assert scores_in(out) == scores


def test_a_cases_own_contours_do_not_touch_its_result(validated, tmp_path):
    out, call, _ = validated
    atlases = shutil.copytree(call[1], tmp_path / "library")
    write_masks(atlases / "atlas_3", phantom(3).ct.grid, {"Parotid_L": phantom(3).masks["Eye_L"]})
    run("validate", atlases, "--out", tmp_path / "out", *call[4:], "--target", "atlas_3")
    assert {key[0] for key in scores_in(tmp_path / "out")} == {"atlas_3"}
    for pipeline in "fast", "lle":
        first, second = (
            read_mask(folder / "cases" / pipeline / "atlas_3" / "Parotid_L.nii.gz")
            for folder in (out, tmp_path / "out")
        )
        assert np.array_equal(first.voxels, second.voxels)


def test_a_library_anonymised_to_one_id_is_told_so(library, tmp_path):
    for name in "atlas_1", "atlas_2":
        convert(library / name, tmp_path / "library" / name, "dicom")
    for path in (tmp_path / "library").rglob("*.dcm"):
        edit(path, PatientID="ANON")
    done = run("validate", tmp_path / "library", "--out", tmp_path / "out", expect=2)
    assert "all 2 scans have the PatientID 'ANON'" in done.stderr
    assert (
        "not a case"
        in run("validate", library, "--out", tmp_path / "out", "--target", "x", expect=2).text
    )
