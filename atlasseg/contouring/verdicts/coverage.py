"""Where a contour meets the end of the scan's data: its edges, its field of view, or a gap."""

from collections.abc import Iterator

import numpy as np

from atlasseg.contouring.results import Finding
from atlasseg.contouring.verdicts.findings import finding, slices_near
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.arrays import Ints
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import Mask

# Registration takes the cut for skin, and may leave a skin's thickness between it and the organ.
_SKIN_MM = 4.0
_SLICES_SHOWN = 3


def slices_cut(mask: Mask, scan: WorkingScan) -> Ints:
    """The slices of a reoriented mask on which the field of view's edge touches it."""
    return slices_near(scan.cut_mm, mask, max(_SKIN_MM, 1.01 * scan.grid.spacing_mm[:2].max()))


def beyond_the_data(mask: Mask, scan: WorkingScan) -> Iterator[Finding]:
    """Findings on a reoriented, trimmed mask where the scan has no data within its box."""
    if len(cut := slices_cut(mask, scan)):
        shown = np.unique(np.quantile(cut, np.linspace(0, 1, _SLICES_SHOWN), method="nearest"))
        yield finding(Code.CUT_BY_FIELD_OF_VIEW, mask, shown)
    if scan.stack:
        yield from across_gaps(mask, scan.stack)


def across_gaps(mask: Mask, stack: Stack) -> Iterator[Finding]:
    """Findings on a reoriented, trimmed mask where slices are missing from its scan."""
    heights = stack.grid.to_index(mask.grid.corners_mm)[:, 2]
    middle = stack.grid.to_index(mask.grid.corners_mm.mean(axis=0))
    for below, above in stack.missing():
        # An organ that ends on a plane beside the gap may go on into it.
        if heights.min() < above + 0.5 and heights.max() > below - 0.5:
            gap_mm = (above - below) * stack.grid.spacing_mm[2]
            centre_mm = stack.grid.to_world([*middle[:2], (below + above) / 2])
            k = round(float(mask.grid.to_index(centre_mm)[2]))
            yield finding(Code.MISSING_SLICES, mask, [k], gap_mm=gap_mm)
