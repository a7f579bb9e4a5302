"""Reads both sides of a pair, and decides which approved contour is which of our organs."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from atlasseg.anatomy.naming import name_structures, names_planning_aid, organ_named
from atlasseg.anatomy.organs import Dictionary
from atlasseg.anatomy.suffixes import plain_name
from atlasseg.contouring.results import OrganResult
from atlasseg.formats.authorship import author_by_stamp
from atlasseg.formats.dicom.contours.rtstruct import Roi, read_structure_set
from atlasseg.formats.dicom.contours.segmentation import read_segmentation
from atlasseg.formats.dicom.files import read_header
from atlasseg.formats.images.files import read_image_header, read_mask
from atlasseg.formats.mask_files import read_mask_files
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import NO_CONTOURS, Author, Structure
from atlasseg.imaging.planes.filling import fill_roi
from atlasseg.imaging.planes.stack import Stack
from atlasseg.metrics.scores import dice
from atlasseg.runtime.errors import InputError
from atlasseg.validation.edits.outlines import Outlined
from atlasseg.validation.edits.pairing import Pair
from atlasseg.validation.edits.results import RTSTRUCT, Ours, planes_of


@dataclass(frozen=True, eq=False)
class Matched:
    """One organ on both sides. If it `is_unclear`, the note says why no contour can be taken."""

    result: OrganResult | None
    ours: Outlined | None
    theirs: Outlined | None = None
    name: str = ""
    note: str = ""
    is_unclear: bool = False


@dataclass(frozen=True, eq=False)
class Sides:
    """`is_stamped` says that each approved organ is still as some run of ours drew it."""

    stack: Stack
    organs: dict[str, Matched]
    is_stamped: bool
    notices: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Drawn:
    structure: Structure
    roi: Roi | None = None

    @property
    def outlined(self) -> Outlined | None:
        mask = self.structure.mask
        return Outlined(mask, self.roi.contours_mm if self.roi else ()) if mask else None


def read_sides(pair: Pair, site: Site) -> Sides:
    """Raises `InputError` if a file cannot be read."""
    ours, dictionary = pair.ours, site.dictionary
    keys = _organ_keys(ours, dictionary)
    results = {organ: ours.result.organs[key] for organ, key in keys.items()}
    written = read_structure_set(ours.folder / RTSTRUCT).rois if ours.heading.uid else ()
    named = {roi.name: roi for roi in written if roi.contours_mm}
    drawn = {o: named[r.roi_name] for o, r in results.items() if _has_roi(r, named)}
    own_names = {each.roi_name.casefold() for each in results.values()}

    def wanted(name: str) -> bool:
        return name.casefold() in own_names or bool(_organ(name, dictionary))

    with pair.approved.files.opened() as paths:
        file = None if pair.approved.is_masks else read_header(paths[0])
        rois = read_structure_set(file.path).rois if file and file.is_structure_set else ()
        stack = planes_of(ours, {keys[organ]: roi for organ, roi in drawn.items()}, rois)
        if file is None:
            if any(read_image_header(path).grid.is_bare_copy_of(stack.grid) for path in paths[:1]):
                raise InputError(f"{paths[0]}: has lost its geometry. Save it with the CT's header")
            masks = read_mask_files(paths, wanted, site, None, pair.approved.case_names)
        else:
            masks = read_segmentation(file, None, wanted)[0] if file.is_segmentation else []
    stamps = {roi.generation for roi in drawn.values()} - {""}
    # An export may give the scan a new frame. Of several frames, only ours is the scan's.
    frames = ours.heading.references.frames & pair.approved.heading.references.frames
    theirs = [_Drawn(each) for each in masks] + [
        _filled(roi, stack, frames) for roi in rois if wanted(roi.name) or roi.generation in stamps
    ]
    derived = {each.roi_name.casefold() for each in ours.result.organs.values() if each.made_from}
    theirs = [e for e in theirs if e.structure.name.casefold() not in derived - own_names]
    # What a merged set held before ours were added to it.
    our_names = {each.roi_name for each in ours.result.organs.values() if each.status != "failed"}
    earlier = [
        _filled(r, stack, frames) for r in written if r.name not in our_names and wanted(r.name)
    ]
    matcher = _Matcher(dictionary, theirs, _by_organ(earlier, dictionary), stamps)
    organs = {}
    for organ in dict.fromkeys([*results, *matcher.organs(results)]):
        result, roi = results.get(organ), drawn.get(organ)
        contour = _filled(roi, stack, frames).outlined if roi else None
        if contour is None and result and result.status != "failed" and result.volume_cc:
            contour = Outlined(read_mask(ours.mask_path(keys[organ])).trimmed())
        organs[organ] = matcher.matched(organ, Matched(result, contour), roi)
    is_stamped = bool(rois) and all(e.structure.author is Author.ATLASSEG for e in theirs)
    return Sides(stack, organs, is_stamped, tuple(_notices(theirs, stack)))


def _has_roi(result: OrganResult, named: Mapping[str, Roi]) -> bool:
    return result.status != "failed" and result.roi_name in named


def _organ_keys(ours: Ours, dictionary: Dictionary) -> dict[str, str]:
    """The result's key for each organ. Derived structures, targets and the body are none."""
    keys: dict[str, str] = {}
    for key, result in ours.result.organs.items():
        organ = dictionary.get(key) or organ_named(result.roi_name, dictionary)
        # `segment` draws only organs, though they may be of a site file that is not given now.
        is_organ = not organ.is_body if organ else ours.result.command == "segment"
        if is_organ and not result.made_from:
            keys.setdefault(organ.name if organ else key, key)
    return keys


