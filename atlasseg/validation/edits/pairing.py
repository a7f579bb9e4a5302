"""Pairs results with approved sets by their scan. Names of files and folders count for nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from atlasseg.formats.authorship import is_same_region
from atlasseg.formats.dicom.contours.rtstruct import read_structure_set
from atlasseg.formats.images.files import read_mask
from atlasseg.formats.mask_files import read_mask_files
from atlasseg.formats.subjects import is_made_up, known_to_differ
from atlasseg.formats.text.site import Site
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.paths import real_path
from atlasseg.validation.edits.exports import Approved, Export, Files
from atlasseg.validation.edits.records import LeftOut, Why
from atlasseg.validation.edits.results import RTSTRUCT, Ours

# So many outlines in the very same places, or half of all, were not drawn on another scan.
_SAME_OUTLINES, _SAME_PLACE_MM = 10, 0.06
# No two scans give a mask of this size the same voxels.
_TELLING_VOXELS = 200


@dataclass(frozen=True, eq=False)
class Pair:
    """`by` says what shows that the two are of one scan. An `is_own` set is a result's own file."""

    ours: Ours
    approved: Approved
    by: str
    doses: tuple[Files, ...]
    is_own: bool

    @property
    def predates(self) -> bool:
        """Whether the set is older than the result, and has nothing of it."""
        theirs = self.approved.heading
        is_older = (theirs.reviewed or theirs.saved or datetime.max) < self.ours.made
        return is_older and not theirs.stamps & self.ours.heading.stamps


@dataclass
class Pairing:
    """For each scan, its pairs with the best first."""

    scans: list[list[Pair]] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


class _UnpairedError(Exception):
    def __init__(self, reason: str, kind: Why = "unpaired") -> None:
        super().__init__(reason)
        self.kind = kind


def pair_up(results: Sequence[Ours], export: Export) -> Pairing:
    """Every result and every set ends in a pair, or is left out with its reason."""
    index, pairing = _Index(results), Pairing()
    by_scan: dict[tuple[str, ...], list[Pair]] = defaultdict(list)
    own = {real_path(ours.folder / name) for ours in results for name in (RTSTRUCT, "structures")}
    for approved in export.sets:
        try:
            found, by = index.of_scan(approved, export)
            ours = max(found, key=lambda each: _likelihood(each, approved))
            if approved.heading.uid in ours.heading.predecessors:
                reason = f"it is the case's set from before {ours.folder} was merged into it"
                raise _UnpairedError(reason, "superseded")
            theirs = approved.heading.references
            frames = theirs.frames or ours.heading.references.frames
            doses = export.doses_of(approved, theirs.patient_id, frames)
            is_own = real_path(Path(approved.name)) in own
            by_scan[_scan(ours)].append(Pair(ours, approved, by, doses, is_own))
        except (_UnpairedError, InputError) as error:
            kind = error.kind if isinstance(error, _UnpairedError) else "unreadable"
            pairing.left_out.append(LeftOut(path=approved.name, kind=kind, reason=str(error)))
    pairing.scans = [sorted(pairs, key=_rank, reverse=True) for pairs in by_scan.values()]
    pairing.left_out += _unused(results, by_scan)
    return pairing


def _unused(
    results: Sequence[Ours], by_scan: dict[tuple[str, ...], list[Pair]]
) -> Iterator[LeftOut]:
    for ours in results:
        if not (pairs := by_scan.get(_scan(ours))):
            reason = "no approved set is of its scan"
            yield LeftOut(path=str(ours.folder), kind="unpaired", reason=reason)
        elif (used := max(pairs, key=_rank).ours) is not ours:
            reason = f"{used.folder} is of the same scan, and more likely the one that was edited"
            yield LeftOut(path=str(ours.folder), kind="superseded", reason=reason)


def _scan(ours: Ours) -> tuple[str, ...]:
    return ours.result.patient_id, ours.result.series_uid, ours.result.scan_digest


def _rank(pair: Pair) -> tuple[object, ...]:
    approved, heading = pair.approved, pair.approved.heading
    date = heading.reviewed or heading.saved or datetime.min
    return (
        heading.approval != "REJECTED",
        bool(approved.chosen_by),
        heading.approval == "APPROVED",
        not pair.predates,
        not approved.looks_ours,
        date,
        not approved.is_masks,
    )


def _likelihood(ours: Ours, approved: Approved) -> tuple[object, ...]:
    """Of several results for a scan: that whose stamps the set has, or the last one before it."""
    theirs = approved.heading
    is_earlier = ours.made <= (theirs.reviewed or theirs.saved or datetime.max)
    return not ours.result.failed, len(ours.heading.stamps & theirs.stamps), is_earlier, ours.made


def _real(patient_id: str) -> str:
    return "" if is_made_up(patient_id) else patient_id


