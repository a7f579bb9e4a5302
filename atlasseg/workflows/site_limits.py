"""Finds, in the output of `validate`, the limits that were set with a recipe's settings."""

import html
import json
import re
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from pydantic import ValidationError

from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.limits import Limits
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.formats.text.toml import read_table
from atlasseg.metrics.differences import Differences
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.output.records import require_record
from atlasseg.runtime.progress import Progress

LIMITS, REPORT = "limits.json", "report.html"
_REMEDY = "--limits takes the folder that `atlasseg validate` wrote"
_REPORTED_RECIPE = re.compile(r'<h3>([^<]*)</h3>\s*<p class="settings">([^<]*)</p>')


def read_site_limits(folder: Path, recipe: Recipe, progress: Progress) -> dict[str, Differences]:
    """By organ. A recipe is known by its settings, whatever its name."""
    path = folder / LIMITS
    limits = require_record(path, Limits, _REMEDY)
    stated = limits.recipes or reported_recipes(folder / REPORT)
    changes = {
        name: _changes(_renewed(stated[name], recipe), recipe)
        for name in limits.pipelines
        if name in stated
    }
    if same := [name for name, changed in changes.items() if not changed]:
        name = recipe.name if recipe.name in same else same[0]
        if name != recipe.name:
            progress.notice(f"The site's limits are those of {name}, which has the same settings")
        if _has_gained_keys(stated[name], recipe):
            progress.notice(
                f"The site's limits were set with an earlier form of the recipe {name}, whose "
                "contours differ. Run `atlasseg validate` again to renew them"
            )
        return limits.pipelines[name]
    if recipe.name in changes:
        raise InputError(
            f"{path}: its limits were set with another recipe named {recipe.name}, which differs "
            f"in {', '.join(changes[recipe.name])}. Run `atlasseg validate` with this one"
        )
    if recipe.name not in limits.pipelines:
        raise InputError(
            f"{path}: has limits for {', '.join(limits.pipelines)}, but the recipe is "
            f"{recipe.name}. Run `atlasseg validate` with it"
        )
    progress.notice(
        f"{path} gives only the name of the recipe {recipe.name}, so it cannot be verified that "
        "its limits were set with these settings"
    )
    return limits.pipelines[recipe.name]


def reported_recipes(report: Path) -> dict[str, dict[str, object]]:
    """Where limits.json has only the recipes' names, the report beside it has their settings."""
    if not report.exists():
        return {}
    with reading(report, _REMEDY):
        found = _REPORTED_RECIPE.findall(report.read_text(encoding="utf-8"))
        return {html.unescape(name): json.loads(html.unescape(text)) for name, text in found}


def _renewed(stated: dict[str, object], recipe: Recipe) -> dict[str, object]:
    """Without each table of an earlier built-in recipe whose successor this recipe has."""
    replaced = {
        key
        for name, tables in read_table(files(__package__) / "earlier_tables.toml").items()
        for key, table in tables.items()
        if not _differs(table, stated.get(key))
        and getattr(recipe, key) == getattr(read_recipe(name), key)
    }
    return {key: table for key, table in stated.items() if key not in replaced}


def _changes(stated: dict[str, object], recipe: Recipe) -> list[str]:
    """The tables that differ, in the keys that there were when the limits were set."""
    tables = recipe.model_dump(mode="json", exclude={"name", "review"})
    return [
        f"[{name}]" for name, table in tables.items() if _differs(stated.get(name, table), table)
    ]


def _differs(stated: object, ours: object) -> bool:
    if isinstance(stated, dict) and isinstance(ours, dict):
        return any(_differs(value, ours.get(key)) for key, value in stated.items())
    if isinstance(stated, list) and isinstance(ours, list) and len(stated) == len(ours):
        return any(map(_differs, stated, ours))
    return stated != ours


def _has_gained_keys(stated: dict[str, object], recipe: Recipe) -> bool:
    """Whether the recipe has a key or a table that it lacked when the limits were set."""
    with suppress(ValidationError):
        return bool(_changes(Recipe.model_validate(stated).model_dump(mode="json"), recipe))
    return True
