"""What becomes of a validation's folder when another run comes, with cases that take no time."""

import itertools
import os
import shutil
from dataclasses import replace

import pytest
from notices import Notices
from support import files_in

from atlasseg.formats.text.recipes import read_recipe
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_folder
from atlasseg.validation.records import OUTPUTS, Record
from atlasseg.validation.scores import CaseScores

FAST, VOTE, DEFAULT = map(read_recipe, ("fast", "vote", "default"))
LIBRARY = "a", "b", "c"


def commission(out, targets=("a", "b"), *, finish=True, **changes):
    """The steps of `validate`. Returns the cases that it had to compute, and its notices."""
    notices, computed = Notices(), set()
    others = [case for case in LIBRARY if case not in targets]
    with output_folder(out, command="validate") as output:
        record = replace(Record(output, "software", "library", "organs", [FAST, VOTE]), **changes)
        record.make_way(targets, others, notices)
        for case, recipe in itertools.product(targets, record.recipes):
            if not record.stored(case, recipe):
                digest = record.digest(case, recipe)
                scores = CaseScores(
                    case=case, pipeline=recipe.name, inputs_digest=digest, organs=()
                )
                with record.folder(recipe.name).folder(case) as folder:
                    (folder / "scores.json").write_text(scores.model_dump_json())
                    (folder / "Brainstem.nii.gz").write_text(digest)
                computed.add((case, recipe.name))
        if finish:
            contents = record.contents({each.case for each in record.finished(LIBRARY)})
            with output.files() as folder:
                for name in OUTPUTS:
                    (folder / name).write_text(contents.model_dump_json())
    return computed, " ".join(notices.texts)


def record_in(folder):
    files = {path.relative_to(folder): data for path, data in files_in(folder).items()}
    return {path: data for path, data in files.items() if path.parts[0] in (*OUTPUTS, "cases")}


def put_aside(out):
    return [record_in(folder) for folder in sorted(out.glob("earlier/[!.]*"))]


@pytest.mark.parametrize(
    ("changes", "words", "computed"),
    [
        ({"library_digest": "other"}, "library has changed", 4),
        ({"software": "other"}, "software has changed", 4),
        ({"organs_digest": "other"}, "organs or the site file", 4),
        ({"recipes": [FAST, DEFAULT.model_copy(update={"name": "vote"})]}, "vote has changed", 2),
        ({"recipes": [FAST]}, "vote has changed or is not in this run", 0),
        ({"recipes": [VOTE, FAST]}, "first recipe", 0),
        ({"recipes": [FAST, VOTE, DEFAULT], "targets": ["a"]}, "would lack b", 1),
    ],
)
def test_a_run_that_would_change_or_drop_anything_puts_the_record_aside(
    tmp_path, changes, words, computed
):
    commission(tmp_path)
    before = record_in(tmp_path)
    cases, notice = commission(tmp_path, **changes)
    assert (len(cases), put_aside(tmp_path)) == (computed, [before])
    assert words in notice
    assert commission(tmp_path, **changes) == (set(), "")
    assert commission(tmp_path)[0] == set()
    assert record_in(tmp_path) == before


def test_resuming_and_adding_a_target_or_a_recipe_keep_one_record(tmp_path):
    commission(tmp_path, ["a"], finish=False)
    assert commission(tmp_path) == ({("b", "fast"), ("b", "vote")}, "")
    assert commission(tmp_path, ["c"]) == ({("c", "fast"), ("c", "vote")}, "")
    added = commission(tmp_path, LIBRARY, recipes=[FAST, VOTE, DEFAULT])
    assert added == ({(case, "default") for case in LIBRARY}, "")
    assert put_aside(tmp_path) == []


@pytest.mark.parametrize("lacking", [["record.json"], ["cases"], ["record.json", "cases"], OUTPUTS])
def test_a_record_is_kept_whatever_it_lacks(tmp_path, lacking):
    commission(tmp_path)
    for name in lacking:
        shutil.rmtree(tmp_path / name) if name == "cases" else (tmp_path / name).unlink()
    before = record_in(tmp_path)
    commission(tmp_path, software="newer")
    assert put_aside(tmp_path) == [before]


def test_no_other_command_writes_over_a_record_that_was_put_aside(tmp_path):
    commission(tmp_path)
    commission(tmp_path, software="newer")
    [earlier] = tmp_path.glob("earlier/[!.]*")
    with pytest.raises(InputError, match="atlasseg validate"), output_folder(earlier, [], "audit"):
        pass


def test_a_kill_at_any_step_leaves_the_record_whole_and_the_next_run_goes_on(tmp_path, monkeypatch):
    out, states = tmp_path / "out", []
    commission(out, ["a"], recipes=[FAST])
    before = record_in(out)

    def after_a_snapshot(step):
        def stepped(*arguments, **options):
            states.append(shutil.copytree(out, tmp_path / str(len(states))))
            return step(*arguments, **options)

        return stepped

    with monkeypatch.context() as patch:
        for name in "rename", "replace", "unlink":
            patch.setattr(os, name, after_a_snapshot(getattr(os, name)))
        commission(out, ["a"], recipes=[FAST], software="newer", finish=False)
    assert len(states) > len(OUTPUTS)
    for state in states:
        assert before in [record_in(state), *put_aside(state)]
        commission(state, ["a"], recipes=[FAST], software="newer")
        assert put_aside(state) == [before]
