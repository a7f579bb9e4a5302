"""Tolerances, baselines and the printed page, on scores that are made by hand."""

import base64
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver.common.print_page_options import PrintOptions

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.contouring.results import OrganResult
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.version import software
from atlasseg.validation import report
from atlasseg.validation.acceptance.baseline import read_baseline
from atlasseg.validation.acceptance.judging import Criteria, judge, judge_organ
from atlasseg.validation.acceptance.tolerances import Tolerances, read_tolerances
from atlasseg.validation.records import CaseDigests, Record, mask_path
from atlasseg.validation.references import uncounted
from atlasseg.validation.scores import CaseScores, scored
from atlasseg.validation.summaries import biases
from atlasseg.workflows.demo import EXAMPLE_TOLERANCES

DICTIONARY = standard_dictionary()
STORED = Path(__file__).parents[1] / "stored" / "version_1" / "validation"
RESULT = OrganResult(status="ok", roi_name="organ")


def cube(at_mm=(0, 0, 0), side_mm=10):
    affine = np.eye(4)
    affine[:3, 3] = at_mm
    return Mask(Grid((side_mm,) * 3, affine), np.ones((side_mm,) * 3, bool))


def scores_of(auto, reference, case="a", organ="Parotid_L"):
    contoured = Contoured(DICTIONARY[organ], RESULT, auto)
    return scored(contoured, reference, case, "default", "")


@pytest.fixture
def read(tmp_path):
    def tolerances(text):
        (tmp_path / "limits.toml").write_text(text, encoding="utf-8")
        return read_tolerances(tmp_path / "limits.toml", DICTIONARY)

    return tolerances


@pytest.mark.parametrize(
    "text",
    [
        "[Parotid_L]\ndice = 0.8",
        "[organs.Parotid_L]\nmin_dice = 0.8",
        '["Lt Parotid"]\ndice = { mean = 0.8 }',
        "[Parotid]\nDice = 0.8",
        "[parotids]\ndice.min = 0.8",
        "dice = 0.8",
        "dice_drop = 0.1\n[default]\ndice = 0.8",
        "[Parotid_L]\ndice = 0.8\n[Parotid]\ndice = 0.7\n[default]\ndice = 0.6",
    ],
)
def test_each_form_gives_the_same_limit(read, text):
    [limit] = read(text).of("Parotid_L").limits
    assert (limit.metric, limit.statistic, limit.low, limit.high) == ("dice", "mean", 0.8, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[Parotd_L]\ndice = 0.8", "did you mean Parotid_L"),
        ("[Parotd]\ndice = 0.8", "did you mean Parotid"),
        ("[Brainstem]\nhd95 = 6", "did you mean hd95_mm"),
        ("[Brainstem]\nmax_dice = 0.8", "not a known metric"),
        ("[Brainstem]\ndice = { max = 0.8 }", "has 'max'"),
        ("[Brainstem]\nhd95_mm = { mean = 4, max = 9 }", "has 'max'. It takes mean, median, worst"),
        ("[Brainstem]\ndice = { share = 0.8 }", "both limit and share"),
        ("[Brainstem]\ndice = 80", "from 0 to 1, got 80"),
        ("[Brainstem]\ndice = true", "got True"),
        ("[Brainstem]\nhd95_mm = -1", "0 or more"),
        ("[Brainstem]\nhd95_mm = nan", "got nan"),
        ("[Brainstem]\nhd95_mm = inf", "got inf"),
        ("[Brainstem]\nvolume_ratio = [1.2, 0.8]", "a range"),
        ('[Brainstem]\ndice = 0.8\n["Brain Stem"]\ndice = 0.7', "two tables"),
        ("[Brainstem]", "has no limit"),
    ],
)
def test_what_cannot_be_meant_is_refused(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)


def test_the_example_is_read():
    assert read_tolerances(EXAMPLE_TOLERANCES, DICTIONARY).of("Parotid_R").limits[0].low == 0.79


@pytest.mark.parametrize(
    ("line", "value", "status"),
    [
        ("dice = 0.6", 0.6, "pass"),
        ("dice = 0.61", 0.6, "fail"),
        ("dice.median = 0.8", 0.8, "pass"),
        ("dice.worst = 0.1", 0, "fail"),
        ("dice = { limit = 0.8, share = 0.7 }", 2 / 3, "fail"),
        ("centroid_shift_mm = 2", 2, "pass"),
        ("surplus_slices.worst = 5", np.inf, "fail"),
        ("volume_ratio.worst = [0.5, 2]", 0, "fail"),
    ],
)
def test_a_miss_counts_in_each_statistic(read, line, value, status):
    scores = [scores_of(auto, cube()) for auto in (cube(), cube((2, 0, 0)), None)]
    verdict = judge_organ(scores, read(line).default.limits)
    assert (verdict.checks[0].value, verdict.status) == (pytest.approx(value), status)


def record_in(folder, **more):
    return Record(OutputFolder(folder), software(), "0" * 64, "", [read_recipe()], **more)


def test_a_limit_on_an_organ_that_was_not_measured_fails(read, tmp_path):
    verdict = judge(record_in(tmp_path), [], Criteria(read("[Larynx]\ndice = 0")), ())
    assert (verdict.status, verdict.failed_organs) == ("fail", ["Larynx"])


def test_an_organ_that_was_not_asked_for_is_not_judged(read, tmp_path):
    baseline = read_baseline(STORED, "default")
    auto = baseline.mask("a01", "Parotid_L")
    results, limits = stored_run(tmp_path, auto, auto, "a01"), read("[Larynx]\ndice = 0.5")
    for asked, status in (["Parotid_L"], "not judged"), (["Larynx", "SpinalCord"], "fail"):
        organs = judge(record_in(tmp_path), results, Criteria(limits, baseline, asked), ()).organs
        assert (organs["Larynx"].status, organs["SpinalCord"].status) == (status, status)


