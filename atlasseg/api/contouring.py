"""Contours a CT in memory."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from threadpoolctl import threadpool_limits

from atlasseg.api.cases import AutomaticMask, as_structures, on_grid, without_stack
from atlasseg.api.checks import check_ct
from atlasseg.api.library import Library
from atlasseg.contouring.outcome import with_derived
from atlasseg.contouring.plan import plan_organs
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.results import AtlasResult, DiceEstimate, Finding, Status
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.formats.dicom.contours.rtstruct_writer import Provenance
from atlasseg.formats.text.recipes import as_recipe
from atlasseg.imaging.cases import Fingerprint
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.drawing import Holes
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.paths import AnyPath
from atlasseg.workflows.batch.labelling import provenance

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True, eq=False, repr=False)
class Contour:
    """One organ as it was drawn and judged. It is automatic, and nobody has reviewed it."""

    contoured: Contoured
    grid: Grid

    @cached_property
    def mask(self) -> Mask | None:
        """On the CT's own grid, and read-only: edit a copy. None if the organ failed."""
        cropped = self.contoured.mask
        return on_grid(AutomaticMask(cropped.grid, cropped.voxels), self.grid) if cropped else None

    @property
    def status(self) -> Status:
        """`"ok"`, `"review"` if there is any finding, or `"failed"` if there is no mask."""
        return self.contoured.result.status

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Each doubt about it, with its code, its numbers and the slices to look at."""
        return self.contoured.result.findings

    @property
    def estimate(self) -> DiceEstimate | None:
        """Its likely Dice, with a range. None unless the library has enough patients to tell."""
        return self.contoured.result.estimate

    @property
    def volume_cc(self) -> float:
        """Zero if the organ failed."""
        return self.contoured.result.volume_cc

    def __repr__(self) -> str:
        words = [self.status, f"{self.volume_cc:.1f} cm³", *self.contoured.result.reasons]
        return f"<{self.contoured.organ.name}: {'; '.join(words)}>"


@dataclass(frozen=True, eq=False)
class ScanIdentity:
    """Tells a CT from any copy that has been moved, cropped or changed."""

    grid: Grid
    digest: str
    has_uneven_planes: bool

    @classmethod
    def of(cls, ct: Image, stack: Stack | None) -> Self:
        """Neither the order of the axes nor the type of the numbers counts."""
        ct = ct.reoriented()
        hu = np.rint(ct.voxels) if ct.voxels.dtype.kind == "f" else ct.voxels
        digest = hashlib.sha256(hu.T.astype("<i4", order="C").data).hexdigest()
        return cls(ct.grid, digest, stack is not None and not stack.is_regular)


@dataclass(frozen=True, eq=False)
class Result:
    """What `contour` gives.

    Attributes:
        organs: Under their standard names, and then the derived structures under theirs.
        atlases: Whether each atlas was used and, if not, why, under its name in the library.
        notices: What went wrong on the way without casting doubt on a contour.
    """

    organs: Mapping[str, Contour]
    atlases: Mapping[str, AtlasResult] = field(repr=False)
    notices: tuple[str, ...]
    scan: ScanIdentity = field(repr=False)
    provenance: Provenance = field(repr=False)
    holes: Holes = field(repr=False)


def contour(
    ct: Image,
    library: Library,
    organs: str | Iterable[str] | None = None,
    recipe: AnyPath | Recipe = "default",
    *,
    structures: Mapping[str, Mask] | None = None,
    client: "Client | None" = None,
) -> Result:
    """Draw and judge the organs on a CT. The masks are those that `atlasseg segment` gives.

    Args:
        ct: The scan, in Hounsfield units.
        library: The atlases. One that is this very scan is left out.
        organs: Their names, in any spelling that is known. With none, all that the library has,
            and the structures that its site file derives.
        recipe: The name of a built-in recipe, or a recipe file.
        structures: The case's own, such as `case.structures`, for derived structures to use.
            They have no effect on the organs.
        client: A Dask client, whose workers then do the work. With none, it is done in this
            process, on one core.

    Raises:
        InputError: The scan, an organ's name, the recipe or the library cannot be used, or the
            scan is not a head and neck as the library knows them.
    """
    check_ct(ct, "the CT")
    if not isinstance(library, Library):
        raise TypeError("library must be an atlasseg.Library; for a folder, call Library.open()")
    recipe = as_recipe(recipe)
    dictionary = library.site.dictionary
    names = [organs] if isinstance(organs, str) else [] if organs is None else organs
    asked = [library.site.require(name) for name in names]
    own = None if structures is None else as_structures(structures, ct.grid, "the structures")
    (ct, stack), fingerprint = without_stack(ct), Fingerprint.of(ct)
    # Sums that are split over threads round differently, which can move a voxel.
    with threadpool_limits(1), _watching(client):
        session = library.session(recipe.details_mm, client)
        plan = plan_organs(asked, dictionary, session.library.organs, library.site.derived)
        outcome = session.start(ct, stack, fingerprint, plan, recipe).outcome()
        outcome = with_derived(outcome, own, dictionary, stack or Stack.of_grid(ct.grid))
    if not outcome.organs:
        raise InputError(f"the CT gets no contours: {outcome.error}")
    return Result(
        organs={each.organ.name: Contour(each, ct.grid) for each in outcome.organs},
        atlases={name: outcome.atlases[code] for name, code in session.library.codes.items()},
        notices=tuple(notice for each in outcome.organs for notice in each.notices),
        scan=ScanIdentity.of(ct, stack),
        provenance=provenance(recipe.name, session.library.digest),
        holes=library.site.holes,
    )


def _watching(client: "Client | None") -> AbstractContextManager[None]:
    if client is None:
        return nullcontext()
    from atlasseg.runtime.cluster.tasks import on_cluster

    return on_cluster()
