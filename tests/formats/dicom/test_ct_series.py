"""Reading a CT as scanners and planning systems export it."""

import shutil

import numpy as np
import pydicom
import pytest
from dicom_making import (
    POSITIONS,
    compress,
    ct_slice,
    edit,
    instance,
    noise_image,
    read,
    save,
    square,
    structure_set,
    write_enhanced,
    write_image,
    write_series,
)
from pydicom import uid
from pydicom.fileset import FileSet

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.errors import InputError

LOSSLESS = [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless]


def linear_field(grid):
    """Values that say where each voxel is, and are different on every side."""
    points_mm = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    return points_mm @ [3, 7, 11]


def test_slices_are_ordered_by_position_alone(tmp_path):
    heights = 4, 0, 8, 2, 6
    for number, path in enumerate(write_series(tmp_path, heights)):
        edit(path, InstanceNumber=number, SliceLocation=-number)
    assert read(tmp_path).ct.voxels[0, 0].tolist() == [0, 20, 40, 60, 80]


@pytest.mark.parametrize("position", POSITIONS)
def test_every_patient_position_with_unequal_pixels(tmp_path, position):
    across, down = np.reshape(POSITIONS[position], (2, 3))
    rows, columns = np.indices((7, 9))
    for z in 0, 3, 6:
        points_mm = [10, 20, z] + 2 * rows[..., None] * down + 1 * columns[..., None] * across
        # The label is wrong on purpose: only the cosines count.
        dataset = ct_slice(points_mm @ [3, 7, 11], (10, 20, z), POSITIONS[position], (2, 1))
        dataset.PatientPosition = "HFS"
        save(dataset, tmp_path / f"{z}.dcm")
    ct = read(tmp_path).ct
    assert ct.voxels == pytest.approx(linear_field(ct.grid))


@pytest.mark.parametrize(
    "heights", [(0, 2, 4, 8, 10), (0, 5, 10, 17, 24, 29), (0, 6, 12, 13, 14, 20, 26)]
)
def test_uneven_gaps_keep_true_positions_and_every_contour_plane(tmp_path, heights):
    write_series(tmp_path, heights)
    save(structure_set({f"at {z}": [square(2.5, 2.5, 4, z)] for z in heights}), tmp_path / "rs.dcm")
    case = read(tmp_path)
    z_mm = case.ct.grid.to_world([[0, 0, k] for k in range(case.ct.grid.shape[2])])[:, 2]
    assert case.ct.voxels[3, 3] == pytest.approx(10 * z_mm, abs=0.5)
    assert "mm apart" in case.notices[0]
    for z, structure in zip(heights, case.structures, strict=True):
        nearest = np.abs(structure.mask.points_mm()[:, 2:] - heights).min(axis=1)
        assert np.abs(structure.mask.points_mm()[:, 2] - z) == pytest.approx(nearest)


def test_a_missing_slice_is_noticed_and_rounding_is_not(tmp_path):
    write_series(tmp_path / "gap", (0, 2, 4, 8, 10))
    assert "a slice may be missing" in read(tmp_path / "gap").notices[0]
    assert read(tmp_path / "gap").ct.grid.spacing_mm[2] == 2
    write_series(tmp_path / "rounded", np.round(np.arange(20) * 0.625, 1))
    assert read(tmp_path / "rounded").notices == ()


def test_copies_are_dropped_and_different_images_at_one_place_refused(tmp_path):
    paths = write_series(tmp_path)
    shutil.copy(paths[2], tmp_path / "copy")
    assert read(tmp_path).ct.voxels[0, 0].tolist() == [0, 20, 40, 60, 80]
    save(ct_slice(np.ones((24, 32)), (0, 0, 4)), tmp_path / "copy")
    with pytest.raises(InputError, match="different images at one position"):
        read(tmp_path)


