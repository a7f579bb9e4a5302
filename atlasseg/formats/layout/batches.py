"""Tells a case from a batch, and gives a batch's scans the contours that are named for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from atlasseg.formats.image_files import image_stem
from atlasseg.formats.layout.folders import Folder
from atlasseg.formats.layout.unread import passed_over, without_data_files
from atlasseg.formats.layout.words import Key, case_key, is_named_ct, key_of, main_scans, owner_of
from atlasseg.runtime.progress import Progress


@dataclass(frozen=True, eq=False)
class Found:
    """A case's folder or file. `elsewhere` are the files of it that lie outside that."""

    path: Path
    has_contours: bool = False
    elsewhere: list[Path] = field(default_factory=list)


def cases_in(folder: Folder, progress: Progress) -> list[Found]:
    """What is no batch is a case, even if it is empty: reading it then says what is wrong."""
    if not _is_batch(folder):
        has_contours = folder.is_plain_case or folder.whole.masks or folder.whole.has_structure_set
        return [Found(folder.path, bool(has_contours))]
    spare = [c for c in folder.children if c.whole.masks and not c.whole.has_ct]
    cases = [case for c in folder.children if c not in spare for case in cases_in(c, progress)]
    cases += map(Found, _loose_cases(folder, has_others=bool(cases)))
    owners, taken = _by_key(cases), {case.path for case in cases}
    unread = _paired([each for each in folder.files if each not in taken], folder.path, owners)
    for child in spare:
        files = list(child.all_files())
        if len(left := _paired(files, folder.path, owners)) == len(files):
            cases.append(Found(child.path))
        else:
            unread += left
    notices = [
        *passed_over(without_data_files(unread, folder.files), "it is no case, nor named for one"),
        *passed_over(folder.loops, "it leads back to a folder that holds it"),
    ]
    for notice in notices:
        progress.notice(notice)
    # A link that leads nowhere may be a case on a share that is down, and then fails as one.
    return sorted([*cases, *map(Found, folder.dead)], key=lambda case: case.path)


def _is_batch(folder: Folder) -> bool:
    if folder.is_plain_case:
        return False
    own, whole = folder.own, folder.whole
    if len(whole.patients) > 1:
        return True
    if holders := [child for child in folder.children if child.whole.scans]:
        return not _shares_contours(folder, holders)
    if own.scans and not own.studies and _is_flat(folder):
        return True
    if not (own.studies or own.scans) and any(c.whole.is_only_damage for c in folder.children):
        return True
    # A CT, or a structure set with no CT of its own, makes this one patient's export.
    parts = [own, *(child.whole for child in folder.children)]
    if own.studies or any(part.has_structure_set and not part.studies for part in parts):
        return False
    return len(whole.studies) > 1 or bool(whole.archives and not own.scans)


def _shares_contours(folder: Folder, holders: Sequence[Folder]) -> bool:
    """Whether the folders with scans are only parts of a case, whose contours lie beside them."""
    beside = [folder.own, *(child.whole for child in folder.children if not child.whole.has_ct)]
    masks = [mask for each in beside for mask in each.masks]
    if any(each.whole.masks for each in holders):
        return False
    if len(main_scans(folder.whole.scans)) > 1 and _any_named_for(masks, folder):
        return False
    # A folder with a name of its own is a case, and the contours are those of one that lacks a CT.
    are_parts = folder.own.scans or not any(key_of(each.path.name) for each in holders)
    return bool(masks and are_parts)


def _is_flat(folder: Folder) -> bool:
    """Whether the scans that lie directly in a folder are several cases."""
    scans, masks = folder.own.scans, folder.whole.masks
    if any(map(is_named_ct, scans)):
        return False
    if not masks:
        # In a folder such as `images`, even a lone scan goes by its own name.
        is_named = case_key(scans[0]) and not (key_of(folder.path.name) or folder.whole.studies)
        return len(main_scans(scans)) + len(folder.own.archives) > 1 or bool(is_named)
    return len(main_scans(scans)) > 1 and _any_named_for(masks, folder)


def _any_named_for(masks: Sequence[Path], folder: Folder) -> bool:
    scans = {case_key(scan) or key_of(scan.parent.name): scan for scan in folder.whole.scans}
    scans.pop(key_of(folder.path.name), None)
    return any(owner_of(mask, folder.path, scans) for mask in masks)


def _loose_cases(folder: Folder, *, has_others: bool) -> Iterator[Path]:
    """The files that are cases. Among scans, so is any image that is named for none of them."""
    scans = [scan for scan in main_scans(folder.own.scans) if case_key(scan) or not has_others]
    yield from (*scans, *folder.own.archives)
    owners, known = {case_key(scan): scan for scan in scans}, {*folder.own.scans, *folder.own.masks}
    for file in folder.files if scans else ():
        if image_stem(file) and file not in known and not owner_of(file, folder.path, owners):
            yield file


def _by_key(cases: Sequence[Found]) -> dict[Key, Found]:
    """The cases that lack contours, where their names tell them apart."""
    named: dict[Key, list[Found]] = {}
    for case in cases:
        named.setdefault(case_key(case.path), []).append(case)
    return {key: case for key, (case, *twins) in named.items() if not (twins or case.has_contours)}


def _paired(files: Sequence[Path], top: Path, owners: dict[Key, Found]) -> list[Path]:
    """Gives each image to the case that it is named for, and returns the other files."""
    left = []
    for file in files:
        if image_stem(file) is not None and (case := owner_of(file, top, owners)):
            case.elsewhere.append(file)
        else:
            left.append(file)
    return left
