"""Reads an atlas library onto the cluster, each atlas once."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress

import numpy as np
from scipy.sparse.csgraph import connected_components

from atlasseg.anatomy.naming import Naming, name_structures, organ_masks, organ_named
from atlasseg.anatomy.organs import Dictionary
from atlasseg.formats.cases import read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import Fingerprint, joint_digest, volume_digest
from atlasseg.imaging.scans import Prepared
from atlasseg.imaging.volumes import Mask
from atlasseg.quality.library_rules import Flaw, Measures, flaws
from atlasseg.registration.prepare import prepare
from atlasseg.runtime.cluster import Cluster, Pending
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import Progress
from atlasseg.workflows.options import Options

_STAGE = "Reading atlases"
_MAX_NAMES_SHOWN = 40


@dataclass(frozen=True)
class AtlasEntry:
    """What is known of an atlas without its voxels. With a `fault`, it cannot be used."""

    name: str
    fault: str = ""
    digest: str = ""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    patient_id: str = ""
    namings: tuple[Naming, ...] = ()
    notices: tuple[str, ...] = ()
    measures: Mapping[str, Measures] = field(default_factory=dict)

    def is_same_patient(self, other: "AtlasEntry") -> bool:
        same_id = bool(self.patient_id) and self.patient_id == other.patient_id
        return same_id or self.fingerprint.is_same_scan(other.fingerprint)


@dataclass(frozen=True, eq=False)
class Atlas:
    """`scans` has the CT as prepared for each recipe's `detail_mm`."""

    entry: AtlasEntry
    scans: Mapping[float, Prepared] = field(default_factory=dict)
    masks: Mapping[str, Mask] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Library:
    """Every atlas's entry, and the usable atlases on the workers."""

    entries: Mapping[str, AtlasEntry]
    atlases: Mapping[str, Pending[Atlas]]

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
    def patients(self) -> list[tuple[str, ...]]:
        """The usable atlases, grouped where they share a PatientID or an image."""
        if not (entries := [self.entries[name] for name in self.atlases]):
            return []
        related = np.array([[a.is_same_patient(b) for b in entries] for a in entries])
        count, labels = connected_components(related)
        return [tuple(compress(self.atlases, labels == label)) for label in range(count)]

    def halves(self) -> tuple[tuple[str, ...], ...]:
        """Every other patient, and the rest."""
        return tuple(tuple(chain(*self.patients[first::2])) for first in (0, 1))


def read_atlas(
    source: Source, dictionary: Dictionary, choices: Choices, details_mm: Collection[float]
) -> Atlas:
    try:
        case = read_case(source, choices, lambda n: organ_named(n, dictionary), by_reference=True)
        case.check_contourable()
        scans = {detail_mm: prepare(case.ct, detail_mm) for detail_mm in details_mm}
    except InputError as error:
        return Atlas(AtlasEntry(source.name, fault=str(error)))
    scan = next(iter(scans.values()))
    namings = name_structures(case.structures, dictionary, scan.body)
    used = [s for n, s in zip(namings, case.structures, strict=True) if n.organ]
    masks = {o: mask.upright() for o, mask in organ_masks(namings, case.structures).items()}
    entry = AtlasEntry(
        source.name,
        fault="" if masks else "it has no contour of a known organ",
        digest=joint_digest(
            volume_digest(case.ct), {o: volume_digest(m) for o, m in masks.items()}
        ),
        fingerprint=Fingerprint.of(case.ct),
        patient_id=case.patient_id,
        namings=tuple(namings),
        notices=(*case.notices, *(f"{s.name!r}: {n}" for s in used for n in s.notices)),
        measures={o: Measures.of(mask, dictionary[o], scan.grid) for o, mask in masks.items()},
    )
    return Atlas(entry, scans, masks) if masks else Atlas(entry)


def load_library(
    cluster: Cluster,
    sources: Sequence[Source],
    options: Options,
    details_mm: Collection[float],
    progress: Progress,
) -> Library:
    progress.start(_STAGE, len(sources))
    how = options.site.dictionary, options.choices, tuple(details_mm)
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
    return Library(entries, usable)


def announce(library: Library, progress: Progress) -> None:
    """Say what became of every structure, and refuse a library with nothing to give."""
    entries = list(library.entries.values())
    if len(entries) == 1 and not entries[0].namings:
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
    return f"{shown}, and {hidden} more in result.json" if hidden > 0 else shown
