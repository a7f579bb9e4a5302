"""Names the files that are passed over."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from atlasseg.formats.images.itk import DETACHED_SUFFIXES, data_file
from atlasseg.runtime.text import as_text

_MAX_NAMED = 5


def passed_over(paths: Sequence[Path], why: str) -> list[str]:
    """A notice, if there are any paths."""
    if not paths:
        return []
    by_folder: dict[Path, list[str]] = {}
    for path in paths:
        by_folder.setdefault(path.parent, []).append(f"{path.parent.name}/{path.name}")
    return [as_text(f"passed over, as {why}: {', '.join(map(_some, by_folder.values()))}")]


def _some(names: Sequence[str]) -> str:
    """One series' slices must not crowd out the other folders."""
    more = f" and {len(names) - _MAX_NAMED} more beside them" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def without_data_files(paths: Sequence[Path], beside: Iterable[Path]) -> list[Path]:
    """Less the voxels of any detached header, which are a part of that image."""
    taken = set()
    for header in beside:
        if header.suffix.lower() in DETACHED_SUFFIXES and header.is_file():
            with suppress(OSError):
                taken.add(data_file(header))
    return [path for path in paths if path not in taken]
