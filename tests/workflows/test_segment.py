"""The whole job through the real command, on synthetic patients."""

import json
import re
import shutil

import numpy as np
import pydicom
import pytest
from dicom_making import read
from other_programs import plastimatch_masks, validator_errors
from support import (
    linked,
    mask_of,
    phantom,
    reordered,
    result_of,
    run,
    same_region,
    smooth_noise,
    summary_of,
)

from atlasseg import __version__
from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.images.files import read_image
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.imaging.volumes import Image
from atlasseg.metrics.scores import dice


def test_every_organ_of_the_library_is_contoured_well(contoured, patient):
    scores = json.loads(run("score", contoured, patient, "--json").stdout)["organs"]
    assert scores.keys() == phantom(100).masks.keys()
    for organ, each in scores.items():
        assert each["dice"] > (0.85 if each["reference_volume_cc"] > 5 else 0.55), organ
        assert each["hd95_mm"] <= each["hausdorff_mm"] < 7


def test_masks_are_on_the_cts_grid_and_equal_the_rtstruct(contoured, patient, tmp_path, program):
    ct = read(patient).ct
    theirs = plastimatch_masks(program, contoured / "rtstruct.dcm", patient / "ct", tmp_path)
    for organ in phantom(100).masks:
        assert read_image(contoured / "structures" / f"{organ}.nii.gz").grid.matches(ct.grid)
        assert same_region(theirs[organ], mask_of(contoured, organ))
    assert validator_errors(program, contoured / "rtstruct.dcm") == []


def test_the_result_summary_and_report_agree(contoured, patient):
    result, header = result_of(contoured), pydicom.dcmread(patient / "ct" / "CT0001.dcm")
    assert (result["format_version"], result["software_version"]) == (1, __version__)
    assert (result["recipe"]["name"], len(result["inputs_digest"])) == ("default", 64)
    rows = {row["organ"]: row for row in summary_of(contoured.parent)}
    report = (contoured / "report.html").read_text(encoding="utf-8")
    for organ, each in result["organs"].items():
        assert each["volume_cc"] == pytest.approx(mask_of(contoured, organ).volume_cc, abs=1e-3)
        assert (each["folded_share"], rows[organ]["status"]) == (0, each["status"])
        assert organ in report
    for text in header.PatientID, header.StudyDate, header.SeriesInstanceUID:
        assert text in result.values()
        assert text in rows["Brainstem"].values()
        assert text in report
    assert result["organs"]["Brainstem"]["status"] == "ok"


def test_the_rtstruct_names_no_atlas(contoured):
    assert b"atlas_1" not in (contoured / "rtstruct.dcm").read_bytes()


def test_axis_order_and_worker_count_change_no_voxel(contoured, library, tmp_path):
    stored = reordered(phantom(100).ct, (2, 0, 1), [0, 1])
    write_nifti(stored, tmp_path / "scan.nii.gz")
    run(
        "segment",
        tmp_path / "scan.nii.gz",
        "--atlases",
        library,
        "--out",
        tmp_path / "o",
        "--workers",
        1,
    )
    folder = tmp_path / "o" / "scan"
    assert not (folder / "rtstruct.dcm").exists()
    assert read_image(folder / "structures" / "Eye_L.nii.gz").grid.matches(stored.grid)
    for organ in phantom(100).masks:
        assert same_region(mask_of(folder, organ), mask_of(contoured, organ))


def test_a_mixed_and_faulty_library(library, patient, tmp_path):
    """The case itself, an upturned scan, a damaged one, swapped sides, and a rare organ."""
    atlases, target, other = tmp_path / "library", phantom(100), phantom(5)
    for seed in 1, 2, 3:
        masks = {name: phantom(seed).masks[name] for name in ("Parotid_L", "Brainstem")}
        write_nifti_case(atlases / f"good_{seed}", phantom(seed).ct, masks)
    write_nifti_case(atlases / "itself", target.ct, {"Brainstem": target.masks["Eye_L"]})
    upturned = Image(other.ct.grid, other.ct.voxels[:, ::-1, ::-1])
    write_nifti_case(atlases / "upturned", upturned, {"Brainstem": other.masks["Brainstem"]})
    (shutil.copytree(atlases / "good_1", atlases / "damaged") / "ct.nii.gz").write_bytes(
        b"\x1f\x8b"
    )
    named = {"Lt. Eye": "Eye_L", "L Parotid": "Parotid_R", "CORD+MARGIN": "SpinalCanal"}
    write_nifti_case(tmp_path / "odd", other.ct, {n: other.masks[o] for n, o in named.items()})
    run("convert", tmp_path / "odd", "--to", "dicom", "--out", atlases / "dicom")
    shutil.move(tmp_path / "odd", atlases / "odd")

    done = run("segment", patient, "--atlases", atlases, "--out", tmp_path / "out")
    folder = tmp_path / "out" / "patient"
    result = result_of(folder)
    dropped = [each["reason"] for each in result["atlases"].values() if not each["used"]]
    assert len(dropped) == 3
    assert re.search(r"atlas itself .* this very scan", done.stderr)
    assert re.search(r"atlas upturned .* upside down and back to front", done.stderr)
    assert re.search(r"Atlas damaged .*ct\.nii\.gz", done.stderr)
    assert result["organs"].keys() == {"Brainstem", "Parotid_L", "Eye_L"}
    assert result["organs"]["Eye_L"]["reasons"] == ["rests on only 2 atlases"]
    assert result["organs"]["Parotid_L"]["atlas_count"] == 3
    assert all(dice(mask_of(folder, o), target.masks[o]) > 0.8 for o in result["organs"])
    assert "'L Parotid' is left out" in done.stderr
    log = (tmp_path / "out" / "atlasseg.log").read_text(encoding="utf-8")
    for words in "Eye_L from", "'Lt. Eye'", "'CORD+MARGIN'":
        assert (words in log, words in done.text) == (True, False)