@pytest.mark.parametrize("degrees", [-20, 12])
def test_gantry_tilt_is_unsheared(tmp_path, degrees):
    down = np.array([0, np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    affine = np.eye(4)
    affine[:3, 1], affine[2, 2] = down, 3
    sheared = Grid((20, 40, 10), affine)
    write_image(tmp_path, Image(sheared, np.round(linear_field(sheared))), GantryDetectorTilt=0)
    case = read(tmp_path)
    axes = case.ct.grid.affine[:3, :3] / case.ct.grid.spacing_mm
    assert axes.T @ axes == pytest.approx(np.eye(3), abs=1e-6)
    inner = sheared.cropped((slice(0, 20), slice(3, 37), slice(0, 10)))
    assert resample(case.ct, inner).voxels == pytest.approx(linear_field(inner), abs=1.5)
    assert f"tilted by {abs(degrees):.1f}" in case.notices[0]


@pytest.mark.parametrize(
    ("stored", "attributes"),
    [
        (-2000, {}),
        (-2000, {"PixelPaddingValue": ("SS", -2000)}),
        (-5, {"PixelPaddingValue": ("US", 65531)}),
        (4090, {"PixelPaddingValue": ("SS", 4095), "PixelPaddingRangeLimit": ("SS", 4000)}),
    ],
)
def test_padding_becomes_air(tmp_path, stored, attributes):
    for z in 0, 2:
        dataset = ct_slice(np.array([[stored, 1040], [3000, 0]]), (0, 0, z), RescaleIntercept=-1000)
        for keyword, (vr, value) in attributes.items():
            dataset.add_new(keyword, vr, value)
        save(dataset, tmp_path / f"{z}.dcm")
    assert read(tmp_path).ct.voxels[..., 0].T.tolist() == [[-1024, 40], [2000, -1000]]


def test_each_slice_has_its_own_rescale(tmp_path):
    for z, slope, intercept in (0, 1, -1024), (2, 0.5, -1000), (4, 2, 0):
        dataset = ct_slice(np.full((2, 2), 101), (0, 0, z))
        dataset.update({"RescaleSlope": slope, "RescaleIntercept": intercept})
        save(dataset, tmp_path / f"{z}.dcm")
    assert read(tmp_path).ct.voxels[0, 0].tolist() == [-923, -949.5, 202]


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_compressed_pixels(tmp_path, syntax):
    image = noise_image()
    for path in write_image(tmp_path, image):
        compress(path, syntax)
    assert np.array_equal(read(tmp_path).ct.voxels, image.voxels)


@pytest.mark.parametrize("implicit", [True, False])
def test_files_with_no_preamble_and_no_suffix(tmp_path, implicit):
    for z in 0, 2, 4:
        dataset = ct_slice(np.full((4, 4), z), (0, 0, z))
        dataset.save_as(tmp_path / f"IM{z}", implicit_vr=implicit, little_endian=True)
    assert read(tmp_path).ct.voxels[0, 0].tolist() == [0, 2, 4]


def test_enhanced_multi_frame(tmp_path):
    image = noise_image()
    write_enhanced(tmp_path / "ct.dcm", image, [2, 0, 3, 1])
    ct = read(tmp_path).ct
    assert ct.grid.matches(image.grid)
    assert np.array_equal(ct.voxels, image.voxels)


def test_everything_but_the_ct_is_passed_over(tmp_path):
    write_series(tmp_path / "deep" / "down")
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "cosines": (0, 1, 0, 0, 0, -1)}
    save(ct_slice(np.zeros((9, 9)), (0, 0, 0), **scout), tmp_path / "scout.dcm")
    for y in 0, 1:
        coronal = ct_slice(np.zeros((9, 9)), (0, y, 0), (1, 0, 0, 0, 0, -1))
        coronal.SeriesInstanceUID = "2.25.8"
        save(coronal, tmp_path / f"coronal{y}.dcm")
    save(instance(uid.RTDoseStorage, "RTDOSE", SeriesInstanceUID="2.25.9"), tmp_path / "a.dcm")
    save(instance(uid.RTPlanStorage, "RTPLAN"), tmp_path / "b.dcm")
    save(instance(uid.SecondaryCaptureImageStorage, "CT"), tmp_path / "dose report.dcm")
    (tmp_path / "disc").mkdir()
    FileSet().write(tmp_path / "disc")
    for name in "notes.txt", "Thumbs.db", "._ct0.dcm", "README":
        (tmp_path / name).write_bytes(b"not DICOM")
    assert read(tmp_path).ct.voxels[0, 0].tolist() == [0, 20, 40, 60, 80]
    assert read(tmp_path).notices == (f"passed over, as not DICOM: {tmp_path.name}/README",)


@pytest.mark.parametrize("choice", ["2.25.7", "7", "with Contrast", "second"])
def test_two_series_are_listed_and_the_user_chooses(tmp_path, choice):
    write_series(tmp_path / "first")
    other = {"SeriesInstanceUID": "2.25.7", "SeriesNumber": 7, "SeriesDescription": "With contrast"}
    write_series(tmp_path / "second", (0, 3, 6), **other)
    save(structure_set({"a": [square(1, 1, 3, 0)]}), tmp_path / "rs.dcm")
    with pytest.raises(InputError, match=r"(?s)2 CT series.*--series.*2\.25\.3.*2\.25\.7"):
        read(tmp_path, contours=False)
    assert read(tmp_path).ct.grid.shape[2] == 5
    assert read(tmp_path, [choice]).ct.grid.shape[2] == 3


@pytest.mark.parametrize("name", ["ct2.dcm", "IM0002", "7F2A", "CT.1.2.img"])
@pytest.mark.parametrize("size", [0, 60, 140, 300, 420, 560, 700, -200, -1])
def test_a_slice_cut_short_fails_the_case(tmp_path, name, size):
    paths = write_series(tmp_path)
    path = [each.rename(tmp_path / name.replace("2", str(n))) for n, each in enumerate(paths)][2]
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=name):
        read(tmp_path)


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("damage", ["cut", "garbled", "zeroed"])
def test_a_damaged_compressed_slice_fails_the_case(tmp_path, syntax, damage):
    path = write_image(tmp_path, noise_image())[1]
    compress(path, syntax)
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:-900])
    else:
        dataset = pydicom.dcmread(path)
        zeroed = dataset.PixelData[:-900] + bytes(900)
        garbled = pydicom.encaps.encapsulate([bytes(range(200)) + b"\xff\xd9"])
        dataset.PixelData = zeroed if damage == "zeroed" else garbled
        dataset.save_as(path)
    with pytest.raises(InputError, match=path.name):
        read(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"Rows": 60000, "Columns": 60000}, "60000"),
        ({"PixelSpacing": [0.5, 0.5]}, "pixel spacing differs"),
        ({"PixelSpacing": [0, 0]}, "impossible"),
        ({"ImagePositionPatient": None}, "ImagePositionPatient"),
        ({"RescaleIntercept": None}, "RescaleIntercept differs"),
        ({"PatientID": "P2"}, "PatientID differs"),
        ({"NumberOfFrames": 900000}, "900000 frames"),
        ({"PixelData": None}, "cannot be read"),
    ],
)
def test_a_slice_that_does_not_fit_is_named(tmp_path, attributes, cause):
    edit(write_series(tmp_path)[3], **attributes)
    with pytest.raises(InputError, match=rf"ct3\.dcm.*{cause}"):
        read(tmp_path)


def test_a_slice_far_away_is_refused_before_any_grid_is_filled(tmp_path):
    edit(write_series(tmp_path)[3], ImagePositionPatient=[0, 0, 1e8])
    with pytest.raises(InputError, match="limits"):
        read(tmp_path)


def test_an_mr_and_an_empty_folder_are_named_for_what_they_are(tmp_path):
    with pytest.raises(InputError, match="no DICOM files"):
        read(tmp_path)
    write_series(tmp_path, SOPClassUID=uid.MRImageStorage, Modality="MR")
    with pytest.raises(InputError, match="no CT series, only MR"):
        read(tmp_path)
