"""`replan` from end to end: a phantom's two DICOM scans, and then real patients."""

import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK
from dicom_making import (
    contour,
    edit,
    item,
    read,
    save,
    square,
    structure_set,
    write_image,
    write_series,
)
from other_programs import validator_errors
from second_scan import PATIENTS, Change, SecondScan, errors_mm, write_second_scan
from selenium.webdriver.common.by import By
from support import (
    DICTIONARY,
    files_in,
    mask_of,
    phantom,
    reordered,
    result_of,
    run,
    same_region,
    summary_of,
    wait_until,
)

from atlasseg.anatomy.skin import skin_outline
from atlasseg.formats.cases import read_case, write_nifti_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.sources import find_case
from atlasseg.imaging.planes.drawing import draw
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice
from atlasseg.workflows.replan.choosing import chosen_rois

HOSTILE = "=<b>Rücken/mark"
NEW_UIDS = {"SeriesInstanceUID": "2.25.71", "StudyInstanceUID": "2.25.72"}
# Each ROI's name, the phantom's organ that it is drawn on, and its type.
VOLUMES = (
    ("lt parotid", "Parotid_L", "ORGAN"),
    ("Rt. Parotid", "Parotid_R", "AVOIDANCE"),
    ("Mandible", "Bone_Mandible", ""),
    ("Brainstem", "Brainstem", "ORGAN"),
    (HOSTILE, "SpinalCord", "ORGAN"),
    ("Primary", "Brainstem", "CTV"),
    ("GTVn", "Parotid_L", "ORGAN"),
    ("gtvN", "Parotid_R", "ORGAN"),
    ("Outer", "Body", "EXTERNAL"),
)


def write_prior(folder):
    first = phantom(100)
    write_image(folder, first.ct)
    stack, masks = read(folder).stack, first.masks | {"Body": skin_outline(first.ct)}
    rois = [
        (name, [each.points_mm for each in draw(masks[organ], stack, "keyhole")])
        for name, organ, _ in VOLUMES
    ]
    rois += [("Iso", [contour([masks["Parotid_L"].centre_mm()], "POINT")]), ("Unused", [])]
    dataset = structure_set(rois, SpecificCharacterSet="ISO_IR 100")
    dataset.ROIContourSequence.append(item(ReferencedROINumber=len(rois)))
    for number, roi in enumerate(dataset.ROIContourSequence, start=1):
        roi.ROIDisplayColor = [20 * number, 200, 7]
    dataset.RTROIObservationsSequence = [
        item(ReferencedROINumber=number, RTROIInterpretedType=kind)
        for number, kind in enumerate([*(each[2] for each in VOLUMES), "ISOCENTER", "PTV"], 1)
    ]
    save(dataset, folder / "rs.dcm")


@pytest.fixture(scope="module")
def second():
    return SecondScan(phantom(100).ct, phantom(100).masks, Change(noise_hu=8), seed=0)


@pytest.fixture(scope="module")
def folder(second, tmp_path_factory):
    """The new scan is feet first, and in a frame of its own."""
    folder = tmp_path_factory.mktemp("replan")
    write_prior(folder / "planning")
    feet_first = reordered(second.ct, (0, 1, 2), [0, 2])
    write_image(folder / "week4", feet_first, FrameOfReferenceUID="2.25.73", **NEW_UIDS)
    before = files_in(folder)
    run("replan", folder / "week4", "--prior", folder / "planning", "--out", folder / "out")
    assert files_in(folder).items() >= before.items()
    return folder


@pytest.fixture(scope="module")
def out(folder):
    return folder / "out" / "week4"


def described(path):
    dataset = pydicom.dcmread(path)
    lists = "StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence"
    return [
        (roi.ROIName, list(drawn.ROIDisplayColor), observed.RTROIInterpretedType)
        for roi, drawn, observed in zip(*(dataset[each] for each in lists), strict=True)
    ]


def codes(organ):
    return [each["code"] for each in organ["findings"]]


def test_every_roi_arrives_under_its_own_name_colour_and_type(folder, out, program):
    assert described(out / "rtstruct.dcm") == described(folder / "planning" / "rs.dcm")
    dataset = pydicom.dcmread(out / "rtstruct.dcm")
    assert (dataset.StudyInstanceUID, dataset.ApprovalStatus) == ("2.25.72", "UNAPPROVED")
    assert {roi.ReferencedFrameOfReferenceUID for roi in dataset.StructureSetROISequence} == {
        "2.25.73"
    }
    assert validator_errors(program, out / "rtstruct.dcm") == []


def test_the_contours_and_the_point_land_where_the_anatomy_went(folder, out, second, tmp_path):
    shutil.copytree(folder / "week4", tmp_path, dirs_exist_ok=True)
    shutil.copy(out / "rtstruct.dcm", tmp_path)
    found = {each.name: each for each in read(tmp_path).structures}
    truth = second.masks | {"Body": skin_outline(second.ct)}
    for name, organ, _ in VOLUMES:
        assert dice(found[name].mask, truth[organ]) > 0.9, name
    [point] = found["Iso"].marks
    centre_mm = phantom(100).masks["Parotid_L"].centre_mm()
    assert np.linalg.norm(second.map(point.points_mm) - centre_mm) < 1.5


