"""Writes a case of any body part, image and contours, as NIfTI or as DICOM."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from atlasseg.anatomy.body import find_body, scanned_part
from atlasseg.anatomy.naming import Naming, name_structures, names_body, organ_named
from atlasseg.anatomy.organs import Dictionary, Organ
from atlasseg.anatomy.spelling import without_accents
from atlasseg.formats.cases import Case, check_choices, read_case, write_nifti_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.ct_writer import losses, write_ct
from atlasseg.formats.dicom.rtstruct_writer import Drawn, Provenance, write_rtstruct
from atlasseg.formats.site import Site
from atlasseg.formats.sources import find_case
from atlasseg.formats.tables import write_csv
from atlasseg.imaging.cases import Author
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output import output_folder

TABLE = "structures.csv"
_OTHER_COLOURS = ("#ff4136", "#2ecc40", "#3d8bff", "#ffdc00", "#ff6fb5", "#39cccc", "#ff9f1c")
_MAX_NAME = 56
_WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


@dataclass(frozen=True)
class Converted:
    """`written_as` runs beside `namings`, and is empty for a structure with no volume."""

    namings: tuple[Naming, ...]
    written_as: tuple[str, ...]
    notices: tuple[str, ...]


def convert(
    path: Path,
    out: Path,
    to: Literal["nifti", "dicom"],
    site: Site | None = None,
    choices: Choices | None = None,
) -> Converted:
    """Write the case directly in `out`, with a table of each structure's original name."""
    source, site, choices = find_case(path), site or Site(), choices or Choices()
    check_choices(choices, [source])
    with output_folder(out, [path]) as output:
        if foreign := output.foreign_files():
            raise InputError(f"{out}: already holds {foreign[0]}. Choose an empty folder")
        case = read_case(source, choices, wanted=lambda _: True)
        namings = name_structures(case.structures, site.dictionary, _body(case))
        drawn = _drawn(case, namings, site.dictionary)
        names = [(d.organ.name if to == "nifti" else d.organ.roi_name) if d else "" for d in drawn]
        notices = [*case.notices, *(f"{s.name!r}: {n}" for s in case.structures for n in s.notices)]
        with output.files(replacing=lambda _: True) as folder:
            kept = list(filter(None, drawn))
            if to == "nifti":
                masks = {each.organ.name: each.mask for each in kept}
                write_nifti_case(
                    folder, case.ct, masks, [d.organ.name for d in kept if d.automatic]
                )
            else:
                notices += _write_dicom(folder, case, kept, site)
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
        if structure.mask is None:
            drawn.append(None)
        elif naming.organ:
            automatic = structure.author is Author.ATLASSEG
            drawn.append(Drawn(dictionary[naming.organ], structure.mask, automatic=automatic))
        else:
            name = safe_name(structure.name, dictionary, taken)
            colour = _OTHER_COLOURS[len(taken) % len(_OTHER_COLOURS)]
            kind = "EXTERNAL" if names_body(name) else ""
            taken.add(name.casefold())
            drawn.append(Drawn(Organ(name, name, colour, roi_type=kind), structure.mask))
    return drawn


def safe_name(name: str, dictionary: Dictionary, taken: set[str]) -> str:
    """A file name that is new, and that no later run will take for an organ."""
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", without_accents(name)).strip("_-")[:_MAX_NAME] or "ROI"
    candidates = (f"{stem}_{n}" if n > 1 else stem for n in count(1))
    return next(
        candidate
        for candidate in candidates
        if candidate.casefold() not in taken
        and not (dictionary.find(candidate) or organ_named(candidate, dictionary))
        and not _WINDOWS_DEVICES.fullmatch(candidate)
    )


def _write_dicom(folder: Path, case: Case, drawn: Sequence[Drawn], site: Site) -> list[str]:
    notices = losses(case.ct, case.source.path)
    series = write_ct(case.ct, folder)
    if drawn:
        made = Provenance("CONVERTED", "Converted from masks by atlasseg, not reviewed")
        notices += write_rtstruct(folder / "rtstruct.dcm", series, drawn, made, site.holes)
    return notices
