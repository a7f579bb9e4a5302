"""Reads an atlas library onto the cluster, each atlas once."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from atlasseg.anatomy.naming import Naming, name_structures, organ_named
from atlasseg.anatomy.organs import Dictionary
from atlasseg.formats.cases import read_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import Fingerprint, joint_digest, volume_digest
from atlasseg.imaging.volumes import Mask
from atlasseg.registration.prepare import Prepared, prepare
from atlasseg.runtime.cluster import Cluster, Pending
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import Progress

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

    @property
    def organs(self) -> set[str]:
        return {naming.organ for naming in self.namings if naming.organ}


@dataclass(frozen=True, eq=False)
class Atlas:
    entry: AtlasEntry
    scan: Prepared | None = None
    masks: Mapping[str, Mask] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Library:
    """Every atlas's entry, and the usable atlases on the workers."""

    entries: Mapping[str, AtlasEntry]
    atlases: Mapping[str, Pending[Atlas]]

    @property
    def organs(self) -> set[str]:
        return {organ for name in self.atlases for organ in self.entries[name].organs}

    @property
    def digest(self) -> str:
        return joint_digest(*self.entries.values())


def read_atlas(source: Source, dictionary: Dictionary, choices: Choices, detail_mm: float) -> Atlas:
    try:
        case = read_case(source, choices, lambda n: organ_named(n, dictionary), by_reference=True)
        case.check_contourable()
        scan = prepare(case.ct, detail_mm)
    except InputError as error:
        return Atlas(AtlasEntry(source.name, fault=str(error)))
    namings = name_structures(case.structures, dictionary, scan.body)
    used = [(n.organ, s) for n, s in zip(namings, case.structures, strict=True) if n.organ]
    masks = {organ: structure.mask for organ, structure in used if structure.mask}
    entry = AtlasEntry(
        source.name,
        fault="" if masks else "it has no contour of a known organ",
        digest=joint_digest(
            volume_digest(case.ct), {o: volume_digest(m) for o, m in masks.items()}
        ),
        fingerprint=Fingerprint.of(case.ct),
        patient_id=case.patient_id,
        namings=tuple(namings),
        notices=(*case.notices, *(f"{s.name!r}: {n}" for _, s in used for n in s.notices)),
    )
    return Atlas(entry, scan, masks) if masks else Atlas(entry)


def load_library(
    cluster: Cluster,
    sources: Sequence[Source],
    dictionary: Dictionary,
    choices: Choices,
    detail_mm: float,
    progress: Progress,
) -> Library:
    progress.start(_STAGE, len(sources))
    atlases = {s.name: cluster.read(read_atlas, s, dictionary, choices, detail_mm) for s in sources}
    pending = {name: cluster.run(_entry_of, atlas) for name, atlas in atlases.items()}
    for _ in cluster.as_done(pending.values()):
        progress.advance(_STAGE)
    entries = {name: entry.result() for name, entry in pending.items()}
    usable = {name: atlas for name, atlas in atlases.items() if not entries[name].fault}
    if len(entries) == 1 and not usable and not (only := next(iter(entries.values()))).namings:
        raise InputError(f"the library has no usable atlas: {only.fault}")
    for line in _account(entries.values()):
        progress.notice(line)
    if not usable:
        raise InputError("the library has no usable atlas: each needs a CT and an organ's contour")
    return Library(entries, usable)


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
