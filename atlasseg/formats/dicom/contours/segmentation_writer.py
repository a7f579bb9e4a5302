"""Writes a binary DICOM Segmentation on a CT's own planes, and reads it back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydicom import Dataset, uid

from atlasseg import __version__
from atlasseg.formats.authorship import is_same_region
from atlasseg.formats.dicom.character_sets import plain_text
from atlasseg.formats.dicom.conformance import check_referable, inherited_faults
from atlasseg.formats.dicom.contours.rtstruct_writer import (
    Drawn,
    Provenance,
    copy_identity,
    generation,
    image_reference,
    image_references,
)
from atlasseg.formats.dicom.contours.segment_frames import plane_corners
from atlasseg.formats.dicom.contours.segmentation import read_segmentation
from atlasseg.formats.dicom.ct.planes import Plane
from atlasseg.formats.dicom.ct.series import IDENTITY, Series
from atlasseg.formats.dicom.files import DicomFile, lenient
from atlasseg.formats.dicom.writing import MANUFACTURER, decimal, item, new_uid, save
from atlasseg.imaging.arrays import Bools
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import AtlassegError, InputError

if TYPE_CHECKING:
    from highdicom.seg import SegmentDescription


@dataclass(frozen=True, eq=False)
class _Held:
    """What the CT's planes can hold of a structure. `is_cut` says that some lay beside them."""

    drawn: Drawn
    mask: Mask
    is_cut: bool


def write_segmentation(
    path: Path, series: Series, structures: Sequence[Drawn], made: Provenance
) -> list[str]:
    """Returns notices on what the file cannot hold, and on faults that it inherits from the CT."""
    check_referable(series)
    if not structures:
        raise InputError(f"{series.file.path.parent}: has no contours, so there is no segmentation")
    held = [_held(structure, series) for structure in structures]
    with lenient():
        dataset = _header(series, held, made)
        frames = _refer_to_planes(dataset, series)
        dataset.Columns, dataset.Rows = series.planes[0].shape
        dataset.PixelData = _packed(_frame(held[n].mask, series, plane) for n, plane in frames)
        overlap = any(_overlap(first.mask, second.mask) for first, second in combinations(held, 2))
        dataset.SegmentsOverlap = "YES" if overlap else "NO"
        copy_identity(series.file.path, dataset)
        save(dataset, path)
    _verify(DicomFile(path, dataset, uid.SegmentationStorage), series, held)
    cut = [each.drawn.organ.roi_name for each in held if each.is_cut]
    notices = [f"part of {name} lies outside the CT's slices, and was cut off" for name in cut]
    return [*notices, *inherited_faults(series, "segmentation")]


def _held(structure: Drawn, series: Series) -> _Held:
    stack, (columns, rows) = series.stack, series.planes[0].shape
    *in_plane, _ = stack.grid.window_round(structure.mask.grid.padded(1).corners_mm)
    grid = stack.grid.cropped((*in_plane, slice(0, stack.grid.shape[2])))
    voxels = resample_mask(structure.mask, grid).voxels
    # The grid of a tilted scan is wider than each of its planes.
    x, y = np.ogrid[tuple(in_plane)]
    is_cut = False
    for left, top, k in plane_corners(stack):
        beside = (x < left) | (x >= left + columns) | (y < top) | (y >= top + rows)
        is_cut |= bool(voxels[..., k][beside].any())
        voxels[..., k][beside] = False
    return _Held(structure, stack.on_planes(Mask(grid, voxels)).trimmed(), is_cut)


def _frame(mask: Mask, series: Series, plane: int) -> Bools:
    """The mask on a plane's pixels, indexed (row, column)."""
    corner, shape = plane_corners(series.stack)[plane], (*series.planes[0].shape, 1)
    grid = series.stack.grid.cropped(tuple(map(slice, corner, corner + shape)))
    return resample_mask(mask, grid).voxels[..., 0].T


def _planes_used(held: Sequence[_Held], series: Series) -> Bools:
    """Which segments get a frame on which planes, indexed (plane, segment)."""
    stack, columns = series.stack, []
    for each in held:
        indices = np.outer(np.flatnonzero(each.mask.voxels.any(axis=(0, 1))), [0, 0, 1])
        slices = np.round(stack.grid.to_index(each.mask.grid.to_world(indices))[:, 2])
        columns.append(np.isin(stack.slices, slices))
    used = np.column_stack(columns)
    # Readers cannot work out where uneven planes were left out, so those get an empty frame.
    if not stack.is_regular:
        used[~used.any(axis=1), 0] = True
    used[0, ~used.any(axis=0)] = True
    return used


