"""Tells a case from a batch, and gives a batch's scans the contours that are named for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from atlasseg.formats.images.files import image_stem
from atlasseg.formats.layout.folders import Folder
from atlasseg.formats.layout.unread import passed_over, without_data_files
from atlasseg.formats.layout.words import Key, case_key, is_named_ct, key_of, main_scans, owner_of
from atlasseg.runtime.progress import Progress

# More files than this, with a slice among them, are a series.
_STRAY_FILES = 2


@dataclass(frozen=True, eq=False)
class Found:
    """A case's folder or file. `elsewhere` are the files of it that lie outside that."""

    path: Path
    has_contours: bool = False
    elsewhere: list[Path] = field(default_factory=list)


def cases_in(folder: Folder, progress: Progress) -> list[Found]:
    """What is no batch is a case, even if it is empty: reading it then says what is wrong."""
    if not _is_batch(folder):
        has_contours = folder.whole.masks or folder.whole.has_structure_set
        return [Found(folder.path, bool(has_contours))]
    spare = [c for c in folder.children if c.whole.masks and not c.whole.has_ct]
    cases = [case for c in folder.children if c not in spare for case in cases_in(c, progress)]
    cases += map(Found, _loose_cases(folder, has_others=bool(cases)))
    owners, taken = _by_key(cases), {case.path for case in cases}
    unread = _paired([each for each in folder.files if each not in taken], folder.path, owners)
    for child in spare:
        files = list(child.all_files())
        if len(left := _paired(files, folder.path, owners)) == len(files) and child.is_named:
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
    own, whole = folder.own, folder.whole
    holders = [child for child in folder.children if child.whole.scans]
    if len(whole.patients) > 1:
        return True
    if folder.is_plain_case:
        return len(holders) > 1
    if any(_is_case_without_ct(child, folder) for child in folder.children):
        return True
    if holders:
        return not (_are_copies(holders, folder) or _share_contours(holders, folder))
    if own.scans and not own.studies and _is_flat(folder):
        return True
    if _is_one_export(folder):
        return False
    return len(whole.studies) > 1 or _has_packed_cases(folder)


def _is_one_export(folder: Folder) -> bool:
    """A CT, or a structure set with no CT of its own, makes a folder one patient's export."""
    parts = [folder.own, *(child.whole for child in folder.children)]
    return bool(folder.own.studies) or any(p.has_structure_set and not p.studies for p in parts)


def _is_case_without_ct(child: Folder, folder: Folder) -> bool:
    """Masks or damaged files under a name of their own, beside a CT under another."""
    if folder.own.studies or folder.own.scans or child.whole.has_ct:
        return False
    has_named_ct = any(each.whole.has_ct and each.is_named for each in folder.children)
    return child.whole.is_only_damage or bool(child.whole.masks and child.is_named and has_named_ct)


def _are_copies(holders: Sequence[Folder], folder: Folder) -> bool:
    """Whether the folders with scans only have conversions of the DICOM case round them."""
    if len(folder.whole.studies) != 1:
        return False
    has_series = folder.own.studies and len(folder.files) > _STRAY_FILES
    is_lone_scan = len(holders) == 1 and not holders[0].whole.masks
    if is_lone_scan and (has_series or (_is_one_export(folder) and not folder.own.studies)):
        return True
    is_case = (h.is_named or h.whole.masks or any(map(is_named_ct, h.whole.scans)) for h in holders)
    return not any(is_case)


def _share_contours(holders: Sequence[Folder], folder: Folder) -> bool:
    """Whether the folders with scans are only parts of a case, whose contours lie beside them."""
    masks = _loose_masks(folder)
    if not masks or any(each.whole.masks for each in holders):
        return False
    if len(main_scans(folder.whole.scans)) > 1 and _any_named_for(masks, folder):
        return False
    return len(holders) == 1 or not any(each.is_named for each in holders)


def _loose_masks(folder: Folder) -> list[Path]:
    """Those that do not lie in a folder below with a CT of its own."""
    beside = [folder.own, *(child.whole for child in folder.children if not child.whole.has_ct)]
    return [mask for each in beside for mask in each.masks]


def _has_packed_cases(folder: Folder) -> bool:
    """One archive beside a case's own CT or contours is a backup or a part of it, and no case."""
    if len(archives := folder.whole.archives) != 1:
        return bool(archives)
    parts = [folder.own, *(child.whole for child in folder.children if not child.is_named)]
    return not any(each.scans or each.studies or each.masks for each in parts)


def _is_flat(folder: Folder) -> bool:
    """Whether the scans that lie directly in a folder are several cases."""
    scans = main_scans(folder.own.scans)
    if masks := _loose_masks(folder):
        return len(scans) > 1 and _any_named_for(masks, folder)
    if any(child.is_named and child.whole.studies for child in folder.children):
        return any(map(case_key, scans))
    if any(map(is_named_ct, scans)):
        return sum(bool(case_key(scan)) for scan in scans) > 1
    # In a folder such as `images`, even a lone scan goes by its own name.
    is_named = case_key(scans[0]) and not (folder.is_named or folder.whole.studies)
    return len(scans) + len(folder.own.archives) > 1 or bool(is_named)


def _any_named_for(masks: Sequence[Path], folder: Folder) -> bool:
    scans = {case_key(scan) or key_of(scan.parent.name): scan for scan in folder.whole.scans}
    scans.pop(key_of(folder.path.name), None)
    return any(owner_of(mask, folder.path, scans) for mask in masks)


def _loose_cases(folder: Folder, *, has_others: bool) -> Iterator[Path]:
    """The files that are cases. Among scans, so is any image that is named for none of them."""
    # A scan with no name of its own may be a case only among other loose scans.
    is_stray = has_others or bool(folder.own.archives)
    scans = [scan for scan in main_scans(folder.own.scans) if case_key(scan) or not is_stray]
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