def test_targets_and_aids_need_review_and_a_good_organ_does_not(out):
    organs = {organ["roi_name"]: organ for organ in result_of(out)["organs"].values()}
    for name in "Primary", "GTVn", "gtvN":
        assert (organs[name]["status"], codes(organs[name])) == ("review", ["target"])
    assert codes(organs[HOSTILE])[0] == "not_an_organ"
    assert codes(organs["Iso"]) == ["not_a_volume"]
    assert {organs[name]["status"] for name in ("Brainstem", "Mandible", "lt parotid")} == {"ok"}


def test_the_change_of_volume_is_the_true_one(folder, out, second):
    change = second.masks["Parotid_L"].volume_cc / phantom(100).masks["Parotid_L"].volume_cc - 1
    assert change < -0.25
    rows = {row["organ"]: row for row in summary_of(folder / "out")}
    assert float(rows["lt parotid"]["volume_change"]) == pytest.approx(change, abs=0.05)
    assert abs(float(rows["Mandible"]["volume_change"])) < 0.03


def test_each_mask_has_a_file_of_its_own_on_any_system(out):
    names = {path.name.removesuffix(".nii.gz") for path in (out / "structures").iterdir()}
    assert names == {n for n, *_ in VOLUMES} - {HOSTILE, "gtvN"} | {"b_Rucken_mark", "gtvN_2"}


def test_simpleitk_applies_the_field_as_it_is(out, second):
    assert max(errors_mm(out / "deformation.nii.gz", second).values()) < 1.5
    field = SimpleITK.ReadImage(out / "deformation.nii.gz", SimpleITK.sitkVectorFloat64)
    earlier = SimpleITK.Cast(phantom(100).masks["Parotid_L"].to_sitk(), SimpleITK.sitkFloat32)
    transform = SimpleITK.DisplacementFieldTransform(field)
    warped = Mask.from_sitk(SimpleITK.Resample(earlier, second.ct.to_sitk(), transform) >= 0.5)
    assert dice(warped, mask_of(out, "lt parotid")) > 0.97


def test_the_dicom_registration_leads_from_the_new_frame_to_the_earlier(folder, out):
    dataset = pydicom.dcmread(out / "registration.dcm")
    [deformed] = [
        each
        for each in dataset.DeformableRegistrationSequence
        if "DeformableRegistrationGridSequence" in each
    ]
    earlier = pydicom.dcmread(folder / "planning" / "ct0.dcm")
    assert dataset.FrameOfReferenceUID == "2.25.73"
    assert deformed.SourceFrameOfReferenceUID == earlier.FrameOfReferenceUID


def test_the_report_blends_the_scans_and_shows_the_jacobian(browser, out):
    browser.get((out / "report.html").as_uri())
    wait_until(lambda: browser.find_elements(By.CSS_SELECTOR, "#viewer.ready"), 20)
    browser.find_element(By.CSS_SELECTOR, "button[data-organ='lt parotid']").click()
    browser.find_element(By.ID, "none").click()

    def colour_at_the_cross():
        script = """
            const [x, y] = state.at, at = new DOMPoint(x + 2, y + 2);
            const { x: u, y: v } = at.matrixTransform(placement(views[0]));
            return [...views[0].getContext("2d").getImageData(u, v, 1, 1).data]"""
        return browser.execute_script(script)[:3]

    def picture():
        return browser.execute_script("return views[0].toDataURL()")

    new = picture()
    assert len(set(colour_at_the_cross())) == 1
    browser.find_element(By.ID, "jacobian").click()
    red, _, blue = colour_at_the_cross()
    assert blue > red + 50, "the parotid has shrunk"
    browser.find_element(By.ID, "jacobian").click()
    assert picture() == new
    browser.find_element(By.ID, "blend").click()
    assert picture() != new
    table = browser.find_element(By.TAG_NAME, "table").text
    change = result_of(out)["organs"]["lt parotid"]["carriage"]["volume_change"]
    assert HOSTILE in table
    assert f"{change:+.0%}" in table
    assert browser.find_elements(By.CSS_SELECTOR, "#blends figure, #jacobians figure")
    assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []


def test_a_second_run_does_nothing_until_the_priors_contours_change(folder, tmp_path):
    shutil.copytree(folder / "out", tmp_path / "out")
    call = "replan", folder / "week4", "--out", tmp_path / "out", "--prior"
    assert "already done" in run(*call, folder / "planning").text
    run(*call, folder / "planning", "--organ", "Parotid_L", "--organ", "primary")
    assert list(result_of(tmp_path / "out" / "week4")["organs"]) == ["lt parotid", "Primary"]


