"""Registers one atlas to a target."""

from dataclasses import dataclass

import numpy as np

from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.selection import Selection
from atlasseg.contouring.verdicts.wording import AtlasCode, Omission, omission
from atlasseg.imaging.scans import WorkingScan
from atlasseg.registration.orientation import wrong_orientation
from atlasseg.registration.register import Registration, register
from atlasseg.registration.repeats import is_copy, is_copy_anywhere
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.runtime.errors import RegistrationError

NOT_SELECTED = omission(AtlasCode.NOT_SELECTED)


@dataclass(frozen=True, eq=False)
class Alignment:
    """One atlas's registration, or the reason why it is left out.

    `turned` says how the two scans lie to each other, if one of them is the wrong way round.
    """

    atlas: str
    registration: Registration | None = None
    omitted: Omission | None = None
    turned: str = ""


def register_atlas(
    target: WorkingScan,
    atlas: Atlas,
    settings: RegistrationSettings,
    selection: Selection,
    earlier: Alignment | None = None,
) -> Alignment:
    """Only if it is selected, and unless it was registered `earlier` with these settings."""
    name, scan = atlas.entry.name, atlas.scans[settings.detail_mm]
    if earlier and earlier.omitted != NOT_SELECTED:
        return earlier
    if name not in selection:
        return Alignment(name, omitted=NOT_SELECTED)
    registration, omitted = None, None
    try:
        registration = register(target, scan, settings)
    except (RegistrationError, np.linalg.LinAlgError) as error:
        omitted = omission(AtlasCode.REGISTRATION_FAILED, cause=str(error))
    # The recipe's registration may be too stiff to bend, so a second one has the last word.
    if registration and is_copy(target, scan, registration) and is_copy_anywhere(target, scan):
        return Alignment(name, omitted=omission(AtlasCode.SAME_SCAN))
    similarity = registration.similarity if registration else 0.0
    if turned := wrong_orientation(target, scan, settings, similarity):
        return Alignment(name, None, omission(AtlasCode.WRONG_ORIENTATION, turned=turned), turned)
    return Alignment(name, registration, omitted)
