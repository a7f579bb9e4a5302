"""Tells whether a case's files have changed, without reading them on every run."""

import hashlib
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from atlasseg.formats.dicom.files import is_dose_file, walk
from atlasseg.formats.images.files import image_stem
from atlasseg.formats.images.itk import DETACHED_SUFFIXES, data_files
from atlasseg.formats.images.label_names import description_paths
from atlasseg.formats.result_files import RESULT
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.cache.shelf import DiskShelf

# Some file systems keep times only to this, so a file so young could change and not show it.
_CLOCK_STEP_NS = 2_000_000_000
# No scan that we take is so large, and reading it would only put off its refusal.
_MAX_READ_BYTES = 8 << 30

_Status = tuple[int, int, int, int]


@dataclass(frozen=True)
class Stamp:
    """A digest of the names and contents of all the files that reading a case may open.

    A dose has no bearing on an atlas, and is left out.
    """

    digest: str
    statuses: dict[str, _Status] = field(repr=False)

    def still_holds(self, source: Source) -> bool:
        """Whether the case is as it was."""
        now = _statuses(source)
        return (now == self.statuses and not _is_young(now)) or _digest(now) == self.digest


def stamp_of(source: Source, shelf: DiskShelf) -> Stamp:
    """The contents are read only if a file's size, times or inode are new. May raise `OSError`."""
    statuses = _statuses(source)
    digest = partial(_digest, statuses)
    return Stamp(digest() if _is_young(statuses) else shelf.value(digest, str, statuses), statuses)


def _statuses(source: Source) -> dict[str, _Status]:
    path = source.path.absolute()
    own = [file for files in walk(path) for file in files] if path.is_dir() else [path]
    own += [each.absolute() for each in source.elsewhere]
    found = {}
    for file in *own, *sorted(set(filter(Path.exists, _beside(own)))):
        status = file.stat()
        # A pipe would never end.
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        found[str(file)] = size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return found


def _beside(files: Sequence[Path]) -> Iterator[Path]:
    """What an image's reader looks for outside the case."""
    images = [each for each in files if image_stem(each) is not None]
    for image in {each.parent: each for each in images}.values():
        yield from description_paths(image)
        yield image.parent.parent / RESULT
    for image in images:
        if image.suffix.lower() in DETACHED_SUFFIXES and image.is_file():
            yield from data_files(image)


def _is_young(statuses: dict[str, _Status]) -> bool:
    now_ns = time.time_ns()
    return any(abs(now_ns - at) < _CLOCK_STEP_NS for each in statuses.values() for at in each[2:])


def _digest(statuses: dict[str, _Status]) -> str:
    contents: dict[str, object] = {}
    for name, status in statuses.items():
        if status[0] and is_dose_file(Path(name)):
            continue
        contents[name] = status if status[0] else ""
        if 0 < status[0] <= _MAX_READ_BYTES:
            with Path(name).open("rb") as file:
                contents[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return joint_digest(contents)
