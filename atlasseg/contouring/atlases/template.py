"""A library's mean image, with every atlas registered to it once.

One registration of a scan to the template then says which atlases are like it, and gives each of
them a start from which only the last levels remain.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.atlases.library import Library
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.transforms import Spline
from atlasseg.registration.likeness import look_of
from atlasseg.registration.mean_shape import mean_image
from atlasseg.registration.orientation import wrong_orientation
from atlasseg.registration.register import FAILURES, register
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.runtime.scheduling import Pending

# Fewer atlases are registered as soon without a template.
MIN_ATLASES = 12
_GROUPWISE_ROUNDS = 2
_STAGE = "Preparing the library"


@dataclass(frozen=True, eq=False)
class Template:
    """`placements` take the mean image to each atlas, and are None for a poor match."""

    library: Library
    settings: RegistrationSettings
    mean: Pending[WorkingScan]
    placements: Mapping[str, Pending[Spline | None]]

    @cached_property
    def looks(self) -> Mapping[str, Pending[Array | None]]:
        """Each atlas as it is seen from the mean image."""
        atlases, detail_mm = self.library.atlases, self.settings.detail_mm
        calls = {n: (self.mean, atlases[n], each, detail_mm) for n, each in self.placements.items()}
        return self.library.shelf.keep_each(_look, calls)


def usual_members(library: Library) -> tuple[str, ...]:
    """A fair sample, which a new name never changes and a new atlas seldom."""
    by_digest = sorted(library.atlases, key=lambda name: library.entries[name].scan_digest)
    return tuple(by_digest[:MIN_ATLASES])


def template_of(
    library: Library, members: Sequence[str], settings: RegistrationSettings
) -> Template:
    """The mean of the members' scans. No contour has a part in it."""
    shelf, group = library.shelf, {name: library.atlases[name] for name in members}

    def placed(
        atlases: Mapping[str, Pending[Atlas]], stage: str = ""
    ) -> dict[str, Pending[Spline | None]]:
        return shelf.keep_each(
            _placement, {n: (mean, a, settings) for n, a in atlases.items()}, stage
        )

    mean = shelf.keep(_frame, [*group.values()], settings)
    for _ in range(_GROUPWISE_ROUNDS):
        mean = shelf.keep(_mean, mean, [*group.values()], [*placed(group).values()], settings)
    return Template(library, settings, mean, placed(library.atlases, _STAGE))


def matching(
    fixed: WorkingScan, moving: WorkingScan, settings: RegistrationSettings
) -> Spline | None:
    """None for a poor match, whose deformation is chance, or if the two match better turned."""
    with suppress(*FAILURES):
        found = register(fixed, moving, settings)
        is_good = found.similarity >= settings.min_similarity
        if is_good and not wrong_orientation(fixed, moving, settings, found.similarity):
            return found.deformation
    return None


@dataclass(frozen=True, eq=False)
class Approach:
    """The deformations from a scan to the mean image, and to that with its sides exchanged."""

    plain: Spline | None = None
    mirrored: Spline | None = None


def approach(
    target: WorkingScan, mean: WorkingScan, settings: RegistrationSettings, mirror: bool
) -> Approach:
    """Empty if there is any doubt of the match. Each atlas must then find its own way."""
    plain = matching(target, mean, settings)
    if plain and mirror and target.sharp:
        return Approach(plain, matching(target, mean.mirrored(), settings))
    return Approach(plain)


def _frame(group: Sequence[Atlas], settings: RegistrationSettings) -> WorkingScan:
    """The mean starts from a long scan, so that it shows every organ, but not from the longest.

    A scan that its neighbours in length do not match is passed over.
    """
    scans = (atlas.scans[settings.detail_mm].without_sharp() for atlas in group)
    by_length, start = sorted(scans, key=lambda scan: scan.body.length_mm), 3 * len(group) // 4
    in_turn = by_length[start:] + by_length[:start]
    for n, scan in enumerate(in_turn):
        if any(matching(scan, other, settings) for other in in_turn[n + 1 : n + 3]):
            return scan
    return in_turn[0]


def _placement(mean: WorkingScan, atlas: Atlas, settings: RegistrationSettings) -> Spline | None:
    return matching(mean, atlas.scans[settings.detail_mm], settings)


def _mean(
    frame: WorkingScan,
    group: Sequence[Atlas],
    placements: Sequence[Spline | None],
    settings: RegistrationSettings,
) -> WorkingScan:
    scans = (atlas.scans[settings.detail_mm] for atlas in group)
    images = [(scan.windowed, each) for scan, each in zip(scans, placements, strict=True) if each]
    return mean_image(frame, images) if images else frame


def _look(
    mean: WorkingScan, atlas: Atlas, placement: Spline | None, detail_mm: float
) -> Array | None:
    return look_of(mean, atlas.scans[detail_mm], placement) if placement else None
