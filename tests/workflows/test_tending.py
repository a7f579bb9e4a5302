import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from support import DICTIONARY, phantom, rows_of, run

from atlasseg.formats.cases import write_masks
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.tending.advice import tending
from atlasseg.workflows.tending.forecast import forecasts
from atlasseg.workflows.tending.ranking import ALL_ORGANS, ranking
from atlasseg.workflows.tending.shortages import shortages
from atlasseg.workflows.tending.targets import Target, read_validation

STORED = Path(__file__).parents[1] / "stored" / "version_1" / "validation"
ORGAN = "Parotid_L"


def library_of(count, patients=(), sharp=False, **rare):
    """Atlases a0, a1 and so on. All have the left parotid, and the first so many a `rare` organ."""
    fit = {f"a{n}": {ORGAN, *(o for o in rare if n < rare[o])} for n in range(count)}
    return SimpleNamespace(
        atlases=fit,
        entries={name: SimpleNamespace(digest=name, is_sharp=sharp) for name in fit},
        organs={ORGAN, *rare},
        patients=[*patients, *((name,) for name in fit if not any(name in p for p in patients))],
        fit_organs=lambda: fit,
    )


def target(case, gains, curve=(), flaw="", corrected=False, pipeline="fast", atlases=8):
    """`gains` are the left parotid's, or else whole. The last point of `curve` is the result."""
    gains = gains if ORGAN in gains else {ORGAN: {ORGAN: gains}}
    *fewer, (size, dice) = curve or [(0, 0.8)]
    scored = {"result": {"corrected": corrected}, "whole": {"dice": dice}, "reference_flaw": flaw}
    return Target(
        format_version=1,
        case=case,
        pipeline=pipeline,
        organs=[{"organ": organ, **scored} for organ in gains],
        library_sizes={ORGAN: size} if curve else {},
        by_size={n: {ORGAN: each} for n, each in fewer},
        contributions={"atlases": {f"a{n}": f"a{n}" for n in range(atlases)}, "gains": gains},
    )


def by_atlas(targets, library, organ=ORGAN):
    return {each.atlas: each for each in ranking(targets, library, ())[organ]}


def test_a_gain_is_a_mean_over_all_targets_with_students_interval():
    harm = [-0.02, -0.03, -0.025, -0.021, -0.028, -0.03]
    targets = [
        target(f"c{n}", {"a0": each, "a1": 0.01, "a2": -1e-4}) for n, each in enumerate(harm)
    ]
    targets[0] = target("c0", {"a0": harm[0], "a1": 0.01, "a2": -1e-4, "a3": 0.03})
    targets.append(target("wrong", {"a0": 0.9, "a1": -0.9}, flaw="5 times too large"))
    found = by_atlas(targets, library_of(5))
    assert [(s.rank, s.atlas, s.used, s.targets, s.verdict) for s in found.values()] == [
        (1, "a1", 6, 6, "helpful"),
        (2, "a3", 1, 6, "unclear"),
        (3, "a4", 0, 6, "never used"),
        (4, "a2", 6, 6, "unclear"),
        (5, "a0", 6, 6, "harmful"),
    ]
    assert found["a3"].gain == pytest.approx(0.005)
    interval = stats.ttest_1samp(harm, 0).confidence_interval()
    assert (found["a0"].low, found["a0"].high) == pytest.approx(interval)


def test_scans_of_one_patient_are_one_piece_of_evidence_and_none_for_their_own_atlases():
    targets = [target(f"a{n}", {"a6": -0.02 - n / 1e3, "a7": 0.02}) for n in range(6)]
    found = by_atlas(targets, library_of(8, patients=[("a0", "a1", "a2")]))
    assert (found["a6"].verdict, found["a6"].low) == ("unclear", None)
    assert found["a6"].gain == pytest.approx(-np.mean([0.021, 0.023, 0.024, 0.025]))
    assert (found["a0"].targets, found["a3"].targets) == (3, 5)


