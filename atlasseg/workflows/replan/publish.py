"""Writes a replan's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from atlasseg import __version__
from atlasseg.contouring.replanning.method import Replanned
from atlasseg.contouring.replanning.pair import Pair
from atlasseg.contouring.replanning.rois import EarlierRoi
from atlasseg.contouring.results import CaseResult
from atlasseg.formats.cases import write_masks
from atlasseg.formats.dicom.conformance import why_unreferable
from atlasseg.formats.dicom.contours.rtstruct_writer import (
    Drawn,
    Marked,
    Provenance,
    write_rtstruct,
)
from atlasseg.formats.dicom.registration_writer import write_registration
from atlasseg.formats.dicom.writing import AUTOMATIC_LABEL
from atlasseg.formats.images.fields import write_field
from atlasseg.formats.result_files import write_result
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask
from atlasseg.imaging.warping.deformation import Deformation
from atlasseg.reports.replan_report import replan_report
from atlasseg.runtime.scheduling import Runner
from atlasseg.workflows.batch.labelling import description
from atlasseg.workflows.replan.job import Replan

# A deformation's nodes are 6 mm apart, so this loses nothing, in a sixth of the file.
_FIELD_VOXEL_MM = 2.5


def write_replan(
    folder: Path, job: Replan, replanned: Replanned, result: CaseResult, runner: Runner
) -> CaseResult:
    """Returns the result as it was written, with any notices that writing gave rise to."""
    ct, pair, images = job.new.ct, replanned.pair, None
    if pair:
        contours = [roi.contoured for roi in replanned.rois]
        masks = {each.organ.name: each.mask for each in contours if each.mask}
        # Compressing these takes as long as all the rest, so a worker does it meanwhile.
        volumes = runner.send(_Volumes(ct.grid, masks, pair.to_earlier()))
        images = runner.read(_write_images, folder, volumes)
    try:
        if pair:
            notices = _write_dicom(folder, job, pair, _to_write(job.rois, replanned))
            result = result.model_copy(update={"notices": (*result.notices, *notices)})
        report = replan_report(result, job.earlier.source.name, ct, pair, replanned.rois)
        (folder / "report.html").write_text(report, encoding="utf-8")
    finally:
        if images:
            images.result()
    write_result(folder, result)
    return result


@dataclass(frozen=True, eq=False)
class _Volumes:
    grid: Grid
    masks: Mapping[str, Mask]
    deformation: Deformation


def _write_images(folder: Path, volumes: _Volumes) -> None:
    write_masks(folder, volumes.grid, volumes.masks, automatic=volumes.masks.keys())
    # ITK moves no point beyond the field, so that overhangs the CT.
    grid = volumes.grid.reoriented().coarsened(_FIELD_VOXEL_MM).padded(1)
    write_field(folder / "deformation.nii.gz", grid, volumes.deformation.field_mm(grid))


def _to_write(rois: Sequence[EarlierRoi], replanned: Replanned) -> list[Drawn | Marked]:
    """In the earlier order. An ROI that was empty stays so, and one that failed is left out."""
    written: dict[str, Drawn | Marked | None] = {
        roi.label.name: Marked(roi.label, ()) if roi.structure.is_blank else None for roi in rois
    }
    for roi in replanned.rois:
        organ, mask, words = roi.contoured.organ, roi.contoured.mask, description(roi.contoured)
        if mask:
            written[organ.name] = Drawn(organ, mask, words, automatic=True)
        elif roi.marks:
            written[organ.name] = Marked(organ, roi.marks, words)
    return list(filter(None, written.values()))


def _write_dicom(
    folder: Path, job: Replan, pair: Pair, rois: Sequence[Drawn | Marked]
) -> list[str]:
    """Returns notices."""
    new, earlier = job.new.series, job.earlier.series
    if new is None:
        return []
    if fault := why_unreferable(new):
        return [f"no RTSTRUCT or DICOM registration was written, since the CT {fault}"]
    method = f"{__version__}, replan"
    made = Provenance(
        AUTOMATIC_LABEL,
        "Contours carried from an earlier CT by deformable registration, not reviewed and not "
        f"from a medical device. atlasseg {method}.",
        method,
    )
    notices = write_rtstruct(folder / "rtstruct.dcm", new, rois, made, job.site.holes)
    fault = why_unreferable(earlier) if earlier else "is not DICOM"
    if earlier is None or fault:
        return [*notices, f"no DICOM registration was written, since the earlier CT {fault}"]
    path = folder / "registration.dcm"
    return notices + write_registration(path, pair.to_earlier(), new, earlier, made.created)