class _Index:
    """The results by each thing that may name their scan."""

    def __init__(self, results: Sequence[Ours]) -> None:
        self._by: dict[tuple[str, str], list[Ours]] = defaultdict(list)
        for ours in results:
            result, references = ours.result, ours.heading.references
            keys = {
                "series": [result.series_uid],
                "images": references.image_uids,
                "frame": references.frames,
                "pixels": [result.scan_digest],
                "volume": {_volume(each.volume_cc) for each in result.organs.values()},
                "patient": [result.patient_id],
                "nameless": ["" if _real(result.patient_id) else "yes"],
            }
            for kind, values in keys.items():
                for value in filter(None, values):
                    self._by[kind, value].append(ours)

    def _with(self, kind: str, values: frozenset[str] | Sequence[str]) -> list[Ours]:
        found = (ours for value in sorted(values) for ours in self._by.get((kind, value), ()))
        return list(dict.fromkeys(found))

    def of_scan(self, approved: Approved, export: Export) -> tuple[list[Ours], str]:
        """The results of the set's scan, and what shows it."""
        theirs = approved.heading.references
        for kind, uids in ("series", theirs.series_uids), ("images", theirs.image_uids):
            if found := self._with(kind, uids):
                return _one_scan(_checked(found, approved)), kind
        if found := self._by_pixels(approved, export):
            return found, "pixels"
        in_frame = self._with("frame", theirs.frames)
        if in_frame and not any(theirs.series_uids | theirs.image_uids):
            return _one_scan(_checked(in_frame, approved)), "frame"
        of_patient = self._with("patient", [theirs.patient_id])
        # A converter that is given no CT makes up a series and a frame, and names no image.
        has_scan = in_frame or theirs.image_uids or theirs.series_uids & export.series.keys()
        if not has_scan and (found := [e for e in of_patient if _shares_outlines(e, approved)]):
            return _one_scan(found), "outlines"
        if in_frame or of_patient:
            shared = "frame of reference" if in_frame else "PatientID"
            raise _UnpairedError(f"a result has its {shared}, but is of another CT series")
        if approved.is_masks and not (approved.image or any(theirs.series_uids)):
            if found := self._by_masks(approved):
                return _one_scan(found), "masks"
            raise _UnpairedError(
                "masks without their CT pair only if one of them is still ours. Export the CT too"
            )
        raise _UnpairedError("no result is of its scan")

    def _by_masks(self, approved: Approved) -> list[Ours]:
        """The results of which some large organ is among the masks, voxel for voxel."""
        found: dict[Ours, None] = {}
        with approved.files.opened() as paths:
            masks = [each.mask for each in read_mask_files(paths, lambda _: True, Site())]
        for mask in (m for m in masks if m and np.count_nonzero(m.voxels) >= _TELLING_VOXELS):
            for ours in self._with("volume", [_volume(mask.volume_cc)]):
                if any(
                    is_same_region(mask, read_mask(ours.mask_path(name)))
                    for name, organ in ours.result.organs.items()
                    if _volume(organ.volume_cc) == _volume(mask.volume_cc)
                ):
                    found[ours] = None
        return list(found)

    def _by_pixels(self, approved: Approved, export: Export) -> list[Ours]:
        patient_id = _real(approved.heading.references.patient_id)
        if approved.scan_digest:
            digest, grid = approved.scan_digest, None
        elif patient_id and not (
            ("patient", patient_id) in self._by or ("nameless", "yes") in self._by
        ):
            return []
        elif scan := export.scan_of(approved):
            digest, grid = scan
        else:
            return []
        same = self._with("pixels", [digest])
        found = [
            each for each in same if not known_to_differ(_real(each.result.patient_id), patient_id)
        ]
        if len({_real(each.result.patient_id) for each in found} - {""}) > 1:
            raise _UnpairedError("results of several patients have its CT's pixels", "ambiguous")
        placed = [each for each in found if not grid or each.result.failed or _fits(each, grid)]
        if found and not placed:
            raise _UnpairedError(f"its CT is that of {found[0].folder}, but at other coordinates")
        return placed


def _volume(volume_cc: float) -> str:
    """As a result records it."""
    return f"{volume_cc:.3f}"


def _shares_outlines(ours: Ours, approved: Approved) -> bool:
    if approved.is_masks or not ours.heading.uid:
        return False
    with approved.files.opened() as paths:
        own, theirs = _boxes_mm(ours.folder / RTSTRUCT), _boxes_mm(paths[0])
    shared = np.count_nonzero(KDTree(theirs).query(own, p=np.inf)[0] <= _SAME_PLACE_MM)
    return bool(shared > min(_SAME_OUTLINES, len(own) / 2))


def _boxes_mm(path: Path) -> Floats:
    """The two corners of each outline of a structure set."""
    outlines = (each for roi in read_structure_set(path).rois for each in roi.contours_mm)
    return np.reshape([(each.min(axis=0), each.max(axis=0)) for each in outlines], (-1, 6))


def _fits(ours: Ours, grid: Grid) -> bool:
    own = ours.grid()
    return own.matches(grid) if own.shape == grid.shape else own.shares_voxels(grid)


def _checked(found: Sequence[Ours], approved: Approved) -> list[Ours]:
    """Those that neither the patient nor the frame of reference contradicts."""
    theirs = approved.heading.references
    same = [
        each for each in found if not known_to_differ(each.result.patient_id, theirs.patient_id)
    ]
    if not same:
        raise _UnpairedError(
            f"it refers to the scan of {found[0].folder}, but the patients differ (PatientID "
            f"{theirs.patient_id!r} and {found[0].result.patient_id!r})"
        )
    frames = [each.heading.references.frames for each in same]
    pairs = zip(same, frames, strict=True)
    if placed := [e for e, own in pairs if own & theirs.frames or not (own and theirs.frames)]:
        return placed
    raise _UnpairedError(f"it refers to the scan of {same[0].folder}, but in another frame")


def _one_scan(found: list[Ours]) -> list[Ours]:
    """A series that was contoured again after more slices came is still one scan."""
    if len({_scan(each)[: 2 if each.result.series_uid else None] for each in found}) > 1:
        names = " and ".join(str(each.folder) for each in found[:3])
        raise _UnpairedError(f"it could be of the scans of {names}", "ambiguous")
    return found
