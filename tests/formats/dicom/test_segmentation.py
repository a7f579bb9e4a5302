"""DICOM Segmentations: ours, highdicom's, and those of less careful writers."""

import subprocess
import tracemalloc

import highdicom
import numpy as np
import pydicom
import pytest
from dicom_making import (
    SERIES,
    edit,
    instance,
    item,
    noise_image,
    save,
    write_enhanced,
    write_image,
    write_series,
)
from pydicom import uid
from pydicom.pixels import pack_bits
from pydicom.sr.codedict import codes
from support import phantom, random_grid, reordered, same_region, smooth_noise

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, Provenance
from atlasseg.formats.dicom.contours.segmentation import read_segmentation
from atlasseg.formats.dicom.contours.segmentation_writer import write_segmentation
from atlasseg.formats.dicom.ct.series import assemble, group_planes
from atlasseg.formats.dicom.ct.writer import write_ct
from atlasseg.formats.dicom.files import read_header, read_headers
from atlasseg.imaging.cases import Author
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError

MADE = Provenance("AUTO", "Automatic", "a method")
ORGANS = standard_dictionary()
# The grid of `write_series`.
GRID = Grid.from_spacing((32, 24, 5), (1, 1, 2))


def series_in(folder):
    return assemble(group_planes(read_headers(folder))[0])


def segments(path, series, wanted=bool):
    structures, notices = read_segmentation(read_header(path), series, wanted)
    return {structure.name: structure for structure in structures}, notices


def write(path, series, masks, made=MADE):
    drawn = [Drawn(ORGANS[name], mask) for name, mask in masks.items()]
    return write_segmentation(path, series, drawn, made)


def box(grid, x, y, z):
    voxels = np.zeros(grid.shape, bool)
    voxels[slice(*x), slice(*y), z] = True
    return Mask(grid, voxels)


def sloppy(path, masks, kind="BINARY", value=1, measures=(), **attributes):
    """With no optional attribute, no empty frame, and the frames shuffled."""
    grid = next(iter(masks.values())).grid
    frames = [
        (n, mask.grid.to_world([0, 0, k]), mask.voxels[..., k].T)
        for n, mask in enumerate(masks.values(), start=1)
        for k in np.flatnonzero(mask.voxels.any(axis=(0, 1)))
    ]
    frames = [frames[n] for n in np.random.default_rng(0).permutation(len(frames))]
    pixels, bits = np.stack([plane for *_, plane in frames]), 1 if kind == "BINARY" else 8
    spacing = grid.spacing_mm
    cosines = (grid.affine[:3, :2] / spacing[:2]).T.ravel()
    sizes = item(PixelSpacing=[*spacing[1::-1].round(6)], SliceThickness=spacing[2].round(6))
    sizes.update(dict(measures))
    dataset = instance(
        uid.SegmentationStorage, "SEG", SeriesInstanceUID="2.25.9", SegmentationType=kind,
        NumberOfFrames=len(frames), Rows=grid.shape[1], Columns=grid.shape[0], SamplesPerPixel=1,
        PixelRepresentation=0, PhotometricInterpretation="MONOCHROME2", BitsAllocated=bits,
        BitsStored=bits, HighBit=bits - 1,
        ReferencedSeriesSequence=[item(SeriesInstanceUID=SERIES)],
    )  # fmt: skip
    orientation = item(ImageOrientationPatient=[*cosines.round(9)])
    dataset.SharedFunctionalGroupsSequence = [
        item(PlaneOrientationSequence=[orientation], PixelMeasuresSequence=[sizes])
    ]
    dataset.SegmentSequence = [
        item(SegmentNumber=n, SegmentLabel=name) for n, name in enumerate(masks, start=1)
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=n)],
            PlanePositionSequence=[item(ImagePositionPatient=[*origin.round(6)])],
        )
        for n, origin, _ in frames
    ]
    stored = pack_bits(pixels) if bits == 1 else (pixels * value).astype("u1").tobytes()
    dataset.add_new("PixelData", "OB", stored)
    dataset.update(attributes)
    return save(dataset, path)


def by_highdicom(path, series):
    """Each segment on the CT's planes, indexed (plane, row, column, segment)."""
    uids = [plane.file.text("SOPInstanceUID") for plane in series.planes]
    segmentation = highdicom.seg.segread(path)
    return segmentation.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)


