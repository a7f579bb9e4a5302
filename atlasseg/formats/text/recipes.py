"""Finds a recipe by its name or its path."""

import os
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.text.toml import read_table, validated
from atlasseg.runtime.errors import InputError


def built_in_recipes() -> dict[str, Traversable]:
    """The file of each, by name."""
    found = (file for file in files("atlasseg_pipelines").iterdir() if file.name.endswith(".toml"))
    return {file.name.removesuffix(".toml"): file for file in sorted(found, key=str)}


def read_recipe(name_or_path: str | os.PathLike[str] = "default") -> Recipe:
    """A built-in recipe or a TOML file. Raises `InputError` for a key that cannot be used."""
    file = built_in_recipes().get(str(name_or_path), Path(name_or_path))
    if not file.is_file():
        raise InputError(f"{file}: is neither a recipe file nor one of {_built_in_names()}")
    return validated({"name": Path(file.name).stem} | _with_base(file), Recipe, file)


def as_recipe(recipe: Recipe | str | os.PathLike[str]) -> Recipe:
    """The recipe itself, or the one of this name or file."""
    return recipe if isinstance(recipe, Recipe) else read_recipe(os.fspath(recipe))


def _with_base(file: Traversable) -> dict[str, Any]:
    """Each table that the file lacks comes whole from the built-in recipe that it is based on."""
    table = read_table(file)
    if (name := table.pop("based_on", None)) is None:
        return table
    if (base := built_in_recipes().get(str(name))) is None:
        raise InputError(f"{file}: based_on must be one of {_built_in_names()}, got {name!r}")
    return _with_base(base) | table


def _built_in_names() -> str:
    return ", ".join(built_in_recipes())
