"""Turns propagated labels into the support for an organ at each voxel. A tie is organ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from atlasseg.fusion.estimation import estimate
from atlasseg.fusion.grey_values import grey_log_odds, tilted
from atlasseg.fusion.labels import (
    ABSTAIN,
    PropagatedLabels,
    RankedLabels,
    all_labels,
    top_ranked,
)
from atlasseg.fusion.settings import Staple, Steps, Vote
from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.local_statistics import smoothed
from atlasseg.imaging.morphology import grown
from atlasseg.imaging.planes.specks import holes_of, necks_lost
from atlasseg.imaging.volumes import Image, Mask

# No prior is so sure that the atlases cannot overrule it.
_PRIOR_FLOOR = 0.01
# More smoothing than this share of its depth would wipe out a thin organ's ends.
_MAX_DEPTH_SHARE = 0.6
_DEPTH_ATLASES = 3
# The least smoothing that hides the atlases' own voxels: in mm, and as a share of their sides.
_EVENING_MM, _EVENING_VOXELS = 1.5, 0.5
# A bone has thin tips, which the CT shows well enough to keep.
_BONE_SHARE = 2 / 3
_HOLE_VOTE, _HOLE_WALL_MM = 0.25, 2.0
# A piece of an organ in pieces: a smaller one is a speck, and a larger one outlasts a blur.
_LEAST_PIECE_CC, _SAFE_PIECE_CC = 0.02, 0.5
_FACES = ndimage.generate_binary_structure(3, 1).astype(np.float32)
_FACES[1, 1, 1] = 0


@dataclass(frozen=True, eq=False)
class Fusion:
    """`support` runs from 0 to 1, and half or more is organ.

    `vote` is the atlases' plain mean, and `weighted` that of those chosen at each voxel.
    `smoothing_mm` is the σ by which the support has been smoothed. `chosen` is what was
    weighed at the voxels where the vote is split, unless it is a plain vote.
    """

    support: Image
    vote: Image
    weighted: Image
    converged: bool = True
    smoothing_mm: float = 0.0
    chosen: RankedLabels | None = None


def fuse(
    labels: PropagatedLabels, settings: Vote | Staple | Steps, hu: Image | None = None
) -> Fusion:
    """`hu` is the target, whose grey values count if the settings give them a `contrast`."""
    vote = Image(labels.grid, labels.mean_share())
    split = (vote.voxels > 0) & (vote.voxels < 1)
    if isinstance(settings, Vote) or not split.any():
        return Fusion(vote, vote, vote)
    chosen = _chosen(labels, split, settings)
    support = vote.voxels.copy()
    support[split] = chosen.mean_share()
    share = Image(labels.grid, support.copy())
    # Where the chosen atlases all agree, that settles it, and says nothing of their performance.
    disputed = (support > 0) & (support < 1)
    if not disputed.any():
        return Fusion(share, vote, share, chosen=chosen)
    result = estimate(chosen.at(disputed[split]), _prior(vote.voxels, support, disputed, settings))
    if settings.cut == "half":
        support[disputed] = expit(result.log_odds)
        return Fusion(Image(labels.grid, support), vote, share, result.converged, chosen=chosen)
    # Odds multiply over the atlases. Their mean keeps a slope across the edge to cut anywhere on.
    support[disputed] = expit(2 * result.log_odds / len(chosen.shares))
    shape = Image(labels.grid, support)
    scatter_mm = min(
        _scatter_mm(labels, vote), settings.max_smoothing_mm, _MAX_DEPTH_SHARE * _depth_mm(labels)
    )
    if settings.contrast and hu:
        evidence = settings.contrast * grey_log_odds(hu, share)
        # A softer edge leaves the grey values room to move it.
        shape = tilted(smoothed(shape, settings.prior_blur * scatter_mm), evidence)
    voxels = share.voxels.sum(dtype=float) * _median_over_mean(labels, share.voxels)
    sized = _with_volume(smoothed(shape, scatter_mm), voxels)
    return Fusion(sized, vote, share, result.converged, scatter_mm, chosen)


def evened(
    fusion: Fusion,
    labels: PropagatedLabels,
    atlas_voxel_mm: Floats,
    *,
    bone: bool = False,
    in_pieces: bool = False,
) -> Image:
    """The support with the same volume, smoothed enough to hide the steps of the atlases' voxels.

    Many atlases average those out, but a few print them on the result.
    """
    # The more atlases, the lower the steps, and the further a little smoothing has gone.
    support, done_mm = fusion.support, fusion.smoothing_mm * np.sqrt(len(labels.shares))
    wanted_mm = np.maximum(_EVENING_VOXELS * atlas_voxel_mm, _EVENING_MM)
    wanted_mm = wanted_mm * (_BONE_SHARE if bone else 1)
    if wanted_mm.max() <= done_mm:
        return support
    limit_mm = _MAX_DEPTH_SHARE * _depth_mm(labels)
    if limit_mm <= done_mm:
        return support
    sigma_mm = np.sqrt(np.maximum(np.minimum(wanted_mm, limit_mm) ** 2 - done_mm**2, 0))
    plain = Mask(support.grid, support.voxels >= 0.5)
    even = _with_volume(smoothed(support, sigma_mm), float(plain.voxels.sum()))
    spared = _round_holes(fusion.vote)
    if limit_mm < wanted_mm.max():
        necks = necks_lost(plain, Mask(even.grid, even.voxels >= 0.5))
        spared |= grown(necks.voxels, (1, 1, 1))
    if in_pieces:
        spared |= grown(_lesser_pieces(plain), (1, 1, 1))
    return Image(support.grid, np.where(spared, support.voxels, even.voxels))


def _lesser_pieces(mask: Mask) -> Bools:
    """A blur that keeps the whole volume would give theirs to the largest."""
    pieces, _ = ndimage.label(mask.voxels, np.ones((3, 3, 3)))
    volumes_cc = np.bincount(pieces[mask.voxels], minlength=1) * mask.grid.voxel_cc
    is_lesser = volumes_cc < min(_SAFE_PIECE_CC, volumes_cc.max())
    return np.asarray((is_lesser & (volumes_cc >= _LEAST_PIECE_CC))[pieces])


def _round_holes(vote: Image) -> Bools:
    """In and round the holes that the atlases agree on, as for a lens. A blur would close them."""
    holes = holes_of(Mask(vote.grid, vote.voxels >= 0.5)).voxels & (vote.voxels < _HOLE_VOTE)
    return grown(holes, np.round(_HOLE_WALL_MM / vote.grid.spacing_mm).astype(int).tolist())


def _chosen(labels: PropagatedLabels, voxels: Bools, settings: Staple | Steps) -> RankedLabels:
    if isinstance(settings, Steps):
        chosen = top_ranked(labels, voxels, settings.top, settings.weighting)
    else:
        chosen = all_labels(labels, voxels)
    return chosen if settings.soft_labels else chosen.hardened()


def _prior(
    vote: Floats, settled: Floats, disputed: Bools, settings: Staple | Steps
) -> Callable[[Floats | None], Floats | float]:
    chance = np.clip(vote[disputed], _PRIOR_FLOOR, 1 - _PRIOR_FLOOR).astype(np.float64)
    odds = logit(chance) if settings.prior == "vote" else 0.0

    def log_odds(last: Floats | None) -> Floats | float:
        if last is None or not settings.mrf:
            return odds
        return odds + settings.mrf * _neighbours_lead(settled, disputed, last)

    return log_odds


def _median_over_mean(labels: PropagatedLabels, share: Floats) -> float:
    """Of the atlases' volumes. A few generous contours swell a vote, but not the median."""
    tally = labels.tally(share)
    volumes = tally.own + share.sum(dtype=float) - tally.heard
    return float(np.median(volumes) / np.mean(volumes))


