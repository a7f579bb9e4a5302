"""A library is prepared once, any change to it is noticed, and a scan goes by its template."""

import json
import os
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from commands import run_apart
from support import phantom, turned

import atlasseg
from atlasseg.contouring import alignment
from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.images.files import read_mask
from atlasseg.formats.images.nifti import nifti_image
from atlasseg.formats.layout import stamps
from atlasseg.formats.sources import find_cases
from atlasseg.formats.text.site import read_site
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.cache import shelf
from atlasseg.runtime.cache.folder import private_cache
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import SILENT
from atlasseg.runtime.scheduling import InProcess
from atlasseg.workflows.batch import atlases

RECIPE = """
based_on = "fast"

[registration]
min_similarity = 0.6
affine = [{ voxel = "9 mm", rigid_steps = 4, affine_steps = 2 }]
spline = [
    { voxel = "9 mm", node_spacing = "40 mm", steps = 8, bending_mm2 = 30 },
    { voxel = "5 mm", node_spacing = "20 mm", steps = 5, bending_mm2 = 6 },
]

[selection]
method = "template"
count = 4
"""
ORGANS = "Parotid_L", "Brainstem"


def write_patient(folder, seed, upside_down=False):
    made, flip = phantom(seed), np.diag([1, 1, -1 if upside_down else 1, 1])
    grid = Grid(made.ct.grid.shape, flip @ made.ct.grid.affine)
    masks = {organ: made.masks[organ] for organ in ORGANS}
    masks = {o: replace(m, grid=Grid(m.grid.shape, flip @ m.grid.affine)) for o, m in masks.items()}
    write_nifti_case(folder, Image(grid, made.ct.voxels), masks)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    for seed in range(13):
        write_patient(folder / "library" / f"p{seed:02d}", seed, upside_down=seed == 0)
    (folder / "quick.toml").write_text(RECIPE)
    with pytest.MonkeyPatch.context() as patch:
        for variable in "XDG_CACHE_HOME", "LOCALAPPDATA":
            patch.setenv(variable, str(folder))
        yield folder


def contoured(work, ct=None, library=None):
    library = library or atlasseg.Library.open(work / "library")
    return atlasseg.contour(ct or phantom(100).ct, library, recipe=work / "quick.toml")


@pytest.fixture(scope="module")
def first(work):
    return contoured(work)


def assert_same(result, first):
    for organ in ORGANS:
        assert np.array_equal(result.organs[organ].mask.voxels, first.organs[organ].mask.voxels)
    assert result.atlases == first.atlases


def test_a_later_run_reads_no_atlas_and_registers_only_the_chosen(work, first, monkeypatch):
    monkeypatch.setattr(atlases, "read_case", Mock(side_effect=AssertionError("read again")))
    monkeypatch.setattr(alignment, "register", Mock(side_effect=AssertionError("from the start")))
    monkeypatch.setattr(alignment, "register_from", spy := Mock(wraps=alignment.register_from))
    assert_same(contoured(work), first)
    assert spy.call_count == sum(atlas.used for atlas in first.atlases.values()) == 4
    assert "wrong way round" in first.atlases["p00"].reason
    assert sum(atlas.code == "not_selected" for atlas in first.atlases.values()) == 8
    for organ in ORGANS:
        assert atlasseg.score(first.organs[organ].mask, phantom(100).masks[organ]).dice > 0.88


def test_the_command_gives_the_same_masks(work, first):
    write_patient(work / "new", 100)
    options = "--atlases", work / "library", "--pipeline", work / "quick.toml", "--workers", 2
    done = run_apart("segment", work / "new", *options, "--out", work / "out")
    assert "Preparing" not in done.text
    for organ in ORGANS:
        mask = read_mask(work / "out" / "new" / "structures" / f"{organ}.nii.gz")
        assert atlasseg.score(mask, first.organs[organ].mask).dice == 1


def test_a_cache_in_which_every_file_is_damaged_gives_the_same(work, first):
    for path in (private_cache() / "prepared").iterdir():
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0x10
        path.write_bytes(content)
    assert_same(contoured(work), first)


def test_no_cache_at_all_gives_the_same(work, first, monkeypatch):
    monkeypatch.setattr(shelf, "private_cache", lambda: None)
    assert_same(contoured(work), first)


