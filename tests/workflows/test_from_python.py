"""The workflows as a script calls them: with strings for paths, and one path for a list."""

import pytest
from notices import Notices
from support import linked, phantom

from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.runtime.errors import InputError
from atlasseg.validation.validate import validate
from atlasseg.workflows.audit import audit
from atlasseg.workflows.check import check
from atlasseg.workflows.options import Options
from atlasseg.workflows.score import compare
from atlasseg.workflows.segment import segment

pytestmark = pytest.mark.usefixtures("shared_worker")
QUICK = Options(read_recipe("fast"), ("Brainstem",))


@pytest.fixture(scope="module")
def pair(library, tmp_path_factory):
    return str(linked(tmp_path_factory.mktemp("pair"), library, ["atlas_1", "atlas_2"]))


def test_segment_and_compare_take_strings(library, pair, tmp_path):
    case, out = str(library / "atlas_3"), str(tmp_path / "out")
    [result] = segment(case, pair, out, QUICK)
    assert compare(f"{out}/atlas_3", case, ["Brainstem"]).organs["Brainstem"].dice > 0.8
    heard = Notices()
    assert segment([case], [pair], out, QUICK, heard) == [result]
    assert heard.texts == ["atlas_3: already done with these inputs"]


def test_audit_validate_and_check_take_strings(library, pair, tmp_path):
    assert audit(pair, str(tmp_path / "audit")).atlas_count == 2
    limits = str(tmp_path / "validation")
    [scores] = validate(pair, limits, targets=["atlas_1"], options=QUICK)
    assert [each.organ for each in scores.organs] == ["Brainstem"]
    [result] = check(str(library / "atlas_3"), pair, str(tmp_path / "checked"), QUICK, limits)
    assert result.organs["Brainstem"].dice_with_automatic > 0.8


def test_many_lost_atlases_take_few_lines_and_the_log_has_the_rest(library, tmp_path):
    atlases, heard = linked(tmp_path / "library", library, ["atlas_1"]), Notices()
    for n in range(25):
        (atlases / f"bad_{n:02d}").mkdir()
        (atlases / f"bad_{n:02d}" / "ct.nii.gz").write_bytes(b"\x1f\x8b")
    segment(library / "atlas_3", atlases, tmp_path / "out", QUICK, heard)
    assert all("is left out" in text for text in heard.texts[:10])
    assert heard.texts[10:] == ["And 15 more, which are in the log"]
    log = (tmp_path / "out" / "atlasseg.log").read_text(encoding="utf-8")
    assert "Atlas bad_24 is left out" in log


def test_a_library_with_no_known_organ_shows_the_names_that_it_has(library, tmp_path):
    atlas, heard = phantom(1), Notices()
    write_nifti_case(tmp_path / "library" / "a", atlas.ct, {"Thing": atlas.masks["Brainstem"]})
    with pytest.raises(InputError, match="no usable atlas"):
        segment(library / "atlas_3", tmp_path / "library", tmp_path / "out", QUICK, heard)
    assert "Left out, as not organs: 'Thing' (1)" in heard.texts
