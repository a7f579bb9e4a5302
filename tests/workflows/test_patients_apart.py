"""No patient's result, contours or name ends up with another's."""

import shutil

import numpy as np
import pydicom
import pytest
from dicom_making import edit, item, read, save, square, structure_set, write_image
from support import files_in, linked, phantom, result_of, rows_of, run, summary_of

from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.formats.text.site import read_site
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample, resample_mask
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.cluster.tasks import Compute
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.audit import audit
from atlasseg.workflows.convert import convert
from atlasseg.workflows.options import Options
from atlasseg.workflows.score import compare

QUICK = "--pipeline", "fast", "--organ", "Brainstem", "--workers", 1


def test_patients_exported_to_one_folder_each_keep_their_result(library, tmp_path):
    inbox, out = tmp_path / "inbox", tmp_path / "out"

    def segment(seed, patient_id):
        shutil.rmtree(inbox, ignore_errors=True)
        write_image(inbox, phantom(seed).ct, PatientID=patient_id)
        run("segment", inbox, "--atlases", library, "--out", out, *QUICK)
        return {row["patient_id"]: row["case"] for row in summary_of(out)}

    assert segment(100, "First") == {"First": "inbox"}
    (out / "inbox" / "result.json").rename(tmp_path / "result.json")
    first = files_in(out / "inbox")
    second = segment(5, "Second")["Second"]
    assert files_in(out / "inbox") == first
    (tmp_path / "result.json").rename(out / "inbox" / "result.json")
    assert segment(5, "Second") == {"First": "inbox", "Second": second}
    assert result_of(out / second)["patient_id"] == "Second"


def copy_of(seed, voxel_mm, first_slice=0):
    """A phantom's scan and parotid, resampled, cropped and moved."""
    old = phantom(seed).ct.grid
    shape = np.floor(old.shape * old.spacing_mm / voxel_mm) - [0, 0, first_slice]
    grid = Grid.from_spacing(shape, voxel_mm, old.to_world([0.3, 0.3, first_slice]))
    ct, mask = resample(phantom(seed).ct, grid), phantom(seed).masks["Parotid_L"]
    return ct, {"Parotid_L": resample_mask(mask, grid)}


def moved(ct, masks, shift_mm):
    grid = Grid(ct.grid.shape, translation(shift_mm) @ ct.grid.affine)
    return Image(grid, ct.voxels), {name: Mask(grid, mask.voxels) for name, mask in masks.items()}


def test_score_refuses_two_patients_in_any_form(contoured, patient, library, tmp_path):
    other = library / "atlas_1"
    for auto in (
        contoured,
        contoured.parent,
        contoured / "structures",
        other.parent / "atlas_2",
        patient,
    ):
        with pytest.raises(InputError, match="the CTs differ"):
            compare(auto, other)
    with pytest.raises(InputError, match="the CTs differ"):
        compare(contoured / "structures" / "Parotid_L.nii.gz", other)
    write_nifti_case(tmp_path / "moved", *moved(phantom(1).ct, phantom(1).masks, [0, 0, 30]))
    assert "coordinates differ" in run("score", tmp_path / "moved", other, expect=2).stderr


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"PatientID": "P2"}, "PatientID 'P1' and 'P2'"),
        ({"FrameOfReferenceUID": "2.25.77"}, "frames of reference differ"),
        ({"SeriesInstanceUID": "2.25.78"}, "CT series differ"),
    ],
)
def test_score_names_the_dicom_tag_that_differs(tmp_path, tags, words):
    for name, hu, changed in ("a", 0, {}), ("b", 1, tags):
        ct = Image(Grid.from_spacing((9, 9, 3), 1), np.full((9, 9, 3), hu))
        write_image(tmp_path / name, ct, **changed)
        save(structure_set({"Brainstem": [square(1, 1, 4, 1)]}), tmp_path / name / "rs.dcm")
    with pytest.raises(InputError, match=words):
        compare(tmp_path / "a", tmp_path / "b")


