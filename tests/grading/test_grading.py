"""The grading study, on made-up sheets."""

import csv
import hashlib
import json
import os
import shutil
import stat
from collections import Counter
from itertools import permutations

import numpy as np
import pydicom
import pytest
from scipy import stats
from selenium.webdriver.common.by import By
from support import files_in, phantom, rows_of, run, wait_until

from atlasseg.formats.cases import write_nifti_case
from atlasseg.grading.analysis import analyse
from atlasseg.grading.sheets import read_sheets
from atlasseg.grading.study import Entry, Key, Rating, sittings
from atlasseg.runtime.errors import InputError

ORGANS = "--organ", "Brainstem", "--organ", "Parotid_L"


@pytest.fixture(scope="module")
def study(library, patient, tmp_path_factory):
    """A DICOM and a NIfTI case, each by hand and under two recipes."""
    folder = tmp_path_factory.mktemp("study")
    shutil.copytree(patient, folder / "cases" / "dicom")
    write_nifti_case(folder / "cases" / "nifti", phantom(5).ct, phantom(5).masks)
    call = ["grade", "prepare", folder / "cases", "--out", folder / "out", "--seed", 1]
    for name in "fast", "steps-2015":
        options = "--atlases", library, "--pipeline", name, *ORGANS
        run("segment", folder / "cases", "--out", folder / name, *options)
        call += "--auto", folder / name
    run(*call)
    assert "already holds a study" in run(*call, expect=2).stderr
    return folder / "out", Key.model_validate_json((folder / "out" / "key.json").read_text())


def test_nothing_that_the_graders_get_tells_the_versions_apart(study):
    out, key = study
    assert Counter((e.case, e.sitting) for e in key.entries).most_common(1)[0][1] == 1
    assert len(key.entries) == 6
    for path in (out / "graders").rglob("*.*"):
        assert not any(
            word in path.read_bytes() for word in (b"manual", b"fast", b"steps-", b"AUTOMATIC")
        )
    tags = {}
    for entry in key.entries:
        dataset = pydicom.dcmread(
            out / "graders" / f"sitting-{entry.sitting}" / f"{entry.code}.dcm"
        )
        for roi in dataset.ROIContourSequence:
            del roi.ContourSequence
        del dataset.SOPInstanceUID, dataset.SeriesInstanceUID
        tags.setdefault(entry.case, set()).add(dataset.to_json().replace(entry.code, ""))
    assert [len(kinds) for kinds in tags.values()] == [1, 1]
    assert len(list((out / "graders" / "ct").iterdir())) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_only_its_owner_can_read_the_key(study):
    assert stat.S_IMODE((study[0] / "key.json").stat().st_mode) == 0o600


def test_no_checksum_confirms_a_guess_at_the_key(study):
    checksum = hashlib.sha256((study[0] / "key.json").read_bytes()).hexdigest().encode()
    assert [path for path, content in files_in(study[0]).items() if checksum in content] == []


def test_each_sitting_has_an_even_mix_of_versions():
    orders = np.array(sittings(30, 3, np.random.default_rng(0)))
    assert (np.sort(orders, axis=1) == [0, 1, 2]).all()
    assert all(np.bincount(column).tolist() == [10] * 3 for column in orders.T)


