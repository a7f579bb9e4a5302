"""What `--help` shows, and what it must not wait for."""

import shlex
import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from atlasseg.cli.app import app

ROOT = get_command(app)
HEAVY = {
    "dask", "distributed", "highdicom", "jinja2", "matplotlib", "nibabel", "numba", "numpy", "PIL",
    "pydicom", "scipy", "SimpleITK",
}  # fmt: skip


def calls(command=ROOT, words=()):
    yield words
    for name, below in getattr(command, "commands", {}).items():
        yield from calls(below, (*words, name))


def parsed(words):
    """The values that a command would be called with. Raises on a call that it would refuse."""
    command = ROOT
    while hasattr(command, "commands"):
        name, *words = words
        command = command.commands[name]
    return command.make_context(name, words).params


@pytest.mark.parametrize("words", list(calls()), ids=" ".join)
def test_help_has_an_example_that_parses(words):
    shown = CliRunner().invoke(app, [*words, "--help"]).output
    examples = [shlex.split(line) for line in shown.split("Example:\n")[1].splitlines()]
    assert examples
    for example in examples:
        assert example[: len(words) + 1] == ["atlasseg", *words]
        assert parsed(example[1:])["verbose"] is False


def test_shared_options_reach_the_workflow(monkeypatch):
    given = []
    monkeypatch.setattr("atlasseg.workflows.segment.segment", lambda *a: given.extend(a) or [])
    call = (
        "segment a --atlases b --out c --organ Brainstem --series 3 --structure-set s --workers 5"
    )
    assert CliRunner().invoke(app, [*call.split(), "--pipeline", "vote"]).exit_code == 0
    options = given[3]
    assert (options.recipe.name, options.organs) == ("vote", ("Brainstem",))
    assert (options.choices.series, options.choices.structure_sets) == (("3",), ("s",))
    assert options.compute.workers == 5


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from atlasseg.cli.app import app\n"
        f"for words in {list(calls())}: app([*words, '--help'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("Example:") == len(list(calls()))
    assert HEAVY & set(done.stderr.split()) == set()