def test_chance_alone_seldom_makes_any_atlas_harmful():
    random, library = np.random.default_rng(0), library_of(12)

    def any_harmful():
        gains = (
            dict(zip(library.atlases, random.normal(0, 0.02, 12), strict=True)) for _ in "-" * 8
        )
        found = by_atlas([target(f"c{n}", each) for n, each in enumerate(gains)], library)
        return any(each.verdict == "harmful" for each in found.values())

    # A plain 95% interval would condemn some atlas in a quarter of these libraries.
    assert np.mean([any_harmful() for _ in range(100)]) <= 0.1


def test_a_mirrored_contour_is_charged_to_the_side_on_which_it_was_drawn():
    gains = {
        ORGAN: {ORGAN: {"a0": -0.02}, "Parotid_R": {"a0": 0.001}},
        "Parotid_R": {ORGAN: {"a0": -0.01}, "Parotid_R": {"a0": 0.003}},
    }
    found = ranking([target("c", gains)], library_of(1, Parotid_R=1), ())
    expected = {ALL_ORGANS: -0.013, ORGAN: -0.03, "Parotid_R": 0.004}
    assert {organ: each[0].gain for organ, each in found.items()} == pytest.approx(expected)


def advice_on(slopes, sizes=(1, 3, 5, 10, 18), bonus=0.0, voters=18, selects=40):
    targets = []
    for n, slope in enumerate(slopes):
        curve = [(size, 0.85 - slope / (size + 2) + bonus * (size == sizes[-1])) for size in sizes]
        gains = {f"a{k}": 0.0 for k in range(voters)}
        targets.append(target(f"c{n}", gains, curve, corrected=bool(bonus)))
    [found] = forecasts(targets, library_of(18), (), selects)
    return found.more_cases, found.advice


def test_the_forecast_of_a_known_curve_owes_nothing_to_the_corrector():
    # 0.52 / 20 - 0.52 / (20 + n) reaches 0.01 at n = 12.5.
    slopes = [0.5, 0.51, 0.52, 0.53, 0.54]
    assert advice_on(slopes) == (13, "About 13 more (12 to 14) would gain 0.01 of Dice.")
    assert advice_on(slopes, bonus=0.05) == advice_on(slopes)


@pytest.mark.parametrize(("limit", "seats"), [({"voters": 10}, 10), ({"selects": 25}, 25)])
def test_beyond_what_the_recipe_uses_the_forecast_is_only_a_bound(limit, seats):
    more_cases, advice = advice_on([0.52] * 5, **limit)
    assert more_cases is None
    assert advice.startswith("At least 13 more")
    assert f"only {seats} atlases" in advice


@pytest.mark.parametrize(
    ("slopes", "sizes", "words"),
    [
        ([0.1, 0.12, 0.08, 0.1, 0.1], (1, 3, 5, 10, 18), "would not help: even 36 more"),
        ([-0.1] * 5, (1, 3, 5, 10, 18), "would not help"),
        ([3, -2, 2, -1, 1], (1, 3, 5, 10, 18), "Unclear"),
        ([0.5] * 4, (1, 3, 5, 10, 18), "Too few points"),
        ([0.5] * 9, (1, 3, 5), "Too few points"),
    ],
)
def test_no_number_is_given_where_the_curve_cannot_bear_one(slopes, sizes, words):
    more_cases, advice = advice_on(slopes, sizes)
    assert more_cases is None
    assert words in advice


@pytest.mark.parametrize(
    ("library", "expected"),
    [
        (library_of(4, Brainstem=2), [("", 4, 8), ("Brainstem", 2, 1)]),
        (library_of(12, [("a0", "a1")]), [("", 11, 1)]),
        (library_of(12, Brainstem=3, Parotid_R=1), [("Brainstem", 3, 1)]),
        (library_of(30, Parotid_R=1), [("Parotid_R", 1, 2)]),
        (library_of(12, sharp=True, Brainstem=7, SpinalCord=7), [("Brainstem", 7, 3)]),
    ],
)
def test_too_few_atlases_are_told_by_the_methods_own_limits(library, expected):
    found = shortages(library, DICTIONARY, (), read_recipe())
    assert [(each.organ, each.count, each.more) for each in found] == expected


def written(folder, targets, finished=True, **more):
    for each in targets:
        (case := folder / "cases" / each.pipeline / each.case).mkdir(parents=True)
        (case / "scores.json").write_text(each.model_dump_json())
    if finished:
        contents = {
            "cases": [t.case for t in targets],
            "recipes": [read_recipe().model_dump(mode="json")],
        }
        (folder / "record.json").write_text(json.dumps(contents | more))
    return folder


