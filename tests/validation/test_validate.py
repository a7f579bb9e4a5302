import html
import re
import shutil

import numpy as np
import pytest
from dicom_making import edit
from support import files_in, phantom, rows_of, run

from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.formats.images.files import read_mask
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.workflows.convert import convert

ORGANS = "--organ", "Parotid_L", "--organ", "SpinalCord"


def scores_in(out):
    return {(r["case"], r["organ"], r["pipeline"]): r for r in rows_of(out / "scores.csv")}


def section_of(out, heading):
    """As plain text."""
    report = (out / "report.html").read_text(encoding="utf-8")
    section = report.partition(f">{heading}</h2>")[2].partition("<h2")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", section)).split())


def curve_of(out, organ):
    """Its number of cases, and the Dice at each size."""
    text = section_of(out, "Accuracy against library size")
    [(cases, points)] = re.findall(rf"{organ} (\d+) ([\d.,() ]+)", text)
    return int(cases), {float(n): dice for dice, n in re.findall(r"(\S+) \((.*?)\)", points)}


def record_times(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("cases/*/*/scores.json")}


@pytest.fixture(scope="module")
def validated(library, tmp_path_factory):
    """Four patients, one of them twice, one with a short cord, and a scan that is no head."""
    folder = tmp_path_factory.mktemp("validation")
    atlases = shutil.copytree(library, folder / "library")
    shutil.copytree(atlases / "atlas_1", atlases / "=<script>again")
    cord = phantom(2).masks["SpinalCord"]
    short = Mask(cord.grid, cord.voxels & (np.arange(cord.grid.shape[2]) >= 25))
    write_masks(atlases / "atlas_2", cord.grid, {"SpinalCord": short})
    ct = phantom(5).ct
    marbled = np.where(
        ct.voxels > -500, np.random.default_rng(0).normal(0, 200, ct.grid.shape), -1000
    )
    write_nifti_case(atlases / "other", Image(ct.grid, marbled), phantom(5).masks)
    (folder / "lle.toml").write_text(
        'based_on = "fast"\n[selection]\nmethod = "lle"\ncount = 2\n'
        "neighbours = 2\ndimensions = 1\n"
    )
    recipes = "--pipeline", "fast", "--pipeline", folder / "lle.toml"
    call = "validate", atlases, "--out", folder / "out", *ORGANS, *recipes
    return folder / "out", call, run(*call, expect=1)


def test_a_row_for_each_case_organ_and_recipe_with_failures_counted(validated):
    out, _, done = validated
    scores = scores_in(out)
    assert len(scores) == 6 * 2 * 2
    for (case, _, _), row in scores.items():
        if case == "other":
            assert (float(row["dice"]), float(row["hd95_mm"]), row["status"]) == (
                0,
                np.inf,
                "failed",
            )
        else:
            assert float(row["trimmed_dice"] or row["dice"]) > 0.75
    mean = np.mean([float(r["dice"]) for k, r in scores.items() if k[1:] == ("Parotid_L", "fast")])
    assert f"{mean:.3f}" in done.stdout
    assert f"{mean:.3f}" in (out / "report.html").read_text(encoding="utf-8")


def test_lle_gives_no_seat_to_a_scan_that_is_no_head(validated):
    rows = [row for key, row in scores_in(validated[0]).items() if key[2] == "lle"]
    assert {row["atlas_count"] for row in rows if row["case"] != "other"} == {"2"}


def test_each_point_of_the_curve_is_over_all_its_cases_at_the_librarys_true_size(validated):
    rows = [row for key, row in scores_in(validated[0]).items() if key[1:] == ("Parotid_L", "fast")]
    cases, points = curve_of(validated[0], "Parotid_L")
    # The patient who is there twice has four atlases, so there is no point at five.
    whole = round(np.mean([4, 4, 5, 5, 5, 5]), 1)
    assert (cases, list(points)) == (6, [1, 3, whole])
    assert points[whole] == f"{np.mean([float(row['dice']) for row in rows]):.3f}"


def test_a_tube_is_scored_whole_and_down_to_the_references_end(validated):
    row = scores_in(validated[0])["atlas_2", "SpinalCord", "fast"]
    assert float(row["dice"]) + 0.15 < float(row["trimmed_dice"])


def test_a_patient_who_is_there_twice_is_left_out_twice(validated):
    out, _, done = validated
    scores = scores_in(out)
    assert "Left out together" in done.stderr
    assert scores["atlas_1", "Parotid_L", "fast"]["atlas_count"] == "3"
    assert scores["'=<script>again", "Parotid_L", "fast"]["atlas_count"] == "3"


