"""Scans on which a contour would be wrong without a word, in one batch through the real command."""

import shutil

import numpy as np
import pydicom
import pytest
from dicom_making import ct_slice, read, save, write_image
from scipy import ndimage
from support import BENCHMARK_ATLASES, linked, mask_of, phantom, result_of, run, summary_of

from atlasseg.anatomy.skin import skin_outline
from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample, resample_mask
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.metrics.scores import dice
from atlasseg.workflows.score import compare

CT, MASKS = phantom(100).ct, phantom(100).masks
ORGANS = "Parotid_L", "Parotid_R", "Lens_L", "Brainstem", "Body"


def with_round_field(ct, edge_mm, radius_mm=125):
    """The field's edge passes through this point, and its centre is to the patient's right."""
    i, j = np.indices(ct.grid.shape[:2])
    x_mm, y_mm, _ = (ct.grid.to_world(np.stack([i, j, 0 * i], -1)) - edge_mm).transpose(2, 0, 1)
    beyond = np.hypot(x_mm + radius_mm, y_mm) > radius_mm
    return Image(ct.grid, np.where(beyond[..., None], np.int16(-1000), ct.voxels))


def filled(ct, mask, hu):
    return Image(ct.grid, np.where(resample_mask(mask, ct.grid).voxels, np.int16(hu), ct.voxels))


def write_tilted(folder, ct, degrees):
    """As a gantry that is tilted scans it, at two pitches."""
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    x_mm, y_mm, z_mm = ct.grid.corners_mm.min(axis=0)
    for n, height_mm in enumerate(np.cumsum([3.0] * 40 + [5.0] * 30)):
        origin = np.array([x_mm, y_mm, z_mm + height_mm - 100 * sine])
        axes = np.diag([2.5, 2.5, 1, 1])
        axes[1:3, 1], axes[:3, 3] = (2.5 * cosine, 2.5 * sine), origin
        pixels = resample(ct, Grid((*ct.grid.shape[:2], 1), axes)).voxels[..., 0].T
        plane = ct_slice(pixels, origin, (1, 0, 0, 0, cosine, sine), (2.5, 2.5), PatientID="T")
        plane.SliceThickness = 3 if n < 40 else 5
        save(plane, folder / f"ct{n}.dcm")