def test_a_short_scan_and_a_sites_names_and_unions(library, tmp_path):
    ct = phantom(100).ct
    top = int(ct.grid.to_index(phantom(100).masks["Parotid_L"].centre_mm())[2])
    write_nifti(
        ct.cropped((*(slice(0, n) for n in ct.grid.shape[:2]), slice(0, top))),
        tmp_path / "s.nii.gz",
    )
    run("convert", tmp_path / "s.nii.gz", "--to", "dicom", "--out", tmp_path / "short")
    (tmp_path / "site.toml").write_text(
        '[organs.Parotids]\nname = "Both glands"\nunion = ["Parotid_L", "Parotid_R"]\n'
    )
    asked = [
        word for name in ("parotids", "Lt Eye", "Brain", "Parotid_L") for word in ("--organ", name)
    ]
    options = "--atlases", library, "--site", tmp_path / "site.toml", *asked
    done = run("segment", tmp_path / "short", "--out", tmp_path / "out", *options)
    folder = tmp_path / "out" / "short"
    organs = result_of(folder)["organs"]
    assert {name: each["status"] for name, each in organs.items()} == {
        "Brain": "failed", "Eye_L": "failed", "Parotid_L": "review", "Parotids": "review",
    }  # fmt: skip
    assert organs["Eye_L"]["reasons"] == ["it lies outside the scan"]
    assert organs["Parotid_L"]["reasons"][0] == "cut by the scan's upper edge"
    assert organs["Parotids"]["volume_cc"] > 1.4 * organs["Parotid_L"]["volume_cc"]
    assert "outside the scan" in done.stdout
    assert {p.name for p in (folder / "structures").iterdir()} == {
        "Parotid_L.nii.gz",
        "Parotids.nii.gz",
    }
    rois = pydicom.dcmread(folder / "rtstruct.dcm").StructureSetROISequence
    assert [roi.ROIName for roi in rois] == ["Parotid_L", "Both glands"]
    assert "upper edge" in rois[0].ROIDescription


def test_a_batch_goes_on_past_bad_cases_and_names_stay_text(library, tmp_path):
    batch, ct = tmp_path / "batch", phantom(100).ct
    good = "=1+<script>[bold]"
    write_nifti_case(batch / good, ct, {})
    write_nifti_case(batch / "offset", Image(ct.grid, ct.voxels + np.int16(1024)), {})
    marbled = 200 * smooth_noise(np.random.default_rng(0), ct.grid.shape, 3)
    write_nifti_case(
        batch / "other", Image(ct.grid, np.where(ct.voxels > -500, marbled, -1000)), {}
    )
    (batch / "empty").mkdir()
    options = "--atlases", library, "--organ", "Brainstem", "--pipeline", "steps-2015"
    done = run("segment", batch, "--out", tmp_path / "out", *options, expect=1)
    rows = {row["case"]: row for row in summary_of(tmp_path / "out")}
    assert rows.pop(f"'{good}")["organ"] == "Brainstem"
    assert {row["status"] for row in rows.values()} == {"failed"}
    assert "Hounsfield" in rows["offset"]["reasons"]
    assert "no DICOM files" in rows["empty"]["reasons"]
    assert "not a head and neck" in rows["other"]["reasons"]
    assert not (tmp_path / "out" / "other" / "structures").exists()
    assert good in done.stdout
    assert good not in (tmp_path / "out" / good / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["{tmp}/absent"], "no such file"),
        (["{tmp}/empty"], "no DICOM files"),
        (["{patient}/rtstruct.dcm"], "give its folder"),
        (["{patient}", "--organ", "Parotd_L"], "did you mean Parotid_L"),
        (["{patient}", "--organ", "Larynx"], "no atlas has Larynx"),
        (["{patient}", "--pipeline", "best"], "neither a recipe"),
        (["{patient}", "--series", "7"], "matches nothing"),
        (["{patient}", "--workers", "0"], "1 or more"),
        (["{patient}", "--atlases", "{tmp}/empty"], "no usable atlas"),
        (["{patient}", "--out", "{patient}/out"], "lies in the input"),
        (["{patient}", "--out", "{patient}/.."], "would go into"),
    ],
)
def test_an_unusable_call_gets_one_message_and_no_output(
    library, patient, tmp_path, arguments, cause
):
    (tmp_path / "empty").mkdir()
    given = [argument.format(tmp=tmp_path, patient=patient) for argument in arguments]
    one = linked(tmp_path / "one", library, ["atlas_1"])
    done = run("segment", "--atlases", one, "--out", tmp_path / "out", *given, expect=2)
    assert cause in done.stderr
    assert not (tmp_path / "out").exists()


def test_the_demo_says_what_it_is_and_where_its_files_are(tmp_path):
    done = run("demo", "--out", tmp_path)
    assert "synthetic" in done.stdout
    for name in "rtstruct.dcm", "report.html":
        assert str(tmp_path / "results" / "patient" / name) in done.stdout
    folder = tmp_path / "results" / "patient"
    scores = json.loads(
        run("score", folder / "rtstruct.dcm", tmp_path / "patient", "--json").stdout
    )
    assert len(scores["organs"]) == 13
    assert np.mean([each["dice"] for each in scores["organs"].values()]) > 0.85
