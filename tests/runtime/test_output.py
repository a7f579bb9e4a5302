import errno
import subprocess
import sys

import pytest

from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.output.folder import output_folder


def publish(out, fault=None, **files):
    with output_folder(out) as output, output.folder("case") as folder:
        for name, text in files.items():
            (folder / name).write_text(text)
        if fault:
            raise fault


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name[0] != "."}


def test_our_own_files_are_replaced_and_others_kept(tmp_path):
    publish(tmp_path, a="1", stale="1")
    (tmp_path / "case" / "notes").write_text("mine")
    publish(tmp_path, a="2")
    assert contents(tmp_path / "case") == {"a": "2", "notes": "mine"}


@pytest.mark.parametrize(("name", "cause"), [("a", "has been changed"), ("b", "not written by")])
def test_an_edited_or_foreign_file_is_never_replaced(tmp_path, name, cause):
    publish(tmp_path, a="1")
    (tmp_path / "case" / name).write_text("theirs")
    before = contents(tmp_path / "case")
    with pytest.raises(InputError, match=cause):
        publish(tmp_path, a="2", b="2")
    assert contents(tmp_path / "case") == before


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        (OSError(errno.ENOSPC, "No space left"), AtlassegError),
        (KeyboardInterrupt, KeyboardInterrupt),
    ],
)
def test_an_interrupted_write_leaves_what_was_there(tmp_path, fault, seen):
    with pytest.raises(seen):
        publish(tmp_path / "new" / "out", fault, a="1")
    assert not (tmp_path / "new").exists()
    publish(tmp_path, a="1")
    with pytest.raises(seen):
        publish(tmp_path, fault, a="2")
    assert contents(tmp_path / "case") == {"a": "1"}
    assert not list(tmp_path.glob(".atlasseg-staging*"))


@pytest.mark.parametrize("survived", [0, 1])
def test_a_kill_between_the_two_renames_loses_nothing(tmp_path, survived):
    publish(tmp_path, a="1")
    (tmp_path / "case" / "notes").write_text("mine")
    script = f"""
import os, pathlib
from atlasseg.runtime.output.folder import output_folder
rename, left = pathlib.Path.rename, iter(range({survived}))
pathlib.Path.rename = lambda a, b: (rename(a, b), next(left, None) is None and os._exit(9))
with output_folder(pathlib.Path({str(tmp_path)!r})) as output, output.folder("case") as folder:
    (folder / "a").write_text("2")
"""
    killed = subprocess.run([sys.executable, "-c", script], check=False)
    assert killed.returncode == 9
    with output_folder(tmp_path):
        assert contents(tmp_path / "case") == {"a": "12"[survived], "notes": "mine"}
    assert not list(tmp_path.glob(".atlasseg-staging*"))


def test_loose_files_follow_the_same_rules(tmp_path):
    def write(text):
        with output_folder(tmp_path) as output, output.files() as folder:
            (folder / "summary").write_text(text)

    write("1")
    write("2")
    (tmp_path / "summary").write_text("edited")
    with pytest.raises(InputError, match="has been changed"):
        write("3")
    assert contents(tmp_path) == {"summary": "edited"}


def test_a_second_run_on_the_same_folder_is_refused(tmp_path):
    with output_folder(tmp_path), pytest.raises(InputError, match="another run"):
        publish(tmp_path, a="1")
