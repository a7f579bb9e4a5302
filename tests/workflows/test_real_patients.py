"""Accuracy on clinicians' contours."""

import json

import numpy as np
import pytest
from dicom_making import compress, read, write_image
from other_programs import plastimatch_masks, validator_errors
from pydicom import uid
from support import (
    BENCHMARK_ATLASES,
    BENCHMARK_TARGETS,
    FIVE_ORGANS,
    linked,
    mask_of,
    reordered,
    result_of,
    run,
    same_region,
    turned,
)

import atlasseg
from atlasseg.anatomy.naming import organ_named
from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.formats.cases import write_nifti_case
from atlasseg.fusion.fitting import gap_mm
from atlasseg.imaging.resample import rescale
from atlasseg.metrics.scores import dice, down_to_reference


def true_masks(case):
    return {each.name: each.mask for each in read(case).structures if each.name in FIVE_ORGANS}


def mean_dice(pairs):
    """The mean of the organs' means, over pairs of an output folder and its true masks."""
    scores = {organ: [] for organ in FIVE_ORGANS}
    for folder, masks in pairs:
        for organ, truth in masks.items():
            auto = mask_of(folder, organ)
            scores[organ].append(
                dice(down_to_reference(auto, truth) if "Cord" in organ else auto, truth)
            )
    return np.mean([np.mean(values) for values in scores.values() if values])


@pytest.fixture(scope="module")
def atlases(openkbp, tmp_path_factory):
    return linked(tmp_path_factory.mktemp("atlases"), openkbp, BENCHMARK_ATLASES)


@pytest.fixture(scope="module")
def benchmark(openkbp, atlases, tmp_path_factory):
    out = tmp_path_factory.mktemp("benchmark")
    run(
        "segment",
        *(openkbp / name for name in BENCHMARK_TARGETS),
        "--atlases",
        atlases,
        "--out",
        out,
    )
    return out


@pytest.fixture(scope="module")
def head_neck(archive, atlases, tmp_path_factory):
    out = tmp_path_factory.mktemp("head-neck")
    run("segment", archive("head-neck"), "--atlases", atlases, "--out", out)
    return out / "head-neck"


def test_the_benchmark(benchmark, openkbp):
    assert mean_dice((benchmark / n, true_masks(openkbp / n)) for n in BENCHMARK_TARGETS) >= 0.84
    for name in BENCHMARK_TARGETS:
        result = result_of(benchmark / name)
        assert all(organ["folded_share"] == 0 for organ in result["organs"].values())
        assert all(atlas["used"] for atlas in result["atlases"].values())


def test_turning_the_patient_by_15_degrees_costs_little(head_neck, archive, atlases, tmp_path):
    """On the sharp scan, since turning coarse voxels would blur the truth itself."""
    case = read(archive("head-neck"))
    ct = rescale(case.ct, case.ct.grid.cropped((slice(140, 372), slice(90, 370), slice(20, 142))))
    named = ((organ_named(s.name, standard_dictionary()), s.mask) for s in case.structures)
    masks = {organ.name: mask for organ, mask in named if organ and organ.name in FIVE_ORGANS}
    cases = {axis: turned(ct, masks, axis, 15) for axis in "xyz"}
    for axis, (scan, _) in cases.items():
        write_nifti_case(tmp_path / "cases" / axis, scan, {})
    run("segment", tmp_path / "cases", "--atlases", atlases, "--out", tmp_path / "out")
    straight = mean_dice([(head_neck, masks)])
    for axis, (_, truth) in cases.items():
        assert mean_dice([(tmp_path / "out" / axis, truth)]) > straight - 0.03


def test_a_clinical_scan_from_dicom_to_rtstruct(openkbp, archive, tmp_path, program):
    run("segment", archive("head-neck"), "--atlases", openkbp, "--out", tmp_path / "out")
    head_neck = tmp_path / "out" / "head-neck"
    scores = json.loads(run("score", head_neck, archive("head-neck"), "--json").stdout)["organs"]
    assert np.mean([scores[organ]["dice"] for organ in FIVE_ORGANS]) >= 0.82
    assert validator_errors(program, head_neck / "rtstruct.dcm") == []
    theirs = plastimatch_masks(
        program, head_neck / "rtstruct.dcm", archive("head-neck") / "ct", tmp_path
    )
    assert all(same_region(theirs[organ], mask_of(head_neck, organ)) for organ in FIVE_ORGANS)


