"""Reads a DICOM Segmentation: binary, a label map, or fractional with no fractions in it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset
from pydicom.pixels.utils import iter_pixels

from atlasseg.formats.authorship import as_reviewed, author_by_stamp
from atlasseg.formats.dicom.contours.segment_frames import frame_grid, lie_on, own_stack, stacked
from atlasseg.formats.dicom.ct.planes import Plane, decimals, frame_value, planes_of
from atlasseg.formats.dicom.ct.series import Series
from atlasseg.formats.dicom.files import DicomFile, items, lenient, read_whole, text
from atlasseg.formats.dicom.references import check_references, references_of
from atlasseg.formats.dicom.writing import MANUFACTURER
from atlasseg.formats.limits import check_shape
from atlasseg.imaging.arrays import Array
from atlasseg.imaging.cases import NO_VOXELS, Author, Structure
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask, within
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import reading

_TYPES = ("BINARY", "FRACTIONAL", "LABELMAP")


@dataclass(frozen=True)
class _Segment:
    """`algorithm` and `generation` say how it was made, as they do of an ROI."""

    name: str
    algorithm: str = ""
    generation: str = ""
    colour: str = ""


def read_segmentation(
    file: DicomFile, series: Series | None, wanted: Callable[[str], object]
) -> tuple[list[Structure], list[str]]:
    """Every segment, on the series' grid or else the file's own, and notices on the file.

    Segments that are not wanted are listed without a mask.
    """
    with reading(file.path), lenient():
        dataset = read_whole(file.path)
        frames = _frames(replace(file, header=dataset))
        frame_uids = {text(dataset, "FrameOfReferenceUID")}
        references = references_of(dataset, file.path, "segmentation", frame_uids)
        notices = check_references(references, series) if series else []
        notices += dict.fromkeys(notice for frame in frames for notice in frame.notices)
        stated = decimals(frame_value(frames[0], "SpacingBetweenSlices"))
        spacing_mm = abs(float(stated[0])) if stated else None
        if series and lie_on(frames, series.stack, spacing_mm):
            stack = series.stack
        else:
            stack = own_stack(frames, spacing_mm, len(references.image_uids), file.path)
            if series:
                notices.append("the segmentation is not on the CT's voxels, and was resampled")
        segments = _segments(dataset)
        layers, fractional = _layers(dataset, frames, lambda n: wanted(_named(segments, n).name))
    structures = []
    for number in [*segments, *sorted(layers.keys() - segments.keys())]:
        segment = _named(segments, number)
        if not wanted(segment.name):
            structures.append(Structure(segment.name, None))
        elif number in fractional:
            structures.append(Structure(segment.name, None, "it holds fractions, not a mask"))
        else:
            structure = _structure(segment.name, layers.pop(number, []), stack, series)
            author = _author(segment, structure)
            structures.append(replace(structure, author=author, colour=segment.colour))
    return as_reviewed(structures), notices


def _frames(file: DicomFile) -> list[Plane]:
    if (kind := file.text("SegmentationType").upper()) not in _TYPES:
        raise ValueError(f"its SegmentationType is {kind!r}, and not one of {', '.join(_TYPES)}")
    frames = planes_of(file)
    first = frames[0]
    if any(np.abs(frame.steps_mm - first.steps_mm).max() > 1e-3 for frame in frames):
        raise ValueError("its frames differ in orientation or pixel spacing")
    of_one_segment = Counter(frame_value(frame, "ReferencedSegmentNumber") for frame in frames)
    check_shape((*first.shape, max(of_one_segment.values())), file.path)
    return frames


def _segments(dataset: Dataset) -> dict[int, _Segment]:
    entries = items(dataset, "SegmentSequence")
    segments = {
        int(entry.SegmentNumber): _Segment(
            text(entry, "SegmentLabel") or f"Segment {entry.SegmentNumber}",
            text(entry, "SegmentAlgorithmType").upper(),
            text(entry, "SegmentAlgorithmName"),
            _colour(entry),
        )
        for entry in entries
    }
    if len(segments) < len(entries):
        raise ValueError("two segments have one number, so their frames cannot be told apart")
    if _is_label_map(dataset):
        segments.pop(_background(dataset), None)
    return segments


def _colour(segment: Dataset) -> str:
    """Empty if it has none that can be read, since a bad colour spoils no segment."""
    from highdicom.color import CIELabColor  # Slow to import, and few runs need it.

    with suppress(TypeError, ValueError):
        lab = CIELabColor.from_dicom_value(segment.get("RecommendedDisplayCIELabValue", ()))
        return f"#{bytes(lab.to_rgb(clip=True)).hex()}"
    return ""


def _named(segments: dict[int, _Segment], number: int) -> _Segment:
    return segments.get(number, _Segment(f"Segment {number}"))


def _is_label_map(dataset: Dataset) -> bool:
    return text(dataset, "SegmentationType").upper() == "LABELMAP"


def _background(dataset: Dataset) -> int:
    return int(dataset.get("PixelPaddingValue") or 0)


def _layers(
    dataset: Dataset, frames: Sequence[Plane], wanted: Callable[[int], object]
) -> tuple[dict[int, list[Mask]], set[int]]:
    """Each segment's part of each frame, trimmed; and the segments that hold fractions."""
    layers: dict[int, list[Mask]] = defaultdict(list)
    values: dict[int, set[int]] = defaultdict(set)
    for frame, pixels in zip(frames, _pixels(dataset, len(frames)), strict=True):
        if _is_label_map(dataset):
            labels = np.unique(pixels[pixels != _background(dataset)]).tolist()
            parts = ((label, pixels == label) for label in labels)
        else:
            if (number := frame_value(frame, "ReferencedSegmentNumber")) is None:
                raise ValueError(f"frame {frame.frame} does not say which segment it is of")
            values[number].update(np.unique(pixels[pixels > 0]).tolist())
            parts = ((label, pixels > 0) for label in [number])
        for label, inside in parts:
            found = layers[label]
            if wanted(label) and inside.any():
                found.append(Mask(frame_grid(frame), inside.T[..., None]).trimmed())
    full = int(dataset.get("MaximumFractionalValue") or 255)
    return layers, {number for number in values if values[number] not in (set(), {1}, {full})}


