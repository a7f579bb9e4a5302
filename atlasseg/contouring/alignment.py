"""Registers one atlas to a target."""

from dataclasses import dataclass

from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.template import Approach
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.verdicts.wording import AtlasCode, Omission, omission
from atlasseg.imaging.resample import chained
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.registration.orientation import wrong_orientation
from atlasseg.registration.register import FAILURES, Registration, register, register_from
from atlasseg.registration.repeats import is_copy_anywhere, may_be_copy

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
    recipe: Recipe,
    mirror: bool = False,
    approach: Approach | None = None,
    placement: Spline | None = None,
) -> Alignment:
    """By way of the template if the target's `approach` and the atlas's `placement` are there."""
    settings, name = recipe.registration, atlas.entry.name
    scan, approach = atlas.scans[settings.detail_mm], approach or Approach()
    registration, omitted = None, None
    try:
        registration = _registered(target, scan, recipe, approach.plain, placement)
    except FAILURES as error:
        omitted = omission(AtlasCode.REGISTRATION_FAILED, cause=str(error))
    if registration and _is_same_scan(target, scan, registration):
        return Alignment(name, omitted=omission(AtlasCode.SAME_SCAN))
    similarity = registration.similarity if registration else 0.0
    # Two scans that both match the template lie the same way round.
    is_upright = approach.plain and placement
    if turned := "" if is_upright else wrong_orientation(target, scan, settings, similarity):
        return Alignment(name, None, omission(AtlasCode.WRONG_ORIENTATION, turned=turned), turned)
    if not (mirror and registration and target.sharp and scan.sharp):
        return Alignment(name, registration, omitted)
    try:
        way = approach.mirrored, placement and placement.mirrored()
        mirrored = _registered(target, scan.mirrored(), recipe, *way)
    except FAILURES:
        return Alignment(name, registration)
    if _is_same_scan(target, scan.mirrored(), mirrored):
        return Alignment(name, omitted=omission(AtlasCode.SAME_SCAN))
    is_as_good = mirrored.similarity >= similarity - _MAX_LOSS_MIRRORED
    return Alignment(name, registration, mirrored=mirrored if is_as_good else None)


def _registered(
    target: WorkingScan,
    atlas: WorkingScan,
    recipe: Recipe,
    to_template: Spline | None,
    placement: Spline | None,
) -> Registration:
    if to_template and placement:
        start = chained(to_template, placement)
        return register_from(start, target, atlas, recipe.levels_from_template)
    return register(target, atlas, recipe.registration)


def _is_same_scan(target: WorkingScan, atlas: WorkingScan, registration: Registration) -> bool:
    """The recipe's registration may bend too little or too much, so a second one decides."""
    return may_be_copy(target, atlas, registration) and is_copy_anywhere(target, atlas)
