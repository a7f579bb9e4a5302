"""Each key of a recipe changes what it says that it changes, or is refused."""

from functools import cache

import numpy as np
import pytest
from support import phantom

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.contouring.alignment import register_atlas
from atlasseg.contouring.atlases.selection import Selection
from atlasseg.contouring.learning.knowledge import Advice
from atlasseg.contouring.organs.finishing import fuse_organ, judge_organ
from atlasseg.contouring.organs.refining import refine_organs
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.sources import find_cases
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.formats.text.site import Site
from atlasseg.registration.deformable import refinement
from atlasseg.registration.prepare import prepare
from atlasseg.registration.register import register
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.batch.atlases import read_atlas

BASE, ORGANS, DETAILS_MM = read_recipe("fast"), standard_dictionary(), (1.0, 3.0)


def changed(path, value, base=BASE):
    tables = table = base.model_dump(mode="json")
    for key in path[:-1]:
        table = table[key]
    table[path[-1]] = value
    return Recipe.model_validate(tables)


@pytest.fixture(scope="module")
def scene(library):
    atlases = [read_atlas(each, Site(), Choices(), DETAILS_MM) for each in find_cases([library])]
    return {mm: prepare(phantom(100).ct, mm) for mm in DETAILS_MM}, atlases


@pytest.fixture(scope="module")
def fuse(scene):
    scans, atlases = scene
    selection = Selection({"Parotid_L": frozenset(atlas.entry.name for atlas in atlases)})
    alignments = [register_atlas(scans[3], each, BASE) for each in atlases]

    @cache
    def fused(recipe):
        own = {mm: scans[mm] for mm in recipe.details_mm}
        refined = refine_organs((ORGANS["Parotid_L"],), own, atlases, alignments, selection, recipe)
        return fuse_organ(ORGANS["Parotid_L"], own, atlases, refined, recipe, Advice(), [])

    return fused


@pytest.fixture(scope="module")
def draw(fuse):
    return lambda recipe: fuse(recipe).mask


@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        ("refinement", "node_spacing", "20 mm"),
        ("refinement", "steps", 1),
        ("refinement", "bending_mm2", 300),
        ("refinement", "stretching", 3),
        ("refinement", "variance_floor", 0.3),
        ("refinement", "min_gain", 1),
        ("fusion", "voxel", "5 mm"),
        ("fusion", "prior_blur", 4),
        ("fusion", "variance_floor", 0.3),
        ("fusion", "top", 2),
        ("fusion", "sigma", "1 mm"),
        ("fusion", "context", None),
        ("fusion", "ranking", "lncc"),
        ("fusion", "weighting", 4),
        ("fusion", "prior", "uniform"),
        ("fusion", "soft_labels", False),
        ("fusion", "mrf", 2),
        ("fusion", "contrast", 0),
    ],
)
def test_a_key_of_the_last_steps_changes_the_contour(draw, table, key, value):
    assert not np.array_equal(draw(changed((table, key), value)).voxels, draw(BASE).voxels)


def test_the_smoothing_stops_at_its_limit(draw):
    # The phantoms' edges scatter by far less than a voxel, so only a wide blur shows it.
    wide = changed(("fusion", "prior_blur"), 4)
    limited = changed(("fusion", "max_smoothing_mm"), 0.1, wide)
    assert not np.array_equal(draw(limited).voxels, draw(wide).voxels)


@pytest.mark.parametrize(
    ("key", "code"),
    [("min_agreement", Code.ATLASES_DISAGREE), ("min_similarity", Code.UNLIKE_ATLASES)],
)
def test_a_review_limit_flags_the_organ(scene, fuse, key, code):
    def codes(recipe):
        judged = judge_organ(ORGANS["Parotid_L"], {3: scene[0][3]}, fuse(BASE), recipe)
        return {each.code for each in judged.result.findings}

    assert codes(changed(("review", key), 1)) - codes(BASE) == {code}


def test_a_fine_refinement_gets_images_as_fine_as_the_scan(draw, monkeypatch):
    sides_mm, descend = [], refinement.descend

    def watched(target, atlas, *rest):
        sides_mm.extend([target.grid.spacing_mm, atlas.grid.spacing_mm])
        return descend(target, atlas, *rest)

    monkeypatch.setattr(refinement, "descend", watched)
    draw(changed(("refinement", "voxel"), "1 mm"))
    assert np.array(sides_mm) == pytest.approx(np.tile([2.5, 2.5, 3], (8, 1)))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("affine", 0, "voxel"), "12 mm"),
        (("affine", 0, "rigid_steps"), 0),
        (("affine", 1, "affine_steps"), 0),
        (("spline", 0, "voxel"), "15 mm"),
        (("spline", 0, "variance_floor"), 0.3),
    ],
)
def test_a_key_of_the_registration_changes_it(scene, path, value):
    target, atlas = scene[0][3], scene[1][0].scans[3]
    recipes = BASE, changed(("registration", *path), value)
    assert len({register(target, atlas, each.registration).similarity for each in recipes}) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tubes]\nenabled = false\nreach = 0.5", "reach needs enabled"),
        ('[selection]\nmethod = "lle"\ncount = 3\nneighbours = 5', "fewer than neighbours"),
        (
            '[refinement]\nvoxel = "0.5 voxels"\nnode_spacing = "8 mm"\nsteps = 1\nbending_mm2 = 1',
            "at least 1 voxel",
        ),
        ('[fusion]\nmethod = "vote"\nvoxel = "50 mm"', "at most 10"),
        ('[fusion]\nmethod = "staple"\nmax_smoothing_mm = 1', "max_smoothing_mm needs cut"),
        ('[fusion]\nmethod = "staple"\ncut = "volume"\nprior_blur = 1', "needs a contrast"),
        (
            '[fusion]\nmethod = "steps"\ntop = 3\nsigma = "3 mm"\nvariance_floor = 1',
            "needs ranking",
        ),
        ('name = "../../elsewhere"', "names a folder"),
    ],
)
def test_a_key_that_could_not_act_is_refused(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(f'based_on = "default"\n{text}')
    with pytest.raises(InputError, match=cause):
        read_recipe(tmp_path / "mine.toml")
