"""The atlases that lend one organ to a target, each as it is and perhaps mirrored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.alignment import Alignment
from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.selection import Selection
from atlasseg.fusion.propagation import RegisteredAtlas
from atlasseg.imaging.transforms import Spline


class Lender(NamedTuple):
    """An atlas by its name. A mirrored one lends its other side."""

    atlas: str
    mirrored: bool = False

    def organ_name(self, organ: Organ) -> str:
        """What the atlas itself calls the contour that it lends as `organ`."""
        return (organ.twin or organ.name) if self.mirrored else organ.name


def first_deformations(
    organ: Organ, alignments: Sequence[Alignment], selection: Selection
) -> dict[Lender, Spline]:
    """Of the usable atlases that were selected for the organ, the best matched first."""
    found = {}
    # An organ that the library has on one side only is offered on that side only.
    mirrors = organ.mirrors and organ.name in selection.by_organ
    for each in alignments:
        found[Lender(each.atlas)] = None if each.omitted else each.registration
        if mirrors and not each.omitted:
            found[Lender(each.atlas, mirrored=True)] = each.mirrored
    usable = [
        (lender, registration)
        for lender, registration in found.items()
        if registration and lender.atlas in selection.by_organ.get(lender.organ_name(organ), ())
    ]
    usable.sort(key=lambda pair: -pair[1].similarity)
    return {lender: registration.deformation for lender, registration in usable}


def lending(
    organ: Organ, atlases: Sequence[Atlas], deformations: Mapping[Lender, Spline], detail_mm: float
) -> dict[Lender, RegisteredAtlas]:
    """Each lender's contour and scan, in the order of the deformations."""
    by_name, found = {atlas.entry.name: atlas for atlas in atlases}, {}
    for lender, deformation in deformations.items():
        atlas = by_name[lender.atlas]
        mask, scan = atlas.masks[lender.organ_name(organ)], atlas.scans[detail_mm]
        if lender.mirrored:
            mask, scan = mask.mirrored(), scan.mirrored()
        found[lender] = RegisteredAtlas(mask, scan, deformation)
    return found
