"""Writes what `contour` drew as an RT Structure Set."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from atlasseg.api.cases import Case
from atlasseg.api.contouring import Result
from atlasseg.formats.dicom.contours import rtstruct, rtstruct_writer
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.imaging.cases import Author, Fingerprint
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_file
from atlasseg.runtime.paths import AnyPath
from atlasseg.workflows.batch.labelling import as_drawn


def write_rtstruct(result: Result, case: Case, path: AnyPath) -> list[str]:
    """Write the organs that have a mask, marked as automatic and unapproved.

    A file at `path` is replaced only if it is atlasseg's own for this CT, and unedited.

    Args:
        result: From `contour`, on this case's CT.
        case: From `read_case`, of a DICOM series.
        path: The file to write.

    Returns:
        Notices on where the file departs from IHE-RO's profile. Most often there are none.

    Raises:
        InputError: The case is not DICOM or not the result's, or another file is in the way.
    """
    read = case.read_from
    if read is None or read.series is None:
        raise InputError("an RTSTRUCT refers to a DICOM CT, and this case was not read from one")
    is_same_place = result.grid.shares_voxels(read.ct.grid)
    if not is_same_place or result.scan_digest != Fingerprint.of(read.ct).digest:
        raise InputError(f"these contours were drawn on another scan than the CT of {case.name}")
    if not (drawn := as_drawn([each.contoured for each in result.organs.values()])):
        raise InputError("no organ has a contour to write")
    made = replace(result.provenance, created=datetime.now())
    with (
        output_file(Path(path), partial(_is_ours, read.series)) as file,
        TemporaryDirectory(dir=Path(path).parent) as folder,
    ):
        draft = Path(folder, "rtstruct.dcm")
        notices = rtstruct_writer.write_rtstruct(draft, read.series, drawn, made, result.holes)
        file.write(draft.read_bytes())
    return notices


def _is_ours(series: Series, path: Path) -> bool:
    try:
        structure_set = rtstruct.read_structure_set(path)
        rtstruct.check_belongs(structure_set, series)
        found = rtstruct.fill_structures(structure_set, series, bool)
        return {each.author for each in found} == {Author.ATLASSEG}
    except InputError:
        return False