def test_score_takes_one_scan_however_it_was_converted(contoured, library, tmp_path):
    write_nifti_case(tmp_path / "nifti", phantom(100).ct, phantom(100).masks)
    assert compare(contoured, tmp_path / "nifti", ["Brainstem"]).organs["Brainstem"].dice > 0.9
    write_nifti_case(tmp_path / "copy", *copy_of(1, 2.0, 20))
    assert compare(tmp_path / "copy", library / "atlas_1").organs["Parotid_L"].dice > 0.95


def edited_rtstruct(path):
    dataset = pydicom.dcmread(path)
    del dataset.ROIContourSequence[0].ContourSequence[0]
    dataset.save_as(path)


def rounded_by_another_system(path):
    dataset = pydicom.dcmread(path)
    dataset.Manufacturer, dataset.StructureSetLabel = "Other", "Export"
    for roi in dataset.ROIContourSequence:
        for contour in roi.ContourSequence:
            contour.ContourData = [f"{value:.2f}" for value in contour.ContourData]
    dataset.save_as(path)


def as_the_first_release_wrote_it(path):
    dataset = pydicom.dcmread(path)
    for roi in dataset.StructureSetROISequence:
        roi.ROIGenerationDescription = "atlasseg 0.1.0, recipe default"
    dataset.save_as(path)


@pytest.mark.usefixtures("shared_worker")
def test_our_own_contours_are_no_atlas_until_someone_has_passed_them(contoured, patient, tmp_path):
    library = tmp_path / "library"
    changes = {
        "untouched": lambda path: None,
        "rounded": rounded_by_another_system,
        "old": as_the_first_release_wrote_it,
        "approved": lambda path: edit(path, ApprovalStatus="APPROVED"),
        "edited": edited_rtstruct,
    }
    for name, change in changes.items():
        linked(library / name, patient, ["ct"])
        change(shutil.copy(contoured / "rtstruct.dcm", library / name))
    linked(library / "beside_theirs", patient, ["ct", "rtstruct.dcm"])
    shutil.copy(contoured / "rtstruct.dcm", library / "beside_theirs" / "auto.dcm")
    linked(library / "beside_masks", library / "untouched", ["ct", "rtstruct.dcm"])
    write_masks(library / "beside_masks", phantom(100).ct.grid, phantom(100).masks)
    shutil.copytree(library / "untouched", library / "cropped")
    for path in (library / "cropped" / "ct").iterdir():
        ct = pydicom.dcmread(path)
        ct.PixelData, ct.Rows = ct.PixelData[2 * ct.Columns :], ct.Rows - 1
        ct.ImagePositionPatient[1] += ct.PixelSpacing[0]
        ct.save_as(path)
    convert(library / "untouched", library / "converted", "nifti")
    for name in "folder", "old_folder", "edited_folder":
        write_nifti(phantom(100).ct, shutil.copytree(contoured, library / name) / "ct.nii.gz")
    grid, masks = (
        phantom(100).ct.grid,
        {s.name: s.mask for s in read(library / "folder").structures},
    )
    write_masks(library / "old_folder", grid, masks)
    write_masks(library / "edited_folder", grid, {"Brainstem": phantom(100).masks["Brainstem"]})
    (library / "folder" / "result.json").unlink()

    found = audit(library, tmp_path / "out", Options(compute=Compute(2))).findings
    left_out = {each.atlas: each.detail for each in found if each.kind == "unusable atlas"}
    assert left_out.keys() == {
        "untouched",
        "rounded",
        "old",
        "cropped",
        "converted",
        "folder",
        "old_folder",
    }
    assert all("atlasseg's own" in detail for detail in left_out.values())


@pytest.mark.parametrize(
    "table",
    [
        "[organs.PTV]",
        "[organs.gtv_70]",
        "[organs.Tumour]",
        '[organs.High]\naliases = ["CTVn 70"]',
        '[organs.High]\nname = "zPTV"',
        '[organs.Parotid_L]\naliases = ["Lt Parotid-PTV"]',
    ],
)
def test_a_target_volume_is_refused_as_an_organ(tmp_path, table):
    (tmp_path / "site.toml").write_text(table)
    with pytest.raises(InputError, match="other patients'"):
        read_site(tmp_path / "site.toml")