def _organ(name: str, dictionary: Dictionary) -> str | None:
    organ = organ_named(plain_name(name, dictionary), dictionary)
    return organ.name if organ and not organ.is_body else None


def _filled(roi: Roi, stack: Stack, frames: frozenset[str]) -> _Drawn:
    if not roi.contours_mm:
        return _Drawn(Structure(roi.name, None, NO_CONTOURS), roi)
    if frames and roi.frame and roi.frame not in frames:
        return _Drawn(Structure(roi.name, None, "it is in another frame of reference"), roi)
    filled = fill_roi(roi.name, roi.contours_mm, stack, xor="CLOSEDPLANAR_XOR" in roi.types)
    author = filled.mask and author_by_stamp(roi.generation, filled.mask)
    return _Drawn(replace(filled, roi_type=roi.kind, author=author or Author.OTHER), roi)


def _by_organ(drawn: Sequence[_Drawn], dictionary: Dictionary) -> dict[str, _Drawn]:
    namings = name_structures([each.structure for each in drawn], dictionary)
    return {naming.organ: each for naming, each in zip(namings, drawn, strict=True) if naming.organ}


def _notices(theirs: Sequence[_Drawn], stack: Stack) -> Iterator[str]:
    masks = [each.structure.mask for each in theirs if each.structure.mask]
    if not all(mask.grid.shares_voxels(stack.grid) for mask in masks):
        yield "the approved masks are not on the CT's voxels, so resampling may show as edits"
    for each in theirs:
        for notice in each.structure.notices:
            if "are empty" not in notice:
                yield f"{each.structure.name!r}: {notice}"


class _Matcher:
    """The approved contours of one case. `earlier` are the physician's own, of a merged set."""

    def __init__(
        self,
        dictionary: Dictionary,
        theirs: Sequence[_Drawn],
        earlier: Mapping[str, _Drawn],
        stamps: Set[str],
    ) -> None:
        self._dictionary, self._theirs, self._earlier = dictionary, theirs, earlier
        self._by_alias, self._stamps = _by_organ(theirs, dictionary), stamps

    def organs(self, results: Mapping[str, OrganResult]) -> list[str]:
        """Those that were drawn, less unions such as both parotids, and those under our names."""
        taken = {each.roi_name.casefold() for each in results.values()}
        return [
            name
            for name, each in self._by_alias.items()
            if not (self._dictionary[name].parts or self._dictionary[name].is_body)
            and each.structure.name.casefold() not in taken
        ]

    def matched(self, organ: str, ours: Matched, roi: Roi | None) -> Matched:
        """Our side with the approved one. `roi` is ours as we wrote it."""
        written = ours.result.roi_name.casefold() if ours.result else None
        found = (
            self._only(lambda each: each.structure.name.casefold() == written)
            or self._merged_and_renamed(organ, roi)
            or self._by_alias.get(organ)
            or self._only(
                lambda each: self._organ_of(each) == organ and not each.structure.is_target
            )
            or self._only(lambda each: _has_stamp(each, roi) and not self._organ_of(each))
        )
        if found is None:
            return self._missing(organ, ours)
        earlier, name = self._earlier.get(organ), found.structure.name
        if earlier and ours.ours and name.casefold() != written and not _has_stamp(found, roi):
            masks = found.structure.mask, earlier.structure.mask
            if masks[0] and masks[1] and dice(masks[1], masks[0]) > dice(ours.ours.mask, masks[0]):
                return replace(ours, note=f"the physician's earlier {name!r} was kept instead")
        if ours.ours and self._is_of_another_run(found, ours.ours):
            note = f"{name!r} began as the contour of another run of ours. Give that run's results"
            return replace(ours, note=note, is_unclear=True)
        note = "it was in the case's own set before ours" if earlier and not ours.ours else ""
        return replace(ours, theirs=found.outlined, name=name, note=note)

    def _is_of_another_run(self, drawn: _Drawn, ours: Outlined) -> bool:
        """Then its differences from ours are not a clinician's edits."""
        stamp = drawn.roi.generation if drawn.roi else ""
        return stamp not in self._stamps and author_by_stamp(stamp, ours.mask) is Author.EDITED

    def _organ_of(self, drawn: _Drawn) -> str | None:
        return _organ(drawn.structure.name, self._dictionary)

    def _merged_and_renamed(self, organ: str, roi: Roi | None) -> _Drawn | None:
        if organ not in self._earlier:
            return None
        return self._only(lambda e: _has_stamp(e, roi) and self._organ_of(e) in (organ, None))

    def _only(self, test: Callable[[_Drawn], object]) -> _Drawn | None:
        found = [each for each in self._theirs if each.structure.mask and test(each)]
        return found[0] if len(found) == 1 else None

    def _missing(self, organ: str, ours: Matched) -> Matched:
        """An organ is not deleted if it is there twice, or in a form that cannot be filled."""
        there = [e.structure for e in self._theirs if self._organ_of(e) == organ]
        notes = [
            f"{each.name!r} " + (f"is left out: {each.absence}" if each.absence else "could be it")
            for each in there
            if not (each.is_blank or each.is_target)
        ]
        return replace(ours, note="; ".join(notes), is_unclear=bool(notes))


def _has_stamp(drawn: _Drawn, ours: Roi | None) -> bool:
    """A copy that was made into a margin or a planning aid may have kept the stamp too."""
    is_same = ours and drawn.roi and ours.generation == drawn.roi.generation
    return bool(is_same) and not names_planning_aid(drawn.structure.name)
