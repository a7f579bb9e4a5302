import csv
import json
import shutil

import numpy as np
import pydicom
import pytest
from dicom_making import contour, read, save, square, structure_set, write_series
from support import phantom, random_grid, run, same_region, smooth_noise

from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample, resample_mask
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.convert import convert
from atlasseg.workflows.score import compare


@pytest.mark.parametrize("seed", range(8))
def test_nifti_to_dicom_and_back_is_exact(tmp_path, seed):
    random = np.random.default_rng(seed)
    grid = random_grid(random, (12, 14, 9))
    ct = Image(grid, random.integers(-1024, 3000, grid.shape, np.int16))
    mask = Mask(grid, smooth_noise(random, grid.shape, 1) > 0)
    write_nifti_case(tmp_path / "a", ct, {"Tumour": mask})
    convert(tmp_path / "a", tmp_path / "b", "dicom")
    convert(tmp_path / "b", tmp_path / "c", "nifti")
    back = read(tmp_path / "c")
    assert back.ct.reoriented().grid.matches(ct.reoriented().grid)
    assert np.array_equal(back.ct.reoriented().voxels, ct.reoriented().voxels)
    assert back.structures[0].name == "Tumour"
    assert same_region(back.structures[0].mask, mask)


def test_a_converted_ct_is_plainly_artificial(library, tmp_path):
    for name in "atlas_1", "atlas_2":
        convert(library / name, tmp_path / name, "dicom")
    first, second = (pydicom.dcmread(path / "CT0001.dcm") for path in sorted(tmp_path.iterdir()))
    assert (first.ImageType[0], first.PatientName.family_name) == ("DERIVED", "ARTIFICIAL")
    assert first.PatientID != second.PatientID


def test_a_sheared_image_is_squared_and_a_normalised_one_refused(tmp_path):
    affine = np.diag([2.0, 2, 2, 1])
    affine[1, 2] = 0.7
    grid = Grid((20, 20, 20), affine)
    ramp = Image(grid, 10 * grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)).sum(axis=-1))
    write_nifti_case(tmp_path / "a", ramp, {})
    assert "sheared" in "".join(convert(tmp_path / "a", tmp_path / "b", "dicom").notices)
    inner = grid.padded(-3)
    assert resample(read(tmp_path / "b").ct, inner).voxels == pytest.approx(
        resample(ramp, inner).voxels, abs=1
    )
    write_nifti_case(tmp_path / "a", Image(grid, ramp.voxels / 1000), {})
    with pytest.raises(InputError, match="Rescale"):
        convert(tmp_path / "a", tmp_path / "c", "dicom")
    assert not (tmp_path / "c").exists()


def test_every_closed_roi_is_kept_under_a_safe_name(tmp_path):
    write_series(tmp_path / "case")
    names = ["Brain Stem", "../../escape", "PTV 1/2", "PTV 1|2", "=cmd()", "Cord", "Spinal Cord"]
    rois = [(name, [square(0.5, 0.5, side, 2)]) for side, name in enumerate(names, 1)]
    rois.append(("iso", [contour([[1, 1, 2]], "POINT")]))
    save(structure_set(rois), tmp_path / "case" / "rs.dcm")
    done = run("convert", tmp_path / "case", "--to", "nifti", "--out", tmp_path / "out")
    with (tmp_path / "out" / "structures.csv").open(encoding="utf-8-sig") as file:
        *rows, point = csv.DictReader(file)
    assert [row["original"].lstrip("'") for row in rows] == names
    assert [row["organ"] for row in rows] == ["Brainstem"] + [""] * 6
    sizes = {s.name: s.mask.voxels.sum() for s in read(tmp_path / "out").structures}
    assert [sizes[row["written_as"]] for row in rows] == [1, 4, 9, 16, 25, 36, 49]
    assert (point["written_as"], rows[4]["original"]) == ("", "'=cmd()")
    assert "points or lines" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["case", "out"]


def test_converting_again_replaces_ours_but_never_mixes_with_other_files(
    library, patient, tmp_path
):
    convert(patient, tmp_path, "nifti")
    convert(library / "atlas_1" / "ct.nii.gz", tmp_path, "nifti")
    assert read(tmp_path).structures == ()
    (tmp_path / "theirs.dcm").touch()
    with pytest.raises(InputError, match="already holds"):
        convert(patient, tmp_path, "dicom")


def test_any_mix_of_formats_scores_alike(patient, tmp_path):
    convert(patient, tmp_path / "nifti", "nifti")
    (tmp_path / "apart").mkdir()
    alone = shutil.copy(patient / "rtstruct.dcm", tmp_path / "apart" / "rs.dcm")
    forms = patient, patient / "rtstruct.dcm", tmp_path / "nifti", tmp_path / "nifti" / "structures"
    shutil.copytree(patient / "ct", tmp_path / "sorted" / "CT")
    (tmp_path / "sorted" / "Structures").mkdir()
    shutil.copy(patient / "rtstruct.dcm", tmp_path / "sorted" / "Structures")
    forms += (tmp_path / "sorted",)
    pairs = [(a, b) for a in forms for b in forms[::2]] + [(alone, patient)]
    for auto, reference in pairs:
        scores = compare(auto, reference, ["Parotid_L"]).organs["Parotid_L"]
        assert (scores.dice, scores.hausdorff_mm) == (1, pytest.approx(0, abs=1e-3))
    with pytest.raises(InputError, match="needs its CT"):
        compare(alone, tmp_path / "nifti")


def test_another_grid_a_miss_and_a_surplus_organ(patient, tmp_path):
    truth = phantom(100)
    grid = Grid.from_spacing((150, 150, 150), 1.9, truth.ct.grid.affine[:3, 3])
    masks = {"Lt Parotid": truth.masks["Parotid_L"], "Larynx": truth.masks["Eye_L"]}
    write_masks(tmp_path, grid, {name: resample_mask(mask, grid) for name, mask in masks.items()})
    done = run("score", tmp_path, patient, "--json")
    scores = json.loads(done.stdout, parse_constant=pytest.fail)
    assert scores["organs"]["Parotid_L"]["dice"] > 0.97
    assert (scores["organs"]["Eye_L"]["dice"], scores["organs"]["Eye_L"]["hd95_mm"]) == (0, np.inf)
    assert scores["unscored"] == ["Larynx"]
    assert "'Lt Parotid' is Parotid_L" in done.stderr
    assert "HD95" in run("score", tmp_path, patient).stdout


def test_swapped_sides_score_zero_and_are_pointed_out(patient, tmp_path):
    truth = phantom(100)
    swapped = {"Parotid_L": truth.masks["Parotid_R"], "Parotid_R": truth.masks["Parotid_L"]}
    write_masks(tmp_path, truth.ct.grid, swapped)
    comparison = compare(tmp_path, patient)
    assert comparison.organs["Parotid_L"].dice == 0
    assert "may be swapped" in comparison.notices[-1]
