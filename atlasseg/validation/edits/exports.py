"""Lists the sets of contours in whatever a clinic has exported, without reading a pixel."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from atlasseg.anatomy.naming import organ_named
from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.formats.dicom.choice import Choices, is_ours, names_structure_set
from atlasseg.formats.dicom.ct.series import assemble, group_planes, read_ct
from atlasseg.formats.dicom.files import DicomFile, is_document, read_header, walk
from atlasseg.formats.images.files import image_stem, read_image
from atlasseg.formats.layout.archives import Unpacked, is_archive
from atlasseg.formats.layout.parts import find_parts, listed, names_masks
from atlasseg.formats.layout.words import is_structures, stem_of
from atlasseg.formats.result_files import read_origin
from atlasseg.formats.sources import Source, find_cases
from atlasseg.imaging.cases import Fingerprint
from atlasseg.imaging.grid import Grid
from atlasseg.runtime.errors import InputError, explained
from atlasseg.validation.edits.records import LeftOut
from atlasseg.validation.edits.results import Heading, bare_heading, heading_of, unlisted

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Files:
    """Files that belong together. In an `archive`, their paths are those within it."""

    paths: tuple[Path, ...]
    archive: Path | None = None

    def named(self, path: Path) -> str:
        """One of the paths, or a folder of them, as a user would look for it."""
        return str(self.archive / path if self.archive else path)

    @contextmanager
    def opened(self) -> Iterator[list[Path]]:
        """The paths on disk, for the length of the block."""
        if self.archive is None:
            yield list(self.paths)
            return
        # A label map's names may be in a table beside or above it.
        tables = {folder / "dataset.json" for path in self.paths for folder in path.parents}
        unpacked = Unpacked(self.archive, {*self.paths, *tables})
        try:
            yield [unpacked.folder / path for path in self.paths]
        except InputError as error:
            raise unpacked.in_users_words(error) from error


@dataclass(frozen=True, eq=False)
class Approved:
    """One set of contours. It `looks_ours` if its file still says that it is our unreviewed one.

    Masks may have an `image` for a CT, or lie in a copy of a result that gives its `scan_digest`.
    """

    name: str
    files: Files
    heading: Heading
    looks_ours: bool = False
    chosen_by: frozenset[str] = frozenset()
    image: Files | None = None
    scan_digest: str = ""
    case_names: tuple[str, ...] = ()

    @property
    def is_masks(self) -> bool:
        """Whether it is image files, and not DICOM."""
        return image_stem(self.files.paths[0]) is not None


@dataclass(frozen=True)
class _DoseFile:
    files: Files
    frame_uid: str

    @property
    def place(self) -> Path:
        return Path(self.files.named(self.files.paths[0]))


@dataclass
class Export:
    """`series` has each CT's files by its UID, and `doses` are by their PatientID."""

    sets: list[Approved] = field(default_factory=list)
    series: dict[str, Files] = field(default_factory=dict)
    doses: dict[str, list[_DoseFile]] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)

    def doses_of(self, approved: Approved, patient_id: str, frames: Set[str]) -> tuple[Files, ...]:
        """The patient's doses in these frames, or else in any. Those stored nearest to it win."""
        place = Path(approved.name)
        if patient_id:
            found = self.doses.get(patient_id, [])
            found = [each for each in found if each.frame_uid in frames] or found
        else:
            everyones = (each for doses in self.doses.values() for each in doses)
            found = [e for e in everyones if e.frame_uid in frames or place in e.place.parents]
        depths = [len({*each.place.parents} & {place, *place.parents}) for each in found]
        return tuple(e.files for e, n in zip(found, depths, strict=True) if n == max(depths))

    def scan_of(self, approved: Approved) -> tuple[str, Grid] | None:
        """The digest and the grid of its CT, if that was exported too. This reads the pixels."""
        uids = sorted(approved.heading.references.series_uids & self.series.keys())
        if (files := approved.image or next(map(self.series.get, uids), None)) is None:
            return None
        with files.opened() as paths:
            if approved.image:
                ct = read_image(paths[0])
            elif volumes := group_planes(list(filter(None, map(read_header, paths)))):
                ct = read_ct(assemble(max(volumes, key=len)))
            else:
                return None
        return Fingerprint.of(ct).digest, ct.grid.reoriented()


def read_export(path: Path, choices: Choices) -> Export:
    """A folder at any depth, an archive, or one file."""
    export = Export()
    _Survey(export, choices, path).run()
    return export