def validator_errors(program, path):
    done = subprocess.run([program("dciodvfy"), path], capture_output=True, check=False)
    lines = done.stderr.decode("latin-1").splitlines()
    assert "Segmentation" in lines, lines
    return [line for line in lines if "Error" in line]


@pytest.fixture
def series(tmp_path):
    write_series(tmp_path / "ct")
    return series_in(tmp_path / "ct")


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segmentation")
    series = write_ct(phantom(1).ct, folder)
    assert write(folder / "seg.dcm", series, phantom(1).masks) == []
    return folder / "seg.dcm", series


def test_the_phantom_reads_back_by_both_readers(ours):
    path, series = ours
    theirs = by_highdicom(path, series)
    for on in series, None:
        found, notices = segments(path, on)
        assert notices == []
        for n, (name, mask) in enumerate(phantom(1).masks.items()):
            assert same_region(found[name].mask, mask)
            assert found[name].author is Author.ATLASSEG
            assert same_region(Mask(series.stack.grid, theirs[..., n].T > 0), mask)


def test_what_we_write_is_valid_and_of_the_cts_patient(ours, program):
    path, series = ours
    assert validator_errors(program, path) == []
    dataset = pydicom.dcmread(path)
    for keyword in "PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID":
        assert dataset[keyword].value == series.file.header[keyword].value
    entry = next(each for each in dataset.SegmentSequence if each.SegmentLabel == "Brainstem")
    code = entry.SegmentedPropertyTypeCodeSequence[0]
    assert (code.CodingSchemeDesignator, code.CodeValue) == ("FMA", "79876")
    colour = highdicom.color.CIELabColor.from_dicom_value(entry.RecommendedDisplayCIELabValue)
    assert colour.to_rgb() == pytest.approx(ORGANS["Brainstem"].rgb, abs=1)


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_masks_on_any_grid_read_back(tmp_path, seed):
    random = np.random.default_rng(seed)
    grid = random_grid(random, (*random.integers(5, 20, 2), 4))
    write_image(tmp_path, Image(grid, np.zeros(grid.shape)))
    series = series_in(tmp_path)
    masks = {
        name: Mask(grid, smooth_noise(random, grid.shape, 0.5) > 0) for name in ("Brain", "Lips")
    }
    write(tmp_path / "seg.dcm", series, masks)
    assert pydicom.dcmread(tmp_path / "seg.dcm").SegmentsOverlap == "YES"
    for on in series, None:
        found, _ = segments(tmp_path / "seg.dcm", on)
        assert all(same_region(found[name].mask, mask) for name, mask in masks.items())


@pytest.mark.parametrize("heights", [(0, 2, 4, 8, 10), (0, 6, 12, 13, 14, 20, 26)])
def test_uneven_planes_hold_the_mask_with_or_without_the_ct(tmp_path, heights):
    write_series(tmp_path, heights)
    series = series_in(tmp_path)
    mask = box(series.stack.grid, (3, 9), (4, 7), series.stack.slices[[1, 3]])
    write(tmp_path / "seg.dcm", series, {"Brain": mask})
    assert np.flatnonzero(by_highdicom(tmp_path / "seg.dcm", series).any((1, 2, 3))).tolist() == [
        1,
        3,
    ]
    for on in series, None:
        found = segments(tmp_path / "seg.dcm", on)[0]["Brain"]
        assert same_region(found.mask, series.stack.on_planes(mask))
        assert found.author is Author.ATLASSEG


def test_what_lies_beside_a_tilted_scans_planes_is_cut_off_with_a_notice(tmp_path):
    affine = np.diag([1.0, 1, 3, 1])
    affine[1, 2] = 1.3
    write_image(tmp_path, Image(Grid((8, 10, 4), affine), np.zeros((8, 10, 4))))
    series = series_in(tmp_path)
    grid = series.stack.grid
    (notice,) = write(
        tmp_path / "seg.dcm", series, {"Brain": Mask(grid, np.ones(grid.shape, bool))}
    )
    assert "cut off" in notice
    found = segments(tmp_path / "seg.dcm", series)[0]["Brain"]
    assert (found.mask.voxels.sum(), found.author) == (8 * 10 * 4, Author.ATLASSEG)