def test_the_bias_is_to_the_left_posterior_and_superior():
    autos = cube((1, -2, 3)), cube((3, -2, 3)), None
    [bias] = biases([scores_of(auto, cube()) for auto in autos])
    assert [each.value for each in bias.shift_mm] == pytest.approx([2, -2, 3])
    # The standard error is 1, and the tables give t = 12.706 for one degree of freedom.
    assert bias.shift_mm[0].high == pytest.approx(2 + 12.706, abs=1e-3)
    assert (bias.drawn, bias.volume_percent.value) == (2, pytest.approx(-100 / 3))


def stored_run(folder, auto, reference, case="a", *, keeps_reference=True):
    """A record of one contour, and its results."""
    each = scores_of(auto, reference, case)
    for mask, which in [(auto, False), (reference, True)][: 1 + keeps_reference]:
        path = mask_path(folder, "default", case, each.organ, reference=which)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_nifti(mask, path)
    table = f"case,organ,pipeline,dice\n{case},{each.organ},default,{each.main.dice}"
    (folder / "scores.csv").write_text(table)
    return [CaseScores(case=case, pipeline="default", inputs_digest="", organs=(each,))]


@pytest.mark.parametrize("keeps_reference", [True, False])
@pytest.mark.parametrize(
    ("auto_mm", "reference_mm", "drop", "words"),
    [
        (1, 0, None, ""),
        (0, 0, None, ""),
        (2, 0, None, "fell from 0.900 to 0.800"),
        (2, 0, 0.1, ""),
        (6, 5, None, "its references have changed"),
    ],
)
def test_a_retest(tmp_path, keeps_reference, auto_mm, reference_mm, drop, words):
    stored_run(tmp_path / "then", cube((1, 0, 0)), cube(), keeps_reference=keeps_reference)
    results = stored_run(tmp_path / "now", cube((auto_mm, 0, 0)), cube((reference_mm, 0, 0)))
    baseline = read_baseline(tmp_path / "then", "default")
    criteria = Criteria(Tolerances().with_dice_drop(drop), baseline)
    organ = judge(record_in(tmp_path / "now"), results, criteria, ()).organs["Parotid_L"]
    assert organ.status == ("fail" if words else "pass")
    assert words in " ".join(organ.reasons)
    moved_mm = [abs(auto_mm - 1)] * (auto_mm != 1)
    assert [each.shift_mm for each in organ.retest.moved] == pytest.approx(moved_mm)


def test_the_first_versions_record_is_a_baseline(tmp_path):
    baseline = read_baseline(STORED, "default")
    results = stored_run(tmp_path, baseline.mask("a01", "Parotid_L"), cube(), "a01")
    verdict = judge(record_in(tmp_path), results, Criteria(Tolerances(), baseline), ())
    changes = verdict.retest.changes
    assert (len(baseline.dice), verdict.retest.cases) == (20, ("a01",))
    assert [subject for subject in changes if changes[subject].state != "changed"] == ["site"]
    assert changes["library"].details == ("its contours differ in at least: Parotid_L",)
    assert "selection.method: likeness is now template" in changes["recipe"].details
    assert verdict.organs["SpinalCord"].reasons == ("the baseline has it, and this run does not",)


def test_a_case_is_known_by_its_scan(tmp_path):
    scans = {case: CaseDigests(scan=f"scan of {case}") for case in ("a01", "a02", "a03")}
    contents = record_in(tmp_path, atlases=scans).contents(scans)
    baseline = replace(read_baseline(STORED, "default"), contents=contents)
    now = {"a01": "scan of a01", "a02": "another patient's", "renamed": "scan of a03"}
    assert baseline.names_for(now) == {"a01": "a01", "renamed": "a03"}


@pytest.mark.parametrize(("organ_count", "case_name"), [(26, "pt_{:03}"), (50, "W" * 30 + "{}")])
def test_the_record_fills_one_printed_page(browser, tmp_path, monkeypatch, organ_count, case_name):
    one, organs = scores_of(cube(), cube()), [organ.name for organ in DICTIONARY][:organ_count]
    results = [
        CaseScores(
            case=case,
            pipeline="default",
            inputs_digest="",
            error="it is no head",
            organs=tuple(one.model_copy(update={"case": case, "organ": o}) for o in organs[::-1])
            if n == 0
            else (),
        )
        for n, case in enumerate(map(case_name.format, range(91)))
    ]
    record = record_in(tmp_path)
    verdict = judge(record, results, Criteria(Tolerances(), read_baseline(STORED, "default")), ())
    material = report.Material(91, organs, {}, uncounted({}, []), [])
    pictures = {(results[0].case, organ): [] for organ in organs}
    contents = record.contents([result.case for result in results])
    monkeypatch.setattr(report, "box_plots", lambda *_: "")
    page = report.validation_report(
        results, record.recipes, pictures, material, contents, verdict, {}
    )
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    browser.get((tmp_path / "report.html").as_uri())
    browser.execute_script("document.querySelectorAll('#record ~ *').forEach(e => e.remove())")
    for paper_cm in (21.0, 29.7), (21.59, 27.94):
        paper = PrintOptions()
        paper.page_width, paper.page_height = paper_cm
        pdf = base64.b64decode(browser.print_page(paper))
        assert len(re.findall(rb"/Type /Page\b", pdf)) == 1
