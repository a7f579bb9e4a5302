"""`edits` on the forms that clinics export."""

import json
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import commands
import numpy as np
import pydicom
import pytest
from dose_making import linear, write_dose
from pydicom.uid import generate_uid
from support import mask_of, phantom, result_of, rows_of, site_from

from atlasseg.formats.cases import read_case, write_nifti_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.contours.merging import write_merged
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.formats.sources import find_case
from atlasseg.formats.text.site import Site
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import InputError
from atlasseg.validation.edits import summaries
from atlasseg.validation.edits.records import CaseEdits, Edits, OrganEdit
from atlasseg.validation.edits.report import write_outputs
from atlasseg.validation.edits.run import edits
from atlasseg.workflows.batch.labelling import provenance
from atlasseg.workflows.options import Options


def approved_copy(folder, **attributes):
    dataset = pydicom.dcmread(folder / "rtstruct.dcm")
    dataset.update({"SOPInstanceUID": generate_uid(), "ApprovalStatus": "APPROVED"} | attributes)
    return dataset


def saved(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path)


def roi(dataset, name):
    """Its entry, and its contours."""
    pairs = zip(dataset.StructureSetROISequence, dataset.ROIContourSequence, strict=True)
    return next(pair for pair in pairs if pair[0].ROIName == name)


def shift(dataset, name, mm):
    for contour in roi(dataset, name)[1].ContourSequence:
        points = np.reshape(contour.ContourData, (-1, 3)).astype(float) + mm
        contour.ContourData = [f"{value:.2f}" for value in points.ravel()]


def fates(found):
    [case] = found.cases
    return {name: each.status for name, each in case.organs.items() if not each.untouched}


def test_a_flat_folder_with_every_kind_of_file(contoured, tmp_path):
    flat, out = tmp_path / "flat", tmp_path / "out"
    final = approved_copy(contoured, ReviewDate="20260302")
    shift(final, "Parotid_L", (5, 0, 0))
    roi(final, "Parotid_L")[0].ROIName = "Lt Parotid"
    roi(final, "Brainstem")[0].ROIName = "<b>Tronc"
    roi(final, "Eye_R")[1].ContourSequence = []
    roi(final, "Eye_L")[0].ROIName = "Larynx"
    saved(final, flat / "final")
    saved(approved_copy(contoured, ReviewDate="20260301"), flat / "earlier.dcm")
    saved(
        approved_copy(contoured, ApprovalStatus="UNAPPROVED", ReviewDate="20260303"),
        flat / "draft.dcm",
    )
    saved(approved_copy(contoured, ApprovalStatus="REJECTED"), flat / "rejected.dcm")
    saved(approved_copy(contoured, PatientID="someone else"), flat / "patient.dcm")
    (flat / "broken.dcm").write_bytes((flat / "final").read_bytes()[:100])
    done = commands.run("edits", contoured.parent, flat, "--out", out, expect=1)
    rows = {row["organ"]: row for row in rows_of(out / "edits.csv")}
    assert {name: row["status"] for name, row in rows.items() if row["untouched"] == "False"} == {
        "Parotid_L": "edited", "Eye_R": "deleted", "Eye_L": "deleted", "Larynx": "added",
    }  # fmt: skip
    assert {"added lateral", "removed medial"} <= set(rows["Parotid_L"]["where"].split(", "))
    assert (rows["Brainstem"]["approved_name"], rows["Brainstem"]["date"]) == (
        "<b>Tronc",
        "2026-03-02",
    )
    assert {Path(row["path"]).name: row["kind"] for row in rows_of(out / "left_out.csv")} == {
        "earlier.dcm": "superseded", "draft.dcm": "unreviewed", "rejected.dcm": "rejected",
        "patient.dcm": "unpaired", "broken.dcm": "unreadable",
    }  # fmt: skip
    record = json.loads((out / "edits.json").read_text("utf-8"))
    assert record["format_version"] == 1
    assert record["review"]["sensitivity"]["of"] == 3
    assert "Larynx" in record["library_candidates"][0]["reason"]
    assert "Parotid_L" in done.stdout


def test_a_copy_of_our_file_counts_only_if_the_scan_has_no_other_set(contoured, tmp_path):
    export, out = tmp_path / "export", tmp_path / "out"
    export.mkdir()
    shutil.copy(contoured / "rtstruct.dcm", export)
    found = edits(contoured, export, out)
    assert fates(found) == {}
    assert "no sign of review" in found.cases[0].notices[0]
    saved(approved_copy(contoured, ApprovalStatus="REJECTED"), export / "rejected.dcm")
    for approved in export, contoured / "rtstruct.dcm":
        with pytest.raises(InputError, match="our own output"):
            edits(contoured, approved, out)
    saved(approved_copy(contoured), tmp_path / "loose" / "RS.dcm")
    shutil.make_archive(tmp_path / "export" / "sets", "zip", tmp_path / "loose")
    found = edits(contoured, tmp_path / "export", tmp_path / "out")
    assert (fates(found), found.library_candidates) == ({}, ())
    assert found.cases[0].approved == str(tmp_path / "export" / "sets.zip" / "RS.dcm")