def _pixels(dataset: Dataset, count: int) -> Iterator[Array]:
    """A frame at a time, indexed (row, column): together they may be many times the CT's size."""
    if dataset.BitsAllocated != 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        yield from iter_pixels(dataset, raw=True)
        return
    stored, size = np.frombuffer(dataset.PixelData, np.uint8), dataset.Rows * dataset.Columns
    spare = 8 * len(stored) - count * size
    if spare < 0:
        raise ValueError(f"its pixels are too few for {count} frames")
    # Frames follow each other bit by bit, but some writers start each on a new byte.
    stride = size + -size % 8 if spare >= max(16, count * (-size % 8)) else size
    for start in range(0, count * stride, stride):
        bits = np.unpackbits(stored[start // 8 : (start + size + 7) // 8], bitorder="little")
        yield bits[start % 8 :][:size].reshape(dataset.Rows, dataset.Columns)


def _structure(name: str, layers: list[Mask], stack: Stack, series: Series | None) -> Structure:
    if not layers:
        return Structure(name, None, NO_VOXELS)
    drawn = stacked(layers, stack)
    mask = stack.on_planes(drawn)
    if series is None:
        return Structure(name, mask)
    grid = series.stack.grid
    lost_cc = _volume_outside_cc(drawn if stack is series.stack else mask, series)
    mask = resample_mask(mask, grid.cropped(grid.window_round(mask.grid.padded(1).corners_mm)))
    mask = series.stack.on_planes(mask).trimmed()
    if mask.is_empty:
        return Structure(name, None, "it holds no voxel centre of the CT")
    if lost_cc:
        notice = f"{lost_cc:.2g} cm³ lies outside the CT and was cut off"
        return Structure(name, mask, notices=(notice,))
    return Structure(name, mask)


def _volume_outside_cc(mask: Mask, series: Series) -> float:
    grid, outside = series.stack.grid, 0
    if within(grid, grid.to_index(mask.grid.corners_mm).T).all():
        return 0.0
    for k in range(mask.grid.shape[2]):
        indices = np.argwhere(mask.voxels[..., k : k + 1]) + np.array([0, 0, k])
        outside += int((~within(grid, grid.to_index(mask.grid.to_world(indices)).T)).sum())
    return outside * mask.grid.voxel_cc


def _author(segment: _Segment, found: Structure) -> Author:
    if found.mask is None or not segment.generation.startswith(MANUFACTURER):
        return Author.OTHER
    if segment.algorithm in ("MANUAL", "SEMIAUTOMATIC"):
        return Author.EDITED
    return author_by_stamp(segment.generation, found.mask) or Author.OTHER
