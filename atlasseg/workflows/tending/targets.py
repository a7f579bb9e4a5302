"""Reads, from the output of `validate`, how each target fared with this very library."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from atlasseg.contouring.atlases.contributions import Contributions, atlas_digests
from atlasseg.contouring.atlases.library import Library
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.records import read_record, require_record

_AGAIN = "Run `atlasseg validate` again"
_MAX_NAMED = 3


class _Stored(BaseModel):
    """The part of a validation's file that tending needs."""

    model_config = ConfigDict(frozen=True)


class _Overlap(_Stored):
    dice: float


class _Result(_Stored):
    corrected: bool = False


class Scored(_Stored):
    """One organ of one target."""

    organ: str
    result: _Result
    whole: _Overlap
    trimmed: _Overlap | None = None
    reference_flaw: str = ""

    @property
    def dice(self) -> float:
        """A tube's is down to the end of its reference."""
        return (self.trimmed or self.whole).dice


class Target(_Stored):
    """One case under one recipe, as its scores.json has it."""

    format_version: Literal[1]
    case: str
    pipeline: str
    organs: tuple[Scored, ...]
    library_sizes: dict[str, int] = {}
    by_size: dict[int, dict[str, float]] = {}
    contributions: Contributions | None = None

    @property
    def counted(self) -> dict[str, Scored]:
        """By organ, without those whose reference is plainly wrong."""
        return {each.organ: each for each in self.organs if not each.reference_flaw}

    @property
    def gains(self) -> dict[str, dict[str, dict[str, float]]]:
        """Those of `Contributions`, for the organs that count."""
        gains, counted = self.contributions.gains if self.contributions else {}, self.counted
        return {organ: each for organ, each in gains.items() if organ in counted}


class _Selection(_Stored):
    count: float = math.inf


class _Recipe(_Stored):
    selection: _Selection


class _Contents(_Stored):
    cases: tuple[str, ...]
    cohort: dict[str, object] = {}
    recipes: tuple[_Recipe, ...] = Field(min_length=1)


@dataclass(frozen=True)
class Validation:
    """The targets by recipe, with the validation's first recipe first.

    That recipe `selects` at most so many atlases for a target, as far as the record says.
    """

    folder: Path
    targets: Mapping[str, Sequence[Target]]
    notes: tuple[str, ...]
    selects: float = math.inf

    def check_is_of(self, library: Library) -> None:
        """Raise unless each target was contoured from these atlases, as they are now."""
        now = atlas_digests(library)
        for each in (each for targets in self.targets.values() for each in targets):
            if each.contributions and (then := each.contributions.atlases) != now:
                raise InputError(
                    f"{self.folder}: is not a validation of the library as it is now "
                    f"({'; '.join(_changes(then, now))}). {_AGAIN}, with the same --site as here"
                )


def read_validation(folder: Path) -> Validation:
    """Raises `InputError` if the folder is no validation, or a file of it is damaged."""
    if not folder.is_dir():
        raise InputError(f"--validation {folder}: is not a folder")
    # A hidden folder is a case that was being written when the run was cut off.
    if not (paths := sorted(folder.glob("cases/*/[!.]*/scores.json"))):
        raise InputError(
            f"{folder}: has no validated case. --validation takes the folder that "
            "`atlasseg validate` wrote, with its `cases` folder"
        )
    targets = [require_record(path, Target, _AGAIN) for path in paths]
    # A cohort's case that could not be read has no organs, and was given no atlas.
    if not all(each.contributions for each in targets if each.organs):
        note = (
            f"The validation in {folder} is from an earlier version of atlasseg, which did not "
            f"record its atlases or what each adds. {_AGAIN} for the ranking and the forecast."
        )
        return Validation(folder, {}, (note,))
    by_recipe: dict[str, list[Target]] = {}
    # Only the first recipe has a curve against library size.
    for each in sorted(targets, key=lambda each: not each.library_sizes):
        by_recipe.setdefault(each.pipeline, []).append(each)
    contents = read_record(folder / "record.json", _Contents)
    selects = contents.recipes[0].selection.count if contents else math.inf
    notes = tuple(_if_unfinished(contents, by_recipe))
    if contents and contents.cohort:
        by_recipe = {name: [*map(_of_cohort, each)] for name, each in by_recipe.items()}
    return Validation(folder, by_recipe, notes, selects)


def patient_of(case: str, library: Library) -> tuple[str, ...]:
    """The library's scans of this target's patient. One from a cohort stands alone."""
    return next((group for group in library.patients if case in group), (case,))


def _of_cohort(target: Target) -> Target:
    """It may have an atlas's name, and is another patient all the same."""
    return target.model_copy(update={"case": f"cohort/{target.case}"})


def _if_unfinished(
    contents: _Contents | None, by_recipe: Mapping[str, Sequence[Target]]
) -> Iterator[str]:
    found = [{each.case for each in targets} for targets in by_recipe.values()]
    if not contents or any(cases != set(contents.cases) for cases in found):
        yield (
            f"The validation is unfinished or lacks some files, so this rests on the "
            f"{len(found[0])} of its cases that are there. {_AGAIN} to finish it."
        )


def _changes(then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    kinds = {
        "changed": [name for name in now if then.get(name, now[name]) != now[name]],
        "added": [name for name in now if name not in then],
        "gone or unusable": [name for name in then if name not in now],
    }
    for kind, names in kinds.items():
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        if names:
            yield f"{kind}: {', '.join(names[:_MAX_NAMED])}{more}"