def test_our_edited_file_comes_before_an_older_set_and_another_runs_organ_is_unclear(
    contoured, patient, tmp_path
):
    older = pydicom.dcmread(patient / "rtstruct.dcm")
    older.StructureSetDate = "20200101"
    saved(older, tmp_path / "export" / "older.dcm")
    final = pydicom.dcmread(contoured / "rtstruct.dcm")
    for name in "Eye_L", "Eye_R":
        shift(final, name, (3, 0, 0))
    roi(final, "Eye_R")[0].ROIGenerationDescription = "atlasseg auto 0123abcd at 1,2,3"
    saved(final, tmp_path / "export" / "final.dcm")
    found = edits(contoured, tmp_path / "export", tmp_path / "out")
    assert fates(found) == {"Eye_L": "edited", "Eye_R": "unclear"}
    assert found.cases[0].date_source != "structure set"


@pytest.mark.parametrize("choices", [Choices(("none",)), Choices((), ("rtstruct.dcm", "none"))])
def test_a_choice_that_matches_nothing_is_refused(contoured, tmp_path, choices):
    saved(approved_copy(contoured), tmp_path / "export" / "rtstruct.dcm")
    with pytest.raises(InputError, match="'none' matches nothing"):
        edits(contoured, tmp_path / "export", tmp_path / "out", Options(choices=choices))


def test_masks_without_a_ct_pair_by_one_that_is_still_ours(contoured, tmp_path):
    for folder in "kept", "moved/structures":
        (tmp_path / "export" / folder).mkdir(parents=True)
    shutil.copy(contoured / "structures" / "Brainstem.nii.gz", tmp_path / "export" / "kept")
    mask = mask_of(contoured, "Brainstem")
    moved = Mask(mask.grid, np.roll(mask.voxels, 1, axis=0))
    write_nifti(moved, tmp_path / "export/moved/structures/Brainstem.nii.gz")
    found = edits(contoured, tmp_path / "export", tmp_path / "out", Options(organs=("Brainstem",)))
    assert (fates(found), found.cases[0].paired_by) == ({}, "masks")
    assert [(Path(e.path).name, e.kind) for e in found.left_out] == [("structures", "unpaired")]


def test_another_scan_of_the_patient_does_not_pair(contoured, tmp_path):
    other = approved_copy(contoured)
    study = other.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    study.RTReferencedSeriesSequence[0].SeriesInstanceUID = generate_uid()
    for image in study.RTReferencedSeriesSequence[0].ContourImageSequence:
        image.ReferencedSOPInstanceUID = generate_uid()
    saved(other, tmp_path / "other.dcm")
    done = commands.run(
        "edits", contoured, tmp_path / "other.dcm", "--out", tmp_path / "o", expect=2
    )
    assert "another CT series" in done.stderr
    assert not (tmp_path / "o").exists()


def test_a_nifti_case_pairs_by_its_pixels(contoured, tmp_path):
    masks = {name: mask_of(contoured, name) for name in ("Brainstem", "Parotid_R")}
    voxels = masks["Brainstem"].voxels.copy()
    voxels[..., np.flatnonzero(voxels.any(axis=(0, 1)))[-1]] = False
    masks["Brainstem"] = Mask(masks["Brainstem"].grid, voxels)
    write_nifti_case(tmp_path / "cases" / "first", phantom(100).ct, masks)
    write_nifti_case(
        tmp_path / "cases" / "patient", phantom(1).ct, {"Eye_L": phantom(1).masks["Eye_L"]}
    )
    found = edits(contoured, tmp_path / "cases", tmp_path / "out", Options(organs=tuple(masks)))
    assert fates(found) == {"Brainstem": "edited"}
    brainstem = found.cases[0].organs["Brainstem"]
    assert (brainstem.surplus_slices, brainstem.added_path_length_mm) == (1, 0)
    assert list(brainstem.removed_cc) == ["top"]
    assert [each.path for each in found.left_out] == [str(tmp_path / "cases" / "patient")]


def test_plastimatch_makes_no_edit(contoured, patient, program, tmp_path):
    ours, ct = ["--input", contoured / "rtstruct.dcm"], ["--referenced-ct", patient / "ct"]
    image, names = tmp_path / "masks.nrrd", tmp_path / "names.txt"
    for arguments in (
        [*ours, "--output-dicom", tmp_path / "direct"],
        [*ours, *ct, "--output-ss-img", image, "--output-ss-list", names],
        [
            "--input-ss-img",
            image,
            "--input-ss-list",
            names,
            *ct,
            "--output-dicom",
            tmp_path / "masks",
        ],
    ):
        subprocess.run(
            [program("plastimatch"), "convert", *arguments], check=True, capture_output=True
        )
    for trip in "direct", "masks":
        found = edits(contoured, tmp_path / trip, tmp_path / "out")
        assert fates(found) == {}
        assert len(found.organs) == len(result_of(contoured)["organs"])


