"""What a glance at each folder of a tree shows. Each folder is looked at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from atlasseg.formats.dicom.files import is_document, is_hidden, read_header
from atlasseg.formats.images.files import image_stem
from atlasseg.formats.images.kinds import Kind, kind_of
from atlasseg.formats.layout.archives import is_archive, may_be_case
from atlasseg.formats.layout.words import is_named_ct, is_structures, key_of
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.paths import leads_back, real_path


@dataclass
class Contents:
    """`scans` are CTs in image files, and `archives` may hold a case. The rest is of DICOM."""

    scans: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    archives: list[Path] = field(default_factory=list)
    studies: set[str] = field(default_factory=set)
    patients: set[str] = field(default_factory=set)
    has_structure_set: bool = False
    has_damage: bool = False

    @property
    def has_ct(self) -> bool:
        """In any form."""
        return bool(self.scans or self.archives or self.studies)

    @property
    def is_only_damage(self) -> bool:
        """Then nothing says that it is a part of the case round it."""
        return self.has_damage and not (self.patients or self.has_structure_set)


@dataclass(frozen=True, eq=False)
class Folder:
    """`loops` are links to folders that hold this one, and `dead` are links to nothing."""

    path: Path
    above: frozenset[Path] = frozenset()

    @cached_property
    def _entries(self) -> list[Path] | None:
        try:
            with reading(self.path):
                return sorted(each for each in self.path.iterdir() if not is_hidden(each.name))
        except InputError:
            return None

    @cached_property
    def _folders(self) -> list[Path]:
        return [each for each in self._entries or () if each.is_dir()]

    @cached_property
    def loops(self) -> list[Path]:
        """The subfolders that lead back to a folder above them."""
        return [each for each in self._folders if real_path(each) in self.above or leads_back(each)]

    @cached_property
    def dead(self) -> list[Path]:
        """The links in it that lead nowhere."""
        return [each for each in self._entries or () if not each.exists()]

    @cached_property
    def files(self) -> list[Path]:
        """All that is no folder, and is not plainly a document."""
        others = {*self._folders, *self.dead}
        return [each for each in self._entries or () if not (each in others or is_document(each))]

    @cached_property
    def children(self) -> list["Folder"]:
        """The subfolders, without the loops."""
        above = self.above | {real_path(self.path)}
        return [Folder(each, above) for each in self._folders if each not in self.loops]

    @property
    def is_named(self) -> bool:
        """Whether its name could be a case's, as `images` or `masks` could not."""
        return bool(key_of(self.path.absolute().name))

    @cached_property
    def is_plain_case(self) -> bool:
        """Whether it has `ct` and `structures`, as the cases that we write have."""
        return any(map(is_named_ct, self.files)) and any(map(is_structures, self._folders))

    @cached_property
    def own(self) -> Contents:
        """Of the files directly in it."""
        images = [each for each in self.files if image_stem(each) is not None]
        if is_structures(self.path):
            kinds = dict.fromkeys(images, Kind.CONTOURS)
        else:
            kinds = {each: Kind.CT if is_named_ct(each) else kind_of(each) for each in images}
        contents = Contents(
            scans=[each for each in images if kinds[each] is Kind.CT],
            masks=[each for each in images if kinds[each] is Kind.CONTOURS],
            archives=[each for each in self.files if is_archive(each) and may_be_case(each)],
            has_damage=self._entries is None,
        )
        _add_dicom(contents, [each for each in self.files if each not in kinds])
        return contents

    @cached_property
    def whole(self) -> Contents:
        """Of the files at any depth."""
        parts = [self.own, *(child.whole for child in self.children)]
        return Contents(
            [path for part in parts for path in part.scans],
            [path for part in parts for path in part.masks],
            [path for part in parts for path in part.archives],
            {study for part in parts for study in part.studies},
            {patient for part in parts for patient in part.patients},
            any(part.has_structure_set for part in parts),
            any(part.has_damage for part in parts),
        )

    def all_files(self) -> Iterator[Path]:
        """At any depth."""
        yield from self.files
        for child in self.children:
            yield from child.all_files()


def _add_dicom(contents: Contents, paths: Sequence[Path]) -> None:
    """One CT slice speaks for the rest of its folder."""
    for path in paths:
        try:
            file = read_header(path)
        except InputError:
            contents.has_damage = True
            continue
        if file is None:
            continue
        contents.has_structure_set |= file.has_contours
        if file.text("Modality") in ("CT", "MR", "PT") and "Rows" in file.header:
            contents.patients.add(file.text("PatientID"))
            if file.is_ct:
                contents.studies.add(file.text("StudyInstanceUID"))
                return
