import re
import tomllib
from importlib import metadata
from pathlib import Path

from atlasseg.runtime.version import build, software


def test_the_software_names_each_dependency_that_can_change_a_result():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    names = {re.match(r"[\w-]+", line)[0] for line in project["project"]["dependencies"]}
    plumbing = {
        "cryptography",
        "dask",
        "distributed",
        "filelock",
        "openpyxl",
        "pynetdicom",
        "rich",
        "threadpoolctl",
        "typer",
    }
    expected = {f"{name} {metadata.version(name)}" for name in names - plumbing}
    assert {f"atlasseg {build()}", *expected} <= set(software().split(", "))