@pytest.mark.parametrize("seed", [3, 7])
def test_a_turned_and_resampled_copy_of_an_atlas_is_not_its_own_atlas(work, first, seed):
    ct, _ = turned(phantom(seed).ct, {}, "z", 6)
    result = contoured(work, rescale(ct, ct.grid.coarsened(3.3)))
    same = [name for name, atlas in result.atlases.items() if atlas.code == "same_scan"]
    assert same == [f"p{seed:02d}"]


def test_an_atlas_that_is_upside_down_lends_nothing_even_if_all_are_selected(work, first):
    (work / "all.toml").write_text(RECIPE.replace("count = 4", "count = 13"))
    library = atlasseg.Library.open(work / "library")
    result = atlasseg.contour(phantom(100).ct, library, recipe=work / "all.toml")
    assert {n: a.code for n, a in result.atlases.items() if not a.used} == {
        "p00": "wrong_orientation"
    }


def test_a_scan_that_is_upside_down_is_refused_as_such(work, first):
    ct = phantom(100).ct
    grid = Grid(ct.grid.shape, np.diag([1, 1, -1, 1]) @ ct.grid.affine)
    with pytest.raises(InputError, match="upside down"):
        contoured(work, Image(grid, ct.voxels))


@pytest.fixture
def small(tmp_path, monkeypatch):
    """One coarse atlas with a label map, named from above. Its files count as long written."""
    monkeypatch.setattr(stamps, "_CLOCK_STEP_NS", 0)
    ct = rescale(phantom(1).ct, phantom(1).ct.grid.coarsened(6))
    labels = np.zeros(ct.grid.shape, np.uint8)
    labels[20:23, 20:23, 30:34], labels[21:23, 24:26, 10:28] = 1, 2
    write_nifti_case(case := tmp_path / "library" / "one", ct, {})
    nifti_image(ct.grid, labels).to_filename(case / "labels.nii")
    name_labels(case.parent, Brainstem=1)
    return case


def name_labels(folder, **labels):
    (folder / "dataset.json").write_text(json.dumps({"labels": labels}))


def opened(case, site=None, series=()):
    sources = find_cases([case.parent])
    return atlases.load_library(
        InProcess(), sources, read_site(site), Choices(series), [6.0], SILENT
    )


def volumes_cc(case, site=None):
    measures = opened(case, site).entries[case.name].measures
    return {organ: round(each.volume_cc / 0.216) for organ, each in measures.items()}


def swell(case):
    """By one voxel, with the file's size and time as they were."""
    path = case / "labels.nii"
    before, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:400] + content[400:].replace(b"\0\1\1\1\0", b"\0\1\1\1\1", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_any_change_that_bears_on_an_atlas_is_noticed(small, tmp_path):
    assert volumes_cc(small) == {"Brainstem": 36}
    if os.name != "nt":
        swell(small)
        assert volumes_cc(small) == {"Brainstem": 37}
    name_labels(small.parent, Myelon2=2, Hirn1=1)
    (tmp_path / "site.toml").write_text('[organs.SpinalCord]\naliases = ["Myelon2"]')
    assert "SpinalCord" not in volumes_cc(small)
    assert volumes_cc(small, tmp_path / "site.toml")["SpinalCord"] == 72
    name_labels(small.parent, Brainstem=1)
    shutil.copytree(small, small.with_name("two"))
    assert list(opened(small).atlases) == ["one", "two"]
    shutil.rmtree(small)
    assert list(opened(small).atlases) == ["two"]


def test_neither_a_touch_nor_another_cases_series_prepares_an_atlas_again(small, monkeypatch):
    before = volumes_cc(small)
    for path in small.iterdir():
        path.touch()
    monkeypatch.setattr(atlases, "read_case", Mock(side_effect=AssertionError("read again")))
    assert volumes_cc(small) == before
    assert list(opened(small, series=("1.2.3",)).atlases) == ["one"]


def test_an_atlas_that_changes_while_it_is_in_use_never_passes_for_the_old_one(small, work):
    atlas = opened(small).atlases["one"]
    name_labels(small.parent, Brainstem=2)
    assert atlas.result().masks["Brainstem"].voxels.sum() == 36
    os.unlink(atlas.path)  # noqa: PTH108
    with pytest.raises(InputError, match="changed while it was in use"):
        atlas.result()