@pytest.mark.parametrize(("name", "axis", "lowest"), [("pt_029", "y", 0), ("pt_109", "z", 70)])
def test_a_turned_copy_of_an_atlas_is_known_by_way_of_the_template(openkbp, name, axis, lowest):
    library = atlasseg.Library.open(openkbp)
    ct = turned(library[name].ct, {}, axis, 7)[0].reoriented()
    ct = ct.cropped((slice(None), slice(None), slice(lowest, None)))
    result = atlasseg.contour(rescale(ct, ct.grid.coarsened([5, 5, 3.5])), library, recipe="fast")
    assert [n for n, atlas in result.atlases.items() if atlas.code == "same_scan"] == [name]


def test_the_same_scan_feet_first_prone_shuffled_and_compressed(
    head_neck, archive, atlases, tmp_path
):
    stored = reordered(read(archive("head-neck"), contours=False).ct, (0, 1, 2), [1, 2])
    names = [f"IM{n}" for n in np.random.default_rng(0).permutation(stored.grid.shape[2])]
    original = read(archive("head-neck"), contours=False).series.file
    tags = {key: original.text(key) for key in ("PatientID", "FrameOfReferenceUID")}
    for path in write_image(tmp_path / "prone", stored, names, PatientPosition="FFP", **tags):
        compress(path, uid.JPEGLosslessSV1)
    run("segment", tmp_path / "prone", "--atlases", atlases, "--out", tmp_path / "out")
    (tmp_path / "out" / "prone" / "rtstruct.dcm").rename(tmp_path / "prone" / "rtstruct.dcm")
    scores = json.loads(run("score", tmp_path / "prone", head_neck, "--json").stdout)["organs"]
    assert len(scores) == 7
    assert all(each["dice"] >= 0.97 for each in scores.values())


def test_one_dicom_atlas_lends_its_optic_organs(archive, openkbp, tmp_path):
    library = linked(tmp_path / "library", openkbp, BENCHMARK_ATLASES[:3])
    linked(library, archive("head-neck").parent, ["head-neck"])
    run("segment", openkbp / "pt_059", "--atlases", library, "--out", tmp_path / "out")
    folder, ct = tmp_path / "out" / "pt_059", read(openkbp / "pt_059").ct
    organs = result_of(folder)["organs"]
    for organ in "OpticChiasm", *(f"{o}_{s}" for o in ("Eye", "Lens", "OpticNrv") for s in "LR"):
        assert organs[organ]["status"] == "review"
        assert "rests on only 1 atlas" in organs[organ]["reasons"]
    for side in "LR":
        eye = mask_of(folder, f"Eye_{side}")
        assert 5 < eye.volume_cc < 14
        assert (
            -30
            < np.median(ct.voxels[tuple(np.round(ct.grid.to_index(eye.points_mm())).astype(int).T)])
            < 60
        )


@pytest.mark.parametrize("name", ["pelvis-uneven-slices", "feet-first"])
def test_another_body_part_gets_no_contours(archive, atlases, tmp_path, name):
    done = run("segment", archive(name), "--atlases", atlases, "--out", tmp_path, expect=1)
    assert "not a head and neck" in done.stdout
    assert {path.name for path in (tmp_path / name).glob("[!.]*")} == {"result.json", "report.html"}


def test_the_optic_path_at_clinical_resolution(data, tmp_path):
    """Five atlases are too few to learn from, so this is the fine registration and the mending."""
    target, *others = (f"0522c{n:04d}" for n in (248, 14, 17, 57, 161, 251))
    library, truth = linked(tmp_path / "library", data / "pddca", others), data / "pddca" / target
    least = {"OpticNrv_L": 0.7, "OpticNrv_R": 0.7, "Eye_L": 0.9, "Lens_L": 0.75}
    organs = [word for organ in (*least, "OpticChiasm") for word in ("--organ", organ)]
    run("segment", truth, "--atlases", library, "--out", tmp_path / "out", *organs)
    folder = tmp_path / "out" / target
    for organ, bound in least.items():
        assert dice(mask_of(folder, organ), mask_of(truth, organ)) >= bound, organ
        assert result_of(folder)["organs"][organ]["status"] == "ok"
    for neighbour in "Eye_L", "OpticChiasm":
        assert gap_mm(mask_of(folder, "OpticNrv_L"), mask_of(folder, neighbour)) == 0