def test_the_page_records_grades_and_keeps_a_patients_versions_a_week_apart(
    study, browser, tmp_path
):
    out, key = study
    browser.get((out / "graders" / "grading.html").as_uri())

    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    assert not find("#clock").is_enabled()
    find("#grader").send_keys("=<b>Grader")
    for letters in "AB", "CA":
        find("#clock").click()
        for n, letter in enumerate(letters, start=1):
            find(f"#organs tr:nth-child({n}) button:nth-child({'ABC'.index(letter) + 1})").click()
        find("#organs input").send_keys("45\t")
        find("#next").click()
    assert find("#wait").is_displayed()
    assert not find("#clock").is_enabled()
    browser.refresh()
    wait_until(lambda: find("#grader").get_attribute("value") == "=<b>Grader", 10)
    browser.execute_script("const now = Date.now(); Date.now = () => now + 7.01 * 864e5; show()")
    assert find("#clock").is_enabled()
    find("#save").click()
    [sheet] = wait_until(lambda: list(browser.downloads.glob("*.csv")))
    rows = rows_of(sheet)
    assert [row["grade"] for row in rows] == [*"ABCA", *[""] * 8]
    assert (rows[0]["grader"], rows[0]["editing_s"]) == ("'=<b>Grader", "45")
    assert all(
        mark.graded_at and mark.grading_s >= 0 for mark in read_sheets([sheet], key) if mark.grade
    )
    run("grade", "analyse", sheet, "--key", out / "key.json", "--out", tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    assert "=<b>Grader graded 4 of the 12" in find("body").text
    assert browser.get_log("browser") == []


def made_up_key(cases=12):
    entries = [
        Entry(
            code=f"{version[0].upper()}{n}",
            case=str(n),
            version=version,
            sitting=1,
            dice={"Brainstem": 0.9 - n / 100},
            missed=("Lens_L",) * (n == 0 and version == "auto"),
        )
        for n in range(cases)
        for version in ("manual", "auto")
    ]
    return Key(roi_names={"Brainstem": "STEM"}, entries=entries)


def test_the_analysis_matches_scipy_and_arithmetic():
    key, by_hand, automatic = made_up_key(), "AAAAAAAAAABB", "AAAABBBBCCAB"
    marks = []
    for n, grades in enumerate(zip(by_hand, automatic, strict=True)):
        editing_s = 50 if grades[1] == "B" else None
        marks += [
            Rating(
                "g",
                key.entries[2 * n],
                "Brainstem",
                grades[0],
                scratch_s=200 + n if n < 3 else None,
            ),
            Rating("g", key.entries[2 * n + 1], "Brainstem", grades[1], 10, editing_s),
        ]
    found = analyse(marks, key)
    auto, manual = found.grades
    assert (auto.counts, manual.counts, manual.p) == ((5, 5, 2), (10, 2, 0), None)
    # Five pairs differ by one grade and two by two. 1 + 5 of the signings are as one-sided.
    assert auto.p == pytest.approx(2 * 6 / 2**7)
    [share] = found.as_good_as_manual
    good = [1] * 6 + [0] * 7
    assert (share.pairs, share.missed, share.share) == (13, 1, pytest.approx(6 / 13))
    assert share.t_bound == pytest.approx(
        stats.ttest_1samp(good, 0, alternative="greater").confidence_interval().low
    )
    assert share.exact_bound == pytest.approx(
        stats.binomtest(6, 13, alternative="greater").proportion_ci().low
    )
    assert found.dice_by_grade[0].counts == (4, 4, 2)
    assert found.dice_by_grade[0].medians == pytest.approx((0.885, 0.845, 0.815))
    saved = [(each.edited, each.count, each.saved) for each in found.time_saved]
    assert saved == [
        (False, 5, pytest.approx(1 - 10 / 201)),
        (True, 5, pytest.approx(1 - 60 / 201)),
    ]


CLEAN = "grader,code,organ,grade,grading_s\nG,M1,STEM,A,12.5\nG,A1,STEM,B,90\n"


def marks_from(tmp_path, *texts):
    paths = [tmp_path / f"{n}.csv" for n in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_sheets(paths, made_up_key())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\nGrading study;;;;\n\n" + CLEAN.replace(",", ";").replace("12.5", "12,5") + ";;;;\n",
        CLEAN.replace(",", "\t").replace("90", "0:01:30"),
        "Notes, Grade ,Code,Organ,Grading (s),Grader\nx, a ,m1,Brain Stem,12.5,G\n,b,a1,stem,90,\n",
        CLEAN + CLEAN + ",Total,,,102.5\n",
    ],
)
def test_a_sheet_as_a_spreadsheet_saves_it(tmp_path, text):
    assert (
        marks_from(tmp_path, text)
        == marks_from(tmp_path, CLEAN)
        == marks_from(tmp_path, CLEAN, text)
    )
    assert [(m.grade, m.grading_s) for m in marks_from(tmp_path, text)] == [("A", 12.5), ("B", 90)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(",B,", ",D,"), "line 3.*A, B or C"),
        (CLEAN.replace("A1", "ZZ"), "line 3.*not in the key"),
        (CLEAN.replace("STEM", "Lens"), "line 2.*no organ 'Lens'"),
        (CLEAN.replace("90", "1:30"), "line 3.*plain seconds"),
        (CLEAN.replace("90", "01:30:00"), "line 3.*plain seconds"),
        (CLEAN + "G,,STEM,,300\n", "line 4.*no code"),
        (CLEAN.replace("90", "1.250"), "line 3.*plain seconds"),
        (CLEAN.replace("90", "-4"), "line 3.*plain seconds"),
        (CLEAN.replace("12.5", "12,5"), "line 2.*more cells"),
        (CLEAN + "G,A1,STEM,C,90\n", "line 4.*line 3 has another grade.*which is later"),
        (CLEAN.replace("90", "1e999"), "line 3.*too large"),
        (CLEAN.replace("grading_s", "editing_min"), "editing_min"),
        (CLEAN.replace("code", "id"), "no header"),
        (CLEAN.replace("G,", "Ü,").encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_sheet_names_the_line_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        marks_from(tmp_path, text)


def dated(grade, when, editing_s=""):
    return f"grader,code,organ,grade,editing_s,graded_at\nG,A1,STEM,{grade},{editing_s},{when}\n"


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("2024-05-01T09:00:00", "2024-05-01T09:00:01"),
        ("2024-05-01", "2024-05-02"),
        ("2024-05-01 09:00", "2024-05-01T09:01:00.000+02:00"),
        ("2024-10-27T02:50:00+02:00", "2024-10-27T02:10:00+01:00"),
    ],
)
def test_the_later_of_two_values_counts_with_a_notice(tmp_path, earlier, later):
    for texts in permutations([dated("C", earlier, 45), dated("B", later, 50), dated("", "")]):
        marks = marks_from(tmp_path, *texts)
        assert [(mark.grade, mark.editing_s) for mark in marks] == [("B", 50)]
        assert analyse(marks, made_up_key()).notices[-2:] == (
            "G's editing_s for A1 Brainstem was corrected from 45 to 50",
            "G's grade for A1 Brainstem was corrected from C to B",
        )


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("2024-05-01T09:00:00", "2024-05-01T09:00:00", "dates do not tell"),
        ("2024-05-01", "2024-05-01T09:00:00", "dates do not tell"),
        ("2024-05-01 09:00", "2024-05-01T09:00:30", "dates do not tell"),
        ("2024-05-01", "", "no ISO date"),
        ("01/05/2024", "02/05/2024", "no ISO date"),
    ],
)
def test_two_values_of_which_neither_is_known_to_be_later(tmp_path, first, second, cause):
    with pytest.raises(InputError, match=f"1.csv, line 2.* is B.*0.csv, line 2.* C.*{cause}"):
        marks_from(tmp_path, dated("C", first), dated("B", second))


