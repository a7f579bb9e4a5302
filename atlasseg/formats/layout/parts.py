"""Decides which of a case's files are its CT and its contours, and names the others."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.dicom.choice import (
    Choices,
    choose_series,
    choose_structure_set,
    names_path,
    names_series,
    names_structure_set,
)
from atlasseg.formats.dicom.ct.series import Series, assemble, group_planes
from atlasseg.formats.dicom.files import DicomFile, survey
from atlasseg.formats.images.files import SUFFIXES, image_stem, read_image_header
from atlasseg.formats.images.kinds import Kind, kind_of
from atlasseg.formats.layout.archives import Unpacked, is_archive
from atlasseg.formats.layout.unread import passed_over, without_data_files
from atlasseg.formats.layout.words import (
    case_key,
    is_named_ct,
    is_prediction,
    is_structures,
    main_scans,
    names_another,
)
from atlasseg.formats.sources import Source, find_cases
from atlasseg.runtime.errors import InputError

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Listing:
    """A case's files. `unpacked` keeps those of an archive for as long as it is itself kept."""

    folder: Path
    dicom: Sequence[DicomFile]
    images: Sequence[Path]
    others: Sequence[Path]
    unpacked: Unpacked | None = None


@dataclass(frozen=True, eq=False)
class Parts:
    """The CT is `series` or `image`, if there is one. The contours are of one kind."""

    listing: Listing
    series: Series | None = None
    image: Path | None = None
    structure_set: DicomFile | None = None
    segmentations: Sequence[DicomFile] = ()
    masks: Sequence[Path] = ()
    notices: tuple[str, ...] = ()


@contextmanager
def listed(source: Source) -> Iterator[Listing]:
    """The case's files. Within the block, a fault names an archive and not its unpacked copy."""
    path = source.path
    if not path.exists():
        raise InputError(f"{path}: is a link to something that is not there. Mend or remove it")
    if not is_archive(path):
        yield _listing(source)
        return
    unpacked = Unpacked(path)
    try:
        if len(inside := find_cases([unpacked.folder])) > 1:
            raise InputError(f"{path}: holds {len(inside)} cases. Unpack it, and give its folder")
        yield _listing(Source(source.name, unpacked.folder, (), source.elsewhere), unpacked)
    except InputError as error:
        raise unpacked.in_users_words(error) from error


def _listing(source: Source, unpacked: Unpacked | None = None) -> Listing:
    path = source.path
    if path.is_dir():
        dicom, others = survey(path)
    elif image_stem(path) is not None:
        dicom, others = [], [path]
    else:
        raise InputError(
            f"{path}: a lone file must end in {', '.join(SUFFIXES)} or .zip. "
            "For DICOM, give its folder"
        )
    images = [each for each in (*others, *source.elsewhere) if image_stem(each) is not None]
    rest = without_data_files([each for each in others if image_stem(each) is None], images)
    return Listing(path, dicom, images, rest, unpacked)


def find_parts(
    listing: Listing, choices: Choices, *, with_contours: bool, as_atlas: bool = False
) -> Parts:
    """Without `with_contours`, no contour is chosen, and a structure set chooses no CT.

    For an atlas, a clinician's structure set is taken before one of ours.
    """
    image = _ct_image(listing, choices)
    has_series = image is None and any(file.is_ct for file in listing.dicom)
    foreign = _of_another_case(listing, image)
    masks = [e for e in listing.images if e != image and e not in foreign and _may_be_mask(e)]
    if as_atlas:
        masks = [each for each in masks if not is_prediction(each, listing.folder)]
    structure_set, segmentations, chosen = None, list[DicomFile](), list[Path]()
    if with_contours:
        structure_set, segmentations, chosen = _contours(
            listing, masks, choices, has_series, as_atlas
        )
    series = None
    if has_series:
        drawn_on = next(filter(None, [structure_set, *segmentations]), None)
        planes = choose_series(listing.dicom, choices, listing.folder, drawn_on, as_atlas=as_atlas)
        series = assemble(planes)
    used = {
        image,
        *chosen,
        *foreign,
        *(file.path for file in (structure_set, *segmentations) if file),
    }
    if not with_contours:
        used |= {*masks, *(file.path for file in listing.dicom if file.has_contours)}
    notices = (
        *passed_over(list(filter(_is_surely_mask, foreign)), "it is named for another case"),
        *_unread(listing, used, series, image),
    )
    return Parts(listing, series, image, structure_set, segmentations, chosen, notices)


def _of_another_case(listing: Listing, image: Path | None) -> list[Path]:
    """The images that are, or lie in a folder that is, named for another patient."""
    own = [listing.folder, *([image, image.parent] if image else [])]
    keys = [case_key(each.absolute()) for each in own]
    return [
        each
        for each in listing.images
        if each != image and (names_another(each, keys) or names_another(each.parent, keys))
    ]


def _may_be_mask(path: Path) -> bool:
    """One that cannot be read may be an organ's, which must not go missing without a word."""
    return is_structures(path.parent) or kind_of(path) is not Kind.CT


