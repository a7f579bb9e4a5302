"""A contoured patient as an atlas, with only the contours that are fit to lend."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from atlasseg.anatomy.naming import Naming, name_structures, organ_masks, organ_named
from atlasseg.anatomy.organs import Dictionary, standard_dictionary
from atlasseg.contouring.atlases.rules import Measures
from atlasseg.imaging.cases import (
    Author,
    Fingerprint,
    Structure,
    joint_digest,
    notices_of,
    volume_digest,
)
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.scans import Scans
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.prepare import prepare_each

_NO_ORGAN = "it has no contour of a known organ"
_OURS = "atlasseg's own automatic ones, unapproved and unedited"


@dataclass(frozen=True)
class AtlasEntry:
    """What is known of an atlas without its voxels. With a `fault`, it cannot be used.

    A fault may name paths and patients. `kind_of_fault` never does.
    """

    name: str
    fault: str = ""
    kind_of_fault: str = ""
    scan_digest: str = ""
    digest: str = ""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    patient_id: str = ""
    namings: tuple[Naming, ...] = ()
    notices: tuple[str, ...] = ()
    measures: Mapping[str, Measures] = field(default_factory=dict)
    is_sharp: bool = False


@dataclass(frozen=True, eq=False)
class Atlas:
    """`scans` has the CT as prepared for each recipe's `detail_mm`."""

    entry: AtlasEntry
    scans: Scans = field(default_factory=dict)
    masks: Mapping[str, Mask] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Patient:
    """A CT with its contours, from which an atlas is made. `stack` has a series' true planes."""

    name: str
    ct: Image
    structures: Sequence[Structure]
    stack: Stack | None = None
    patient_id: str = ""
    notices: tuple[str, ...] = ()


def make_atlas(case: Patient, dictionary: Dictionary, details_mm: Collection[float]) -> Atlas:
    """One with no organ to lend has only an entry, which says why."""
    scans = prepare_each(case.ct, details_mm, case.stack)
    scan, fingerprint = scans[max(scans)], Fingerprint.of(case.ct)
    ours = [each.name for each in case.structures if each.author is Author.ATLASSEG]
    structures = [
        _as_lent(s, dictionary) for s in case.structures if s.author is not Author.ATLASSEG
    ]
    namings = name_structures(structures, dictionary, scan.body)
    namings = [_unless_body(naming, dictionary) for naming in namings]
    used = [s for n, s in zip(namings, structures, strict=True) if n.organ]
    masks = {o: mask.reoriented() for o, mask in organ_masks(namings, structures).items()}
    fault = "" if masks else f"its contours are {_OURS}" if ours else _NO_ORGAN
    notices = [*case.notices, *notices_of(used)]
    if ours and masks:
        notices.append(f"left out, as {_OURS}: {', '.join(ours)}")
    entry = AtlasEntry(
        case.name,
        fault=fault,
        kind_of_fault=fault,
        scan_digest=fingerprint.digest,
        digest=joint_digest(
            volume_digest(case.ct), {o: volume_digest(m) for o, m in masks.items()}
        ),
        fingerprint=fingerprint,
        patient_id=case.patient_id,
        namings=tuple(namings),
        notices=tuple(notices),
        measures={o: Measures.of(mask, dictionary[o], scan) for o, mask in masks.items()},
        is_sharp=scan.sharp is not None,
    )
    return Atlas(entry, scans, masks) if masks else Atlas(entry)


def scans_of(atlas: Atlas) -> Scans:
    """An atlas as a target."""
    return atlas.scans


def is_lent(dictionary: Dictionary, name: str) -> bool:
    """Whether a structure of this name is one that atlases lend to a scan."""
    organ = organ_named(name, dictionary)
    return organ is not None and not organ.is_body


def _as_lent(structure: Structure, dictionary: Dictionary) -> Structure:
    """A site's own organ may have a name that does not give a target volume away."""
    organ = organ_named(structure.name, dictionary)
    if structure.is_target and organ and not standard_dictionary().find_exactly(organ.name):
        return Structure(structure.name, None, "its type is that of a target volume")
    return structure


def _unless_body(naming: Naming, dictionary: Dictionary) -> Naming:
    organ = organ_named(naming.name, dictionary)
    if organ and organ.is_body:
        return Naming(naming.name, None, "the body is outlined on each scan itself")
    return naming
