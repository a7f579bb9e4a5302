"""Learning from a library of twelve synthetic patients, with a recipe that makes it quick."""

import os
import shutil
from unittest.mock import Mock

import pytest
from scipy import ndimage
from support import result_of, rows_of, run, summary_of

import atlasseg
from atlasseg.anatomy.phantom import make_phantom
from atlasseg.contouring.learning import course
from atlasseg.contouring.learning.knowledge import Knowledge
from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.images.files import read_mask
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.cache.folder import private_cache
from atlasseg.runtime.cache.packing import unpacked
from atlasseg.runtime.scheduling import InProcess
from atlasseg.workflows.batch import learning

RECIPE = """
based_on = "default"

[registration]
affine = [{ voxel = "9 mm", rigid_steps = 3, affine_steps = 2 }]
spline = [{ voxel = "7 mm", node_spacing = "35 mm", steps = 0, bending_mm2 = 30 }]

[refinement]
voxel = "7 mm"
node_spacing = "20 mm"
steps = 0
bending_mm2 = 1

[[refinement.regions]]
name = "orbit"
count = 4
network = true
levels = [{ voxel = "4 mm", node_spacing = "30 mm", steps = 0, bending_mm2 = 30 }]

[fusion]
method = "vote"
corrector = true
"""
LEARNING = "Learning from this library"


def write_patient(folder, seed):
    made = make_phantom(seed, (2.0, 2.0, 3.0))
    write_nifti_case(folder, made.ct, {"Eye_R": made.masks["Eye_R"]})


@pytest.fixture(scope="module", autouse=True)
def _short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(course, "_PARTS", 2)
        patch.setattr(course, "_STEPS_PER_PART", 3)
        yield


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    for seed in range(12):
        write_patient(folder / "library" / f"p{seed:02d}", seed)
    write_patient(folder / "new", 100)
    (folder / "quick.toml").write_text(RECIPE)
    return folder


def segmented(work, case, out, library="library"):
    options = "--atlases", work / library, "--pipeline", work / "quick.toml", "--out", work / out
    return run("segment", work / case, *options)


@pytest.fixture(scope="module")
def first(work, _short_training):
    return segmented(work, "new", "first")


def eye_in(folder):
    return read_mask(folder / "structures" / "Eye_R.nii.gz")


def kept():
    files = (private_cache() / "prepared").iterdir()
    [path] = (file for file in files if b'[{"pupils": ["p00"' in file.read_bytes()[:40])
    return path


def test_the_first_run_learns_a_corrector_that_mends_a_poor_registration(work, first):
    assert LEARNING in first.text
    assert "Learning: " in first.text
    eye, truth = result_of(work / "first" / "new")["organs"]["Eye_R"], eye_in(work / "new")
    (work / "plain.toml").write_text(RECIPE.replace("corrector = true", "[review]"))
    case, library = atlasseg.read_case(work / "new"), atlasseg.Library.open(work / "library")
    plain = atlasseg.contour(case.ct, library, recipe=work / "plain.toml").organs["Eye_R"]
    dice = atlasseg.score(eye_in(work / "first" / "new"), truth).dice
    assert eye["corrected"]
    assert plain.estimate is None
    assert dice > atlasseg.score(plain.mask, truth).dice + 0.02
    assert eye["estimate"]["low"] < eye["estimate"]["dice"] < eye["estimate"]["high"]
    assert eye["estimate"]["dice"] == pytest.approx(dice, abs=0.05)


def test_the_estimate_is_shown_wherever_the_status_is(work, first):
    estimate = result_of(work / "first" / "new")["organs"]["Eye_R"]["estimate"]
    shown = "{dice:.2f} ({low:.2f} to {high:.2f})".format(**estimate)
    assert shown in first.stdout
    assert shown in (work / "first" / "new" / "report.html").read_text(encoding="utf-8")
    assert float(summary_of(work / "first")[0]["estimated_dice_low"]) == estimate["low"]


def test_what_was_learned_is_kept_in_private_and_serves_python_too(work, first, monkeypatch):
    monkeypatch.setattr(learning, "start_course", Mock(side_effect=AssertionError("learned again")))
    case, library = atlasseg.read_case(work / "new"), atlasseg.Library.open(work / "library")
    eye = atlasseg.contour(case.ct, library, recipe=work / "quick.toml").organs["Eye_R"]
    assert atlasseg.score(eye.mask, eye_in(work / "first" / "new")).dice == 1
    assert os.name == "nt" or kept().stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("damage", ["a flipped byte", "cut short"])
def test_a_damaged_cache_is_learned_again_and_replaced(work, first, monkeypatch, damage):
    content = bytearray(kept().read_bytes())
    knowledge = unpacked(kept(), Knowledge)
    content[len(content) // 2] ^= 0xFF
    kept().write_bytes(content[:100] if damage == "cut short" else content)
    # The last test shows that learning twice gives one result, so here the first one stands in.
    again = Mock(return_value=course.Course([], InProcess().send(knowledge)))
    monkeypatch.setattr(learning, "start_course", again)
    case, library = atlasseg.read_case(work / "new"), atlasseg.Library.open(work / "library")
    atlasseg.contour(case.ct, library, recipe=work / "quick.toml")
    assert again.call_count == 1
    assert unpacked(kept(), Knowledge).trials == knowledge.trials


def test_a_patient_s_own_contour_never_touches_their_result(work, first):
    """With it swollen, all is learned anew, and every other patient's result may change."""
    shutil.copytree(work / "library", work / "changed")
    eye = eye_in(work / "changed" / "p03")
    swollen = Mask(eye.grid, ndimage.binary_dilation(eye.voxels))
    write_nifti(swollen, work / "changed" / "p03" / "structures" / "Eye_R.nii.gz")
    segmented(work, "library/p03", "own")
    options = "--pipeline", work / "quick.toml", "--target", "p03", "--out", work / "validation"
    assert LEARNING in run("validate", work / "changed", *options).text
    [row] = rows_of(work / "validation" / "scores.csv")
    validated = read_mask(work / "validation" / "cases" / "quick" / "p03" / "Eye_R.nii.gz")
    assert row["corrected"] == "True"
    assert atlasseg.score(validated, eye_in(work / "own" / "p03")).dice == 1
