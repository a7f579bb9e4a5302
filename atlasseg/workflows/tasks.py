"""What the workers do for one target: a task for each atlas, then a task for each organ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from atlasseg.anatomy.organs import Organ
from atlasseg.fusion.ballot import Ballot
from atlasseg.fusion.fuse import fuse
from atlasseg.fusion.poll import Voter, fusion_grid, poll, ranked
from atlasseg.fusion.settings import Steps
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.quality.atlases import poor_matches
from atlasseg.quality.verdicts import Contoured, Evidence, failed, judge
from atlasseg.recipe import Recipe
from atlasseg.registration.folding import folded_share
from atlasseg.registration.prepare import Prepared
from atlasseg.registration.register import Registration, register
from atlasseg.registration.settings import RegistrationSettings
from atlasseg.runtime.errors import RegistrationError
from atlasseg.workflows.library import Atlas


@dataclass(frozen=True, eq=False)
class Alignment:
    """One atlas's registration, or the reason why it is dropped."""

    atlas: str
    registration: Registration | None = None
    fault: str = ""


def align(target: Prepared, atlas: Atlas, settings: RegistrationSettings) -> Alignment:
    assert atlas.scan is not None
    try:
        return Alignment(atlas.entry.name, register(target, atlas.scan, settings))
    except (RegistrationError, np.linalg.LinAlgError) as error:
        return Alignment(atlas.entry.name, fault=f"its registration failed: {error}")


def screened(alignments: Sequence[Alignment], recipe: Recipe) -> list[Alignment]:
    """The same list, with a fault on each atlas that matches poorly."""
    similarities = {a.atlas: a.registration.similarity for a in alignments if a.registration}
    poor = poor_matches(similarities, recipe.registration.min_similarity)
    return [replace(a, fault=poor.get(a.atlas, a.fault)) for a in alignments]


def outcomes(
    alignments: Sequence[Alignment], recipe: Recipe
) -> dict[str, tuple[str, float | None]]:
    """Each atlas's fault and similarity, which are small enough to fetch."""
    return {
        a.atlas: (a.fault, a.registration.similarity if a.registration else None)
        for a in screened(alignments, recipe)
    }


def contour(
    organ: Organ,
    target: Prepared,
    atlases: Sequence[Atlas],
    alignments: Sequence[Alignment],
    recipe: Recipe,
) -> Contoured:
    """Fuse one organ and judge it. The mask is on a window of the target's upright grid."""
    voters = _voters(organ, atlases, screened(alignments, recipe), recipe)
    if not voters:
        return failed(organ, "no usable atlas has it")
    if (grid := fusion_grid(voters, target.grid)) is None:
        return failed(organ, "it lies outside the scan")
    ballot = Ballot(grid, poll(voters, grid))
    if isinstance(recipe.fusion, Steps):
        sigma_mm = recipe.fusion.sigma.mm(target.grid.spacing_mm)
        ballot = ranked(ballot, voters, _ranking_image(target, recipe), sigma_mm)
    fusion = fuse(ballot, recipe.fusion)
    fused = Mask(grid, fusion.probability.voxels >= 0.5)
    evidence = replace(_evidence(fused, ballot, voters), converged=fusion.converged)
    window = target.grid.cropped(target.grid.window_round(grid.corners_mm, grid.spacing_mm / 2))
    mask = Mask(window, rescale(fusion.probability, window).voxels >= 0.5).trimmed()
    return judge(organ, mask, evidence, target.grid, target.body)


def _voters(
    organ: Organ, atlases: Sequence[Atlas], alignments: Sequence[Alignment], recipe: Recipe
) -> list[Voter]:
    usable = {a.atlas: a.registration for a in alignments if not a.fault}
    return [
        Voter(mask, atlas.scan.grid, _ranking_image(atlas.scan, recipe), registration.deformation)
        for atlas in atlases
        if (registration := usable.get(atlas.entry.name))
        and (mask := atlas.masks.get(organ.name))
        and atlas.scan
    ]


def _ranking_image(scan: Prepared, recipe: Recipe) -> Image:
    in_hu = isinstance(recipe.fusion, Steps) and recipe.fusion.contrast == "hu"
    return scan.hu if in_hu else scan.windowed


def _evidence(fused: Mask, ballot: Ballot, voters: Sequence[Voter]) -> Evidence:
    if fused.is_empty:
        return Evidence(atlas_count=0)
    turnout, inside = ballot.turnout(), fused.trimmed()
    return Evidence(
        atlas_count=int(np.median(turnout[fused.voxels])),
        folded_share=float(np.mean([folded_share(v.deformation, inside) for v in voters])),
        beyond_atlases=bool((ndimage.binary_dilation(fused.voxels) & (turnout == 0)).any()),
    )
