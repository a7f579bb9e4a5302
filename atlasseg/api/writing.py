"""Writes what `contour` drew as an RT Structure Set."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from atlasseg.api.cases import Case, full_path
from atlasseg.api.contouring import Result, ScanIdentity
from atlasseg.formats.dicom.contours import rtstruct, rtstruct_writer
from atlasseg.formats.dicom.contours.merging import holds_own, write_merged
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.imaging.cases import Author
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_file
from atlasseg.runtime.paths import AnyPath
from atlasseg.workflows.batch.labelling import as_drawn


def write_rtstruct(result: Result, case: Case, path: AnyPath, *, merge: bool = False) -> list[str]:
    """Write the organs that have a mask, marked as automatic and unapproved.

    A file at `path` is replaced only if it is atlasseg's own for this CT, and unedited.

    Args:
        result: From `contour`, on this case's CT.
        case: From `read_case`, of a DICOM series.
        path: The file to write.
        merge: Also write the ROIs of the structure set that the case was read with, unchanged.

    Returns:
        Notices on where the file departs from IHE-RO's profile, and on each name that a merge
        had to change.

    Raises:
        InputError: The case is not DICOM or not the result's, or another file is in the way. Or
            there is no structure set to merge with.
    """
    read = case.read_from
    if read is None or read.series is None:
        raise InputError("an RTSTRUCT refers to a DICOM CT, and this case was not read from one")
    _check_scan(result.scan, ScanIdentity.of(read.ct, read.stack), case.name)
    if not (drawn := as_drawn([each.contoured for each in result.organs.values()])):
        raise InputError("no organ has a contour to write")
    path, own = full_path(path), read.structure_set if merge else None
    if merge and own is None:
        raise InputError(
            f"{case.name} was read with no RT Structure Set, so there is none to merge"
        )
    made = replace(result.provenance, created=datetime.now())
    with (
        output_file(path, partial(_is_ours, read.series, own)) as file,
        TemporaryDirectory(dir=path.parent) as folder,
    ):
        draft = Path(folder, "rtstruct.dcm")
        if own:
            notices = list(write_merged(draft, read.series, own, drawn, made, result.holes).notices)
        else:
            notices = rtstruct_writer.write_rtstruct(draft, read.series, drawn, made, result.holes)
        file.write(draft.read_bytes())
    return notices


def _check_scan(contoured: ScanIdentity, series: ScanIdentity, name: str) -> None:
    if contoured.digest != series.digest or not contoured.grid.matches(series.grid):
        raise InputError(
            f"these contours were drawn on another scan than the CT of {name}, or on a copy that "
            "was moved, cropped or changed. Contour the case's own ct"
        )
    if series.has_uneven_planes and not contoured.has_uneven_planes:
        raise InputError(
            f"the slices of {name} are uneven or tilted, which the copy that was contoured no "
            "longer says. Contour the case's own ct"
        )


def _is_ours(series: Series, own: rtstruct.StructureSet | None, path: Path) -> bool:
    try:
        structure_set = rtstruct.read_structure_set(path)
        rtstruct.check_belongs(structure_set, series)
        if own and path.samefile(own.path):
            return False
        # Nothing is lost with an earlier merge's copy of the case's own ROIs.
        first = len(own.rois) if own and holds_own(path, own) else 0
        added = replace(structure_set, rois=structure_set.rois[first:])
        return {e.author for e in rtstruct.fill_structures(added, series, bool)} == {
            Author.ATLASSEG
        }
    except InputError:
        return False
