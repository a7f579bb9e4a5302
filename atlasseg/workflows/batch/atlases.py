"""Reads a library's files into atlases, each once, and says what became of them."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from atlasseg.contouring.atlases.atlas import Atlas, AtlasEntry, Patient, is_lent, make_atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.formats.cases import read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.files import walk
from atlasseg.formats.layout.parts import choices_in
from atlasseg.formats.layout.stamps import Stamp, stamp_of
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.cache.shelf import DiskShelf
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.progress import MAX_NOTICES, Progress, notice_first
from atlasseg.runtime.scheduling import Runner

_STAGE = "Reading atlases"
_UNREADABLE = "it cannot be read; `atlasseg audit` gives the cause"
_MAX_NAMES_SHOWN = 40
_log = logging.getLogger(__name__)


def load_library(
    runner: Runner,
    sources: Sequence[Source],
    site: Site,
    choices: Choices,
    details_mm: Collection[float],
    progress: Progress,
) -> Library:
    """Each case as an atlas, prepared at each of these voxel sizes."""
    shelf, entries = DiskShelf(runner, progress), {}
    stamps = {s: stamp for s in sources if (stamp := _stamp(s, shelf))}
    own, details_mm = _own_choices(stamps, choices, shelf), tuple(details_mm)
    calls = {s.name: (s, site, own[s.name], details_mm, stamp) for s, stamp in stamps.items()}
    atlases = shelf.keep_each(read_atlas, calls, _STAGE)
    for source in (source for source in sources if source not in stamps):
        atlases[source.name] = runner.read(read_atlas, source, site, choices, details_mm)
    pending = shelf.keep_each(_entry_of, {name: (atlas,) for name, atlas in atlases.items()})
    for source in sources:
        try:
            entries[source.name] = pending[source.name].result()
        except InputError as error:
            digest = _unread_digest(source)
            entries[source.name] = AtlasEntry(source.name, str(error), _UNREADABLE, digest)
    usable = {name: atlases[name] for name, entry in entries.items() if not entry.fault}
    return Library(entries, usable, shelf)


def _stamp(source: Source, shelf: DiskShelf) -> Stamp | None:
    """None if some file cannot be opened. Reading the case then says whether that matters."""
    with suppress(InputError, OSError):
        return stamp_of(source, shelf)
    return None


def _own_choices(
    stamps: Mapping[Source, Stamp], choices: Choices, shelf: DiskShelf
) -> dict[str, Choices]:
    """So that to choose a case's series prepares no atlas anew."""
    if choices == Choices():
        return {source.name: choices for source in stamps}
    calls = {source.name: (source, choices, stamp, Path.cwd()) for source, stamp in stamps.items()}
    return {name: each.result() for name, each in shelf.keep_each(_choices_in, calls).items()}


def _choices_in(source: Source, choices: Choices, *_also_decided_by: object) -> Choices:
    return choices_in(source, choices)


def read_atlas(
    source: Source,
    site: Site,
    choices: Choices,
    details_mm: Collection[float],
    stamp: Stamp | None = None,
) -> Atlas:
    """A case as an atlas. Raises `InputError` if it cannot be read, or is not as it was stamped."""
    case = read_case(source, choices, partial(is_lent, site.dictionary), site, as_atlas=True)
    case.check_contourable()
    with reading(source.path):
        if stamp and not stamp.still_holds(source):
            raise InputError(f"{source.path}: changed while it was in use as an atlas")
    patient = Patient(
        source.name, case.ct, case.structures, case.stack, case.patient_id, case.notices
    )
    return make_atlas(patient, site.dictionary, details_mm)


def _entry_of(atlas: Atlas) -> AtlasEntry:
    return atlas.entry


def _unread_digest(source: Source) -> str:
    """For an atlas with no readable scan. The sizes keep a name from being guessed by its code."""
    sizes: list[int] = []
    with suppress(InputError, OSError):
        for paths in walk(source.path):
            sizes += [path.lstat().st_size for path in paths]
    return joint_digest(source.name, sizes)


def check_each_lends(paths: Sequence[Path], sources: Sequence[Source], library: Library) -> None:
    """Among several libraries, one that gives nothing would be missed."""
    usable = [source.path.absolute() for source in sources if source.name in library.atlases]
    for path in paths:
        if not any(each.is_relative_to(path.absolute()) for each in usable):
            raise InputError(f"the library {path} has no usable atlas")


def announce(library: Library, progress: Progress) -> None:
    """Log what became of each structure, and show what looked wrong. Refuse an empty library."""
    entries = list(library.entries.values())
    if len(entries) == 1 and entries[0].fault and not entries[0].namings:
        raise InputError(f"the library has no usable atlas: {entries[0].fault}")
    lost = [f"Atlas {entry.name} is left out: {entry.fault}" for entry in entries if entry.fault]
    if not library.atlases:
        # A refused run keeps no log, so the likely causes must be shown.
        for line in (*_names_found(entries, _MAX_NAMES_SHOWN), *lost[:MAX_NOTICES]):
            progress.notice(line)
        for line in islice(_doubts(library), MAX_NOTICES):
            progress.notice(line)
        raise InputError("the library has no usable atlas: each needs a CT and an organ's contour")
    for line in _names_found(entries):
        _log.info("%s", line)
    # Two lists, so that many doubts cannot hide a lost atlas, nor the other way round.
    notice_first(progress, lost)
    notice_first(progress, list(_doubts(library)))


def _names_found(entries: Collection[AtlasEntry], most: int | None = None) -> Iterator[str]:
    """Which structure became which organ, and which are no organs."""
    namings = [naming for entry in entries for naming in entry.namings]
    for organ in sorted({naming.organ for naming in namings if naming.organ}):
        yield f"{organ} from {_counted([n.name for n in namings if n.organ == organ], most)}"
    if others := [naming.name for naming in namings if not (naming.organ or naming.doubtful)]:
        yield f"Left out, as not organs: {_counted(others, most)}"


def _counted(names: Sequence[str], most: int | None) -> str:
    counts = Counter(names)
    shown = [f"{name!r} ({count})" for name, count in counts.most_common(most)]
    if hidden := len(counts) - len(shown):
        shown.append(f"and {hidden} more, which `atlasseg audit` lists")
    return ", ".join(shown)


def _doubts(library: Library) -> Iterator[str]:
    """The gravest first: contours that are plainly wrong, then doubtful names, then notes."""
    for flaw in library.flaws():
        if flaw.left_out:
            yield f"Atlas {flaw.atlas}: its {flaw.organ} is left out: {flaw.detail}"
    for name, entry in library.entries.items():
        yield from (f"Atlas {name}: {naming}" for naming in entry.namings if naming.doubtful)
    for name, entry in library.entries.items():
        yield from (f"Atlas {name}: {notice}" for notice in entry.notices)
