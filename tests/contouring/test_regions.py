"""Each organ's own fine registration on sharp scans, and the mirrored atlases."""

from functools import cache

import numpy as np
import pytest
from support import DICTIONARY, phantom, random_grid

import atlasseg
from atlasseg.anatomy.phantom import make_phantom
from atlasseg.contouring.alignment import register_atlas
from atlasseg.contouring.atlases.atlas import Patient, make_atlas
from atlasseg.contouring.atlases.selection import Selection
from atlasseg.contouring.learning.knowledge import Advice
from atlasseg.contouring.organs.finishing import fuse_organ
from atlasseg.contouring.organs.lenders import Lender, first_deformations
from atlasseg.contouring.organs.refining import refine_organs, sharing
from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.imaging.cases import Structure
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.metrics.scores import dice
from atlasseg.registration.prepare import prepare_each
from atlasseg.runtime.errors import InputError

DEFAULT = read_recipe()
LENS, EYE = DICTIONARY["Lens_L"], DICTIONARY["Eye_L"]


@cache
def sharp(seed):
    return make_phantom(seed, (1.4, 1.4, 2.5))


def atlas_of(name, ct, masks):
    structures = [Structure(organ, mask.trimmed()) for organ, mask in masks.items()]
    return make_atlas(Patient(name, ct, structures), DICTIONARY, [3.0])


def selecting(atlases):
    names = {organ for atlas in atlases for organ in atlas.masks}
    return Selection({o: frozenset(a.entry.name for a in atlases if o in a.masks) for o in names})


@pytest.fixture(scope="module")
def scene():
    """Two sharp atlases, of which the second lacks its left lens, and a coarse one."""
    one_lens = {name: mask for name, mask in sharp(2).masks.items() if name != "Lens_L"}
    atlases = [
        atlas_of("whole", sharp(1).ct, sharp(1).masks),
        atlas_of("one lens", sharp(2).ct, one_lens),
        atlas_of("coarse", phantom(3).ct, phantom(3).masks),
    ]
    scans, selection = prepare_each(sharp(100).ct, [3.0]), selecting(atlases)
    alignments = [register_atlas(scans[3], a, DEFAULT, mirror=True) for a in atlases]
    return scans, atlases, alignments, selection


def drawn(scene, recipe, organ=LENS):
    refined = refine_organs(sharing(organ, [EYE, LENS], recipe), *scene, recipe)
    return fuse_organ(organ, *scene[:2], refined, recipe, Advice(), [])


def with_orbit(**keys):
    tables = DEFAULT.model_dump(mode="json")
    tables["refinement"]["regions"][0] |= keys
    return Recipe.model_validate(tables)


@pytest.mark.parametrize("seed", range(5))
def test_a_mirror_image_has_each_value_at_the_opposite_x(seed):
    random = np.random.default_rng(seed)
    grid = random_grid(random, (4, 5, 6))
    image = Image(grid, random.random(grid.shape)).reoriented()
    mirrored, index = image.mirrored(), np.array([1, 2, 3])
    opposite = mirrored.grid.to_index(image.grid.to_world(index) * [-1, 1, 1])
    assert mirrored.voxels[*opposite.round().astype(int)] == image.voxels[*index]
    assert opposite == pytest.approx(opposite.round())
    assert mirrored.reoriented().grid.matches(mirrored.grid)


def test_a_mirrored_atlas_lends_its_other_side_and_counts_once(scene):
    assert set(first_deformations(LENS, *scene[2:])) == {
        Lender("whole"), Lender("whole", True), Lender("one lens", True), Lender("coarse"),
    }  # fmt: skip
    assert drawn(scene, DEFAULT).evidence.atlas_count == 2


def test_an_organ_that_lies_to_one_side_is_never_mirrored(scene):
    selection = Selection({"Esophagus": frozenset(["whole"])})
    assert [*first_deformations(DICTIONARY["Esophagus"], scene[2], selection)] == [Lender("whole")]