def test_the_sites_margins_are_made_anew_from_the_carried_rois(folder, out, tmp_path):
    (tmp_path / "site.toml").write_text("""
        [derived.Brainstem_PRV03]
        of = ["Brainstem"]
        margin = "3 mm"
        [derived.Unused]
        of = ["Primary"]
        margin = "3 mm"
        [derived.Larynx_PRV]
        of = ["Larynx"]
        """)
    call = folder / "week4", "--prior", folder / "planning", "--site", tmp_path / "site.toml"
    run("replan", *call, "--out", tmp_path / "out")
    again = tmp_path / "out" / "week4"
    organs, stem = result_of(again)["organs"], mask_of(out, "Brainstem")
    assert same_region(mask_of(again, "Brainstem"), stem)
    assert organs["Brainstem_PRV03"]["status"] == "ok"
    assert organs["Brainstem_PRV03"]["volume_cc"] > 1.4 * stem.volume_cc
    assert same_region(mask_of(again, "Unused"), mask_of(again, "Brainstem_PRV03"))
    assert (codes(organs["Unused"]), codes(organs["Larynx_PRV"])) == (["target"], ["no_roi"])
    assert described(again / "rtstruct.dcm")[:-1] == described(out / "rtstruct.dcm")


@pytest.mark.parametrize("form", ["seg", "slicer"])
def test_a_segmentation_keeps_its_own_colours(tmp_path, form):
    write_series(tmp_path / "case")
    save(structure_set({"Brainstem": [square(4, 4, 8, 4)]}), tmp_path / "case" / "rs.dcm")
    (tmp_path / "site.toml").write_text('[organs.Brainstem]\ncolour = "#12c407"')
    call = "--out", tmp_path / "prior", "--site", tmp_path / "site.toml"
    run("convert", tmp_path / "case", "--to", form, *call)
    prior = read_case(find_case(tmp_path / "prior"), Choices(), bool)
    assert [roi.label.colour for roi in chosen_rois(prior, (), DICTIONARY)] == ["#12c407"]


def test_two_patient_ids_are_refused(folder, tmp_path):
    shutil.copytree(folder / "week4", tmp_path / "other")
    for path in (tmp_path / "other").iterdir():
        edit(path, PatientID="someone else")
    call = "replan", tmp_path / "other", "--prior", folder / "planning", "--out", tmp_path / "out"
    assert "different patients" in run(*call, expect=2).text
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("case", "prior", "more", "message"),
    [
        ("planning", "week4", [], "has no contours to carry"),
        ("planning", "planning", [], "are one scan"),
        ("week4", "planning", ["--organ", "Larynx"], "has no ROI 'Larynx'"),
    ],
)
def test_a_call_that_can_give_nothing_is_refused(folder, tmp_path, case, prior, more, message):
    call = "replan", folder / case, "--prior", folder / prior, "--out", tmp_path / "out", *more
    assert message in run(*call, expect=2).text


def test_a_case_fails_if_every_contour_lies_outside_it(tmp_path):
    ct, masks = phantom(100).ct, phantom(100).masks
    below = int(ct.grid.to_index(masks["OpticChiasm"].centre_mm())[2]) - 4
    write_image(tmp_path / "new", ct.cropped((slice(None), slice(None), slice(below))))
    write_nifti_case(tmp_path / "prior", ct, {"OpticChiasm": masks["OpticChiasm"]})
    call = tmp_path / "new", "--prior", tmp_path / "prior", "--out", tmp_path / "out"
    assert "no contour of the prior lies within" in run("replan", *call, expect=1).text
    assert not (tmp_path / "out" / "new" / "rtstruct.dcm").exists()


def test_another_phantoms_contours_are_never_ok(tmp_path):
    write_nifti_case(tmp_path / "new", phantom(1).ct, {})
    write_nifti_case(tmp_path / "other", phantom(2).ct, phantom(2).masks)
    run("replan", tmp_path / "new", "--prior", tmp_path / "other", "--out", tmp_path / "out")
    organs = result_of(tmp_path / "out" / "new")["organs"]
    assert organs.keys() == phantom(2).masks.keys()
    assert all("skulls_differ" in codes(organ) for organ in organs.values())


def test_another_real_patient_is_refused_without_any_id(data, tmp_path):
    new, other = (data / "pddca" / name for name in PATIENTS[:2])
    done = run("replan", new, "--prior", other, "--out", tmp_path, expect=1)
    assert "of two patients" in done.text
    written = {path.name for path in (tmp_path / new.name).glob("[!.]*")}
    assert written == {"report.html", "result.json"}


@pytest.mark.parametrize("seed", [0, 3])
def test_a_real_patient_under_a_known_change(data, tmp_path, seed):
    earlier, out = data / "pddca" / PATIENTS[seed], tmp_path / "out" / "new"
    second = write_second_scan(earlier, tmp_path / "new", Change(), seed)
    run("replan", tmp_path / "new", "--prior", earlier, "--out", out.parent)
    errors = errors_mm(out / "deformation.nii.gz", second)
    assert len(errors) >= 7
    for organ, mask in second.masks.items():
        assert errors[organ] < 1, organ
        if mask.volume_cc > 5 or organ.startswith("Optic"):
            assert dice(mask_of(out, organ), mask) >= (0.93 if mask.volume_cc > 5 else 0.8), organ
