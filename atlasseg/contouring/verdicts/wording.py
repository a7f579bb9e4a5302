"""The code of each finding and of each reason to leave an atlas out, and the words for them.

Programs go by the codes, which stay. The words are for people, and may change.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto


class Code(StrEnum):
    """The kind of a finding, as `result.json` has it."""

    # There is no contour.
    NO_ATLAS = auto()
    OUTSIDE_SCAN = auto()
    NO_CONSENSUS = auto()
    BETWEEN_SLICES = auto()
    WRONG_SIDE = auto()
    CASE_FAILED = auto()
    # How the contour came about.
    FEW_ATLASES = auto()
    ATLASES_DISAGREE = auto()
    REFINEMENT_FAILED = auto()
    REGISTRATION_FOLDS = auto()
    FUSION_UNSETTLED = auto()
    GAP_FILLED = auto()
    LOW_ESTIMATE = auto()
    # Where the data end.
    CUT_BY_SCAN = auto()
    CUT_BY_FIELD_OF_VIEW = auto()
    CUT_BY_ATLASES = auto()
    MISSING_SLICES = auto()
    # What the scan shows there.
    UNLIKE_ATLASES = auto()
    METAL = auto()
    UNUSUAL_HU = auto()
    ASYMMETRIC_HU = auto()
    # Its shape.
    UNUSUAL_SIZE = auto()
    SKIPPED_SLICES = auto()
    STRAY_PIECE = auto()
    OUTSIDE_HOST = auto()
    STOPS_SHORT = auto()
    # Only on a derived structure.
    ROI_NOT_READ = auto()
    NO_ROI = auto()
    SEVERAL_ROIS = auto()
    ROI_REMARK = auto()
    NOTHING_LEFT = auto()
    MARGIN_CUT = auto()
    MARGIN_TOO_FINE = auto()
    # Only in `check`, on a case's own contour.
    UNUSABLE_STRUCTURE = auto()
    ANOTHER_ORGAN = auto()
    NOTHING_TO_COMPARE = auto()
    WEAK_COMPARISON = auto()
    LOW_DICE = auto()
    AXIAL_SHIFT = auto()
    TOO_HIGH = auto()
    TOO_LOW = auto()
    END_MISSING = auto()
    END_OVERRUNS = auto()
    # Only in `replan`, on a contour that is carried from an earlier scan.
    TARGET = auto()
    NOT_AN_ORGAN = auto()
    NOT_A_VOLUME = auto()
    NEVER_REVIEWED = auto()
    SKULLS_DIFFER = auto()
    SCANS_DIFFER = auto()
    INCONSISTENT = auto()
    STRAINED = auto()
    VOLUME_CHANGED = auto()
    CUT_BY_PRIOR = auto()


_FINDINGS = {
    Code.NO_ATLAS: "no usable atlas has it",
    Code.OUTSIDE_SCAN: "it lies outside the scan",
    Code.NO_CONSENSUS: "the atlases agree on no voxel of it",
    Code.BETWEEN_SLICES: "it lies between two of the CT's slices",
    Code.WRONG_SIDE: "the contour is not on the patient's {side}",
    Code.CASE_FAILED: "{cause}",
    Code.FEW_ATLASES: "rests on only {count} atlases",
    Code.ATLASES_DISAGREE: (
        "the atlases disagree on its outline (some have a Dice of {dice:.2f} or less with it)"
    ),
    Code.REFINEMENT_FAILED: "the second registration failed for {count} of the atlases",
    Code.REGISTRATION_FOLDS: "the registrations fold in {share:.1%} of it",
    Code.FUSION_UNSETTLED: "the fusion did not settle",
    Code.GAP_FILLED: "{length_mm:.0f} mm of it were filled in to close a gap",
    Code.LOW_ESTIMATE: (
        "it is likely to be poor for this organ: its estimated Dice is {dice:.2f}, "
        "where {usual_dice:.2f} is usual"
    ),
    Code.CUT_BY_SCAN: "cut by the scan's {edge} edge",
    Code.CUT_BY_FIELD_OF_VIEW: "cut by the edge of the scan's field of view",
    Code.CUT_BY_ATLASES: "it stops where the atlases' scans stop, and may go on",
    Code.MISSING_SLICES: "slices are missing from the CT: it crosses a gap of {gap_mm:.3g} mm",
    Code.UNLIKE_ATLASES: (
        "the scan looks unlike the atlases here, as with a tumour, surgery or streaks"
    ),
    Code.METAL: "metal lies in or beside it",
    Code.UNUSUAL_HU: (
        "what lies inside ({median_hu:.0f} HU) is unlike this organ in the atlases "
        "({usual_hu:.0f} HU), as with a tumour or after surgery"
    ),
    Code.ASYMMETRIC_HU: (
        "what lies inside is {difference_hu:.0f} HU unlike the other side, "
        "as with a tumour or after surgery"
    ),
    Code.UNUSUAL_SIZE: "its {measure} is {ratio:.1f} times the library's median",
    Code.SKIPPED_SLICES: "it skips {count} slices",
    Code.STRAY_PIECE: "a piece of {volume_cc:.1f} cm³ lies {gap_mm:.0f} mm from the rest",
    Code.OUTSIDE_HOST: "{share:.0%} of it lies outside {organ}",
    Code.STOPS_SHORT: "it stops {gap_mm:.0f} mm short of {organ}",
    Code.ROI_NOT_READ: "it is no organ, and a case's own ROIs are read only with --merge{hint}",
    Code.NO_ROI: "the case has no ROI of this name{hint}",
    Code.SEVERAL_ROIS: "the case's {names} could each be meant",
    Code.ROI_REMARK: "{remark}",
    Code.NOTHING_LEFT: "nothing is left of it",
    Code.MARGIN_CUT: "its margin is cut by the scan's {edge} edge",
    Code.MARGIN_TOO_FINE: "its margin is too small for the scan's voxels, and changes nothing",
    Code.UNUSABLE_STRUCTURE: "{name!r}: {cause}",
    Code.ANOTHER_ORGAN: "it lies where {organ} is, so its name may be wrong",
    Code.NOTHING_TO_COMPARE: "we have no contour to compare it with: {cause}",
    Code.WEAK_COMPARISON: "our own contour is a weak test: it rests on only {count} atlases",
    Code.LOW_DICE: "it differs much from the automatic contour (Dice {dice:.2f})",
    Code.AXIAL_SHIFT: "it lies {shift_mm:.0f} mm off the automatic contour within the slices",
    Code.TOO_HIGH: (
        "it may lie too high: it fits the automatic contour better {shift_mm:.0f} mm lower"
    ),
    Code.TOO_LOW: (
        "it may lie too low: it fits the automatic contour better {shift_mm:.0f} mm higher"
    ),
    Code.END_MISSING: "its {end} may be missing: ours has {share:.0%} beyond it",
    Code.END_OVERRUNS: "its {end} runs on {length_mm:.0f} mm beyond ours",
    Code.TARGET: "it is a target, or made from one: a registration cannot tell where the tumour is",
    Code.NOT_AN_ORGAN: "it is no known organ: a margin or a planning aid has to be made anew",
    Code.NOT_A_VOLUME: "it is points or lines, which have only moved with the tissue round them",
    Code.NEVER_REVIEWED: "the earlier contour is automatic, and nobody has edited or approved it",
    Code.SKULLS_DIFFER: (
        "the two scans' skulls differ in shape by {misfit_mm:.1f} mm, as two patients' would"
    ),
    Code.SCANS_DIFFER: (
        "the scans do not match in {volume_cc:.1f} cm³ in and round it, "
        "as after surgery, or where a tumour or air has come or gone"
    ),
    Code.INCONSISTENT: "registering the other way round puts parts of it {gap_mm:.1f} mm elsewhere",
    Code.STRAINED: "the deformation takes parts of it to {ratio:.2f} times their volume",
    Code.VOLUME_CHANGED: "its volume has changed by {change:+.0%}",
    Code.CUT_BY_PRIOR: "it stops where the earlier scan's data stop, and may go on",
}
_WITH_A_COUNT_OF_ONE = {
    Code.FEW_ATLASES: "rests on only 1 atlas",
    Code.SKIPPED_SLICES: "it skips 1 slice",
    Code.WEAK_COMPARISON: "our own contour is a weak test: it rests on only 1 atlas",
}
_NO_OVERLAP = "the atlases disagree on its outline (some miss it altogether)"
_LEAST_DICE_SHOWN = 0.005


def worded(code: Code, numbers: Mapping[str, float], about: Mapping[str, str]) -> str:
    """A finding in a clinician's words."""
    if numbers.get("count") == 1 and code in _WITH_A_COUNT_OF_ONE:
        return _WITH_A_COUNT_OF_ONE[code]
    if code is Code.ATLASES_DISAGREE and numbers["dice"] < _LEAST_DICE_SHOWN:
        return _NO_OVERLAP
    return _FINDINGS[code].format(**numbers, **about)


