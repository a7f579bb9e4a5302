"""A cohort, its tolerances, its dose and its re-test, from the command line."""

import json
import shutil

import numpy as np
import pydicom
import pytest
from dicom_making import edit
from dose_making import linear, write_dose
from support import files_in, linked, mask_of, phantom, rows_of, run, same_region

from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.formats.images.files import read_mask
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.volumes import Mask
from atlasseg.validation.acceptance.baseline import last_accepted, read_baseline
from atlasseg.workflows.convert import convert
from atlasseg.workflows.tending.targets import read_validation

QUICK = "--pipeline", "fast", "--organ", "Parotid_L", "--organ", "Brainstem"
ATLASES = "atlas_1", "atlas_2"


def verdict_in(out):
    return json.loads((out / "verdict.json").read_bytes())


def statuses_in(out):
    return {name: organ["status"] for name, organ in verdict_in(out)["organs"].items()}


@pytest.fixture(scope="module")
def signed(library, patient, tmp_path_factory):
    """One patient, with a dose that rises by 0.1 Gy for each millimetre to the left."""
    folder = tmp_path_factory.mktemp("signed")
    case = shutil.copytree(patient, folder / "cohort" / "patient")
    like = pydicom.dcmread(next((case / "ct").iterdir()))
    box_mm = phantom(100).ct.grid.corners_mm
    write_dose(case / "dose.dcm", linear(30, (0.1, 0, 0)), box_mm, 10, like=like)
    atlases = linked(folder / "library", library, ATLASES)
    call = "validate", atlases, "--cohort", case, *QUICK
    run(*call, "--out", folder / "out")
    return folder / "out", call


def test_with_no_limit_nothing_passes(signed):
    assert verdict_in(signed[0])["status"] == "not judged"
    assert set(statuses_in(signed[0]).values()) == {"not judged"}


def test_a_cohorts_masks_are_those_of_segment(signed, patient, tmp_path):
    out, call = signed
    run("segment", patient, "--atlases", call[1], "--out", tmp_path, *QUICK)
    for organ in "Parotid_L", "Brainstem":
        ours = read_mask(out / "cases" / "fast" / "patient" / f"{organ}.nii.gz")
        assert same_region(ours, mask_of(tmp_path / "patient", organ))


def test_in_a_linear_dose_the_mean_follows_the_centroid(signed):
    for row in rows_of(signed[0] / "scores.csv"):
        centre_mm = phantom(100).masks[row["organ"]].centre_mm()
        assert float(row["reference_mean_gy"]) == pytest.approx(30 + 0.1 * centre_mm[0], abs=0.01)
        expected = 0.1 * float(row["shift_left_mm"])
        assert float(row["difference_mean_gy"]) == pytest.approx(expected, abs=0.002)


def test_new_criteria_keep_the_signed_record_and_contour_nothing_again(signed, tmp_path):
    out, call = shutil.copytree(signed[0], tmp_path / "out"), signed[1]
    [row] = (row for row in rows_of(out / "scores.csv") if row["organ"] == "Parotid_L")
    between_gy = (float(row["auto_mean_gy"]) + float(row["reference_mean_gy"])) / 2
    (tmp_path / "site.toml").write_text(f'[constraints]\nParotid_L = "mean <= {between_gy} Gy"')
    (tmp_path / "limits.toml").write_text("[Brainstem]\ndice = 0.999\n[Parotid_L]\nhd95_mm = 6")
    criteria = "--tolerances", tmp_path / "limits.toml", "--site", tmp_path / "site.toml"
    report, scores = out / "report.html", out / "cases" / "fast" / "patient" / "scores.json"
    before, scored_at = report.read_bytes(), scores.stat().st_mtime_ns
    done = run(*call, *criteria, "--out", out, "--baseline", out, expect=1)
    assert "Brainstem fails: mean Dice is 0.9" in done.stdout
    assert "Contours that moved: 0 of 2" in done.stdout
    assert "Dose: patient, Parotid_L: mean <=" in done.stdout
    assert statuses_in(out) == {"Brainstem": "fail", "Parotid_L": "pass"}
    assert [path.read_bytes() for path in out.glob("earlier/*/report.html")] == [before]
    assert scores.stat().st_mtime_ns == scored_at
    [first] = out.glob("earlier/*")
    assert last_accepted(read_baseline(out, "fast"), "fast").folder == first


