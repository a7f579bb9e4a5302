import numpy as np
import pytest

from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.text.recipes import built_in_recipes, read_recipe
from atlasseg.runtime.errors import InputError


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_recipe_comes_back_from_the_form_that_results_store(name):
    recipe = read_recipe(name)
    assert Recipe.model_validate(recipe.model_dump(mode="json")) == recipe
    assert recipe.name == name


def test_the_papers_settings_follow_the_scan_at_hand():
    recipe, voxel_mm = read_recipe("steps-2015"), np.array([0.98, 0.98, 2.5])
    assert recipe.registration.spline[-1].node_spacing.mm(voxel_mm) == pytest.approx(5 * voxel_mm)
    assert (recipe.fusion.method, recipe.fusion.top, recipe.fusion.ranking) == ("steps", 7, "lncc")


def test_a_recipe_takes_the_tables_that_it_lacks_from_its_base(tmp_path):
    (tmp_path / "mine.toml").write_text('based_on = "default"\n[fusion]\nmethod = "staple"\n')
    mine = read_recipe(tmp_path / "mine.toml")
    assert (mine.name, mine.fusion.method) == ("mine", "staple")
    assert mine.registration == read_recipe().registration


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("top =", "tpo =", "unknown key fusion.*tpo"),
        ("[fusion]", "[fuson]", "unknown key fuson"),
        ("node_spacing", "spacing", r"unknown key registration\.spline\.1\.spacing"),
        ('method = "steps"', 'method = "vote"', "unknown key fusion.*top"),
        ('method = "steps"', 'method = "best"', "best"),
        ("top = 7", "top = 7\ncontrast = 0.5", 'contrast needs cut = "volume"'),
        ("top = 7", "top = 0", "top.*got 0"),
        ("top = 7", "top = true", "top.*got True"),
        ('"1.5 voxels"', "1.5", "must be a length"),
        ('"1.5 voxels"', '"1,5 mm"', "must be a length"),
        ('"5 voxels"', '"0.1 voxels"', "node_spacing"),
    ],
)
def test_a_faulty_recipe_names_the_key(tmp_path, old, new, cause):
    text = built_in_recipes()["steps-2015"].read_text(encoding="utf-8")
    assert old in text
    (tmp_path / "mine.toml").write_text(text.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=rf"mine\.toml.*{cause}"):
        read_recipe(tmp_path / "mine.toml")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(InputError, match="steps-2015"):
        read_recipe("best")
