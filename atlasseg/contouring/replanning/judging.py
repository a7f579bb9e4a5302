"""Carries one ROI to the new scan, and gives it a status."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from atlasseg.contouring.replanning.carrying import carried_mask
from atlasseg.contouring.replanning.evidence import weighed
from atlasseg.contouring.replanning.pair import Pair
from atlasseg.contouring.replanning.rois import CarriedRoi, EarlierRoi
from atlasseg.contouring.results import Finding, OrganResult
from atlasseg.contouring.verdicts.coverage import beyond_the_data
from atlasseg.contouring.verdicts.findings import finding, placed
from atlasseg.contouring.verdicts.judge import Contoured, failed, judge_body, verdict, with_findings
from atlasseg.contouring.verdicts.shape import edges_met
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.cases import Author, Mark
from atlasseg.imaging.resample import warp_mask, within
from atlasseg.imaging.transforms import Spline
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice

# An outline that differs more from the skin holds something else too, such as a bolus or a couch.
_SKIN_DICE = 0.97
_NEAR_END_MM = 10.0


def carry_roi(roi: EarlierRoi, pair: Pair) -> CarriedRoi:
    """The ROI on the new scan, with its verdict."""
    structure = roi.structure
    if structure.mask is None:
        return _carry_marks(roi, pair)
    earlier = structure.mask.reoriented().trimmed()
    if roi.is_body and _is_skin(earlier, pair.earlier.skin):
        return CarriedRoi(_new_skin(roi, earlier, pair))
    grid, rigid = pair.new.working.grid, _rigid_part(pair.forward)
    # A couch does not bend with the patient.
    mask = carried_mask(earlier, grid, rigid if roi.label.roi_type == "SUPPORT" else pair.forward)
    if mask is None:
        return CarriedRoi(failed(roi.label, finding(Code.OUTSIDE_SCAN)))
    edges = edges_met(mask, grid)
    evidence = weighed(earlier, mask, pair, is_cut=bool(edges))
    findings = [
        *_on_its_kind(roi),
        *_on_the_skulls(pair),
        *_on_its_ends(roi, earlier, mask, edges, pair),
        *evidence.findings,
    ]
    figures = {"carriage": evidence.carriage, "similarity": evidence.similarity}
    contoured = Contoured(roi.label, verdict(roi.label, mask, findings, **figures), mask)
    unchanged = warp_mask(earlier, grid, rigid)
    return CarriedRoi(contoured, None if unchanged.is_empty else unchanged)


def _rigid_part(deformation: Spline) -> Spline:
    corner = deformation.part((slice(0, 4),) * 3)
    return replace(corner, offsets_mm=np.zeros_like(corner.offsets_mm))


def _carry_marks(roi: EarlierRoi, pair: Pair) -> CarriedRoi:
    structure, grid = roi.structure, pair.new.working.grid
    if not structure.marks:
        why = finding(Code.UNUSABLE_STRUCTURE, name=structure.name, cause=structure.absence)
        return CarriedRoi(failed(roi.label, why))
    marks = tuple(Mark(pair.to_earlier().inverse().map(mark.points_mm)) for mark in structure.marks)
    points_mm = np.concatenate([mark.points_mm for mark in marks])
    if not within(grid, grid.to_index(points_mm).T).any():
        return CarriedRoi(failed(roi.label, finding(Code.OUTSIDE_SCAN)))
    unjudged = Contoured(roi.label, OrganResult(status="ok", roi_name=roi.label.roi_name))
    middle_mm = points_mm.mean(axis=0, keepdims=True)
    findings = [placed(finding(Code.NOT_A_VOLUME), middle_mm), *_on_the_skulls(pair)]
    return CarriedRoi(with_findings(unjudged, findings), marks=marks)


def _is_skin(outline: Mask, skin: Mask) -> bool:
    """On the slices that it has, since many outlines stop below the lungs' apices."""
    *_, slices = skin.grid.window_round(outline.grid.corners_mm)
    part = skin.cropped((slice(None), slice(None), slices))
    return outline.volume_cc < 1.1 * part.volume_cc and dice(outline, part) >= _SKIN_DICE


def _new_skin(roi: EarlierRoi, earlier: Mask, pair: Pair) -> Contoured:
    """The new scan shows it better than any registration, and beyond the earlier scan's ends."""
    notice = f"{roi.structure.name!r} was the earlier scan's skin, so it is drawn on the new skin"
    body = judge_body(roi.label, pair.new.skin, pair.new.working)
    evidence = weighed(earlier, pair.new.skin, pair, is_cut=True)
    figures = {"carriage": evidence.carriage, "similarity": evidence.similarity}
    return replace(body, result=body.result.model_copy(update=figures), notices=(notice,))


def _on_its_kind(roi: EarlierRoi) -> Iterator[Finding]:
    if roi.is_target:
        yield finding(Code.TARGET)
    elif roi.anatomy is None:
        yield finding(Code.NOT_AN_ORGAN)
    if roi.structure.author is Author.ATLASSEG:
        yield finding(Code.NEVER_REVIEWED)


def _on_the_skulls(pair: Pair) -> Iterator[Finding]:
    if pair.skulls_differ:
        yield finding(Code.SKULLS_DIFFER, misfit_mm=pair.skull_misfit_mm)


def _on_its_ends(
    roi: EarlierRoi, earlier: Mask, mask: Mask, edges: list[str], pair: Pair
) -> Iterator[Finding]:
    """A tube leaves most scans at the bottom, which is no fault if it leaves the new one too."""
    grid = pair.new.working.grid
    above_mm = grid.to_index(mask.grid.corners_mm)[:, 2].min() * grid.spacing_mm[2]
    excused = {"lower"} if roi.anatomy and roi.anatomy.tube and above_mm < _NEAR_END_MM else set()
    ends = {"lower": 0, "upper": mask.grid.shape[2] - 1}
    for edge in edges:
        if edge not in excused:
            k = ends.get(edge, mask.grid.shape[2] // 2)
            yield finding(Code.CUT_BY_SCAN, mask, [k], edge=edge)
    yield from beyond_the_data(mask, pair.new.working)
    met_before = set(edges_met(earlier, pair.earlier.working.grid)) - {*edges, *excused}
    if met_before or any(beyond_the_data(earlier, pair.earlier.working)):
        yield finding(Code.CUT_BY_PRIOR, mask, [ends[edge] for edge in ends if edge in met_before])