@dataclass(frozen=True)
class _Survey:
    """Adds what is under `top` to the export. That may be the copy of an `archive`."""

    export: Export
    choices: Choices
    top: Path
    archive: Path | None = None

    def run(self) -> None:
        faults: list[OSError] = []
        images: dict[Path, list[Path]] = defaultdict(list)
        for paths in walk(self.top, faults.append) if self.top.is_dir() else [[self.top]]:
            slices: dict[str, list[Path]] = defaultdict(list)
            for path in paths:
                if image_stem(path) is not None:
                    images[path.parent].append(path)
                elif not is_document(path):
                    with self._guarded(path):
                        self._add_file(path, slices)
            for uid, members in slices.items():
                self.export.series.setdefault(uid, self._files(members))
        self.export.left_out += map(unlisted, faults)
        if images:
            with self._guarded(self.top):
                for source in find_cases([self.top]):
                    with self._guarded(source.path):
                        self._add_masks(source)
            self._add_loose(images)

    def _add_loose(self, images: Mapping[Path, Sequence[Path]]) -> None:
        """The folders with an organ's mask that are part of no case."""
        sets = (each.files for each in self.export.sets if each.is_masks)
        taken = {files.named(path.parent) for files in sets for path in files.paths}
        for folder, paths in images.items():
            has_organ = any(organ_named(stem_of(path), standard_dictionary()) for path in paths)
            if has_organ and self._name(folder) not in taken:
                self._add_without_ct(folder, paths)

    @contextmanager
    def _guarded(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.debug("%s cannot be read", path, exc_info=True)
            reason = explained(error).replace(str(self.top), self._name(self.top))
            self.export.left_out.append(
                LeftOut(path=self._name(path), kind="unreadable", reason=reason)
            )

    def _files(self, paths: Sequence[Path]) -> Files:
        within = (path.relative_to(self.top) if self.archive else path for path in paths)
        return Files(tuple(within), self.archive)

    def _name(self, path: Path) -> str:
        files = self._files([path])
        return files.named(files.paths[0])

    def _add_file(self, path: Path, slices: dict[str, list[Path]]) -> None:
        if is_archive(path):
            if self.archive:
                raise InputError(f"{path}: is an archive within an archive. Unpack the outer one")
            unpacked = Unpacked(path)
            replace(self, top=unpacked.folder, archive=path).run()
        elif (file := read_header(path)) and file.is_ct:
            slices[file.text("SeriesInstanceUID")].append(path)
        elif file and file.is_dose:
            dose = _DoseFile(self._files([path]), file.text("FrameOfReferenceUID"))
            self.export.doses.setdefault(file.text("PatientID"), []).append(dose)
        elif file and file.has_contours:
            self.export.sets.append(self._dicom_set(file))

    def _dicom_set(self, file: DicomFile) -> Approved:
        chosen_by = frozenset(
            c for c in self.choices.structure_sets if names_structure_set(c, file)
        )
        files = self._files([file.path])
        return Approved(self._name(file.path), files, heading_of(file), is_ours(file), chosen_by)

    def _add_masks(self, source: Source) -> None:
        if is_archive(source.path):
            return
        with listed(source) as listing:
            # The DICOM contours are listed already.
            only_masks = replace(listing, dicom=[f for f in listing.dicom if not f.has_contours])
            if not listing.images:
                return
            parts = find_parts(only_masks, self.choices, with_contours=True, as_atlas=True)
        if not parts.masks:
            return
        if parts.series or parts.image:
            tags = ("PatientID", "SeriesInstanceUID") if parts.series else ()
            known = [parts.series.file.text(tag) for tag in tags if parts.series]
            found = self._mask_set(source.path, parts.masks, bare_heading(source.path, *known))
            names = tuple(stem_of(each) for each in (source.path.absolute(), parts.image) if each)
            image = self._files([parts.image]) if parts.image else None
            self.export.sets.append(replace(found, image=image, case_names=names))
            return
        for folder in dict.fromkeys(mask.parent for mask in parts.masks):
            self._add_without_ct(folder, [mask for mask in parts.masks if mask.parent == folder])

    def _add_without_ct(self, folder: Path, masks: Sequence[Path]) -> None:
        """Only a copy of our result, with the masks edited in it, says whose they are."""
        if not (origin := read_origin(folder.parent) if is_structures(folder) else None):
            self.export.sets.append(self._mask_set(folder, masks, bare_heading(folder)))
            return
        heading = bare_heading(folder, origin.patient_id, origin.series_uid)
        found = self._mask_set(folder, masks, heading)
        self.export.sets.append(replace(found, looks_ours=True, scan_digest=origin.scan_digest))

    def _mask_set(self, place: Path, masks: Sequence[Path], heading: Heading) -> Approved:
        choices = self.choices.structure_sets
        chosen_by = frozenset(c for c in choices for mask in masks if names_masks(c, mask))
        return Approved(self._name(place), self._files(masks), heading, chosen_by=chosen_by)
