"""Reads a name word by word, so that one alias stands for its many wordings.

No word is dropped unless it says nothing. So a name with any other word, such as that of a part or
a planning aid, is never an organ.
"""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import TypeAlias

from atlasseg.anatomy.spelling import Side, parted, words_of

Gist: TypeAlias = tuple[tuple[str, ...], Side | None]

_DECORATIONS = {"oar", "roi", "organ", "mask", "seg", "segmentation", "contour", "struct"}
# Beyond those that `spelling` knows.
_SIDE_WORDS = {
    "left": "lft linke linker linkes lks gche gch sinister sinistra sinistro sn izquierda izquierdo"
    " iz izd izda izdo izqd izqda izqdo esq esquerda esquerdo",
    "right": "rgt rght rechte rechter rechtes dt dte dr drt dexter dextra dext dxt destra destro ds"
    " derecha derecho dch dcha dcho drcha drcho dir direita direito dta dto",
}
# Beside one of these, I is izquierda and E is esquerda. Elsewhere they may be inferior or external.
_IBERIAN_NOUNS = (
    "atm coclea cristalino glandula hipocampo lagrimal lobo lobulo nervio nervo ojo olho ocular"
    " orbita parotida plexo pulmao pulmon submandibular submaxilar"
)
_SYNONYMS = {
    "artery": "a art arteria arterie artere",
    "bone": "os hueso osso",
    "brachial": "brach brachialis brachiale braquial",
    "carotid": "carotis carotide carotida",
    "cartilage": "cartilages cartlg",
    "cavity": "cav cavite cavidad cavidade cavita cavo cavitas",
    "chiasm": "chiasma quiasma",
    "constrictor": "constrictors constrict constr constricteur constricteurs constrictores"
    " constritor constritores costrittore costrittori konstriktor konstriktoren",
    "gland": "glands gl gld glnd glande glandula ghiandola gh",
    "inferior": "inf inferieur inferiore lower",
    "internal": "int inner interne interna interno",
    "joint": "joints articulation articulacion articulacao articolazione",
    "lacrimal": "lachrymal lacrymal lacrymale lacrimale lacrimalis lagrimal",
    "lateral": "lat lateralis laterale",
    "lobe": "lobes lobus lobo lobulo",
    "middle": "mid med medial medialis medius medio media moyen moyenne",
    "muscle": "muscles musc muskel musculus musculo musculos muscolo muscoli",
    "nerve": "n nrv nerv nerves nerf nervus nervio nervo",
    "optic": "optical opticum optique optico otico ottico",
    "pharyngeal": "pharynx pharyng phar pharyngis pharynge pharynges faringe faringeo faringeos"
    " faringei",
    "plexus": "plex plx plexo plesso",
    "submandibular": "submand submandi submandib submandibulaire submandibularis submandibolare"
    " submax submaxillary submaxilar sottomandibolare sottomascellare",
    "superior": "sup superieur superiore upper",
    "supraglottic": "supraglot supraglotic supraglottique supraglotica sovraglottica",
    "temporal": "temporale",
    "temporomandibular": "temporomandibulaire temporomandibolare",
    "vein": "v vena veine",
}
# They say what kind of organ it is. A parotid may be called a gland, but the lacrimal bone is not.
_KINDS = {"artery", "bone", "cartilage", "gland", "joint", "muscle", "pharyngeal", "vein"}

_SIDE_OF = {word: side for side, words in _SIDE_WORDS.items() for word in words.split()}
_ENGLISH = {word: english for english, words in _SYNONYMS.items() for word in words.split()}


def is_decorated(name: str) -> bool:
    """Whether a name has a word such as OAR, which says nothing of the organ."""
    return not _DECORATIONS.isdisjoint(words_of(name))


def plain(name: str) -> str:
    """The name without decorations, and with its side in English."""
    words = [word.replace("œ", "oe") for word in words_of(name) if word not in _DECORATIONS]
    if words and words[-1] in ("e", "i") and not set(words).isdisjoint(_IBERIAN_NOUNS.split()):
        words[-1] = "left"
    return " ".join(_SIDE_OF.get(word, word) for word in words)


def gist(name: str) -> Gist:
    """The words in English, whatever their order, and the side."""
    words, side = parted(plain(name))
    return tuple(sorted(_ENGLISH.get(word, word) for word in words)), side


def gists(aliases: Collection[str]) -> Iterator[Gist]:
    """Of one organ's aliases, each also with the words for its kind that any of them has."""
    # Here the order matters: `Opt chiasm` is the organ, and `Chiasm opt` is the optimiser's.
    found = [(words, side) for words, side in map(gist, aliases) if {"op", "opt"}.isdisjoint(words)]
    kinds = _KINDS & {word for words, _ in found for word in words}
    for words, side in found:
        for count in range(len(kinds) + 1):
            for added in combinations(kinds.difference(words), count):
                yield tuple(sorted((*words, *added))), side