def test_each_recipe_has_its_own_ranking_and_the_validations_first_comes_first(tmp_path):
    first = target("c", {"a0": 0.1, "a1": -0.1}, [(1, 0.7), (8, 0.8)], pipeline="vote")
    folder = written(tmp_path, [first, target("c", {"a0": -0.1, "a1": 0.1})])
    found = tending(read_validation(folder), library_of(8), ())
    best = [(recipe, each[ORGAN][0].atlas) for recipe, each in found.rankings.items()]
    assert read_validation(folder).selects == read_recipe().selection.count
    assert (best, found.notes) == ([("vote", "a0"), ("fast", "a1")], ())


def test_an_interrupted_validation_is_used_and_said_to_be_so(tmp_path):
    targets = [target(case, {"a0": 0.1, "a1": 0.0}) for case in ("c", "d", ".atlasseg-staging-1")]
    found = tending(
        read_validation(written(tmp_path, targets, False)), library_of(8), ["Lens_L", ORGAN]
    )
    assert found.rankings["fast"][ORGAN][0].targets == 2
    assert "unfinished" in found.notes[0]
    assert "no ranking for Lens_L" in found.notes[1]


def test_a_cohorts_case_with_an_atlass_name_is_another_patient(tmp_path):
    targets = [target("a0", {"a1": 0.1}), target("c", {"a0": 0.1, "a1": 0.1})]
    validation = read_validation(written(tmp_path, targets, cohort={"a0": {}, "c": {}}))
    standing = by_atlas(validation.targets["fast"], library_of(8))["a0"]
    assert (standing.targets, standing.gain) == (2, pytest.approx(0.05))


def test_a_validation_of_the_first_release_gives_a_note_and_no_ranking():
    found = tending(read_validation(STORED), library_of(8), ())
    assert (found.rankings, found.forecasts) == ({}, ())
    assert "earlier version" in found.notes[0]


def test_what_is_no_validation_of_this_library_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        read_validation(tmp_path / "missing")
    with pytest.raises(InputError, match="has no validated case"):
        read_validation(tmp_path)
    validation = read_validation(written(tmp_path, [target("c", {"a0": 0.1})]))
    for count, words in (13, "added: a8, a9, a10 and 2 more"), (7, "gone or unusable: a7"):
        with pytest.raises(InputError, match=words):
            tending(validation, library_of(count), ())
    (tmp_path / "cases/fast/c/scores.json").write_text("{")
    with pytest.raises(InputError, match=r"scores\.json: cannot be read"):
        read_validation(tmp_path)


def test_a_shifted_parotid_ranks_last_until_the_library_changes(library, tmp_path):
    atlases, out = shutil.copytree(library, tmp_path / "library"), tmp_path / "audit"
    spoiled = (atlases / "atlas_2").rename(atlases / "=<b>2")
    true = phantom(2).masks[ORGAN]
    write_masks(spoiled, true.grid, {ORGAN: Mask(true.grid, np.roll(true.voxels, 2, axis=1))})
    organ = "--organ", ORGAN
    run("validate", atlases, "--out", tmp_path / "validation", "--pipeline", "fast", *organ)
    call = "audit", atlases, "--out", out, "--validation", tmp_path / "validation"

    done = run(*call)
    last = rows_of(out / "ranking.csv")[-1]
    assert [last[key] for key in ("organ", "rank", "atlas", "used")] == [ORGAN, "4", "'=<b>2", "3"]
    assert float(last["gain"]) < 0
    assert not [row for row in rows_of(out / "findings.csv") if row["left_out"] == "True"]
    assert "=<b>2 -0.0" in done.stdout
    assert "<td>4</td><td>=&lt;b&gt;2</td>" in (out / "report.html").read_text(encoding="utf-8")

    write_masks(spoiled, true.grid, {ORGAN: true})
    assert "changed: =<b>2" in run(*call, expect=2).stderr
    assert "The library: has 4 and needs 8 more" in run(*call[:4]).stdout
    assert not (out / "ranking.csv").exists()
