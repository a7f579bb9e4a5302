"""Measures how a contour came about, slice by slice where that says where to look."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from atlasseg.contouring.organs.lenders import Lender
from atlasseg.contouring.results import DiceEstimate
from atlasseg.contouring.verdicts.contents import Contents
from atlasseg.fusion.fuse import Fusion
from atlasseg.fusion.labels import ABSTAIN, FULL, PropagatedLabels
from atlasseg.fusion.propagation import RegisteredAtlas, mean_image
from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.local_statistics import Neighbourhoods
from atlasseg.imaging.morphology import spread
from atlasseg.imaging.resample import resample_mask, rescale
from atlasseg.imaging.scans import WorkingScan
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.deformable.folding import folded_share

_MIN_HEARD_SHARE = 0.3
_SIMILARITY_ATLASES = 10
_SIMILARITY_SIGMA_MM = np.full(3, 5.0)
_FLAT_VARIANCE = 0.003


@dataclass(frozen=True, eq=False)
class Profile:
    """A figure for the whole organ, and the same figure on each slice of its mask."""

    whole: float
    slices: Floats


@dataclass(frozen=True, eq=False)
class Evidence:
    """`vote` is the atlases' mean on the scan's voxels round the mask.

    `atlas_count` is the median number that voted inside it. `agreement` is the Dice that an atlas
    has with it on average, and `low_agreement` is the Dice that a tenth of them fall under.
    `similarity` is the local correlation of the scan with the best atlases' mean image.
    `library_cc` and `library_length_mm` are of the atlases' own contours. `unrefined` of the
    atlases kept their first registration, because the second failed. `estimate` is None if the
    library has too few patients to give one.
    """

    vote: Image
    atlas_count: int
    agreement: Profile
    low_agreement: float
    similarity: Profile
    library_cc: Floats
    library_length_mm: float
    folded_share: float = 0.0
    converged: bool = True
    beyond_atlases: bool = False
    mended: Mask | None = None
    unrefined: int = 0
    contents: Contents | None = None
    is_corrected: bool = False
    estimate: DiceEstimate | None = None


def gather(
    mask: Mask,
    labels: PropagatedLabels,
    fusion: Fusion,
    lenders: Mapping[Lender, RegisteredAtlas],
    target: WorkingScan,
    mended: Mask | None,
) -> Evidence:
    """`mask` is trimmed, on the target's reoriented lattice. The best matched atlas is first."""
    atlases, inside = list(lenders.values()), fusion.support.voxels >= 0.5
    around = mask.grid.extended_round(
        np.concatenate([labels.grid.corners_mm, mask.grid.corners_mm])
    )
    vote = rescale(fusion.vote, around)
    return Evidence(
        vote=vote,
        atlas_count=_atlas_count(labels, lenders, inside),
        agreement=_agreement(mask, vote),
        low_agreement=low_agreement(labels, Mask(labels.grid, inside)),
        similarity=_similarity(mask, atlases, target),
        library_cc=np.array([atlas.mask.volume_cc for atlas in atlases]),
        library_length_mm=float(np.median([atlas.mask.length_mm for atlas in atlases])),
        folded_share=float(np.mean([folded_share(atlas.deformation, mask) for atlas in atlases])),
        converged=fusion.converged,
        beyond_atlases=bool((spread(inside) & (labels.atlas_counts == 0)).any()),
        mended=mended if mended and not mended.is_empty else None,
    )


def _atlas_count(labels: PropagatedLabels, lenders: Iterable[Lender], inside: Bools) -> int:
    """The median number that voted inside. An atlas and its mirror image count as one."""
    names, heard = np.array([each.atlas for each in lenders]), labels.shares[:, inside] != ABSTAIN
    return int(np.median(sum(heard[names == name].any(axis=0) for name in set(names))))


def _agreement(mask: Mask, vote: Image) -> Profile:
    inside = resample_mask(mask, vote.grid).voxels
    shared, total = (
        (2 * vote.voxels * inside).sum(axis=(0, 1)),
        (vote.voxels + inside).sum(axis=(0, 1)),
    )
    first = round(float(vote.grid.to_index(mask.grid.corners_mm[0])[2]))
    slices = (shared / np.maximum(total, 1e-6))[first : first + mask.grid.shape[2]]
    return Profile(float(shared.sum() / total.sum()), slices)


def low_agreement(labels: PropagatedLabels, fused: Mask) -> float:
    """Each atlas is one clinician's view of this organ. A poor score comes from the unusual one."""
    return float(np.quantile(overlaps(labels, fused), 0.1))


def overlaps(labels: PropagatedLabels, fused: Mask) -> Floats:
    """The Dice with the contour of each atlas whose scan reaches enough of it."""
    tally = labels.tally(fused.voxels)
    dice, heard = 2 * tally.shared / np.maximum(tally.own + tally.heard, 1 / FULL), tally.heard
    return np.asarray(dice[heard >= _MIN_HEARD_SHARE * heard.max()])


def _similarity(mask: Mask, atlases: Sequence[RegisteredAtlas], target: WorkingScan) -> Profile:
    """Of the scan and the best atlases' mean image, where the mask is."""
    working, atlases = target.windowed, atlases[:_SIMILARITY_ATLASES]
    near = working.cropped(
        working.grid.window_round(mask.grid.corners_mm, 3 * _SIMILARITY_SIGMA_MM)
    )
    moments = Neighbourhoods(near, _SIMILARITY_SIGMA_MM).moments(*mean_image(atlases, near.grid))
    # Unlike a correlation, this is 1 where both are flat, as inside the brainstem.
    scatter = np.sqrt(moments.variances[0] * moments.variances[1]) + moments.difference**2
    similarity = (moments.covariance + _FLAT_VARIANCE) / (scatter + _FLAT_VARIANCE)
    sums = (rescale(Image(near.grid, similarity), mask.grid).voxels * mask.voxels).sum(axis=(0, 1))
    areas = mask.voxels.sum(axis=(0, 1))
    return Profile(float(sums.sum() / areas.sum()), np.where(areas, sums / np.maximum(areas, 1), 1))
