"""Makes the site's derived structures anew from the carried ROIs: a deformed margin is none."""

from collections.abc import Sequence
from dataclasses import replace

from atlasseg.anatomy.organs import Dictionary
from atlasseg.contouring.derived.definitions import Derived
from atlasseg.contouring.derived.deriving import derive
from atlasseg.contouring.derived.parts import Stock
from atlasseg.contouring.replanning.pair import Pair
from atlasseg.contouring.replanning.rois import CarriedRoi, EarlierRoi
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import Contoured, judge_body, with_findings
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.planes.stack import Stack


def with_remade(
    rois: Sequence[EarlierRoi],
    carried: Sequence[CarriedRoi],
    pair: Pair,
    derived: Sequence[Derived],
    dictionary: Dictionary,
    planes: Stack,
) -> tuple[CarriedRoi, ...]:
    """Each derived structure takes the place of the ROI of its name, or else follows the others.

    If it cannot be made, the carried ROI stays.
    """
    skin, scan = pair.new.skin, pair.new.working
    body = {organ.name: judge_body(organ, skin, scan) for organ in dictionary if organ.is_body}
    stock = Stock(body, [each.contoured for each in carried], dictionary, lacking=Code.NO_ROI)
    found = {each.contoured.organ.name: each for each in carried}
    has_outline = any(roi.label.roi_type == "EXTERNAL" for roi in rois)
    for made in derive(derived, stock, planes):
        names = {made.organ.name.casefold(), made.organ.roi_name.casefold()}
        roi = next((each for each in rois if names & _names(each)), None)
        if roi is None:
            organ = made.organ.unless_outline() if has_outline else made.organ
            found[organ.name] = CarriedRoi(replace(made, organ=organ))
        elif made.mask:
            found[roi.label.name] = _in_place_of(roi, found.get(roi.label.name), made)
    return tuple(found.values())


def _names(roi: EarlierRoi) -> set[str]:
    return {roi.label.name.casefold(), roi.label.roi_name.casefold()}


def _in_place_of(roi: EarlierRoi, carried: CarriedRoi | None, made: Contoured) -> CarriedRoi:
    """Under the ROI's own name, colour and type, and beside its earlier volume."""
    before = carried.contoured.result if carried else made.result
    carriage = before.carriage
    if carriage and not carriage.is_cut:
        change = round(made.result.volume_cc / carriage.earlier_volume_cc - 1, 3)
        carriage = carriage.model_copy(update={"volume_change": change})
    kept = {"roi_name": roi.label.roi_name, "carriage": carriage, "similarity": before.similarity}
    made = replace(made, organ=roi.label, result=made.result.model_copy(update=kept))
    if roi.is_target and all(each.code != Code.TARGET for each in made.result.findings):
        made = with_findings(made, [finding(Code.TARGET)])
    return CarriedRoi(made, carried.unchanged if carried else None)