def test_nodal_levels_are_anatomy(tmp_path):
    (tmp_path / "site.toml").write_text(
        'ignore = ["PTV"]\n[organs.LN_Neck_II_L]\naliases = ["Level II left"]\n'
    )
    assert read_site(tmp_path / "site.toml").new_organs() == ["LN_Neck_II_L"]


@pytest.fixture(scope="module")
def uneven_library(library, patient, tmp_path_factory):
    """Its folders are named after patients. Two are copies, and two have the canal for a cord."""
    folder = tmp_path_factory.mktemp("uneven") / "library"
    for seed in range(1, 5):
        cord = phantom(seed).masks["SpinalCanal" if seed > 2 else "SpinalCord"]
        masks = {"SpinalCord": cord, "Parotid_L": phantom(seed).masks["Parotid_L"]}
        write_nifti_case(folder / f"Secret_{seed}", phantom(seed).ct, masks | {"Secret ROI": cord})
    write_nifti_case(folder / "Secret_again", *moved(*copy_of(1, 3.5, 25), [40, -7, 90]))
    write_nifti_case(folder / "Secret_target", *copy_of(100, 3.2))
    write_image(folder / "Secret_mixed", phantom(5).ct, PatientID="Secret ID")
    typed = [item(ReferencedROINumber=1, RTROIInterpretedType="GTV")]
    contours = {"High": [square(0, 0, 20, 0) + phantom(5).masks["Brainstem"].points_mm()[0]]}
    save(structure_set(contours, PatientID="Secret too"), folder / "Secret_mixed" / "Secret.dcm")
    write_image(folder / "Secret_typed", phantom(5).ct)
    save(structure_set(contours, RTROIObservationsSequence=typed), folder / "Secret_typed" / "rs")
    (folder.parent / "site.toml").write_text("[organs.High]")
    run("audit", folder, "--out", folder.parent / "audit", "--site", folder.parent / "site.toml")
    return folder


def test_audit_finds_a_resampled_copy_two_kinds_of_cord_and_a_typed_target(uneven_library):
    rows = rows_of(uneven_library.parent / "audit" / "findings.csv")

    def of_kind(kind):
        return {row["atlas"]: row["detail"] for row in rows if row["kind"] == kind}

    assert of_kind("repeated patient") == {"Secret_again": "it is the same scan as Secret_1"}
    assert of_kind("mixed conventions").keys() == {"Secret_3", "Secret_4"}
    assert "some the canal" in of_kind("mixed conventions")["Secret_3"]
    assert "target volume" in of_kind("doubtful structure")["Secret_typed"]


def test_validate_leaves_a_resampled_copy_out_with_its_original(uneven_library, tmp_path):
    options = "--target", "Secret_1", "--organ", "Parotid_L", "--pipeline", "fast"
    done = run("validate", uneven_library, "--out", tmp_path, *options)
    assert "one patient: Secret_1, Secret_again" in done.stderr
    assert [row["atlas_count"] for row in rows_of(tmp_path / "scores.csv")] == ["4"]


def test_a_cases_folder_names_atlases_by_codes_that_audit_explains(
    uneven_library, patient, tmp_path
):
    options = "--atlases", uneven_library, "--organ", "Parotid_L", "--pipeline", "fast"
    run("segment", patient, "--out", tmp_path, *options)
    assert not [p for p, content in files_in(tmp_path / "patient").items() if b"Secret" in content]
    table = rows_of(uneven_library.parent / "audit" / "atlases.csv")
    atlases = result_of(tmp_path / "patient")["atlases"]
    reasons = {row["atlas"]: atlases[row["code"]]["reason"] for row in table}
    assert reasons["Secret_target"] == "it is this very scan"
    assert {name for name, reason in reasons.items() if not reason} == {
        f"Secret_{end}" for end in (1, 2, 3, 4, "again")
    }