def _ct_image(listing: Listing, choices: Choices) -> Path | None:
    """None if the CT is a DICOM series, or if there is none."""
    if not listing.folder.is_dir():
        return listing.folder
    images = [each for each in listing.images if not is_structures(each.parent)]
    if named := [each for each in images if any(names_image(c, each) for c in choices.series)]:
        return _only(named, listing)
    called_ct = [each for each in images if is_named_ct(each)]
    if any(file.is_ct for file in listing.dicom):
        is_plain = len(images) < len(listing.images) and listing.folder in {
            e.parent for e in called_ct
        }
        series = group_planes(listing.dicom) if choices.series else []
        if not is_plain or any(names_series(c, each) for c in choices.series for each in series):
            return None
    if beside_masks := [each for each in called_ct if each.parent == listing.folder] or called_ct:
        return _only(beside_masks, listing)
    scans = [each for each in images if kind_of(each) is Kind.CT]
    if len(scans := main_scans(scans)) > 1:
        masks = [each for each in listing.images if kind_of(each) is Kind.CONTOURS]
        scans = [scan for scan in scans if _fits(masks[:1], scan)] or scans
    return _only(scans, listing) if scans else None


def names_image(choice: str, path: Path) -> bool:
    """Whether the choice is an image file's name, with or without its suffix."""
    by_stem = choice.casefold() == (image_stem(path) or "").casefold()
    return by_stem or names_path(choice, path)


def _fits(masks: Sequence[Path], scan: Path) -> bool:
    with suppress(InputError):
        grid = read_image_header(scan).grid
        return all(read_image_header(mask).grid.lies_on(grid) for mask in masks)
    return False


def _only(scans: Sequence[Path], listing: Listing) -> Path:
    if len(scans) > 1:
        names = " and ".join(str(each.relative_to(listing.folder)) for each in scans)
        raise InputError(
            f"{listing.folder}: {names} could each be the CT. Choose one with --series and its "
            "file name, or keep only one"
        )
    return scans[0]


def _contours(
    listing: Listing, masks: Sequence[Path], choices: Choices, has_series: bool, as_atlas: bool
) -> tuple[DicomFile | None, list[DicomFile], list[Path]]:
    """What the user names; or else, in this order, a structure set, segmentations or masks."""
    files = [file for file in listing.dicom if file.has_contours]
    named_files = [
        f for f in files if any(names_structure_set(c, f) for c in choices.structure_sets)
    ]
    named_masks = [m for m in masks if any(names_masks(c, m) for c in choices.structure_sets)]
    if named_files or named_masks:
        files, masks = named_files, named_masks
    else:
        masks = [each for each in masks if is_structures(each.parent)] or masks
    # DICOM contours are of a series, so without one the masks come first.
    if masks and not (has_series or named_files) and any(map(_is_surely_mask, masks)):
        return None, [], list(masks)
    if drawn := choose_structure_set(files, choices, listing.folder, theirs=as_atlas):
        return drawn, [], []
    return None, files, [] if files else list(masks)


def _is_surely_mask(path: Path) -> bool:
    return is_structures(path.parent) or kind_of(path) is Kind.CONTOURS


def names_masks(choice: str, path: Path) -> bool:
    """Whether the choice is a mask's file, or the folder that it lies in."""
    return names_path(choice, path) or names_path(choice, path.parent)


def _unread(
    listing: Listing, used: set[Path | None], series: Series | None, image: Path | None
) -> Iterator[str]:
    used = used | {
        plane.file.path for plane in ((*series.planes, *series.copies) if series else ())
    }
    images = [each for each in listing.images if each != image]
    files = [file for file in listing.dicom if file.path not in used]
    scans = [each for each in images if not _is_surely_mask(each)]
    contours = [
        *(f.path for f in files if f.has_contours),
        *(each for each in images if each not in used and _is_surely_mask(each)),
    ]
    if image:
        scans += [file.path for file in files if not (file.has_contours or file.is_dose)]
    ct = image.name if image else "the DICOM series"
    yield from passed_over(scans, f"the CT is {ct}" if image or series else "it is no mask")
    yield from passed_over(contours, "other contours are used (--structure-set chooses)")
    yield from passed_over(listing.others, "not DICOM" if series else "not an image file")
    # Doses, plans and scouts lie in most exports, so they are worth no notice.
    for file in files:
        _log.debug("%s: passed over (%s)", file.path, file.text("Modality"))


def choices_in(source: Source, choices: Choices) -> Choices:
    """Those of the choices that name something in this case. The others have no bearing on it."""
    with suppress(InputError), listed(source) as listing:
        files, images = [f for f in listing.dicom if f.has_contours], listing.images
        series = group_planes(listing.dicom) if choices.series else []
        return Choices(
            tuple(
                c
                for c in choices.series
                if any(names_image(c, e) for e in images) or any(names_series(c, e) for e in series)
            ),
            tuple(
                c
                for c in choices.structure_sets
                if any(names_structure_set(c, f) for f in files)
                or any(names_masks(c, each) for each in images)
            ),
        )
    return Choices()


def check_choices(choices: Choices, sources: Sequence[Source]) -> None:
    """A choice that names nothing is a slip, and would quietly give another scan's result."""
    series, contours = set(choices.series), set(choices.structure_sets)
    for source in sources:
        if not (series or contours):
            return
        found = choices_in(source, choices)
        series, contours = series - {*found.series}, contours - {*found.structure_sets}
    for option, unmatched in ("--series", series), ("--structure-set", contours):
        if unmatched:
            raise InputError(
                f"{option} {min(unmatched)!r} matches nothing. Leave it out to see the choices"
            )
