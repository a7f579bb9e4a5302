"""The atlases as a whole: which organs they lend, and which of them show one patient."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress

import numpy as np
from scipy.sparse.csgraph import connected_components

from atlasseg.contouring.atlases.atlas import Atlas, AtlasEntry
from atlasseg.contouring.atlases.rules import Flaw, flaws
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.volumes import Image
from atlasseg.registration.affine.start import pattern_on_world
from atlasseg.registration.repeats import is_copy_anywhere, likeliest_copies
from atlasseg.runtime.scheduling import Pending, Runner, Shelf

_CODE_DIGITS = 8


@dataclass(frozen=True, eq=False)
class Library:
    """Every atlas's entry, and the usable atlases on their `shelf`."""

    entries: Mapping[str, AtlasEntry]
    atlases: Mapping[str, Pending[Atlas]]
    shelf: Shelf

    @property
    def runner(self) -> Runner:
        """What runs the steps on these atlases."""
        return self.shelf.runner

    def only(self, names: Collection[str]) -> "Library":
        """With no other atlas usable."""
        return replace(self, atlases={name: self.atlases[name] for name in names})

    @property
    def organs(self) -> set[str]:
        """Those that some usable atlas has."""
        return {organ for name in self.atlases for organ in self.entries[name].measures}

    def without(self, left_out: Collection[str]) -> dict[str, Pending[Atlas]]:
        """The other usable atlases."""
        return {name: atlas for name, atlas in self.atlases.items() if name not in left_out}

    def flaws(self, left_out: Collection[str] = ()) -> list[Flaw]:
        """The contours that are unlike the other atlases'."""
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
        """Changes with anything in the library that could change a result."""
        return joint_digest(*self.entries.values())

    @cached_property
    def codes(self) -> dict[str, str]:
        """What each atlas is called in a case's results."""
        return _codes({name: entry.scan_digest for name, entry in self.entries.items()})

    @cached_property
    def copies(self) -> set[frozenset[str]]:
        """The pairs of usable atlases that show one scan, however it was resampled or cropped."""
        run, names = self.runner.run, list(self.atlases)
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


def _pattern_of(atlas: Atlas) -> Image:
    return pattern_on_world(atlas.scans[max(atlas.scans)].windowed)


def _is_copy(first: Atlas, second: Atlas) -> bool:
    return is_copy_anywhere(first.scans[max(first.scans)], second.scans[max(second.scans)])


def _codes(digests: Mapping[str, str]) -> dict[str, str]:
    """From each scan's digest, since a name may be a patient's. Copies are numbered."""
    seen: Counter[str] = Counter()
    found = {}
    for name, digest in digests.items():
        code = f"atlas-{digest[:_CODE_DIGITS]}"
        seen[code] += 1
        found[name] = code if seen[code] == 1 else f"{code}-{seen[code]}"
    return found
