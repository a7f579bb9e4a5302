"""Decides which of a case's structures is which organ, and says why the others are left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.anatomy.sides import contradicts
from atlasseg.anatomy.spelling import spelling, without_accents, words_of
from atlasseg.imaging.cases import Structure
from atlasseg.imaging.volumes import Mask

_MACHINE_PREFIX = re.compile(r"^\s*DLC?[_ -]", re.IGNORECASE)
_PLANNING_MARK = re.compile(r"prv|margin|avoid|[+~^]|\d *[cm]m", re.IGNORECASE)
# Whole words, each of which may be numbered. TG-263 starts the optimiser's structures with a z.
_PLANNING_WORD = re.compile(
    r"""( z+ | x+ | opti? | optim[a-z]* | help(er)? | hilf[a-z]* | aux | dummy | tuning | eval
        | old | alt | ancien(ne)? | prev(ious)? | copy | kopie | copie | copia | te?mp
        | part(ial|iel|ielle)? | parcial | parziale | teil | core | surf(ace)? | wall | sub
        | ring | shell | rind | marge | margen | margem | saum | exp(and|anded|ansion)? | plus
        | minus | crop(ped)? | excl | overlap | ovl | not | non | spared? | block
        | (iso)?dos(e|is) | iso | \d*c?gy | hot(spot)? | cold(spot)? | bolus
    )\d*""",
    re.VERBOSE,
)
_TARGET_WORD = re.compile(
    r"[pcgi]tv|tumou?r|tumeur|lesion|metasta|boost|target|zielvol", re.IGNORECASE
)
_BODY_NAMES = ("body", "external", "outline", "patient", "bodycontour", "outercontour")


@dataclass(frozen=True)
class Naming:
    """What became of one structure. `doubtful` marks a note that a user should act on."""

    name: str
    organ: str | None
    note: str = ""
    doubtful: bool = False
    wrong_side: bool = False

    def __str__(self) -> str:
        outcome = f"is {self.organ}" if self.organ else "is left out"
        return f"{self.name!r} {outcome}" + (f": {self.note}" if self.note else "")


def names_target(name: str) -> bool:
    """Whether a name is that of a tumour or a target volume, which is one patient's alone."""
    return bool(_TARGET_WORD.search(without_accents(name)))


def names_planning_aid(text: str) -> bool:
    """Whether a name, or a prefix of one, makes a planning aid, a margin, a part or a target.

    Ask the dictionary first: `Opt nerve` is an organ, though `Opt` alone marks an aid.
    """
    has_word = any(map(_PLANNING_WORD.fullmatch, words_of(text)))
    return has_word or bool(_PLANNING_MARK.search(text)) or names_target(text)


def names_body(name: str) -> bool:
    """Whether a name is one that planning systems give to the patient's outline."""
    return spelling(name).stem in _BODY_NAMES


def organ_named(name: str, dictionary: Dictionary) -> Organ | None:
    if name.strip().casefold() in dictionary.ignored or _is_difference(name, dictionary):
        return None
    return dictionary.find(name) or dictionary.find(_MACHINE_PREFIX.sub("", name))


def _is_difference(name: str, dictionary: Dictionary) -> bool:
    """`Lt Eye-Lens` is an eye without its lens, though it spells a lens."""
    parts = name.split("-")
    return len(parts) == 2 and all(dictionary.find(p) or dictionary.find(f"{p} L") for p in parts)


def name_structures(
    structures: Sequence[Structure], dictionary: Dictionary, body: Mask | None = None
) -> list[Naming]:
    """One naming for each structure. With `body`, each side is tested against the geometry."""
    namings = [_name(structure, dictionary, body) for structure in structures]
    return [_against_rivals(naming, namings) for naming in namings]


def organ_masks(namings: Sequence[Naming], structures: Sequence[Structure]) -> dict[str, Mask]:
    """The mask of each structure that became an organ, under the organ's name."""
    pairs = zip(namings, structures, strict=True)
    return {naming.organ: each.mask for naming, each in pairs if naming.organ and each.mask}


def _name(structure: Structure, dictionary: Dictionary, body: Mask | None) -> Naming:
    name = structure.name
    organ = organ_named(name, dictionary)
    if organ is None:
        if name.strip().casefold() in dictionary.ignored:
            return Naming(name, None, "the site file ignores it")
        if names_planning_aid(name) or _is_difference(name, dictionary):
            return Naming(name, None, structure.absence or "a planning volume, not an organ")
        if near := dictionary.suggest(name):
            hint = f"not a known organ; if it is {near.name}, add the alias to the site file"
            return Naming(name, None, hint, doubtful=True)
        return Naming(name, None, structure.absence or "not a known organ")
    if structure.mask is None:
        return Naming(name, None, structure.absence, doubtful=True)
    if body is not None and contradicts(organ.side, structure.mask, body):
        note = f"it is named {organ.side} but lies on the other side of the patient"
        return Naming(name, None, note, doubtful=True, wrong_side=True)
    if _MACHINE_PREFIX.match(name):
        return Naming(name, organ.name, "its prefix suggests an unreviewed machine contour", True)
    return Naming(name, organ.name)


def _against_rivals(naming: Naming, namings: Sequence[Naming]) -> Naming:
    """Two candidates for one organ are both refused, unless only one of them is a person's."""
    rivals = [other for other in namings if other.organ == naming.organ and other is not naming]
    if not _MACHINE_PREFIX.match(naming.name):
        rivals = [other for other in rivals if not _MACHINE_PREFIX.match(other.name)]
    if naming.organ is None or not rivals:
        return naming
    note = (
        f"{rivals[0].name!r} is also {naming.organ}; "
        "rename one, or list it under `ignore` in the site file"
    )
    return replace(naming, organ=None, note=note, doubtful=True)
