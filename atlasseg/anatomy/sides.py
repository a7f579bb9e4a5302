"""Which side of the patient a region is on, judged by the body and not by x = 0."""

import numpy as np

from atlasseg.anatomy.spelling import Side
from atlasseg.imaging.volumes import Mask

_MIDLINE_TOLERANCE_MM = 5.0
_BAND_MM = 10.0


def side_of(region: Mask, body: Mask) -> Side | None:
    """None for a region on the midline. `body` is reoriented, as `find_body` gives it."""
    centre_mm = region.centre_mm()
    # The middle of the rows through the region follows a head that is turned or tilted.
    _, *band = body.grid.window_round(centre_mm[None], _BAND_MM)
    rows = body.cropped((slice(0, body.grid.shape[0]), *band))
    middle_mm = (body if rows.is_empty else rows).centre_mm()
    offset_mm = (body.grid.to_index(centre_mm) - body.grid.to_index(middle_mm))[0]
    offset_mm *= body.grid.spacing_mm[0]
    if np.abs(offset_mm) <= _MIDLINE_TOLERANCE_MM:
        return None
    return "left" if offset_mm > 0 else "right"


def contradicts(side: Side | None, region: Mask, body: Mask) -> bool:
    """Whether a region that should be on `side` is plainly on the other."""
    return side is not None and side_of(region, body) not in (side, None)
