"""Tells cases from batches, and gives each case a name of its own."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.dicom.files import DicomFile, is_hidden, read_header, walk
from atlasseg.formats.image_files import image_stem
from atlasseg.runtime.errors import InputError, reading


@dataclass(frozen=True)
class Source:
    """A case on disk: a folder, or a lone image file."""

    name: str
    path: Path


def find_cases(paths: Sequence[Path]) -> list[Source]:
    """The cases that the paths are or hold, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        for case in _cases_in(path, frozenset()):
            found.setdefault(case.resolve(), case)
    return [
        Source(*pair) for pair in zip(_names(list(found.values())), found.values(), strict=True)
    ]


def find_case(path: Path) -> Source:
    first, *others = find_cases([path])
    if others:
        raise InputError(
            f"{path}: holds {len(others) + 1} cases, such as {first.name} and {others[0].name}. "
            "Give the folder of one"
        )
    return first


def entries(folder: Path) -> list[Path]:
    with reading(folder, "Check its permissions"):
        return sorted(path for path in folder.iterdir() if not is_hidden(path.name))


def ct_files(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if _is_ct_file(path)]


def structure_folders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.name.lower() == "structures" and path.is_dir()]


def _is_ct_file(path: Path) -> bool:
    return (image_stem(path) or "").lower() == "ct"


def _cases_in(path: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """What is no batch is a case, even if it is empty: reading it then says what is wrong."""
    if path.resolve() in ancestors:
        return
    try:
        is_batch = path.is_dir() and _is_batch(path)
    except InputError:
        is_batch = any(child.is_dir() for child in entries(path)) if not ancestors else False
    if not is_batch:
        yield path
        return
    for child in entries(path):
        if child.is_dir():
            yield from _cases_in(child, ancestors | {path.resolve()})


def _is_batch(folder: Path) -> bool:
    """Whether what lies below is more than one study's DICOM, or holds an image-file case."""
    studies, patients = set(), set()
    for depth, paths in enumerate(walk(folder)):
        if any(map(_is_ct_file, paths)):
            return depth > 0
        if (image := _first_image(paths)) is None:
            continue
        if image.is_ct and depth == 0:
            return False
        patients.add(image.text("PatientID"))
        if image.is_ct:
            studies.add(image.text("StudyInstanceUID"))
        if len(studies) > 1 or len(patients) > 1:
            return True
    return False


def _first_image(paths: Sequence[Path]) -> DicomFile | None:
    """One folder's first CT image or, failing that, its first MR or PET image."""
    other = None
    for path in paths:
        # A damaged file is reported when its case is read.
        with suppress(InputError):
            file = read_header(path)
            if file and file.is_ct and file.text("StudyInstanceUID"):
                return file
            if file and file.text("Modality") in ("MR", "PT"):
                other = other or file
    return other


def _names(paths: Sequence[Path]) -> list[str]:
    """Each folder's name, with its parents' in front for as long as two collide."""
    parts = [_name_parts(path) for path in paths]
    depths = [1] * len(paths)
    while True:
        names = ["_".join(part[-depth:]) for part, depth in zip(parts, depths, strict=True)]
        # Some file systems do not tell upper from lower case.
        counts = Counter(name.casefold() for name in names)
        clashing = [n for n, name in enumerate(names) if counts[name.casefold()] > 1]
        if not clashing:
            return names
        if all(depths[n] >= len(parts[n]) for n in clashing):
            first, second = (paths[n] for n in clashing[:2])
            raise InputError(f"{first} and {second} would get the same name. Rename one")
        for n in clashing:
            depths[n] += 1


def _name_parts(path: Path) -> tuple[str, ...]:
    # Not resolved: a link is known by its own name.
    absolute = Path(os.path.abspath(path))  # noqa: PTH100
    folders = absolute.parent.parts[1:]
    if path.is_dir():
        return (*folders, absolute.name or "root")
    return folders if _is_ct_file(path) and folders else (*folders, image_stem(path) or path.stem)