def test_a_merged_set_tells_ours_from_the_physicians(contoured, patient, tmp_path):
    merged, site = tmp_path / "results" / "patient", Site()
    shutil.copytree(contoured, merged)
    names = "Parotid_L", "Parotid_R", "Brainstem"
    case = read_case(find_case(patient), Choices(), lambda name: False)
    drawn = [Drawn(site.dictionary[name], mask_of(merged, name), automatic=True) for name in names]
    made = provenance("default", "0" * 12)
    written = write_merged(
        merged / "rtstruct.dcm", case.series, case.structure_set, drawn, made, "keyhole"
    )
    result = result_of(merged)
    result["organs"] = {
        n: result["organs"][n] | {"roi_name": written.organs[n].roi_name} for n in names
    }
    (merged / "result.json").write_text(json.dumps(result), "utf-8")
    with pytest.raises(InputError, match="set from before"):
        edits(merged, patient / "rtstruct.dcm", tmp_path / "out")
    final = approved_copy(merged)
    roi(final, "Parotid_R_auto")[1].ContourSequence = []
    roi(final, "Brainstem")[0].ROIName = "old stem"
    roi(final, "Brainstem_auto")[0].ROIName = "Brainstem"
    saved(final, tmp_path / "final.dcm")
    found = edits(merged, tmp_path / "final.dcm", tmp_path / "out", Options(organs=names))
    assert fates(found) == {"Parotid_R": "deleted"}
    assert "earlier 'Parotid_R' was kept" in found.cases[0].organs["Parotid_R"].note


def test_an_edit_that_changes_a_verdict_on_the_dose(contoured, tmp_path):
    final, parotid = approved_copy(contoured), mask_of(contoured, "Parotid_L").trimmed()
    # No whole number of voxels, so that only the outlines give the whole difference.
    shift(final, "Parotid_L", (4.1, 0, 0))
    saved(final, tmp_path / "export" / "RS.dcm")
    gy_at = linear(27 + 0.4 * parotid.centre_mm()[0], (-0.4, 0, 0))
    write_dose(tmp_path / "export" / "RD.dcm", gy_at, parotid.grid.padded(5).corners_mm, like=final)
    site = site_from(tmp_path, '[constraints]\nParotid_L = "mean <= 26 Gy"')
    edits(
        contoured, tmp_path / "export", tmp_path / "out", Options(organs=("Parotid_L",), site=site)
    )
    [row] = rows_of(tmp_path / "out" / "edits.csv")
    means_gy = [float(row[f"{side}_mean_gy"]) for side in ("auto", "reference", "difference")]
    assert means_gy == pytest.approx([27, 25.36, 1.64], abs=0.01)
    assert row["changed_verdicts"] == "mean <= 26 Gy: auto exceeded, reference met"


def case_of(day, length_mm):
    organ = OrganEdit(
        status="edited", auto_status="ok", added_path_length_mm=length_mm, surface_dice=0.95,
        dice=0.9, volume_change_percent=1, added_cc={"top": 1},
    )  # fmt: skip
    return CaseEdits(
        case=f"<i>{day}", patient_id="", result="", approved="", approval="", paired_by="series",
        date=datetime(2026, 1, day), date_source="review", software_version=str(1 + day // 9),
        recipe="default", library="", organs={"Brainstem": organ},
    )  # fmt: skip


def test_the_page_names_a_case_beyond_the_limits_and_a_change_of_software(browser, tmp_path):
    cases = [case_of(day, mm) for day, mm in enumerate([10, 14] * 4 + [90, 12], start=1)]
    review = summaries.foresight(cases, summaries.is_changed)
    found = Edits(
        created=datetime.now(), surface_tolerance_mm=2, cases=cases,
        organs=summaries.summarise(cases), review=review, review_of_major_edits=review,
        library_candidates=(), left_out=(),
    )  # fmt: skip
    write_outputs(tmp_path, found)
    browser.get((tmp_path / "report.html").as_uri())
    text = browser.execute_script("return document.body.innerText")
    for words in "Beyond the limits: <i>9.", "software 1 to 2", "Too few contours to tell":
        assert words in text
    assert (
        browser.execute_script("return [...document.images].map(e => e.naturalWidth > 0)")
        == [True] * 2
    )
    assert [
        row["case"] for row in rows_of(tmp_path / "edits.csv") if row["beyond_limits"] == "True"
    ] == ["<i>9"]
