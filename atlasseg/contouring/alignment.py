"""Registers one atlas to a target."""

from contextlib import suppress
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
_FAILURES = RegistrationError, np.linalg.LinAlgError
_MAX_LOSS_MIRRORED = 0.1


@dataclass(frozen=True, eq=False)
class Alignment:
    """One atlas's registration, or the reason why it is left out.

    `turned` says how the two scans lie to each other, if one of them is the wrong way round.
    `mirrored` is the registration of the atlas with its left and right exchanged.
    """

    atlas: str
    registration: Registration | None = None
    omitted: Omission | None = None
    turned: str = ""
    mirrored: Registration | None = None


def register_atlas(
    target: WorkingScan,
    atlas: Atlas,
    settings: RegistrationSettings,
    selection: Selection,
    earlier: Alignment | None = None,
    mirror: bool = False,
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
    except _FAILURES as error:
        omitted = omission(AtlasCode.REGISTRATION_FAILED, cause=str(error))
    if registration and _is_same_scan(target, scan, registration):
        return Alignment(name, omitted=omission(AtlasCode.SAME_SCAN))
    similarity = registration.similarity if registration else 0.0
    if turned := wrong_orientation(target, scan, settings, similarity):
        return Alignment(name, None, omission(AtlasCode.WRONG_ORIENTATION, turned=turned), turned)
    mirrored = None
    if mirror and registration and target.sharp and scan.sharp:
        mirrored = _as_good(target, scan.mirrored(), settings, similarity)
    if mirrored and _is_same_scan(target, scan.mirrored(), mirrored):
        return Alignment(name, omitted=omission(AtlasCode.SAME_SCAN))
    return Alignment(name, registration, omitted, mirrored=mirrored)


def _is_same_scan(target: WorkingScan, atlas: WorkingScan, registration: Registration) -> bool:
    """The recipe's registration may be too stiff to bend, so a second one has the last word."""
    return is_copy(target, atlas, registration) and is_copy_anywhere(target, atlas)


def _as_good(
    target: WorkingScan, atlas: WorkingScan, settings: RegistrationSettings, similarity: float
) -> Registration | None:
    """None unless it comes near to this similarity."""
    with suppress(*_FAILURES):
        found = register(target, atlas, settings)
        if found.similarity >= similarity - _MAX_LOSS_MIRRORED:
            return found
    return None
