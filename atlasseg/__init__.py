"""Multi-atlas contouring of head-and-neck organs at risk on planning CT.

Each name is imported when it is first used, so that `import atlasseg` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atlasseg.api.cases import Case as Case
    from atlasseg.api.cases import read_case as read_case
    from atlasseg.api.consensus import staple as staple
    from atlasseg.api.consensus import steps as steps
    from atlasseg.api.consensus import vote as vote
    from atlasseg.api.contouring import Contour as Contour
    from atlasseg.api.contouring import Result as Result
    from atlasseg.api.contouring import contour as contour
    from atlasseg.api.library import Library as Library
    from atlasseg.api.registering import register as register
    from atlasseg.api.scoring import read_dose as read_dose
    from atlasseg.api.scoring import score as score
    from atlasseg.api.scoring import score_dose as score_dose
    from atlasseg.api.writing import write_rtstruct as write_rtstruct
    from atlasseg.contouring.results import DiceEstimate as DiceEstimate
    from atlasseg.contouring.results import Finding as Finding
    from atlasseg.contouring.verdicts.wording import Code as Code
    from atlasseg.imaging.grid import Grid as Grid
    from atlasseg.imaging.volumes import Image as Image
    from atlasseg.imaging.volumes import Mask as Mask
    from atlasseg.imaging.warping.deformation import Deformation as Deformation
    from atlasseg.metrics.dose.comparison import OrganDose as OrganDose
    from atlasseg.metrics.dose.distribution import Dose as Dose
    from atlasseg.metrics.scores import Scores as Scores
    from atlasseg.runtime.errors import AtlassegError as AtlassegError
    from atlasseg.runtime.errors import InputError as InputError
    from atlasseg.runtime.errors import RegistrationError as RegistrationError

__version__ = "0.1.0"

_HOMES = {
    "Case": "api.cases",
    "read_case": "api.cases",
    "Contour": "api.contouring",
    "Result": "api.contouring",
    "contour": "api.contouring",
    "Library": "api.library",
    "score": "api.scoring",
    "read_dose": "api.scoring",
    "score_dose": "api.scoring",
    "Dose": "metrics.dose.distribution",
    "OrganDose": "metrics.dose.comparison",
    "write_rtstruct": "api.writing",
    "register": "api.registering",
    "staple": "api.consensus",
    "steps": "api.consensus",
    "vote": "api.consensus",
    "DiceEstimate": "contouring.results",
    "Finding": "contouring.results",
    "Code": "contouring.verdicts.wording",
    "Grid": "imaging.grid",
    "Deformation": "imaging.warping.deformation",
    "Image": "imaging.volumes",
    "Mask": "imaging.volumes",
    "Scores": "metrics.scores",
    "AtlassegError": "runtime.errors",
    "InputError": "runtime.errors",
    "RegistrationError": "runtime.errors",
}

# Hidden from type checkers, which would take it to mean that any name exists.
if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'atlasseg' has no attribute {name!r}")
        return getattr(import_module(f"atlasseg.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted([*globals(), *_HOMES])