def test_the_same_command_leaves_the_report_as_it_was_signed(signed):
    out, call = signed
    written_at = (out / "report.html").stat().st_mtime_ns
    run(*call, "--out", out)
    assert (out / "report.html").stat().st_mtime_ns == written_at
    assert not (out / "earlier").exists()


def test_an_unreadable_case_fails_a_retest_that_its_organs_pass(signed, tmp_path):
    out, call = shutil.copytree(signed[0], tmp_path / "out"), signed[1]
    cohort = linked(tmp_path / "cohort", call[3].parent, ["patient"])
    (cohort / "broken").mkdir()
    (cohort / "broken" / "ct.nii.gz").write_bytes(b"no image")
    run(*call[:3], cohort, *QUICK, "--out", out, "--baseline", signed[0], expect=1)
    verdict = verdict_in(out)
    assert set(statuses_in(out).values()) == {"pass"}
    assert (verdict["status"], list(verdict["failed_cases"])) == ("fail", ["broken"])
    assert [r["status"] for r in rows_of(out / "scores.csv") if r["case"] == "broken"] == ["failed"]
    assert read_validation(out).notes == ()


@pytest.mark.usefixtures("data")
def test_only_a_changed_case_of_a_cohort_is_contoured_again(signed, library, tmp_path):
    cohort, out = tmp_path / "cohort", tmp_path / "out"
    shutil.copytree(library / "atlas_3", cohort / "kept")
    shutil.copytree(library / "atlas_4", cohort / "atlas_4")
    call = *signed[1][:3], cohort, *QUICK, "--out", out
    run(*call, "--target", "kept")
    run(*call)
    before = {path: path.stat().st_mtime_ns for path in out.glob("cases/*/*/scores.json")}
    assert (len(before), (out / "earlier").exists()) == (2, False)
    shutil.rmtree(cohort / "atlas_4")
    spoilt(library, cohort, "shifted", ["atlas_4"])
    assert "The cohort has changed" in run(*call).stderr
    assert [p.parent.name for p, t in before.items() if p.stat().st_mtime_ns != t] == ["atlas_4"]


@pytest.mark.usefixtures("data")
def test_the_report_owns_up_to_a_repeated_patient_and_an_unknown_dose(signed, tmp_path):
    cohort, site = tmp_path / "cohort", tmp_path / "site.toml"
    case = shutil.copytree(signed[1][3], cohort / "first")
    like, near_mm = pydicom.dcmread(case / "dose.dcm"), phantom(100).masks["Brainstem"].centre_mm()
    write_dose(case / "dose.dcm", linear(30, (0, 0, 0)), [near_mm, near_mm + 5], like=like)
    write_nifti_case(cohort / "second", phantom(100).ct, phantom(100).masks)
    site.write_text('[constraints]\nParotid_L = "mean <= 26 Gy"')
    run(*signed[1][:3], cohort, *QUICK, "--site", site, "--out", tmp_path / "out")
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "0, and <b>1 could not be judged" in report
    assert "first: is counted apart from second" in report


@pytest.mark.usefixtures("data")
def test_leave_one_out_finds_a_dose_in_an_archive(signed, library, tmp_path):
    atlases = linked(tmp_path / "library", library, ["atlas_1"])
    shutil.make_archive(atlases / "patient", "zip", signed[1][3])
    run("validate", atlases, *QUICK, "--out", tmp_path / "out")
    rows = rows_of(tmp_path / "out" / "scores.csv")
    assert {row["case"] for row in rows if row["auto_mean_gy"]} == {"patient"}


