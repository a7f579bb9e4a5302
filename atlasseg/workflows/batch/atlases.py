"""Reads a library's files into atlases, each once, and says what became of them."""

import logging
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from atlasseg.contouring.atlases.atlas import Atlas, AtlasEntry, Patient, is_lent, make_atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.formats.cases import read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.files import walk
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.cluster.stages import wait_for
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import MAX_NOTICES, Progress, notice_first
from atlasseg.runtime.scheduling import Pending, Runner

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
    progress.start(_STAGE, len(sources))
    atlases, pending, waiting = {}, {}, deque[Pending[AtlasEntry]]()
    for source in sources:
        atlases[source.name] = runner.read(read_atlas, source, site, choices, tuple(details_mm))
        pending[source.name] = runner.run(_entry_of, atlases[source.name])
        waiting.append(pending[source.name])
        # Where the files are read here, the bar moves as they are.
        while waiting and waiting[0].is_done:
            waiting.popleft()
            progress.advance(_STAGE)
    wait_for(runner, waiting, progress, _STAGE)
    entries = {name: entry.result() for name, entry in pending.items()}
    usable = {name: atlas for name, atlas in atlases.items() if not entries[name].fault}
    return Library(entries, usable, runner)


def read_atlas(
    source: Source, site: Site, choices: Choices, details_mm: Collection[float]
) -> Atlas:
    """A case as an atlas. One that cannot be used has only an entry, which says why."""
    try:
        case = read_case(source, choices, partial(is_lent, site.dictionary), site, as_atlas=True)
        case.check_contourable()
        patient = Patient(
            source.name, case.ct, case.structures, case.stack, case.patient_id, case.notices
        )
        return make_atlas(patient, site.dictionary, details_mm)
    except InputError as error:
        return Atlas(AtlasEntry(source.name, str(error), _UNREADABLE, _unread_digest(source)))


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
