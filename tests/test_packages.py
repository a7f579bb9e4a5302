"""The shape of the source, and of these tests."""

import ast
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = sorted(path.parent for path in (ROOT / "atlasseg").rglob("__init__.py"))


def dotted(package):
    return ".".join(package.relative_to(ROOT).parts)


def test_no_package_has_over_12_modules_side_by_side():
    counts = {
        dotted(package): sum(not path.stem.startswith("__") for path in package.glob("*.py"))
        for package in PACKAGES
    }
    assert counts["atlasseg.fusion"] > 1
    assert {name: count for name, count in counts.items() if count > 12} == {}


def test_a_wheel_has_every_package():
    """An editable install finds a package that the list lacks, so no other test would tell."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    assert set(map(dotted, PACKAGES)) - set(listed["packages"]) == set()


def test_no_test_imports_another():
    imported = set()
    for path in (ROOT / "tests").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    assert "support" in imported
    assert [name for name in imported if name.startswith("test_")] == []