class AtlasCode(StrEnum):
    """Why an atlas lent nothing to a scan, as `result.json` has it."""

    NOT_SELECTED = auto()
    SAME_SCAN = auto()
    SAME_PATIENT = auto()
    UNUSABLE = auto()
    REGISTRATION_FAILED = auto()
    WRONG_ORIENTATION = auto()
    POOR_MATCH = auto()


_OMISSIONS = {
    AtlasCode.NOT_SELECTED: "other atlases are more like the scan",
    AtlasCode.SAME_SCAN: "it is this very scan",
    AtlasCode.SAME_PATIENT: "it is the same patient",
    AtlasCode.UNUSABLE: "{cause}",
    AtlasCode.REGISTRATION_FAILED: "its registration failed: {cause}",
    AtlasCode.WRONG_ORIENTATION: "its orientation is {turned} to the scan's",
    AtlasCode.POOR_MATCH: (
        "it matches the scan poorly (similarity {similarity:.2f}, under {limit:.2f})"
    ),
}


@dataclass(frozen=True)
class Omission:
    """Why an atlas is left out."""

    code: AtlasCode
    reason: str


def omission(code: AtlasCode, **facts: float | str) -> Omission:
    """The code with its words."""
    return Omission(code, _OMISSIONS[code].format(**facts))
