"""`score --dose`, from contours and a dose on disk."""

import json

import numpy as np
import pytest
from commands import run
from dose_making import linear, write_dose
from dose_shapes import Cone, Sphere, write_case
from support import rows_of

import atlasseg
from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.formats.cases import write_masks
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, Provenance, write_rtstruct

BOX_MM = [[-20.3] * 3, [20] * 3]
CENTRE = np.array([0.4, -0.7, 0.9])
SHAPES = {
    "Parotid_L": Sphere(CENTRE, 12),
    "Brainstem": Cone(CENTRE, 12, np.array([0.5, 0.5, np.sqrt(0.5)])),
    "Larynx": Cone(CENTRE, 12, np.array([0, 1, 0])),
}


def organs_of(*arguments):
    def refuse(word):
        raise ValueError(word)

    return json.loads(run("score", *arguments, "--json").stdout, parse_constant=refuse)["organs"]


@pytest.mark.parametrize(
    ("heights", "step_mm", "axis"),
    [
        (np.arange(-18, 19, 3), 3, 2),
        (np.arange(-18, 19, 1), 1, 1),
        (np.cumsum([-20, *[1.5, 2.2, 1.8] * 7]), 2, 2),
    ],
)
def test_spheres_and_cones_have_their_closed_forms(tmp_path, heights, step_mm, axis):
    case, way = write_case(tmp_path / "case", SHAPES, heights, half_mm=20), np.eye(3)[axis]
    dose = write_dose(tmp_path / "dose.dcm", linear(20, way), BOX_MM, step_mm)
    organs = organs_of(case, case, "--dose", dose)
    for name, shape in SHAPES.items():
        mean_gy, d2_gy = 20 + np.array(shape.mean_and_d2(way))
        assert organs[name]["dose"]["auto"]["mean_gy"] == pytest.approx(mean_gy, rel=0.005)
        assert organs[name]["dose"]["reference"]["d2_gy"] == pytest.approx(d2_gy, rel=0.01)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The automatic parotid lies 2 mm further into the dose, and the brainstem is missed."""
    folder, heights = tmp_path_factory.mktemp("dose"), np.arange(-18, 19, 2)
    true = {"Parotid_L": Sphere(np.zeros(3), 8), "Brainstem": Sphere(np.zeros(3), 5)}
    drawn = {"Parotid_L": Sphere(np.array([2, 0, 0]), 8)}
    return (
        write_case(folder / "auto", drawn, heights, half_mm=20) / "rs.dcm",
        write_case(folder / "reference", true, heights, half_mm=20),
        "--dose",
        write_dose(folder / "a&b dose.dcm", linear(25, (1, 0, 0)), BOX_MM),
    )


def test_a_changed_verdict_and_a_missed_organ_are_shown_everywhere(pair, tmp_path):
    (site := tmp_path / "site.toml").write_text('[constraints]\nParotid = "mean <= 26 Gy"')
    organs = organs_of(*pair, "--site", site)
    parotid, brainstem = (organs[name].pop("dose") for name in ("Parotid_L", "Brainstem"))
    assert organs == organs_of(*pair[:2])
    assert parotid["difference"]["mean_gy"] == pytest.approx(2, abs=0.01)
    assert [each["differs"] for each in parotid["constraints"]] == [True]
    assert (brainstem["auto"]["mean_gy"], brainstem["difference"]["max_gy"]) == (None, None)

    done = run("score", *pair, "--site", site, "--out", tmp_path / "out")
    assert "27.00 exceeded 25.00 met DIFFER" in " ".join(done.stdout.split())
    assert "not judged: Parotid_R" in done.text
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    for part in "The verdicts differ", "a&amp;b dose.dcm", "data:image/svg", "there is no contour":
        assert part in page
    rows = {row["organ"]: row for row in rows_of(tmp_path / "out" / "scores.csv")}
    assert rows["Parotid_L"]["changed_verdicts"] == "mean <= 26 Gy: auto exceeded, reference met"
    assert rows["Brainstem"]["auto_mean_gy"] == ""


def test_another_frame_is_refused(pair, tmp_path):
    other = write_dose(tmp_path / "d", linear(2, (0, 0, 0)), BOX_MM, FrameOfReferenceUID="2.25.9")
    assert "frame of reference" in run("score", *pair[:3], other, expect=2).text
    with pytest.raises(atlasseg.InputError, match="frame of reference"):
        atlasseg.read_dose(other, atlasseg.read_case(pair[1]))


def test_one_contour_in_two_formats_gets_one_dose(pair, tmp_path):
    run("convert", pair[1], "--out", tmp_path / "nifti", "--to", "nifti")
    for organ in organs_of(tmp_path / "nifti", *pair[1:]).values():
        assert set(organ["dose"]["difference"].values()) == {0}
    done = run("score", tmp_path / "nifti", tmp_path / "nifti", *pair[2:])
    assert "could not be checked" in done.text


def test_a_mask_beside_an_roi_gets_the_dose_of_the_rtstruct_that_we_write(pair, tmp_path):
    """In this gradient, the corners of its voxels reach further than its outlines."""
    case = atlasseg.read_case(pair[0].parent)
    mask, series = case.structures["Parotid_L"], case.read_from.series
    write_masks(tmp_path, case.ct.grid, {"Parotid_L": mask})
    drawn = [Drawn(standard_dictionary()["Parotid_L"], mask)]
    write_rtstruct(tmp_path / "rs.dcm", series, drawn, Provenance("TEST", "A test"), "keyhole")
    dose = write_dose(tmp_path / "dose.dcm", linear(40, (1, 1, 0)), BOX_MM)
    as_mask, as_roi = (
        organs_of(tmp_path / name, pair[1], "--dose", dose, "--organ", "Parotid_L")["Parotid_L"]
        for name in ("structures", "rs.dcm")
    )
    assert as_mask["dose"]["difference"] == pytest.approx(as_roi["dose"]["difference"], abs=0.01)


def test_from_python(pair):
    case = atlasseg.read_case(pair[1])
    mask, dose = case.structures["Parotid_L"], atlasseg.read_dose(pair[3], case)
    record = atlasseg.score_dose(None, mask, dose, ["mean <= 26 Gy"])
    assert record.reference.mean_gy == pytest.approx(25, rel=0.005)
    assert record.constraints[0].reference == "met"
