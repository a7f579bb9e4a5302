"""Writes a case of any body part, image and contours, in another form."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from atlasseg.anatomy.body import find_body, scanned_part
from atlasseg.anatomy.naming import Naming, name_structures, names_body
from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.anatomy.other_structures import other_colour, safe_name
from atlasseg.formats.authorship import stamp
from atlasseg.formats.cases import Case, read_case, write_nifti_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.conformance import why_unreferable
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, Provenance, write_rtstruct
from atlasseg.formats.dicom.contours.segmentation_writer import write_segmentation
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.formats.dicom.ct.writer import losses, write_ct
from atlasseg.formats.images.slicer import Segment, write_segments
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.limits import why_not_hounsfield
from atlasseg.formats.sources import find_case
from atlasseg.formats.text.site import Site
from atlasseg.formats.text.tables import write_csv
from atlasseg.imaging.cases import Author, notices_of
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_folder
from atlasseg.runtime.paths import AnyPath
from atlasseg.runtime.progress import SILENT, Progress

Form: TypeAlias = Literal["nifti", "dicom", "seg", "slicer"]

TABLE = "structures.csv"


@dataclass(frozen=True)
class Converted:
    """`written_as` runs beside `namings`, and is empty for a structure with no volume."""

    namings: tuple[Naming, ...]
    written_as: tuple[str, ...]
    notices: tuple[str, ...]


def convert(
    path: AnyPath,
    out: AnyPath,
    to: Form,
    site: Site | None = None,
    choices: Choices | None = None,
    progress: Progress = SILENT,
) -> Converted:
    """Write the case directly in `out`, with a table of each structure's original name."""
    path, out = Path(path), Path(out)
    source, site, choices = find_case(path, progress), site or Site(), choices or Choices()
    check_choices(choices, [source])
    with output_folder(out, [path]) as output:
        if foreign := output.foreign_files():
            raise InputError(f"{out}: already holds {foreign[0]}. Choose an empty folder")
        case = read_case(source, choices, lambda _: True, site)
        namings = name_structures(case.structures, site.dictionary, _body(case))
        drawn = _drawn(case, namings, site.dictionary)
        names = [(d.organ.name if to == "nifti" else d.organ.roi_name) if d else "" for d in drawn]
        notices = [*case.notices, *notices_of(case.structures)]
        notices += filter(None, [why_not_hounsfield(case.ct)])
        with output.files(replacing=lambda _: True) as folder:
            notices += _write(folder, to, case, list(filter(None, drawn)), site)
            rows = (
                {"original": n.name, "written_as": name, "organ": n.organ, "note": n.note}
                for n, name in zip(namings, names, strict=True)
            )
            write_csv(folder / TABLE, ("original", "written_as", "organ", "note"), rows)
    return Converted(tuple(namings), tuple(names), tuple(notices))


def _body(case: Case) -> Mask | None:
    """A blank or a phantom image has no sides to test."""
    try:
        case.check_contourable()
        return find_body(scanned_part(case.ct))
    except InputError:
        return None


def _drawn(case: Case, namings: Sequence[Naming], dictionary: Dictionary) -> list[Drawn | None]:
    taken: set[str] = set()
    drawn: list[Drawn | None] = []
    for structure, naming in zip(case.structures, namings, strict=True):
        automatic = structure.author is Author.ATLASSEG
        if structure.mask is None:
            drawn.append(None)
        elif naming.organ:
            drawn.append(Drawn(dictionary[naming.organ], structure.mask, automatic=automatic))
        else:
            name = safe_name(structure.name, dictionary, taken)
            colour = other_colour(len(taken))
            kind = "EXTERNAL" if names_body(name) else ""
            taken.add(name.casefold())
            other = Organ(name, name, colour, roi_type=kind)
            drawn.append(Drawn(other, structure.mask, automatic=automatic))
    return drawn


def _write(folder: Path, to: Form, case: Case, drawn: Sequence[Drawn], site: Site) -> list[str]:
    """Returns notices."""
    if to == "nifti":
        masks = {each.organ.name: each.mask for each in drawn}
        write_nifti_case(folder, case.ct, masks, [d.organ.name for d in drawn if d.automatic])
        return []
    if to == "slicer":
        write_nifti_case(folder, case.ct, {})
        if drawn:
            segments = list(map(_segment, drawn))
            write_segments(folder / "structures.seg.nrrd", case.ct.grid, segments)
        return []
    series, notices = _series(folder, case)
    made = Provenance("CONVERTED", "Converted by atlasseg, not reviewed")
    if drawn and to == "seg":
        notices += write_segmentation(folder / "seg.dcm", series, drawn, made)
    elif drawn:
        notices += write_rtstruct(folder / "rtstruct.dcm", series, drawn, made, site.holes)
    return notices


def _segment(drawn: Drawn) -> Segment:
    tag = stamp(drawn.mask) if drawn.automatic else ""
    return Segment(drawn.organ.roi_name, drawn.organ.rgb, drawn.mask, tag)


def _series(folder: Path, case: Case) -> tuple[Series, list[str]]:
    """A DICOM CT is copied as it is, so that the contours can join its patient's plan."""
    notices = []
    if case.series and (fault := why_unreferable(case.series)):
        notices.append(f"the CT {fault}, so it is written anew for an artificial patient")
    elif case.series:
        files = dict.fromkeys(plane.file.path for plane in case.series.planes)
        for n, file in enumerate(files, start=1):
            shutil.copyfile(file, folder / f"CT{n:04d}.dcm")
        return case.series, []
    notices += losses(case.ct, case.source.path)
    return write_ct(case.ct, folder), notices