def spoilt(library, folder, how, names=ATLASES):
    """A copy of the atlases, with every left parotid spoilt alike."""
    for name in names:
        atlas = shutil.copytree(library / name, folder / name)
        mask = phantom(int(name[-1])).masks["Parotid_L"]
        voxels = mask.voxels
        if how == "deleted":
            (atlas / "structures" / "Parotid_L.nii.gz").unlink()
            continue
        voxels = {
            "shifted": np.roll(voxels, 4, axis=1),
            "eroded": voxels & np.roll(voxels, 3, axis=1) & np.roll(voxels, -3, axis=1),
            "emptied": np.zeros_like(voxels),
        }[how]
        write_masks(atlas, mask.grid, {"Parotid_L": Mask(mask.grid, voxels)})
    return folder


def test_a_retest_names_the_organ_that_was_spoilt_in_the_library(signed, library, tmp_path):
    (baseline, call), out = signed, tmp_path / "out"
    before, atlases = files_in(baseline), spoilt(library, tmp_path / "library", "shifted")
    done = run("validate", atlases, *call[2:], "--out", out, "--baseline", baseline, expect=1)
    assert "Parotid_L fails: it got worse" in done.stdout
    assert "Library: changed (Parotid_L changed in: atlas_1, atlas_2)" in done.stdout
    assert statuses_in(out) == {"Brainstem": "pass", "Parotid_L": "fail"}
    assert files_in(baseline) == before
    done = run("validate", atlases, *call[2:], "--out", out, "--baseline", out, expect=2)
    assert "cannot be its own baseline" in done.stderr


@pytest.mark.usefixtures("data")
def test_a_failed_retest_in_its_own_folder_fails_until_it_is_mended(signed, library, tmp_path):
    out, call = shutil.copytree(signed[0], tmp_path / "out"), signed[1]
    retest = *call[2:], "--out", out, "--baseline", out
    atlases = spoilt(library, tmp_path / "library", "shifted")
    for _ in range(2):
        assert "Parotid_L fails" in run("validate", atlases, *retest, expect=1).stdout
    assert "Contours that moved: 0 of 2" in run(*call[:2], *retest).stdout


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("is_cohort", [False, True])
def test_every_way_to_spoil_the_parotids_fails_the_retest(library, patient, tmp_path, is_cohort):
    call = *QUICK, *(("--cohort", patient) if is_cohort else ())
    run(
        "validate", linked(tmp_path / "sound", library, ATLASES), *call, "--out", tmp_path / "first"
    )
    for how in "shifted", "eroded", "emptied", "deleted":
        atlases, out = spoilt(library, tmp_path / how, how), tmp_path / f"{how}-out"
        run("validate", atlases, *call, "--out", out, "--baseline", tmp_path / "first", expect=1)
        assert statuses_in(out) == {"Brainstem": "pass", "Parotid_L": "fail"}, how


def test_a_cohort_with_a_copy_of_an_atlas_is_refused(signed, library, tmp_path):
    shutil.copytree(library / "atlas_1", tmp_path / "cohort" / "renamed")
    ct = phantom(2).ct
    coarse = rescale(ct, ct.grid.coarsened(3.3))
    write_nifti_case(tmp_path / "cohort" / "resampled", coarse, phantom(2).masks)
    options = "--cohort", tmp_path / "cohort", "--out", tmp_path / "out"
    done = run(*signed[1][:2], *options, *QUICK, expect=2)
    assert "renamed is the same scan as the atlas atlas_1" in done.stderr
    assert "resampled is the same scan as the atlas atlas_2" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("data")
def test_a_cohort_with_an_atlass_patient_id_is_refused(library, tmp_path):
    for name, folder in zip(ATLASES, ("library", "cohort"), strict=True):
        convert(library / name, tmp_path / folder / name, "dicom")
    for path in tmp_path.rglob("*.dcm"):
        edit(path, PatientID="X1")
    options = "--cohort", tmp_path / "cohort", "--out", tmp_path / "out"
    done = run("validate", tmp_path / "library", *options, *QUICK, expect=2)
    assert "case cohort has the same PatientID 'X1' as the atlas library" in done.stderr
