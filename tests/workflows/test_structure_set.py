"""The example site file and `--merge`, through the command and from Python."""

import shutil

import numpy as np
import pydicom
import pytest
from dicom_making import edit, read
from other_programs import validator_errors
from support import DICTIONARY, linked, mask_of, result_of, run, same_region, summary_of

import atlasseg
from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.outcome import Outcome
from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, Provenance, write_rtstruct
from atlasseg.formats.sources import find_case
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.formats.text.site import read_site
from atlasseg.imaging.cases import Author
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.workflows.batch.merging import MergingJob
from atlasseg.workflows.convert import convert
from atlasseg.workflows.demo import EXAMPLE_SITE

DERIVED = ["SpinalCord_PRV05", "Brainstem_PRV03", "Skin", "Parotid_L-PTV", "Parotid_R-PTV"]
JOB = MergingJob(read_recipe("fast"), read_site(EXAMPLE_SITE), Choices())


def write_physicians(folder, rows=5):
    """A cord, and a PTV that takes the front of the left parotid."""
    case = read(folder)
    masks = {each.name: each.mask for each in case.structures}
    box = masks.get("PTV70") or masks["Parotid_L"]
    ptv = Mask(box.grid, np.ones(box.grid.shape, bool)).cropped(np.s_[:, :rows, :])
    rois = [
        Drawn(DICTIONARY["SpinalCord"], masks["SpinalCord"]),
        Drawn(Organ("PTV70", "PTV70", "#ff0000", roi_type="PTV"), ptv),
    ]
    theirs = Provenance("PLAN", "The physician's")
    write_rtstruct(folder / "rtstruct.dcm", case.series, rois, theirs, "keyhole")


@pytest.fixture(scope="module")
def planned(patient, tmp_path_factory):
    folder = shutil.copytree(patient, tmp_path_factory.mktemp("planned") / "patient")
    write_physicians(folder)
    return folder


@pytest.fixture(scope="module")
def atlases(library, tmp_path_factory):
    return linked(tmp_path_factory.mktemp("atlases"), library, ["atlas_1"])


@pytest.fixture(scope="module")
def merged(planned, atlases, tmp_path_factory):
    out, asked = tmp_path_factory.mktemp("out"), [w for n in DERIVED for w in ("--organ", n)]
    options = "--pipeline", "fast", "--site", EXAMPLE_SITE, "--merge", *asked
    run("segment", planned, "--atlases", atlases, "--out", out, *options)
    return out / "patient"


def test_the_example_gives_each_structure_everywhere(merged, program):
    organs, rows = result_of(merged)["organs"], summary_of(merged.parent)
    parts = ["Brainstem", "SpinalCord", "Parotid_L", "Parotid_R", "Body"]
    assert list(organs) == [row["organ"] for row in rows] == [*parts, *DERIVED]
    assert organs["SpinalCord"]["roi_name"] == "SpinalCord_auto"
    assert "SpinalCord: rests on only 1 atlas" in organs["SpinalCord_PRV05"]["reasons"]
    written = {each.name: each.mask for each in read_merged(merged)}
    report = (merged / "report.html").read_text(encoding="utf-8")
    for name, each in organs.items():
        assert same_region(written[each["roi_name"]], mask_of(merged, name))
        assert f">{each['roi_name']}</button>" in report
    assert validator_errors(program, merged / "rtstruct.dcm") == []


def read_merged(merged):
    folder = shutil.copytree(result_of(merged)["source"], merged.parent.with_name("again"))
    shutil.copy(merged / "rtstruct.dcm", folder)
    return read(folder).structures


def test_the_spared_parotid_is_ours_less_their_ptv(merged, planned):
    case = read(planned)
    ptv, parotid, spared = (
        resample_mask(mask, case.ct.grid).voxels
        for mask in (
            case.structures[1].mask,
            *(mask_of(merged, n) for n in ("Parotid_L", DERIVED[3])),
        )
    )
    assert (parotid & ptv).any()
    assert np.array_equal(spared, parotid & ~ptv)