def _header(series: Series, held: Sequence[_Held], made: Provenance) -> Dataset:
    """All but the pixels, laid out by highdicom for images of one pixel.

    Given the real ones, it would need every segment on the whole CT at once: gigabytes.
    """
    import highdicom  # Slow to import, and few runs need it.

    segmentation = highdicom.seg.Segmentation(
        [_stand_in(n, plane, series) for n, plane in enumerate(series.planes)],
        _planes_used(held, series)[:, None, None, :],
        "BINARY",
        [_description(number, each, series, made) for number, each in enumerate(held, start=1)],
        series_instance_uid=new_uid(),
        series_number=1,
        sop_instance_uid=new_uid(),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=MANUFACTURER,
        software_versions=__version__,
        device_serial_number="none",
        content_label="SEGMENTATION",
        content_description=plain_text(made.label, 64),
        series_description=plain_text(made.label, 64),
        content_date=made.created.date(),
        content_time=made.created.time(),
        transfer_syntax_uid=uid.ImplicitVRLittleEndian,
    )
    segmentation.ImageComments = plain_text(made.description, 1024)
    return Dataset(segmentation)


def _stand_in(number: int, plane: Plane, series: Series) -> Dataset:
    """A plane as a faultless slice of one pixel, whose UID ends in the plane's number."""
    first, grid = series.planes[0], series.stack.grid
    spacing_mm = grid.spacing_mm[:2]
    cosines = (grid.affine[:3, :2] / spacing_mm).T.ravel()
    dataset = item(**dict.fromkeys(IDENTITY))
    dataset.update(
        item(
            SOPClassUID=uid.CTImageStorage,
            SOPInstanceUID=f"2.25.{number}",
            Modality="CT",
            StudyInstanceUID=first.file.text("StudyInstanceUID"),
            SeriesInstanceUID=first.file.text("SeriesInstanceUID"),
            FrameOfReferenceUID=first.file.text("FrameOfReferenceUID"),
            Rows=1,
            Columns=1,
            ImagePositionPatient=[decimal(mm, 8) for mm in plane.origin_mm],
            ImageOrientationPatient=[decimal(cosine, 10) for cosine in cosines],
            PixelSpacing=[decimal(mm, 10) for mm in spacing_mm[::-1]],
            SliceThickness=decimal(first.thickness_mm, 6),
        )
    )
    return dataset


def _description(
    number: int, held: _Held, series: Series, made: Provenance
) -> "SegmentDescription":
    import highdicom
    from pydicom.sr.codedict import codes
    from pydicom.sr.coding import Code

    organ, algorithm = held.drawn.organ, None
    if stamped := generation(replace(held.drawn, mask=held.mask), series.stack, made):
        family = codes.DCM.DeformableModels
        algorithm = highdicom.AlgorithmIdentificationSequence(stamped, family, __version__)
    kind = Code(str(organ.fma), "FMA", organ.name) if organ.fma else codes.SCT.Tissue
    description = highdicom.seg.SegmentDescription(
        number,
        organ.roi_name,
        codes.SCT.AnatomicalStructure if organ.fma else codes.SCT.Tissue,
        kind,
        "AUTOMATIC" if algorithm else "MANUAL",
        algorithm,
        display_color=highdicom.color.CIELabColor.from_rgb(*organ.rgb),
    )
    if held.drawn.description:
        description.SegmentDescription = plain_text(held.drawn.description, 1024)
    return description


def _refer_to_planes(dataset: Dataset, series: Series) -> list[tuple[int, int]]:
    """Put the CT's images in the stand-ins' places. Returns each frame's segment and plane."""
    frames, sources = [], []
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        segment, _ = groups.FrameContentSequence[0].DimensionIndexValues
        sources.append(groups.DerivationImageSequence[0].SourceImageSequence[0])
        frames.append((segment - 1, int(sources[-1].ReferencedSOPInstanceUID.rpartition(".")[2])))
    # Only now, since the frames of a plane share one item.
    for source, (_, plane) in zip(sources, frames, strict=True):
        source.update(image_reference(series.planes[plane], frame=True))
    dataset.SourceImageSequence = image_references(series)
    dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence = image_references(series)
    return frames


def _packed(frames: Iterable[Bools]) -> bytes:
    """A bit for each pixel, with no gap between the frames."""
    stored, left = bytearray(), np.zeros(0, dtype=bool)
    for frame in frames:
        bits = np.concatenate([left, frame.ravel()])
        whole, left = np.split(bits, [len(bits) - len(bits) % 8])
        stored += np.packbits(whole, bitorder="little").tobytes()
    stored += np.packbits(left, bitorder="little").tobytes()
    return bytes(stored) + bytes(len(stored) % 2)


def _overlap(first: Mask, second: Mask) -> bool:
    shared = first.cropped(first.grid.window_round(second.grid.corners_mm))
    near = second.cropped(second.grid.window_round(shared.grid.corners_mm))
    return bool((resample_mask(near, shared.grid).voxels & shared.voxels).any())


def _verify(file: DicomFile, series: Series, held: Sequence[_Held]) -> None:
    structures, _ = read_segmentation(file, series, wanted=bool)
    for found, each in zip(structures, held, strict=True):
        if not (is_same_region(found.mask, each.mask) if found.mask else each.mask.is_empty):
            raise AtlassegError(f"{found.name} did not read back from the segmentation as drawn")
