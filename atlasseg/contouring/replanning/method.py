"""The steps of a replan, in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from atlasseg.contouring.replanning.judging import carry_roi
from atlasseg.contouring.replanning.pair import Pair, compared
from atlasseg.contouring.replanning.rois import CarriedRoi, EarlierRoi
from atlasseg.imaging.transforms import Affine, Spline
from atlasseg.registration.register import FAILURES
from atlasseg.registration.same_patient import PatientScan, deform, is_mirrored, match_rigidly
from atlasseg.runtime.scheduling import Pending, Runner

_MIRRORED = (
    "the two skulls fit better if one is mirrored, so one scan has left and right exchanged, "
    "or they are of two patients. Check each CT's orientation"
)


@dataclass(frozen=True, eq=False)
class Replanned:
    """With an `error` there is no pair, and no ROI has a mask."""

    pair: Pair | None = None
    rois: tuple[CarriedRoi, ...] = ()
    error: str = ""


def carry_over(
    runner: Runner,
    new: Pending[PatientScan],
    earlier: Pending[PatientScan],
    rois: Sequence[EarlierRoi],
) -> Replanned:
    """Register the scans both ways, and carry each ROI."""
    rigid = runner.run(match_rigidly, new, earlier)
    forward = runner.run(deform, new, earlier, rigid)
    backward = runner.run(_reverse, new, earlier, rigid)
    mirrored = runner.run(is_mirrored, new, earlier, rigid)
    pending = runner.run(compared, new, earlier, forward, backward)
    try:
        pair = pending.result()
    except FAILURES as error:
        return Replanned(error=f"the two scans could not be registered: {error}")
    if pair.refusal:
        return Replanned(error=pair.refusal)
    if mirrored.result():
        return Replanned(error=_MIRRORED)
    carrying = [runner.run(carry_roi, runner.send(roi), pending) for roi in rois]
    carried = tuple(each.result() for each in carrying)
    if not any(roi.contoured.mask for roi in carried):
        return Replanned(rois=carried, error="no contour of the prior lies within the new scan")
    return Replanned(pair, carried)


def _reverse(new: PatientScan, earlier: PatientScan, rigid: Affine) -> Spline:
    return deform(earlier, new, rigid.inverse(), is_check=True)