def test_check_judges_only_the_physicians_in_a_merged_set(merged, planned, atlases, tmp_path):
    case = shutil.copytree(planned, tmp_path / "patient")
    shutil.copy(merged / "rtstruct.dcm", case)
    asked = "--organ", "SpinalCord", "--organ", "Brainstem", "--site", EXAMPLE_SITE
    run(
        "check", case, "--atlases", atlases, "--out", tmp_path / "out", "--pipeline", "fast", *asked
    )
    assert list(result_of(tmp_path / "out" / "patient")["organs"]) == ["SpinalCord"]


def test_convert_keeps_the_mark_of_all_that_was_merged_in(merged, planned, tmp_path):
    case = shutil.copytree(planned, tmp_path / "patient")
    shutil.copy(merged / "rtstruct.dcm", case)
    convert(case, tmp_path / "out", "nifti")
    found = read(tmp_path / "out").structures
    assert {each.name for each in found if each.author is Author.OTHER} == {"SpinalCord", "PTV70"}


def test_python_gives_the_same_and_their_contours_touch_no_organ(
    merged, planned, atlases, tmp_path
):
    library, case = atlasseg.Library.open(atlases, site=EXAMPLE_SITE), atlasseg.read_case(planned)
    alone = atlasseg.contour(case.ct, library, ["Parotid_L-PTV", "SpinalCord_PRV05"], "fast")
    assert alone.organs["Parotid_L-PTV"].status == "failed"
    for name in "SpinalCord", "Parotid_L", "SpinalCord_PRV05":
        assert same_region(alone.organs[name].mask, mask_of(merged, name))
    result = atlasseg.contour(case.ct, library, "Parotid_L-PTV", "fast", structures=case.structures)
    assert same_region(result.organs["Parotid_L-PTV"].mask, mask_of(merged, "Parotid_L-PTV"))
    for _ in range(2):
        atlasseg.write_rtstruct(result, case, tmp_path / "merged.dcm", merge=True)
    names = [
        roi.ROIName for roi in pydicom.dcmread(tmp_path / "merged.dcm").StructureSetROISequence
    ]
    assert names == ["SpinalCord", "PTV70", "Parotid_L", "Parotid_L-PTV"]
    with pytest.raises(atlasseg.InputError):
        atlasseg.write_rtstruct(result, case, planned / "rtstruct.dcm", merge=True)
    bare = atlasseg.read_case(planned, with_structures=False)
    with pytest.raises(atlasseg.InputError, match="none to merge"):
        atlasseg.write_rtstruct(result, bare, tmp_path / "other.dcm", merge=True)


def test_a_changed_roi_changes_what_a_stored_result_is_known_by(planned, tmp_path):
    folder = shutil.copytree(planned, tmp_path / "patient")
    digests = [JOB.digest(JOB.read(find_case(folder))) for _ in range(2)]
    write_physicians(folder, rows=3)
    assert digests[0] == digests[1] != JOB.digest(JOB.read(find_case(folder)))


def test_a_second_or_another_patients_set_is_refused(planned, tmp_path):
    folder = shutil.copytree(planned, tmp_path / "patient")
    edit(shutil.copy(folder / "rtstruct.dcm", folder / "other.dcm"), PatientID="Someone")
    with pytest.raises(atlasseg.InputError, match="Choose one with --structure-set"):
        JOB.read(find_case(folder))
    (folder / "rtstruct.dcm").unlink()
    with pytest.raises(atlasseg.InputError, match="its PatientID is 'Someone'"):
        JOB.read(find_case(folder))


def test_with_nothing_to_merge_a_notice_says_why(planned, tmp_path):
    case = read(planned)
    write_nifti_case(tmp_path / "nifti", case.ct, {"PTV70": case.structures[1].mask})
    for folder, why in (planned / "ct", "has no structure set"), (tmp_path / "nifti", "not DICOM"):
        judged = JOB.judged(found := JOB.read(find_case(folder)), None, Outcome((), {}))
        assert (why in judged.notices[0], judged.merged_with) == (True, None)
    assert same_region(found.structures[0].mask, case.structures[1].mask)
