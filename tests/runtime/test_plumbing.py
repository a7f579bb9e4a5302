"""Records, paths and the look-ahead queue, which every workflow shares."""

from pathlib import Path, PurePath

import pytest
from pydantic import BaseModel

from atlasseg.runtime.cluster.look_ahead import finish_in_order
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.output.records import (
    read_record,
    require_record,
    reusable_record,
    write_record,
)
from atlasseg.runtime.paths import as_paths


class Stored(BaseModel):
    inputs_digest: str


def test_a_record_is_reused_only_for_its_inputs_and_while_its_folder_is_intact(tmp_path):
    record, path = Stored(inputs_digest="é"), tmp_path / "case" / "record.json"
    with OutputFolder(tmp_path).folder("case") as folder:
        write_record(folder / path.name, record)
        (folder / "mask").write_text("voxels")
    assert reusable_record(path, Stored, "é") == record
    assert reusable_record(path, Stored, "other") is None
    path.with_name("mask").write_text("edited")
    assert reusable_record(path, Stored, "é") is None
    assert read_record(path, Stored) == record


@pytest.mark.parametrize("content", [None, b"", b"{}", b"\xff\xfe"])
def test_a_damaged_record_is_none_or_a_message(tmp_path, content):
    path = tmp_path / "record.json"
    if content is not None:
        path.write_bytes(content)
    assert read_record(path, Stored) is None
    with pytest.raises(InputError, match=r"record\.json.*Make it again"):
        require_record(path, Stored, "Make it again")


@pytest.mark.parametrize("given", ["a/b", PurePath("a/b"), ["a/b"], (Path("a/b"),)])
def test_one_path_is_not_taken_for_its_characters(given):
    assert as_paths(given) == [Path("a/b")]


def test_only_so_many_items_are_started_ahead():
    events = []
    started = (events.append(name) or name for name in "abcd")
    finished = finish_in_order(started, lambda n: events.append(n.upper()) or n, lambda: 2)
    assert list(finished) == list("abcd")
    assert "".join(events) == "abcAdBCD"
