"""Tells cases from batches, and gives each case a name of its own."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from atlasseg.formats.dicom.files import is_document, is_hidden, read_header, walk
from atlasseg.formats.image_files import image_stem
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.paths import leads_back, real_path
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.text import as_text

_MAX_NAMED = 5


@dataclass(frozen=True)
class Source:
    """A case on disk: a folder, or a lone image file. `longer_names` have more of its path."""

    name: str
    path: Path
    longer_names: tuple[str, ...] = ()


def find_cases(paths: Sequence[Path], progress: Progress = SILENT) -> list[Source]:
    """The cases that the paths are or hold, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        for case in _cases_in(path, frozenset(), progress):
            found.setdefault(_absolute(case), case)
    return _named(list(found.values()))


def passed_over(paths: Sequence[Path], why: str) -> list[str]:
    """A notice, if there are any paths."""
    more = f" and {len(paths) - _MAX_NAMED} more" * (len(paths) > _MAX_NAMED)
    names = ", ".join(f"{path.parent.name}/{path.name}" for path in paths[:_MAX_NAMED])
    return [as_text(f"passed over, as {why}: {names}{more}")] if paths else []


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


def _cases_in(path: Path, ancestors: frozenset[Path], progress: Progress) -> Iterator[Path]:
    """What is no batch is a case, even if it is empty: reading it then says what is wrong."""
    if ancestors and (real_path(path) in ancestors or leads_back(path)):
        progress.notice(passed_over([path], "it leads back to a folder that holds it")[0])
        return
    try:
        is_batch = path.is_dir() and _is_batch(path)
    except InputError:
        is_batch = False
    if not is_batch:
        yield path
        return
    # A link that leads nowhere may be a case on a share that is down, and then fails as one.
    cases = [child for child in entries(path) if child.is_dir() or not child.exists()]
    loose = [child for child in sorted({*entries(path)} - {*cases}) if not is_document(child)]
    for notice in passed_over(loose, "a batch's cases are its folders"):
        progress.notice(notice)
    for child in cases:
        yield from _cases_in(child, ancestors | {real_path(path)}, progress)


@dataclass
class _Contents:
    """What a glance at each folder of a tree shows."""

    studies: set[str] = field(default_factory=set)
    patients: set[str] = field(default_factory=set)
    has_image_case: bool = False
    has_structure_set: bool = False
    has_damage: bool = False

    @property
    def is_case_apart(self) -> bool:
        """Whether this cannot be a part of a DICOM case round it."""
        only_damage = self.has_damage and not (self.patients or self.has_structure_set)
        return self.has_image_case or only_damage

    def add(self, paths: Sequence[Path]) -> None:
        self.has_image_case |= any(map(_is_ct_file, paths))
        for path in paths:
            try:
                file = read_header(path)
            except InputError:
                self.has_damage = True
                continue
            self.has_structure_set |= bool(file and file.is_structure_set)
            if file and file.text("Modality") in ("CT", "MR", "PT") and "Rows" in file.header:
                self.patients.add(file.text("PatientID"))
                if file.is_ct:
                    self.studies.add(file.text("StudyInstanceUID"))
                    return


def _is_batch(folder: Path) -> bool:
    """Whether what lies below is more than one study's DICOM, or holds a case of another kind."""
    if ct_files(folder) and structure_folders(folder):
        return False
    own = _Contents()
    own.add([path for path in entries(folder) if path.is_file()])
    children, patients = [], set(own.patients)
    for child in (each for each in entries(folder) if each.is_dir() and not leads_back(each)):
        contents = _glance(child)
        patients |= contents.patients
        if (
            len(patients) > 1
            or contents.has_image_case
            or (contents.is_case_apart and not (own.studies or own.has_image_case))
        ):
            return True
        children.append(contents)
    # A CT, or a structure set with no CT of its own, makes this one patient's export.
    if own.studies or any(c.has_structure_set and not c.studies for c in (own, *children)):
        return False
    return len({study for child in children for study in child.studies}) > 1


def _glance(folder: Path) -> _Contents:
    contents = _Contents()
    try:
        for paths in walk(folder):
            contents.add(paths)
    except InputError:
        contents.has_damage = True
    return contents


def _named(paths: Sequence[Path]) -> list[Source]:
    """Each folder's name, with its parents' in front for as long as two collide."""
    names = [
        [as_text("_".join(parts[-n:])) for n in range(1, len(parts) + 1)]
        for parts in map(_name_parts, paths)
    ]
    while True:
        # Some file systems do not tell upper from lower case.
        counts = Counter(options[0].casefold() for options in names)
        clashing = [n for n, options in enumerate(names) if counts[options[0].casefold()] > 1]
        if not clashing:
            return [Source(n[0], path, tuple(n[1:])) for n, path in zip(names, paths, strict=True)]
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
    return folders if _is_ct_file(path) and folders else (*folders, image_stem(path) or path.stem)
