"""Finds the judged contours that a derived structure's parts stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from atlasseg.anatomy.naming import Naming, name_structures, names_body, organ_named
from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.contouring.derived.definitions import Derived, Part, Preference
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import Contoured, failed, verdict
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.cases import NO_CONTOURS, NO_VOXELS, Author, Structure


@dataclass(frozen=True, eq=False)
class Found:
    """One contour of a part. `instead_of` is the other contour of its organ, if there are two.

    The whole is made, and needs review, if a contour that is not `needed` has no mask.
    """

    contoured: Contoured
    is_own: bool = False
    instead_of: "Found | None" = None
    needed: bool = True

    def __str__(self) -> str:
        organ = self.contoured.organ
        return f"the case's {organ.roi_name!r}" if self.is_own else organ.name


@dataclass(frozen=True, eq=False)
class Stock:
    """What there is to derive from: our organs by name, and the case's `own` ROIs.

    Those go by their `roi_name`, and are None if they were not read. An organ that neither has
    gets the finding `lacking`.
    """

    automatic: Mapping[str, Contoured]
    own: Sequence[Contoured] | None
    dictionary: Dictionary
    lacking: Code = Code.NO_ATLAS

    def organ(self, organ: Organ, prefer: Preference) -> Found:
        """The preferred contour, unless that side has not drawn the organ at all."""
        ours = Found(self.automatic[organ.name]) if organ.name in self.automatic else None
        theirs = self._own_organ(organ)
        first, second = (ours, theirs) if prefer == "automatic" else (theirs, ours)
        if first:
            return replace(first, instead_of=second if second and second.contoured.mask else None)
        return second or Found(failed(organ, finding(self.lacking, hint="")))

    def rois(self, part: Part, derived: Sequence[Derived]) -> list[Found]:
        """The case's own that match, or else why there is none."""
        if self.own is None:
            return [self._missing(part, Code.ROI_NOT_READ)]
        matches = [each for each in self.own if part.matches(each.organ.roi_name)]
        found = _starred(part, matches, derived) if "*" in part.name else _named(part, matches)
        return found or [self._missing(part, Code.NO_ROI)]

    def _missing(self, part: Part, code: Code) -> Found:
        near = self.dictionary.suggest(part.name)
        hint = f". Did you mean {near.name}?" if near else ""
        return Found(failed(Organ(part.name, part.name, ""), finding(code, hint=hint)))

    def _own_organ(self, organ: Organ) -> Found | None:
        found = [each for each, naming in self._namings if naming.organ == organ.name]
        if not found and organ.is_body:
            found = [each for each, naming in self._namings if names_body(naming.name)]
        elif not found:
            # Two alike are both refused as the organ.
            refused = [(each, n.name) for each, n in self._namings if n.organ is None]
            found = [each for each, name in refused if organ_named(name, self.dictionary) == organ]
            found = found if len(found) > 1 else []
        if len(found) > 1:
            return _ambiguous(found)
        return Found(found[0], is_own=True) if found else None

    @cached_property
    def _namings(self) -> list[tuple[Contoured, Naming]]:
        drawn = [each for each in self.own or () if each.mask]
        structures = [Structure(e.organ.roi_name, e.mask, roi_type=e.organ.roi_type) for e in drawn]
        return list(zip(drawn, name_structures(structures, self.dictionary), strict=True))


def _named(part: Part, matches: Sequence[Contoured]) -> list[Found]:
    found = [each for each in matches if each.organ.roi_name == part.name] or matches
    return [_ambiguous(found)] if len(found) > 1 else [Found(each, is_own=True) for each in found]


def _starred(part: Part, matches: Sequence[Contoured], derived: Sequence[Derived]) -> list[Found]:
    """Without what the site makes from those very ROIs, or a ring would grow with each run."""
    offspring = [each for each in derived if each.draws_on(part)]
    found = [m for m in matches if not any(o.is_called(m.organ.roi_name) for o in offspring)]
    # A template leaves empty ROIs for the dose levels that a patient does not have.
    has_mask = any(each.mask for each in found)
    return [Found(each, is_own=True, needed=not (has_mask and _is_blank(each))) for each in found]


def _is_blank(roi: Contoured) -> bool:
    return any(each.about.get("remark") in (NO_CONTOURS, NO_VOXELS) for each in roi.result.findings)


def _ambiguous(rivals: Sequence[Contoured]) -> Found:
    names = " and ".join(repr(each.organ.roi_name) for each in rivals)
    return Found(failed(rivals[0].organ, finding(Code.SEVERAL_ROIS, names=names)), is_own=True)


def as_parts(structures: Sequence[Structure]) -> list[Contoured]:
    """A case's own ROIs, judged by what reading them showed. Ours, unreviewed, are not its own."""
    return [_as_part(each) for each in structures if each.author is not Author.ATLASSEG]


def _as_part(structure: Structure) -> Contoured:
    organ = Organ(
        structure.name, structure.name, structure.colour, roi_type=structure.roi_type or ""
    )
    if structure.mask is None:
        return failed(organ, finding(Code.ROI_REMARK, remark=structure.absence or "it is not read"))
    mask = structure.mask.reoriented()
    findings = [finding(Code.ROI_REMARK, remark=notice) for notice in structure.notices]
    return Contoured(organ, verdict(organ, mask, findings), mask)
