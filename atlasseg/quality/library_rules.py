"""What is odd or plainly wrong about a library's contours, judged against each other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from atlasseg.anatomy.organs import Organ
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask
from atlasseg.quality.shape import edges_met, skipped_slices

MIN_TO_COMPARE = 3
# Clinicians differ by up to three times on one organ, as between a cord and a whole canal.
_ODD_RATIO = 2.2
_WRONG_RATIO = 5.0
_WRONG_SKIPPED_SHARE = 0.25
_UNEVEN_LENGTH_RATIO = 1.5


@dataclass(frozen=True)
class Measures:
    """Of one upright contour. `cut` says that it meets the edge of its scan."""

    volume_cc: float
    length_mm: float
    slice_count: int
    skipped: int
    is_tube: bool
    cut: bool

    @classmethod
    def of(cls, mask: Mask, organ: Organ, scan: Grid) -> "Measures":
        skipped = 0 if organ.in_pieces or organ.parts else len(skipped_slices(mask))
        cut = bool(edges_met(mask, scan))
        return cls(mask.volume_cc, mask.length_mm, mask.grid.shape[2], skipped, organ.tube, cut)

    @property
    def size(self) -> float:
        """In cm³ or, for a tube, whose length is a matter of choice, in cm² of cross-section."""
        return 10 * self.volume_cc / self.length_mm if self.is_tube else self.volume_cc


# Atlas, then organ.
Measured: TypeAlias = Mapping[str, Mapping[str, Measures]]


@dataclass(frozen=True)
class Flaw:
    """What is `left_out` is plainly wrong, and does not vote."""

    atlas: str
    organ: str
    kind: str
    detail: str
    left_out: bool = False


def flaws(library: Measured) -> list[Flaw]:
    found: list[Flaw] = []
    for organ in sorted({organ for contours in library.values() for organ in contours}):
        having = {name: contours[organ] for name, contours in library.items() if organ in contours}
        found += _skipping(organ, having)
        if len(having) >= MIN_TO_COMPARE:
            found += _outliers(organ, having)
    return found


def unevenness(library: Measured) -> Iterator[Flaw]:
    """What is no fault of one contour, but weakens the library."""
    everyone = sorted({organ for contours in library.values() for organ in contours})
    for organ in everyone:
        lengths_mm = {
            n: c[organ].length_mm for n, c in library.items() if organ in c and c[organ].is_tube
        }
        usual_mm = float(np.median([*lengths_mm.values()] or [0]))
        for name, length_mm in lengths_mm.items():
            if max(length_mm / usual_mm, usual_mm / length_mm) > _UNEVEN_LENGTH_RATIO:
                detail = (
                    f"it is {length_mm:.0f} mm long, where the library's median is {usual_mm:.0f}"
                )
                yield Flaw(name, organ, "uneven tube length", detail)
    for organ in everyone:
        lacking = [name for name, contours in library.items() if organ not in contours]
        detail = f"{len(library) - len(lacking)} of the {len(library)} atlases have it"
        if 2 * len(lacking) <= len(library):
            yield from (Flaw(name, organ, "missing organ", detail) for name in lacking)
        else:
            yield Flaw("", organ, "rare organ", f"only {detail}")


def _skipping(organ: str, having: Mapping[str, Measures]) -> Iterator[Flaw]:
    for name, each in having.items():
        if each.skipped:
            detail = f"{each.skipped} of its {each.slice_count} slices are skipped"
            wrong = each.skipped > _WRONG_SKIPPED_SHARE * each.slice_count
            yield Flaw(name, organ, "skipped slices", detail, wrong)


def _outliers(organ: str, having: Mapping[str, Measures]) -> Iterator[Flaw]:
    usual = float(np.median([each.size for each in having.values()]))
    for name, each in having.items():
        # What the scan's edge has cut off is unknown, so a small rest is no fault.
        may_be_small = each.cut and not each.is_tube
        ratio = max(each.size / usual, 1 if may_be_small else usual / each.size)
        if ratio > _ODD_RATIO:
            what = "cm² across" if each.is_tube else "cm³"
            detail = f"it is {each.size:.3g} {what}, where the library's median is {usual:.3g}"
            yield Flaw(name, organ, "volume outlier", detail, ratio > _WRONG_RATIO)