@pytest.fixture(scope="module")
def out(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    cases, parotid = folder / "cases", MASKS["Parotid_L"]
    scans = {
        "whole": CT,
        "round": with_round_field(CT, parotid.centre_mm()),
        "tumour": filled(CT, parotid, 110),
        "flap": filled(CT, parotid, 30),
        "upside_down": Image(CT.grid, CT.voxels[..., ::-1]),
        "prone": Image(CT.grid, CT.voxels[::-1, ::-1]),
    }
    for name, ct in scans.items():
        write_nifti_case(cases / name, ct, {})
    middle = round(CT.grid.to_index(parotid.centre_mm())[2])
    for path in write_image(cases / "gap", CT)[middle - 2 : middle + 2]:
        path.unlink()
    write_tilted(cases / "tilted", CT, 15)
    # The atlases' own bodies must not be used, so they are plainly wrong.
    atlases = shutil.copytree(library, folder / "library")
    for seed in range(1, 5):
        masks = {"Body": phantom(seed).masks["Brainstem"]}
        write_masks(atlases / f"atlas_{seed}", phantom(seed).ct.grid, masks)
    (folder / "site.toml").write_text('[organs.Body]\ntype = "EXTERNAL"\n')
    options = "--atlases", atlases, "--site", folder / "site.toml", "--pipeline", "fast"
    asked = [word for organ in ORGANS for word in ("--organ", organ)]
    run("segment", cases, "--out", folder / "out", *options, *asked, expect=1)
    return folder / "out"


def doubts(folder):
    organs = result_of(folder)["organs"]
    return {name: " ".join(o["reasons"]) for name, o in organs.items() if o["status"] != "ok"}


def test_the_whole_scan_raises_no_doubt(out):
    assert doubts(out / "whole") == {}


def test_a_round_field_of_view_is_an_edge(out):
    found = doubts(out / "round")
    assert "field of view" in found["Parotid_L"]
    assert "field of view" in found["Body"]
    assert not {"Parotid_R", "Brainstem"} & found.keys()


@pytest.mark.parametrize(("case", "words"), [("tumour", "in the atlases"), ("flap", "other side")])
def test_a_gland_that_something_else_has_replaced(out, case, words):
    found = doubts(out / case)
    assert found.keys() == {"Parotid_L"}
    assert words in found["Parotid_L"]


def test_missing_slices_put_each_organ_that_they_cross_in_doubt(out):
    found = doubts(out / "gap")
    assert found.keys() == {"Parotid_L", "Parotid_R", "Body"}
    assert all("missing from the CT: it crosses a gap of 15 mm" in each for each in found.values())


@pytest.mark.parametrize(
    ("case", "words"), [("upside_down", "upside down"), ("prone", "back to front")]
)
def test_a_wrong_orientation_is_named_and_gets_no_contours(out, case, words):
    [row] = (row for row in summary_of(out) if row["case"] == case)
    assert (row["status"], "orientation is wrong" in row["reasons"]) == ("failed", True)
    assert words in row["reasons"]
    assert not (out / case / "structures").exists()


def test_the_body_is_this_scans_skin_without_the_couch(out):
    pieces, _ = ndimage.label(CT.voxels > -400)
    patient = pieces == pieces[tuple(np.argwhere(MASKS["Brainstem"].voxels)[0])]
    body = resample_mask(mask_of(out / "whole", "Body"), CT.grid)
    assert dice(body, Mask(CT.grid, patient)) > 0.98
    assert not (body.voxels & (pieces > 0) & ~patient).any()
    observations = pydicom.dcmread(out / "gap" / "rtstruct.dcm").RTROIObservationsSequence
    assert observations[-1].RTROIInterpretedType == "EXTERNAL"


@pytest.mark.parametrize("case", ["tilted", "gap"])
def test_the_masks_are_what_the_rtstruct_holds(out, case, tmp_path):
    with_ct = shutil.copytree(out.parent / "cases" / case, tmp_path / case)
    shutil.copy(out / case / "rtstruct.dcm", with_ct)
    scores = compare(out / case, with_ct).organs
    assert {organ: each.dice for organ, each in scores.items()} == dict.fromkeys(ORGANS[:-1], 1)


def test_a_change_of_pitch_is_no_gap(out):
    assert "missing" not in " ".join(doubts(out / "tilted").values())


def test_the_body_of_a_real_patient_is_the_clinics(archive):
    case = read(archive("head-neck"))
    [theirs] = (each.mask for each in case.structures if each.name == "Body")
    assert dice(skin_outline(case.ct), theirs) > 0.995


def test_the_body_has_the_tip_of_a_nose_before_large_sinuses(data):
    ct = read(data / "pddca" / "0522c0002", contours=False).ct.reoriented()
    front = ct.grid.to_world(np.argwhere(ct.voxels > 0))
    tip_mm = front[front[:, 1] < front[:, 1].min() + 5]
    body = resample_mask(skin_outline(ct), ct.grid).voxels
    assert body[tuple(np.round(ct.grid.to_index(tip_mm)).astype(int).T)].all()


def test_real_patients_that_are_damaged_in_the_same_ways(openkbp, tmp_path):
    case = read(openkbp / "pt_059")
    [parotid] = (each.mask for each in case.structures if each.name == "Parotid_L")
    scans = {
        "round": with_round_field(case.ct, parotid.centre_mm()),
        "tumour": filled(case.ct, parotid, 110),
        "upside_down": Image(case.ct.grid, case.ct.voxels[..., ::-1]),
    }
    for name, ct in scans.items():
        write_nifti_case(tmp_path / "cases" / name, ct, {})
    atlases, out = linked(tmp_path / "atlases", openkbp, BENCHMARK_ATLASES[:5]), tmp_path / "out"
    asked = "--organ", "Parotid_L", "--organ", "Parotid_R"
    run("segment", tmp_path / "cases", "--atlases", atlases, "--out", out, *asked, expect=1)
    assert doubts(out / "round").keys() == doubts(out / "tumour").keys() == {"Parotid_L"}
    assert "upside down" in result_of(out / "upside_down")["error"]