def test_a_multi_frame_ct_is_referred_to_by_frame(tmp_path):
    image = noise_image()
    write_enhanced(tmp_path / "ct.dcm", image, [2, 0, 3, 1])
    series = series_in(tmp_path)
    write(tmp_path / "seg.dcm", series, {"Brain": box(image.grid, (3, 9), (4, 7), 3)})
    (groups,) = pydicom.dcmread(tmp_path / "seg.dcm").PerFrameFunctionalGroupsSequence
    source = groups.DerivationImageSequence[0].SourceImageSequence[0]
    assert source.ReferencedSOPInstanceUID == series.file.text("SOPInstanceUID")
    assert source.ReferencedFrameNumber == 3


def test_an_edit_breaks_the_stamp_and_converted_masks_have_none(tmp_path, series):
    path, masks = tmp_path / "seg.dcm", {"Brain": box(GRID, (3, 9), (4, 7), 1)}
    write(path, series, masks)
    edit(path, PixelData=b"\x01" + pydicom.dcmread(path).PixelData[1:])
    assert segments(path, series)[0]["Brain"].author is Author.EDITED
    write(path, series, masks, Provenance("CONVERTED", "Converted"))
    assert segments(path, series)[0]["Brain"].author is Author.OTHER


def test_memory_does_not_grow_as_segments_times_the_ct(tmp_path):
    write_series(tmp_path, range(30), shape=(512, 512))
    series, names = series_in(tmp_path), list(phantom(1).masks)[:8]
    mask = box(series.stack.grid, (3, 500), (4, 9), [0, 29]).trimmed()
    write(tmp_path / "first.dcm", series, {"Brain": mask})
    tracemalloc.start()
    write(tmp_path / "seg.dcm", series, dict.fromkeys(names, mask))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * 512 * 512 * 30


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ExplicitVRLittleEndian),
        ("FRACTIONAL", uid.ExplicitVRLittleEndian),
        ("LABELMAP", uid.ImplicitVRLittleEndian),
        ("LABELMAP", uid.JPEGLSLossless),
    ],
)
def test_what_highdicom_writes(tmp_path, kind, syntax):
    blank = dict.fromkeys(("PatientSex", "AccessionNumber", "StudyID", "StudyTime"), "")
    paths = write_series(tmp_path, shape=(23, 31), SliceThickness=2, **blank)
    grid = Grid.from_spacing((31, 23, 5), (1, 1, 2))
    masks = {"a": box(grid, (3, 9), (4, 7), [0, 3]), "b": box(grid, (20, 31), (1, 23), 4)}
    described = [
        highdicom.seg.SegmentDescription(n, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for n, name in enumerate(masks, start=1)
    ]
    highdicom.seg.Segmentation(
        [pydicom.dcmread(path) for path in paths],
        np.stack([mask.voxels.T for mask in masks.values()], axis=-1),
        kind, described, "2.25.8", 1, "2.25.9", 1, "x", "x", "1", "1", transfer_syntax_uid=syntax,
    ).save_as(tmp_path / "seg.dcm")  # fmt: skip
    assert read_header(tmp_path / "seg.dcm").is_segmentation
    for on in series_in(tmp_path), None:
        found, notices = segments(tmp_path / "seg.dcm", on)
        assert (list(found), notices) == (["a", "b"], [])
        assert all(same_region(found[name].mask, mask) for name, mask in masks.items())


@pytest.mark.parametrize(
    ("order", "flips"), [((0, 1, 2), ()), ((1, 0, 2), (0,)), ((0, 2, 1), (2,))]
)
def test_bare_shuffled_frames_in_any_axis_order(tmp_path, series, order, flips):
    masks = {"a": box(GRID, (3, 9), (4, 7), [0, 1, 4]), "b": box(GRID, (5, 30), (1, 6), 1)}
    path = sloppy(tmp_path / "seg.dcm", {n: reordered(m, order, flips) for n, m in masks.items()})
    for on in series, None:
        found, _ = segments(path, on)
        assert all(same_region(found[name].mask, mask) for name, mask in masks.items())
    found, _ = segments(path, series, wanted=lambda name: name == "b")
    assert (found["a"].mask, found["a"].absence) == (None, "")


def test_segments_that_are_cropped_each_to_its_own_place(tmp_path, series):
    masks = {"a": box(GRID, (3, 9), (4, 7), [0, 1]), "b": box(GRID, (20, 26), (14, 17), [1, 2])}
    path = sloppy(tmp_path / "seg.dcm", {name: mask.trimmed() for name, mask in masks.items()})
    for on in series, None:
        found, notices = segments(path, on)
        assert notices == []
        assert all(same_region(found[name].mask, mask) for name, mask in masks.items())


def test_frames_that_each_start_on_a_new_byte(tmp_path, series):
    mask = box(GRID, (3, 8), (4, 9), [0, 1, 2, 3, 4]).trimmed()
    path = sloppy(tmp_path / "seg.dcm", {"a": mask}, PixelData=b"\xff\xff\xff\x01" * 5)
    assert same_region(segments(path, series)[0]["a"].mask, mask)


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 1), (3, 3, 2), (1, 1, 6)])
def test_other_voxels_are_resampled_with_a_notice(tmp_path, spacing):
    write_series(tmp_path, range(0, 30, 2))
    # A cube of 12 mm, whose faces lie between the CT's voxels.
    shape = (12 / np.array(spacing)).astype(int)
    grid = Grid.from_spacing(shape, spacing, np.add((4.5, 4.5, 5), np.divide(spacing, 2)))
    path = sloppy(tmp_path / "seg.dcm", {"a": Mask(grid, np.ones(shape, bool))})
    found, notices = segments(path, series_in(tmp_path))
    assert notices == ["the segmentation is not on the CT's voxels, and was resampled"]
    assert found["a"].mask.volume_cc == pytest.approx(1.728, rel=0.05)
    assert found["a"].mask.centre_mm() == pytest.approx([10.5, 10.5, 11])


