"""What is odd or plainly wrong about a library's contours, judged against each other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.verdicts.contents import Quartiles, quartiles_hu
from atlasseg.contouring.verdicts.coverage import slices_cut
from atlasseg.contouring.verdicts.shape import edges_met, skipped_slices
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import Mask

MIN_TO_COMPARE = 3
# Clinicians differ by up to three times on one organ, as between a cord and a whole canal.
_ODD_RATIO = 2.2
_WRONG_RATIO = 5.0
_WRONG_SKIPPED_SHARE = 0.25
_UNEVEN_LENGTH_RATIO = 1.5
# Two groups of sizes are two conventions if nothing lies between them over this ratio.
_CONVENTION_GAP = 1.5
_MIN_GROUP_SHARE = 0.15
# In cm² across: no cord is as thick as the second, and no canal as thin as the first.
_CORD_AND_CANAL = ("SpinalCord", "SpinalCanal")
_CORD_CM2, _CANAL_CM2 = 1.25, 1.7


@dataclass(frozen=True)
class Measures:
    """Of one reoriented contour. `cut` says that it meets the edge of its scan.

    `beyond_field` says that the field of view cuts it. Registration takes that cut for skin.
    """

    volume_cc: float
    length_mm: float
    slice_count: int
    skipped: int
    is_tube: bool
    cut: bool
    beyond_field: bool
    quartiles_hu: Quartiles

    @classmethod
    def of(cls, mask: Mask, organ: Organ, scan: WorkingScan) -> "Measures":
        """Of one atlas's reoriented contour."""
        skipped = 0 if organ.in_pieces or organ.parts else len(skipped_slices(mask))
        at_edge = bool(edges_met(mask, scan.grid))
        beyond_field = not (at_edge or organ.tube) and len(slices_cut(mask, scan)) > 0
        return cls(
            mask.volume_cc,
            mask.length_mm,
            mask.grid.shape[2],
            skipped,
            organ.tube,
            cut=at_edge or beyond_field,
            beyond_field=beyond_field,
            quartiles_hu=quartiles_hu(scan.hu, mask),
        )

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
    """What is wrong with single contours, each against the same organ in the other atlases."""
    found: list[Flaw] = []
    for organ in sorted({organ for contours in library.values() for organ in contours}):
        having = {name: contours[organ] for name, contours in library.items() if organ in contours}
        found += _skipping(organ, having)
        found += _beyond_field(organ, having)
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
        yield from _conventions(organ, {n: c[organ] for n, c in library.items() if organ in c})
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


def _beyond_field(organ: str, having: Mapping[str, Measures]) -> Iterator[Flaw]:
    cut = [name for name, each in having.items() if each.beyond_field]
    can_be_spared = len(having) - len(cut) >= MIN_TO_COMPARE
    for name in cut:
        detail = "the edge of its scan's field of view cuts it"
        yield Flaw(name, organ, "cut by the field of view", detail, can_be_spared)


def _conventions(organ: str, having: Mapping[str, Measures]) -> Iterator[Flaw]:
    """Where half draw an organ one way and half another, neither is an outlier."""
    sizes = {name: each.size for name, each in having.items() if each.is_tube or not each.cut}
    ordered = np.sort([*sizes.values()])
    least = max(2, round(_MIN_GROUP_SHARE * len(ordered)))
    if len(ordered) < 2 * least:
        return
    ratios = (ordered[1:] / ordered[:-1])[least - 1 : len(ordered) - least]
    small, large = ordered[least - 1 + ratios.argmax() :][:2]
    is_spinal = organ in _CORD_AND_CANAL
    if ratios.max() < _CONVENTION_GAP:
        small, large = _CORD_CM2, _CANAL_CM2
        if not (is_spinal and ordered[least - 1] <= small and ordered[-least] >= large):
            return
    groups = ordered[ordered <= small], ordered[ordered >= large]
    unit = "cm² across" if any(each.is_tube for each in having.values()) else "cm³"
    detail = " and ".join(f"{len(g)} atlases draw it {np.median(g):.2g} {unit}" for g in groups)
    if is_spinal:
        detail += ", so some have the cord and some the canal"
    for name, size in sizes.items():
        if size <= small if organ == "SpinalCanal" else size >= large:
            which = "smaller" if size <= small else "larger"
            yield Flaw(name, organ, "mixed conventions", f"{detail}; this is of the {which}")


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
