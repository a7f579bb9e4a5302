"""Decides which of a case's structures is which organ, and says why the others are left out."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.anatomy.sides import contradicts
from atlasseg.anatomy.spelling import spelling, without_accents, words_of
from atlasseg.anatomy.wording import is_decorated
from atlasseg.imaging.cases import Author, Structure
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
# An eyeball is 6 to 10 cm³, and an orbit 25 to 30.
_MAX_EYEBALL_CC = 15.0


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
    """By the name alone. With the structure in hand, an orbit may yet turn out to be the eye."""
    if name.strip().casefold() in dictionary.ignored:
        return None
    for find in dictionary.find_exactly, dictionary.find:
        if _is_difference(name, find):
            return None
        if organ := find(name) or find(_MACHINE_PREFIX.sub("", name)):
            return organ
    return None


def _is_difference(name: str, find: Callable[[str], Organ | None]) -> bool:
    """`Lt Eye-Lens` is an eye without its lens, though it spells a lens."""
    parts = name.split("-")
    return len(parts) == 2 and all(find(part) or find(f"{part} L") for part in parts)


def name_structures(
    structures: Sequence[Structure], dictionary: Dictionary, body: Mask | None = None
) -> list[Naming]:
    """One naming for each structure. With `body`, each side is tested against the geometry."""
    namings = [_name(structure, dictionary, body) for structure in structures]
    pairs = list(zip(namings, structures, strict=True))
    own = {naming.organ for naming, each in pairs if not each.merge}
    namings = [_as_merged(naming, each, own) if each.merge else naming for naming, each in pairs]
    return [_against_rivals(naming, namings, dictionary) for naming in namings]


def _as_merged(naming: Naming, structure: Structure, own: set[str | None]) -> Naming:
    """One that we added to a case's set counts only once it is reviewed, and has no rival."""
    if naming.organ and naming.organ not in own and structure.author is not Author.ATLASSEG:
        return naming
    return Naming(naming.name, None, "atlasseg added it to the case's own")


def organ_masks(namings: Sequence[Naming], structures: Sequence[Structure]) -> dict[str, Mask]:
    """The mask of each structure that became an organ, under the organ's name."""
    pairs = zip(namings, structures, strict=True)
    return {naming.organ: each.mask for naming, each in pairs if naming.organ and each.mask}


def _name(structure: Structure, dictionary: Dictionary, body: Mask | None) -> Naming:
    name, mask = structure.name, structure.mask
    organ, note = organ_named(name, dictionary), ""
    if organ is None:
        return _not_an_organ(structure, dictionary)
    if mask is None:
        return Naming(name, None, structure.absence, doubtful=True)
    if structure.is_target and not _is_alias(name, dictionary):
        # Tumours are often named after their site, such as the tongue.
        return Naming(name, None, "its type is that of a target volume", doubtful=True)
    if body is not None and contradicts(organ.side, mask, body):
        note = f"it is named {organ.side} but lies on the other side of the patient"
        return Naming(name, None, note, doubtful=True, wrong_side=True)
    if (eye := dictionary.get(organ.if_eyeball)) and mask.volume_cc < _MAX_EYEBALL_CC:
        organ, note = eye, f"at {mask.volume_cc:.1f} cm³ it is the eyeball; an orbit is 25 to 30"
    if _MACHINE_PREFIX.match(name):
        notes = filter(None, [note, "its prefix suggests an unreviewed machine contour"])
        return Naming(name, organ.name, "; ".join(notes), doubtful=True)
    return Naming(name, organ.name, note)


def _not_an_organ(structure: Structure, dictionary: Dictionary) -> Naming:
    name = structure.name
    if name.strip().casefold() in dictionary.ignored:
        return Naming(name, None, "the site file ignores it")
    # Never suggest that one of these is the organ that it was made from.
    if names_planning_aid(name) or _is_difference(name, dictionary.find):
        return Naming(name, None, structure.absence or "a planning volume, not an organ")
    if near := dictionary.suggest(name):
        hint = f"not a known organ; if it is {near.name}, add the alias to the site file"
        return Naming(name, None, hint, doubtful=True)
    return Naming(name, None, structure.absence or "not a known organ")


def _is_alias(name: str, dictionary: Dictionary) -> bool:
    return any(map(dictionary.find_exactly, (name, _MACHINE_PREFIX.sub("", name))))


def _against_rivals(naming: Naming, namings: Sequence[Naming], dictionary: Dictionary) -> Naming:
    """Of the candidates for one organ, the least doubtful is used. Two alike are both refused."""
    if naming.organ is None:
        return naming
    rivals = [
        other
        for other in namings
        if other.organ == naming.organ
        and other is not naming
        and _doubts(other, dictionary) <= _doubts(naming, dictionary)
    ]
    if not rivals:
        return naming
    note = (
        f"{rivals[0].name!r} is also {naming.organ}; "
        "rename one, or list it under `ignore` in the site file"
    )
    return replace(naming, organ=None, note=note, doubtful=True)


def _doubts(naming: Naming, dictionary: Dictionary) -> tuple[bool, ...]:
    """The gravest first. Beside `Larynx`, `Larynx OAR` is often what the target leaves of it."""
    name, is_alias = naming.name, _is_alias(naming.name, dictionary)
    is_by_volume = organ_named(name, dictionary) != dictionary.get(naming.organ)
    is_machines = bool(_MACHINE_PREFIX.match(name))
    return is_machines, is_by_volume, not is_alias, not is_alias and is_decorated(name)