def test_what_lies_outside_the_ct_is_cut_off_with_a_notice(tmp_path, series):
    grid = GRID.cropped((slice(22, 42), slice(0, 10), slice(0, 5)))
    path = sloppy(tmp_path / "seg.dcm", {"a": Mask(grid, np.ones(grid.shape, bool))})
    found = segments(path, series)[0]["a"]
    assert found.mask.volume_cc == pytest.approx(1)
    assert found.notices == ("1 cm³ lies outside the CT and was cut off",)


def test_fractions_are_not_taken_for_a_mask(tmp_path, series):
    masks = {"a": box(GRID, (3, 9), (4, 7), 1)}
    path = sloppy(tmp_path / "seg.dcm", masks, "FRACTIONAL", 100, MaximumFractionalValue=255)
    found = segments(path, series)[0]["a"]
    assert (found.mask, found.absence) == (None, "it holds fractions, not a mask")
    edit(path, MaximumFractionalValue=100)
    assert same_region(segments(path, series)[0]["a"].mask, masks["a"])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"PatientID": "P2"}, "PatientID is 'P2'"),
        ({"FrameOfReferenceUID": "2.25.77"}, "frame of reference"),
        ({"Rows": 60000}, "60000"),
        ({"Rows": 4000}, "too few"),
        ({"NumberOfFrames": 900000}, "900000 frames"),
        ({"SegmentationType": "HEIGHTMAP"}, "HEIGHTMAP"),
        ({"SegmentSequence": [item(SegmentNumber=1)] * 2}, "one number"),
    ],
)
def test_a_segmentation_that_cannot_be_used_is_named(tmp_path, series, attributes, cause):
    path = sloppy(tmp_path / "seg.dcm", {"a": box(GRID, (3, 9), (4, 7), 1)}, **attributes)
    with pytest.raises(InputError, match=rf"seg\.dcm.*{cause}"):
        segments(path, series)


@pytest.mark.parametrize("name", ["feet-first", "pelvis-uneven-slices", "gantry-tilt"])
def test_real_cts(archive, program, tmp_path, name):
    series = series_in(archive(name))
    grid = series.stack.grid
    mask = box(grid, (200, 260), (230, 270), slice(1, grid.shape[2] - 1)).trimmed()
    write(tmp_path / "seg.dcm", series, {"Brain": mask})
    assert validator_errors(program, tmp_path / "seg.dcm") == []
    found = segments(tmp_path / "seg.dcm", series)[0]["Brain"].mask
    assert same_region(found, series.stack.on_planes(mask))
    for plane, pixels in zip(
        series.planes, by_highdicom(tmp_path / "seg.dcm", series), strict=True
    ):
        points_mm = plane.origin_mm + np.argwhere(pixels[..., 0].T) @ plane.steps_mm
        nearest = np.round(mask.grid.to_index(points_mm))
        assert ((nearest >= 0) & (nearest < mask.grid.shape)).all()
        assert len(nearest) in (0, 60 * 40)
