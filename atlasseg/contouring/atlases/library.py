"""Reads an atlas library onto the cluster, each atlas once."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress

import numpy as np
from scipy.sparse.csgraph import connected_components

from atlasseg.contouring.atlases.rules import Flaw, flaws
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.volumes import Image
from atlasseg.registration.affine.start import pattern_on_world
from atlasseg.registration.repeats import is_copy_anywhere, likeliest_copies
from atlasseg.runtime.cluster.tasks import Cluster, Pending
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import Progress
from atlasseg.workflows.batch.atlases import Atlas, AtlasEntry, read_atlas
from atlasseg.workflows.batch.codes import codes
from atlasseg.workflows.options import Options

_STAGE = "Reading atlases"
_MAX_NAMES_SHOWN = 40


@dataclass(frozen=True, eq=False)
class Library:
    """Every atlas's entry, and the usable atlases on the workers."""

    entries: Mapping[str, AtlasEntry]
    atlases: Mapping[str, Pending[Atlas]]
    cluster: Cluster

    @property
    def organs(self) -> set[str]:
        return {organ for name in self.atlases for organ in self.entries[name].measures}

    def flaws(self, left_out: Collection[str] = ()) -> list[Flaw]:
        names = (name for name in self.atlases if name not in left_out)
        return flaws({name: self.entries[name].measures for name in names})

    def fit_organs(self, left_out: Collection[str] = ()) -> dict[str, set[str]]:
        """Each other atlas's organs, without the contours that are plainly wrong."""
        wrong = {(flaw.atlas, flaw.organ) for flaw in self.flaws(left_out) if flaw.left_out}
        return {
            name: {organ for organ in self.entries[name].measures if (name, organ) not in wrong}
            for name in self.atlases
            if name not in left_out
        }

    @cached_property
    def digest(self) -> str:
        return joint_digest(*self.entries.values())

    @cached_property
    def codes(self) -> dict[str, str]:
        """What each atlas is called in a case's results."""
        return codes({name: entry.scan_digest for name, entry in self.entries.items()})

    @cached_property
    def copies(self) -> set[frozenset[str]]:
        """The pairs of usable atlases that show one scan, however it was resampled or cropped."""
        run, names = self.cluster.run, list(self.atlases)
        if len(names) < 2:
            return set()
        patterns = [run(_pattern_of, atlas) for atlas in self.atlases.values()]
        pairs = [(names[a], names[b]) for a, b in run(likeliest_copies, patterns).result()]
        tests = {pair: run(_is_copy, *(self.atlases[name] for name in pair)) for pair in pairs}
        return {frozenset(pair) for pair, test in tests.items() if test.result()}

    def is_same_scan(self, first: str, second: str) -> bool:
        """Of two usable atlases."""
        exactly = self.entries[first].fingerprint.is_same_scan(self.entries[second].fingerprint)
        return exactly or frozenset((first, second)) in self.copies

    @cached_property
    def patients(self) -> list[tuple[str, ...]]:
        """The usable atlases, grouped where they share a PatientID or a scan."""
        if not (names := list(self.atlases)):
            return []
        related = np.array([[self._is_same_patient(a, b) for b in names] for a in names])
        count, labels = connected_components(related)
        return [tuple(compress(names, labels == label)) for label in range(count)]

    def _is_same_patient(self, first: str, second: str) -> bool:
        ours, theirs = self.entries[first].patient_id, self.entries[second].patient_id
        return (bool(ours) and ours == theirs) or self.is_same_scan(first, second)

    def halves(self) -> tuple[tuple[str, ...], ...]:
        """Every other patient, and the rest."""
        return tuple(tuple(chain(*self.patients[first::2])) for first in (0, 1))


def load_library(
    cluster: Cluster,
    sources: Sequence[Source],
    options: Options,
    details_mm: Collection[float],
    progress: Progress,
) -> Library:
    progress.start(_STAGE, len(sources))
    how = options.site, options.choices, tuple(details_mm)
    atlases, pending, waiting = {}, {}, deque[Pending[AtlasEntry]]()
    for source in sources:
        atlases[source.name] = cluster.read(read_atlas, source, *how)
        pending[source.name] = cluster.run(_entry_of, atlases[source.name])
        waiting.append(pending[source.name])
        # Where the files are read here, the bar moves as they are.
        while waiting and waiting[0].future.done():
            waiting.popleft()
            progress.advance(_STAGE)
    for _ in cluster.as_done(waiting):
        progress.advance(_STAGE)
    entries = {name: entry.result() for name, entry in pending.items()}
    usable = {name: atlas for name, atlas in atlases.items() if not entries[name].fault}
    return Library(entries, usable, cluster)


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


def _entry_of(atlas: Atlas) -> AtlasEntry:
    return atlas.entry


def _pattern_of(atlas: Atlas) -> Image:
    return pattern_on_world(atlas.scans[max(atlas.scans)].windowed)


def _is_copy(first: Atlas, second: Atlas) -> bool:
    return is_copy_anywhere(first.scans[max(first.scans)], second.scans[max(second.scans)])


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
