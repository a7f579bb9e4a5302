"""Paths as users have them, with links that lead anywhere."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from atlasseg.runtime.errors import InputError

AnyPath: TypeAlias = str | os.PathLike[str]
AnyPaths: TypeAlias = AnyPath | Iterable[AnyPath]


def as_paths(paths: AnyPaths) -> list[Path]:
    """One path or several, as a list. A string is one path, and not its characters."""
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths]


def real_path(path: Path) -> Path:
    """With its links followed. Unlike `Path.resolve`, this does not raise on a loop of them."""
    return Path(os.path.realpath(path))


def leads_back(path: Path) -> bool:
    """Whether this is a link to a folder that it lies in."""
    return path.is_symlink() and real_path(path.parent).is_relative_to(real_path(path))


def is_device_name(name: str) -> bool:
    """Whether Windows keeps this name for a device, whatever suffix follows it."""
    return bool(re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name, re.IGNORECASE))


def check_is_file(path: Path) -> None:
    """Refuse a pipe, a device or a link that leads nowhere, before anything opens it."""
    if not path.is_file():
        raise InputError(f"{path}: is not a plain file, or is a link to none. Mend or remove it")