def test_an_organ_that_no_atlas_has_on_this_side_is_not_drawn_from_the_other(scene):
    assert not first_deformations(LENS, scene[2], Selection({"Lens_R": frozenset(["whole"])}))


def test_only_twins_are_of_one_kind():
    for organ in DICTIONARY:
        assert {o.name for o in DICTIONARY if o.kind == organ.kind} <= {organ.name, organ.twin}


def test_an_atlas_that_is_the_scan_mirrored_is_left_out(scene):
    ct, masks = sharp(100).ct.reoriented(), sharp(100).masks
    copy = atlas_of(
        "copy", ct.mirrored(), {"Brainstem": masks["Brainstem"].reoriented().mirrored()}
    )
    found = register_atlas(scene[0][3], copy, DEFAULT, mirror=True)
    assert found.omitted.code == "same_scan"


def test_neighbours_share_one_registration_from_the_sharp_atlases_alone(scene):
    refined = refine_organs(sharing(LENS, list(DICTIONARY), DEFAULT), *scene, DEFAULT)
    lens, nerve = refined["Lens_L"].deformations, refined["OpticNrv_L"].deformations
    assert "Lens_R" not in refined
    assert {lender.atlas for lender in lens} == {"whole", "one lens"}
    assert all(lens[lender] is nerve[lender] for lender in lens)


def test_the_region_finds_the_lens_of_an_eye_that_looks_aside(scene):
    ct, lens = sharp(100).ct, sharp(100).masks["Lens_L"]
    turned = Mask(lens.grid, np.roll(lens.voxels, 2, axis=0))
    hu = np.where(
        turned.voxels, np.roll(ct.voxels, 2, axis=0), np.where(lens.voxels, 15, ct.voxels)
    )
    looking = prepare_each(Image(ct.grid, hu), [3.0]), *scene[1:]
    refinement = DEFAULT.refinement.model_copy(update={"regions": ()})
    coarse = DEFAULT.model_copy(update={"refinement": refinement})
    fine, rough = (dice(drawn(looking, recipe).mask, turned) for recipe in (DEFAULT, coarse))
    assert fine > max(rough + 0.05, 0.75)


@pytest.mark.parametrize("keys", [{"count": 1}, {"window": "bone"}, {"shared": False}])
def test_a_key_of_a_region_changes_the_vote(scene, keys):
    changed, usual = (drawn(scene, r).evidence.vote.voxels for r in (with_orbit(**keys), DEFAULT))
    assert not np.array_equal(changed, usual)


def test_a_region_that_is_given_twice_or_unknown_is_refused(tmp_path):
    level = 'voxel = "2 mm", node_spacing = "8 mm", steps = 1, bending_mm2 = 1'
    for names, cause in (["ear", "ear"], "given twice"), (["nose"], "orbit"):
        regions = ", ".join(f'{{ name = "{name}", levels = [{{ {level} }}] }}' for name in names)
        text = f'based_on = "default"\nrefinement = {{ {level}, regions = [{regions}] }}'
        (tmp_path / "mine.toml").write_text(text)
        with pytest.raises(InputError, match=cause):
            read_recipe(tmp_path / "mine.toml")


def test_a_scan_that_ends_within_an_organ_is_contoured_as_far_as_it_goes():
    ct, masks = sharp(100).ct.reoriented(), sharp(100).masks
    top = int(ct.grid.to_index(masks["Lens_L"].centre_mm())[2])
    short = ct.cropped((slice(None), slice(None), slice(0, top)))
    library = atlasseg.Library([atlasseg.Case(sharp(1).ct, sharp(1).masks)])
    eye = atlasseg.contour(short, library, ["OpticNrv_L", "Eye_L"]).organs["Eye_L"]
    assert "cut_by_scan" in [each.code for each in eye.findings]
    assert dice(eye.mask, Mask(short.grid, masks["Eye_L"].reoriented().voxels[..., :top])) > 0.85