def _scatter_mm(labels: PropagatedLabels, vote: Image) -> float:
    """How far the atlases' edges lie from their mean edge. Finer detail than that is chance."""
    edge = (_steepness(vote.voxels, labels.grid) * labels.atlas_counts).sum()
    return float(labels.tally(vote.voxels).apart.sum() / max(edge, 1e-6))


def _depth_mm(labels: PropagatedLabels) -> float:
    """The organ's volume over its surface in the best atlases: half the radius of a nerve."""
    best = [np.where(each == ABSTAIN, 0, each) for each in labels.shares[:_DEPTH_ATLASES]]
    surface = sum(_steepness(each.astype(np.float32), labels.grid).sum() for each in best)
    return float(np.sum(best, dtype=float) / surface) if surface else np.inf


def _steepness(values: Floats, grid: Grid) -> Floats:
    """The length of the gradient, per mm."""
    padded, squares = np.pad(values, 1, "edge"), np.zeros_like(values)
    for axis, side_mm in enumerate(grid.spacing_mm.tolist()):
        lines = padded.swapaxes(0, axis)[:, 1:-1, 1:-1]
        squares += np.square((lines[2:] - lines[:-2]) / (2 * side_mm)).swapaxes(0, axis)
    return np.sqrt(squares)


def _with_volume(support: Image, voxels: float) -> Image:
    """The support, bent so that this many voxels have a half or more.

    EM puts the edge in the middle of the disputed band, which swells a convex organ, and a vote
    shrinks it. The odds still rank the voxels well, so they give the shape and the vote the size.
    """
    if (count := min(round(voxels), support.voxels.size)) < 1:
        return Image(support.grid, np.zeros_like(support.voxels))
    old = support.voxels
    cut = max(float(np.partition(old, -count, axis=None)[-count]), 1e-6)
    bent = np.where(old < cut, old / cut / 2, 0.5 + (old - cut) / 2 / max(1 - cut, 1e-6))
    return Image(support.grid, bent)


def _neighbours_lead(settled: Floats, disputed: Bools, chance: Floats) -> Floats:
    """Organ less background among the six face neighbours: the mean field of a Potts prior."""
    lead = 2 * settled - 1
    lead[disputed] = 2 * chance - 1
    return np.asarray(ndimage.correlate(lead, _FACES, mode="nearest")[disputed])
