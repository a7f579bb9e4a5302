import json

import pytest
from markupsafe import escape
from notices import Notices

from atlasseg.formats.text.recipes import read_recipe
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.check import check
from atlasseg.workflows.options import Options

MINE = read_recipe("fast").model_copy(update={"name": "Müller, <b>"})
VOTE = read_recipe("vote")
LIMIT = {"mismatch": 0.5, "axial_shift_mm": 5, "missed_top_share": 0.2, "missed_bottom_share": 0.2}


def write_limits(folder, settings_in=None):
    """Version 0.1.0 gave the settings in the report alone, in just this form."""
    limits = {"pipelines": {VOTE.name: {"Larynx": LIMIT}, MINE.name: {"Brainstem": LIMIT}}}
    if settings_in == "limits":
        limits["recipes"] = {each.name: each.model_dump(mode="json") for each in (VOTE, MINE)}
    if settings_in == "report":
        report = "".join(
            f'<h3>{escape(each.name)}</h3><p class="settings">'
            f"{escape(each.model_dump_json().replace(',', ', '))}</p>"
            for each in (VOTE, MINE)
        )
        (folder / "report.html").write_text(report, encoding="utf-8")
    (folder / "limits.json").write_text(json.dumps(limits))


def said_by_check(folder, recipe):
    """Its notices and its refusal. It reads the limits before it finds that there is no case."""
    notices = Notices()
    with pytest.raises(InputError) as error:
        check([folder / "absent"], folder, folder / "out", Options(recipe), folder, notices)
    return " ".join([*notices.texts, str(error.value)])


@pytest.mark.parametrize("settings_in", ["limits", "report"])
def test_a_changed_recipe_under_the_same_name_is_refused(tmp_path, settings_in):
    write_limits(tmp_path, settings_in)
    said = said_by_check(tmp_path, MINE.model_copy(update={"fusion": VOTE.fusion}))
    assert "limits hold" not in said
    assert "differs in [fusion]." in said


@pytest.mark.parametrize("name", [MINE.name, "renamed", VOTE.name])
@pytest.mark.parametrize("settings_in", ["limits", "report"])
def test_the_same_settings_are_taken_under_any_name(tmp_path, settings_in, name):
    write_limits(tmp_path, settings_in)
    said = said_by_check(tmp_path, MINE.model_copy(update={"name": name}))
    assert "limits hold for Brainstem;" in said
    assert "verified" not in said


def test_limits_with_only_a_name_are_used_with_a_notice(tmp_path):
    write_limits(tmp_path)
    said = said_by_check(tmp_path, MINE)
    assert "limits hold for Brainstem;" in said
    assert "cannot be verified" in said


@pytest.mark.parametrize(
    ("name", "count", "taken"), [("default", 100, True), ("fast", 24, True), ("fast", 25, False)]
)
def test_limits_of_an_earlier_built_in_recipe_serve_its_successor(tmp_path, name, count, taken):
    stated = {"selection": {"method": "likeness", "count": count}}
    limits = {"pipelines": {name: {"Larynx": LIMIT}}, "recipes": {name: stated}}
    (tmp_path / "limits.json").write_text(json.dumps(limits))
    said = said_by_check(tmp_path, read_recipe(name))
    assert ("again to renew them" in said) is taken
    assert ("differs in [selection]" in said) is not taken
