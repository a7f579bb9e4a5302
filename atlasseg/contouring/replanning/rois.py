"""An ROI of the earlier scan, before and after it is carried."""

from dataclasses import dataclass

from atlasseg.anatomy.naming import names_body, names_target
from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.imaging.cases import Mark, Structure
from atlasseg.imaging.volumes import Mask

_TARGET_TYPES = ("GTV", "CTV", "ITV", "PTV", "TREATED_VOLUME", "IRRAD_VOLUME")


@dataclass(frozen=True, eq=False)
class EarlierRoi:
    """`label` has the name, colour and type to write. `anatomy` is the organ that it is, if any."""

    structure: Structure
    label: Organ
    anatomy: Organ | None

    @property
    def is_target(self) -> bool:
        """By its type or by its name, since some systems give every ROI one type."""
        return self.label.roi_type in _TARGET_TYPES or names_target(self.structure.name)

    @property
    def is_body(self) -> bool:
        """Whether its type or its name is that of the patient's outline."""
        return self.label.roi_type == "EXTERNAL" or names_body(self.structure.name)


@dataclass(frozen=True, eq=False)
class CarriedRoi:
    """`unchanged` is the earlier contour, only moved and turned. A point's place is in `marks`."""

    contoured: Contoured
    unchanged: Mask | None = None
    marks: tuple[Mark, ...] = ()
