"""Lists the cases that a user's paths are or hold, and gives each a name of its own."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.layout.batches import Found, cases_in
from atlasseg.formats.layout.folders import Folder
from atlasseg.formats.layout.words import case_name, is_named_ct
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.text import as_text


@dataclass(frozen=True)
class Source:
    """A case on disk: a folder, an image file or an archive.

    `longer_names` have more of its path. `elsewhere` are files of it that lie outside that path.
    """

    name: str
    path: Path
    longer_names: tuple[str, ...] = ()
    elsewhere: tuple[Path, ...] = ()


def find_cases(paths: Sequence[Path], progress: Progress = SILENT) -> list[Source]:
    """The cases that the paths are or hold, each once."""
    found: dict[Path, Found] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        for case in cases_in(Folder(path), progress) if path.is_dir() else [Found(path)]:
            found.setdefault(_absolute(case.path), case)
    return _named(list(found.values()))


def find_case(path: Path, progress: Progress = SILENT) -> Source:
    """The one case that a path is or holds."""
    first, *others = find_cases([path], progress)
    if others:
        raise InputError(
            f"{path}: holds {len(others) + 1} cases, such as {first.name} and {others[0].name}. "
            "Give the folder or file of one"
        )
    return first


def _named(cases: Sequence[Found]) -> list[Source]:
    """Each folder's name, with its parents' in front for as long as two collide."""
    paths = [case.path for case in cases]
    names = [
        [as_text("_".join(parts[-n:])) for n in range(1, len(parts) + 1)]
        for parts in map(_name_parts, paths)
    ]
    while True:
        # Some file systems do not tell upper from lower case.
        counts = Counter(options[0].casefold() for options in names)
        clashing = [n for n, options in enumerate(names) if counts[options[0].casefold()] > 1]
        if not clashing:
            return [
                Source(n[0], case.path, tuple(n[1:]), tuple(case.elsewhere))
                for n, case in zip(names, cases, strict=True)
            ]
        if all(len(names[n]) == 1 for n in clashing):
            first, second = (paths[n] for n in clashing[:2])
            raise InputError(f"{first} and {second} would get the same name. Rename one")
        for n in clashing:
            names[n] = names[n][1:] or names[n]


def _absolute(path: Path) -> Path:
    """Not resolved: a link is a case of its own, known by its own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _name_parts(path: Path) -> tuple[str, ...]:
    absolute = _absolute(path)
    folders = absolute.parent.parts[1:]
    if path.is_dir():
        return (*folders, absolute.name or "root")
    if is_named_ct(path) and folders:
        return folders
    return (*folders, case_name(path))
