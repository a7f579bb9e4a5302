"""What a structure set says of its contours: that they are automatic, and how they were made."""

from collections.abc import Iterable

from atlasseg import __version__
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, Provenance
from atlasseg.formats.dicom.writing import AUTOMATIC_LABEL


def provenance(recipe_name: str, library_digest: str) -> Provenance:
    """The library goes by its digest, since its folders may be named after patients."""
    method = f"{__version__}, recipe {recipe_name}"
    description = (
        "Automatic multi-atlas contours, not reviewed and not from a medical device. "
        f"atlasseg {method}, library {library_digest[:12]}."
    )
    return Provenance(AUTOMATIC_LABEL, description, method)


def as_drawn(organs: Iterable[Contoured]) -> list[Drawn]:
    """The organs that have a mask, each described by its doubts."""
    return [Drawn(c.organ, c.mask, description(c), automatic=True) for c in organs if c.mask]


def description(contoured: Contoured) -> str:
    """What an ROI says of itself in the planning system."""
    reasons = "; ".join(contoured.result.reasons)
    words = f"Automatic, REVIEW: {reasons}" if reasons else "Automatic, not reviewed"
    return f"{words}. From {made}" if (made := contoured.result.made_from) else words