def test_the_report_has_every_part_and_needs_no_other_file(validated):
    report = (validated[0] / "report.html").read_text(encoding="utf-8")
    for words in "signed-rank", "rank-sum", "library size", "worst", "Definitions", "other got no":
        assert words in report
    assert report.count("data:image/svg+xml") == 4
    assert "<script>" not in report
    assert "http" not in report.replace("http-equiv", "")


def test_running_again_does_only_what_is_missing(validated):
    out, call, _ = validated
    before, scores = record_times(out), scores_in(out)
    shutil.rmtree(out / "cases" / "lle" / "atlas_3")
    run(*call, "--target", "atlas_3", expect=1)
    assert [p.parts[-3:-1] for p, t in record_times(out).items() if t != before[p]] == [
        ("lle", "atlas_3")
    ]
    assert scores_in(out) == scores
    assert not (out / "earlier").exists()


@pytest.fixture(scope="module")
def revalidated(validated, tmp_path_factory):
    """One patient again, into a copy of the record, after their contours were spoilt."""
    (first, call, _), folder = validated, tmp_path_factory.mktemp("revalidation")
    atlases, out = shutil.copytree(call[1], folder / "library"), folder / "out"
    grid, masks = phantom(3).ct.grid, phantom(3).masks
    spoilt = {
        "Parotid_L": masks["Eye_L"],
        "Parotid_R": masks["Parotid_L"],
        "Spinal Cord": masks["SpinalCord"],
        "Larynx": Mask(grid, np.zeros(grid.shape, bool)),
        "Esopagus": masks["SpinalCord"],
        "Structure7": masks["Lens_L"],
    }
    write_masks(atlases / "atlas_3", grid, spoilt)
    before = {p.relative_to(out): data for p, data in files_in(shutil.copytree(first, out)).items()}
    recipes = "--pipeline", call[-1], "--pipeline", "fast"
    done = run("validate", atlases, "--out", out, *ORGANS, *recipes, "--target", "atlas_3")
    return out, before, done


def test_a_changed_library_leaves_the_earlier_record_whole(revalidated):
    out, before, done = revalidated
    record = {path: data for path, data in before.items() if not re.match(r"\.|.*log$", path.name)}
    [earlier] = [p.parent for p in out.rglob("scores.csv") if p.read_bytes() in record.values()]
    assert {path: (earlier / path).read_bytes() for path in record} == record
    assert "The library has changed" in done.stderr
    assert earlier.name in done.stderr
    assert {path.parent.name for path in record_times(out)} == {"atlas_3"}


@pytest.mark.parametrize(
    "words",
    [
        "atlas_3: 'Parotid_R' is left out: it is named right but lies on the other side",
        "atlas_3: 'SpinalCord' is left out: 'Spinal Cord' is also SpinalCord",
        "atlas_3: 'Larynx' is left out: it is empty",
        "atlas_3: 'Esopagus' is left out: not a known organ; if it is Esophagus",
        "'Structure7' is left out: not a known organ (1)",
        "Not asked for: Bone_Mandible (1)",
    ],
)
def test_the_report_lists_each_reference_that_has_no_score(revalidated, words):
    assert words in section_of(revalidated[0], "Not counted")


def test_the_curve_runs_to_the_librarys_size_though_the_recipe_selects_two(revalidated):
    assert list(curve_of(revalidated[0], "Parotid_L")[1]) == [1, 3, 5]


def test_a_cases_own_contours_do_not_touch_its_result(validated, revalidated):
    assert {key[0] for key in scores_in(revalidated[0])} == {"atlas_3"}
    for pipeline in "fast", "lle":
        first, second = (
            read_mask(folder / "cases" / pipeline / "atlas_3" / "Parotid_L.nii.gz")
            for folder in (validated[0], revalidated[0])
        )
        assert np.array_equal(first.voxels, second.voxels)


def test_a_library_anonymised_to_one_id_is_told_so(library, tmp_path):
    for name in "atlas_1", "atlas_2":
        convert(library / name, tmp_path / "library" / name, "dicom")
    for path in (tmp_path / "library").rglob("*.dcm"):
        edit(path, PatientID="ANON")
    done = run("validate", tmp_path / "library", "--out", tmp_path / "out", expect=2)
    assert "all 2 scans have the PatientID 'ANON'" in done.stderr
    assert (
        "not a case"
        in run("validate", library, "--out", tmp_path / "out", "--target", "x", expect=2).text
    )
