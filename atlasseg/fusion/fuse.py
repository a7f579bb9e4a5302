"""Turns a ballot into the chance that each voxel is organ. A chance of one half is organ."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import logit

from atlasseg.fusion.ballot import Ballot, Panel, ranked_panel, whole_panel
from atlasseg.fusion.estimation import estimate
from atlasseg.fusion.settings import Staple, Steps, Vote
from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.volumes import Image

# No prior is so sure that the panel cannot overrule it.
_PRIOR_FLOOR = 0.01
_FACES = ndimage.generate_binary_structure(3, 1).astype(np.float32)
_FACES[1, 1, 1] = 0


@dataclass(frozen=True, eq=False)
class Fusion:
    probability: Image
    converged: bool = True


def fuse(ballot: Ballot, settings: Vote | Staple | Steps) -> Fusion:
    vote = ballot.mean_share()
    split = (vote > 0) & (vote < 1)
    if isinstance(settings, Vote) or not split.any():
        return Fusion(Image(ballot.grid, vote))
    panel = _panel(ballot, split, settings)
    chance = vote.copy()
    chance[split] = panel.mean_share()
    # Where the panel is of one mind, that settles it, and the voxel says nothing of its members.
    disputed = (chance > 0) & (chance < 1)
    if not disputed.any():
        return Fusion(Image(ballot.grid, chance))
    prior = np.clip(vote[disputed], _PRIOR_FLOOR, 1 - _PRIOR_FLOOR)
    odds = logit(prior.astype(np.float64)) if settings.prior == "vote" else 0.0

    def prior_odds(last: Floats | None) -> Floats | float:
        if last is None or not settings.mrf:
            return odds
        return odds + settings.mrf * _neighbours_lead(chance, disputed, last)

    result = estimate(panel.at(disputed[split]), prior_odds)
    chance[disputed] = result.probability
    return Fusion(Image(ballot.grid, chance), result.converged)


def _panel(ballot: Ballot, voxels: Bools, settings: Staple | Steps) -> Panel:
    if isinstance(settings, Steps):
        panel = ranked_panel(ballot, voxels, settings.top)
    else:
        panel = whole_panel(ballot, voxels)
    return panel if settings.soft_labels else panel.hardened()


def _neighbours_lead(settled: Floats, disputed: Bools, chance: Floats) -> Floats:
    """Organ less background among the six face neighbours: the mean field of a Potts prior."""
    lead = 2 * settled - 1
    lead[disputed] = 2 * chance - 1
    return np.asarray(ndimage.correlate(lead, _FACES, mode="nearest")[disputed])
