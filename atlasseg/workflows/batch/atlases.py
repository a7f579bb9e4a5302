"""Reads a library's files into atlases, each once, and says what became of them."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from atlasseg.contouring.atlases.atlas import Atlas, AtlasEntry, Patient, is_lent, make_atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.formats.cases import read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.files import walk
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.scheduling import Pending, Runner

_STAGE = "Reading atlases"
_UNREADABLE = "it cannot be read; `atlasseg audit` gives the cause"
_MAX_NAMES_SHOWN = 40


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
    for _ in runner.as_done(waiting):
        progress.advance(_STAGE)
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
    """Say what became of every structure, and refuse a library with nothing to give."""
    entries = list(library.entries.values())
    if len(entries) == 1 and entries[0].fault and not entries[0].namings:
        raise InputError(f"the library has no usable atlas: {entries[0].fault}")
    for line in _account(entries):
        progress.notice(line)
    for flaw in library.flaws():
        if flaw.left_out:
            progress.notice(f"Atlas {flaw.atlas}: its {flaw.organ} is left out: {flaw.detail}")
    if not library.atlases:
        raise InputError("the library has no usable atlas: each needs a CT and an organ's contour")


def _account(entries: Collection[AtlasEntry]) -> Iterator[str]:
    """Which structure became which organ, which were left out, and all that looked wrong."""
    namings = [naming for entry in entries for naming in entry.namings]
    for organ in sorted({naming.organ for naming in namings if naming.organ}):
        yield f"{organ} from {_counted([n.name for n in namings if n.organ == organ])}"
    if others := [naming.name for naming in namings if not (naming.organ or naming.doubtful)]:
        yield f"Left out, as not organs: {_counted(others)}"
    for entry in entries:
        doubts = (str(naming) for naming in entry.namings if naming.doubtful)
        yield from (f"Atlas {entry.name}: {note}" for note in (*doubts, *entry.notices))
        if entry.fault:
            yield f"Atlas {entry.name} is left out: {entry.fault}"


def _counted(names: Sequence[str]) -> str:
    counts = Counter(names).most_common()
    shown = ", ".join(f"{name!r} ({count})" for name, count in counts[:_MAX_NAMES_SHOWN])
    hidden = len(counts) - _MAX_NAMES_SHOWN
    return f"{shown}, and {hidden} more, which `atlasseg audit` lists" if hidden > 0 else shown
