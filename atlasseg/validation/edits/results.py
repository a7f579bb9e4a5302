"""Finds our results, and reads the contours of one without its CT."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from atlasseg.contouring.results import CaseResult
from atlasseg.formats.dicom.contours.rtstruct import Roi
from atlasseg.formats.dicom.files import DicomFile, items, lenient, read_header, text, walk
from atlasseg.formats.dicom.references import References, references_of
from atlasseg.formats.images.files import read_image_header, read_mask
from atlasseg.formats.result_files import RESULT
from atlasseg.imaging.cases import joint_digest
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.output.records import require_record
from atlasseg.validation.edits.records import LeftOut

RTSTRUCT = "rtstruct.dcm"
# In slices.
_SAME_HEIGHT = 0.05


@dataclass(frozen=True)
class Heading:
    """What a file of contours says of itself and of its scan. `stamps` are those of our ROIs."""

    references: References
    uid: str = ""
    approval: str = ""
    saved: datetime | None = None
    reviewed: datetime | None = None
    stamps: frozenset[str] = frozenset()
    predecessors: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Ours:
    """A case's output folder. `library` is a digest, where the structure set gives it."""

    folder: Path
    result: CaseResult
    heading: Heading
    made: datetime
    recipe: str
    library: str

    def mask_path(self, organ: str) -> Path:
        """Where its mask was written."""
        return self.folder / "structures" / f"{organ}.nii.gz"

    def grid(self) -> Grid:
        """The CT's, with its axes in the world's order."""
        for organ in self.result.organs:
            with suppress(InputError):
                return read_image_header(self.mask_path(organ)).grid.reoriented()
        raise InputError(f"{self.folder}: has lost its masks. Restore them, or contour it again")


def heading_of(file: DicomFile) -> Heading:
    """Of a structure set or a segmentation."""
    with reading(file.path), lenient():
        header, rois = file.header, items(file.header, "StructureSetROISequence")
        frames = [header, *items(header, "ReferencedFrameOfReferenceSequence")]
        uids = {text(each, "FrameOfReferenceUID") for each in frames}
        uids |= {text(roi, "ReferencedFrameOfReferenceUID") for roi in rois}
        earlier = items(header, "PredecessorStructureSetSequence")
        saved = (date_in(file, each) for each in ("StructureSet", "Content", "InstanceCreation"))
        return Heading(
            references_of(header, file.path, "structure set", uids - {""}),
            file.text("SOPInstanceUID"),
            file.text("ApprovalStatus").upper(),
            next(filter(None, saved), None),
            date_in(file, "Review"),
            frozenset(text(roi, "ROIGenerationDescription") for roi in rois) - {""},
            frozenset(text(each, "ReferencedSOPInstanceUID") for each in earlier) - {""},
        )


def bare_heading(path: Path, patient_id: str = "", series_uid: str = "") -> Heading:
    """For masks, which say nothing themselves."""
    nothing = frozenset[str]()
    series = frozenset([series_uid])
    return Heading(References(path, "masks", patient_id, "", nothing, series, nothing))


def date_in(file: DicomFile, stem: str) -> datetime | None:
    """The moment in a pair of attributes, such as ReviewDate and ReviewTime."""
    return as_date(file.text(f"{stem}Date"), file.text(f"{stem}Time"))


def as_date(day: str, time: str = "") -> datetime | None:
    """None unless DICOM's text is a date. A time that is none counts as midnight."""
    for clock in re.sub(r"\D", "", time)[:6].ljust(6, "0"), "000000":
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"\D", "", day) + "T" + clock, "%Y%m%dT%H%M%S")
    return None


def find_results(path: Path) -> Iterator[Ours | LeftOut]:
    """Of every case at any depth."""
    faults: list[OSError] = []
    for record in (f for files in walk(path, faults.append) for f in files if f.name == RESULT):
        try:
            result = require_record(record, CaseResult, "Restore it, or contour the case again")
            if result.command == "check":
                reason = "it is the output of `check`, which gives a clinician nothing to edit"
                yield LeftOut(path=str(record.parent), kind="unpaired", reason=reason)
            else:
                yield _ours(record.parent, result)
        except InputError as error:
            yield LeftOut(path=str(record.parent), kind="unreadable", reason=str(error))
    yield from map(unlisted, faults)


def unlisted(error: OSError) -> LeftOut:
    """A folder that cannot be listed."""
    reason = f"it cannot be listed ({error.strerror})"
    return LeftOut(path=str(error.filename), kind="unreadable", reason=reason)


def _ours(folder: Path, result: CaseResult) -> Ours:
    file = read_header(folder / RTSTRUCT) if (folder / RTSTRUCT).exists() else None
    heading = heading_of(file) if file else bare_heading(folder)
    library = re.search(r"library (\w{12})", file.text("StructureSetDescription") if file else "")
    name = "replan" if result.command == "replan" else result.recipe.get("name", "")
    recipe = f"{name} {joint_digest(json.dumps(result.recipe, sort_keys=True))[:6]}"
    made = heading.saved or datetime.fromtimestamp(int((folder / RESULT).stat().st_mtime))
    # Hundreds of these are kept, and the two largest parts are not needed.
    slim = result.model_copy(update={"atlases": {}, "recipe": {}})
    return Ours(folder, slim, heading, made, recipe, library[1] if library else "")


def planes_of(ours: Ours, drawn: Mapping[str, Roi], others: Sequence[Roi]) -> Stack:
    """The scan's planes. Where they are uneven, only the contours on them say where they lie."""
    grid = ours.grid()
    regular, own = Stack.of_grid(grid), _heights(list(drawn.values()), grid)
    is_on_slices = np.abs(own - np.round(own)).max(initial=0) <= 4 * _SAME_HEIGHT
    if is_on_slices and not any(_skips(ours, name, roi, grid) for name, roi in drawn.items()):
        return regular
    known = _heights([*drawn.values(), *others], grid)
    gaps = [np.diff(_heights([roi], grid)) for roi in drawn.values()]
    widest = np.quantile(np.concatenate([[1.0], *gaps]), 0.9)
    is_far = np.abs(regular.heights[:, None] - known).min(axis=1) > widest - _SAME_HEIGHT
    heights = np.union1d(
        known[(known > -0.5) & (known < grid.shape[2] - 0.5)], regular.heights[is_far]
    )
    return Stack(grid, np.outer(heights, [0, 0, 1]), False, np.zeros(len(heights)))


def _heights(rois: Sequence[Roi], grid: Grid) -> np.ndarray:
    firsts_mm = np.reshape([points[0] for roi in rois for points in roi.contours_mm], (-1, 3))
    heights = np.sort(grid.to_index(firsts_mm)[:, 2])
    return np.asarray(heights[np.diff(heights, prepend=-np.inf) > _SAME_HEIGHT])


def _skips(ours: Ours, organ: str, roi: Roi, grid: Grid) -> bool:
    """Whether our mask has a slice between two of its contours, so that no plane lies there."""
    slices = np.round(_heights([roi], grid)).astype(int)
    if not (np.diff(slices) > 1).any():
        return False
    used = resample_mask(read_mask(ours.mask_path(organ)), grid).voxels.any(axis=(0, 1))
    return bool(np.setdiff1d(np.flatnonzero(used), slices).size)