def test_a_name_is_one_grader_however_its_accents_and_spaces_are_stored(tmp_path):
    texts = (CLEAN.replace("G,", f"{name},") for name in ("Zo\xeb Li", "zoe\u0308\xa0 li"))
    assert [mark.grader for mark in marks_from(tmp_path, *texts)] == ["Zo\xeb Li"] * 2


def test_a_correction_does_not_hide_that_versions_were_graded_too_close_together(tmp_path):
    first = dated("C", "2024-05-01") + "G,M1,STEM,A,,2024-05-02\n"
    marks = marks_from(tmp_path, first, dated("B", "2024-06-01"))
    assert any("under 7 days" in notice for notice in analyse(marks, made_up_key()).notices)


def test_two_unsigned_sheets_of_one_name_are_two_graders(tmp_path):
    paths = [tmp_path / name / "sheet.csv" for name in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text(CLEAN.replace("G,", ","))
    assert len({mark.grader for mark in read_sheets(paths, made_up_key())}) == 2


def test_versions_graded_too_close_together_are_pointed_out(tmp_path):
    text = (
        "code,organ,grade,graded_at\nM1,STEM,A,2024-05-01 09:00\nA1,STEM,B,2024-05-{:02d}T10:00\n"
    )
    for day, early in (7, True), (8, False):
        notices = analyse(marks_from(tmp_path, text.format(day)), made_up_key()).notices
        assert any("under 7 days" in notice for notice in notices) == early


def test_the_blank_sheet_filled_in_by_hand_is_analysed(study, tmp_path):
    out, key = study
    rows, versions = (
        rows_of(out / "graders" / "sheet.csv"),
        {e.code: e.version for e in key.entries},
    )
    with (tmp_path / "first.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(
            row | {"grade": "B" if versions[row["code"]] == "fast" else "A"} for row in rows
        )
    run(
        "grade",
        "analyse",
        tmp_path / "first.csv",
        "--key",
        out / "key.json",
        "--out",
        tmp_path / "o",
    )
    shares = json.loads((tmp_path / "o" / "analysis.json").read_text())["as_good_as_manual"]
    assert [(s["grader"], s["version"], s["share"]) for s in shares] == [
        ("first", "fast", 0),
        ("first", "steps-2015", 1),
    ]
