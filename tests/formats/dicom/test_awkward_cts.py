"""CTs whose units, padding, UIDs or decimals are not as DICOM has them."""

import re

import numpy as np
import pytest
from dicom_making import FRAME, ct_slice, edit, item, read, save, square, structure_set
from pydicom import uid

from atlasseg.runtime.errors import InputError

ROWS, COLUMNS = np.indices((64, 64))
RADIUS = np.hypot(ROWS - 31.5, COLUMNS - 31.5)
# A patient in air, with water, a sinus and a filling in it.
HU = np.where(RADIUS < 20, np.random.default_rng(0).integers(-3, 60, (64, 64)), -1000)
HU[30:36, 20:26], HU[20:24, 30:34], HU[40:45, 30:35] = 0, -1000, 3071
OUTSIDE = RADIUS > 32
SHARED = "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"


def scan(folder, stored=HU, heights=(0, 2, 4, 6), name="ct", own=(), **attributes):
    """Each slice has its own value of the UIDs in `own`. None removes an attribute."""
    paths = []
    for n, z in enumerate(heights):
        dataset = ct_slice(stored, (0, 0, z), InstanceNumber=n + 1, SliceThickness=2)
        dataset.update({keyword: uid.generate_uid(None) for keyword in own})
        for keyword, value in attributes.items():
            if value is None:
                del dataset[keyword]
            elif keyword == "PixelPaddingValue":
                dataset.add_new(keyword, "SS", value)
            else:
                setattr(dataset, keyword, value)
        paths.append(save(dataset, folder / f"{name}{n}.dcm"))
    return paths


def first_slice(folder):
    return read(folder).ct.voxels[..., 0].T


def table():
    entry = item(ModalityLUTType="US")
    entry.add_new("LUTDescriptor", "US", [4096, 0, 16])
    entry.add_new("LUTData", "OW", np.arange(4096, dtype="<u2")[::-1].tobytes())
    return [entry]


NO_RESCALE = {"RescaleSlope": None, "RescaleIntercept": None}


@pytest.mark.parametrize(
    ("stored", "attributes", "cause"),
    [
        (HU + 1000, {"RescaleType": "EDW"}, "RescaleType is 'EDW'"),
        (HU, {"RescaleType": "Z_EFF"}, "RescaleType is 'Z_EFF'"),
        (HU + 1000, {"RescaleType": "US"}, "RescaleType is 'US'"),
        (HU, {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "ELECTRON_DENSITY"]}, "ImageType"),
        (HU + 1024, NO_RESCALE, "no RescaleIntercept"),
        (np.where(OUTSIDE, -2000, HU + 1024), NO_RESCALE, "no RescaleIntercept"),
        ((HU + 1024) // 8, {"RescaleSlope": None, "RescaleIntercept": -1024}, "no RescaleSlope"),
        (3071 - HU, {**NO_RESCALE, "ModalityLUTSequence": table()}, "modality LUT"),
        (3071 - HU, {"ModalityLUTSequence": table()}, "modality LUT"),
        (HU + ROWS % 3, {"PixelRepresentation": 0}, "PixelRepresentation"),
        (HU + 1024, {"SOPClassUID": uid.SecondaryCaptureImageStorage}, "Secondary Capture"),
    ],
)
def test_values_that_are_not_hounsfield_units_are_refused(tmp_path, stored, attributes, cause):
    scan(tmp_path, stored, **attributes)
    with pytest.raises(InputError, match=rf"ct0\.dcm.*{cause}"):
        read(tmp_path)


@pytest.mark.parametrize(
    "attributes", [NO_RESCALE, *({"RescaleType": kind} for kind in ("HU", "US", "Hounsfield Unit"))]
)
def test_values_that_are_hounsfield_units_are_read(tmp_path, attributes):
    scan(tmp_path, **attributes)
    assert np.array_equal(first_slice(tmp_path), HU)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("padding", [65536 - 2000, 32767, 4095, 2096, 1024])
def test_padding_round_the_scan_circle_is_air_whatever_its_value(tmp_path, padding, declared):
    attributes = {"PixelPaddingValue": int(np.array(padding).astype("i2"))} if declared else {}
    stored = np.where(OUTSIDE, padding, HU + 1024)
    scan(tmp_path, stored, PixelRepresentation=0, RescaleIntercept=-1024, **attributes)
    assert np.array_equal(first_slice(tmp_path), np.where(OUTSIDE, -1024, HU))


@pytest.mark.parametrize("padding", [0, 30, 3071])
def test_the_patient_keeps_a_value_that_is_declared_as_padding(tmp_path, padding):
    # The image is cropped, so that the patient fills a corner.
    stored = HU[22:, 22:].copy()
    stored[0, 0] = 0
    scan(tmp_path, stored, PixelPaddingValue=padding)
    assert np.array_equal(first_slice(tmp_path), stored)


def test_a_tank_of_water_is_not_padding(tmp_path):
    scan(tmp_path, stored := np.where(RADIUS < 10, -1000, 0))
    assert np.array_equal(first_slice(tmp_path), stored)


NO_PLACE = dict.fromkeys(("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"))


@pytest.mark.parametrize(
    ("size", "attributes"),
    [
        (64, {**NO_PLACE, "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}),
        (64, {**NO_PLACE, "ImageType": ["DERIVED", "SECONDARY"], "SeriesInstanceUID": "2.25.8"}),
        (64, {**NO_PLACE, "ImageType": None}),
        (64, {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}),
        (16, NO_PLACE),
    ],
)
def test_a_page_among_the_slices_is_passed_over(tmp_path, size, attributes):
    scan(tmp_path)
    scan(tmp_path, np.zeros((size, size)), [0], "page", **attributes)
    case = read(tmp_path)
    assert case.ct.grid.shape == (64, 64, 4)
    assert case.notices == ("passed over, as no slice of the CT: page0.dcm",)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"ImageType": ["DERIVED", "SECONDARY"]},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage},
        {"own": ["SeriesInstanceUID"]},
    ],
)
def test_the_last_slice_without_its_position_fails_the_case(tmp_path, attributes):
    edit(scan(tmp_path, **attributes)[3], **NO_PLACE)
    with pytest.raises(InputError, match=r"ct3\.dcm.*missing"):
        read(tmp_path)


@pytest.mark.parametrize(
    "attributes",
    [{"PixelSpacing": [1.005, 1.005]}, {"ImageOrientationPatient": [1, 0.005, 0, -0.005, 1, 0]}],
)
def test_a_slight_drift_is_read_as_it_is(tmp_path, attributes):
    edit(scan(tmp_path)[0], **attributes)
    case = read(tmp_path)
    assert case.ct.grid.affine == pytest.approx(np.diag([1, 1, 2, 1]))
    assert np.array_equal(case.ct.voxels[..., 0].T, HU)
    assert "differ in pixel spacing or orientation" in case.notices[0]


def test_a_drift_of_over_half_a_pixel_is_resampled(tmp_path):
    rows, columns = np.indices((200, 300))
    paths = scan(tmp_path, 3 * columns + 7 * rows)
    steps = np.array([[1.008, 0.004], [-0.004, 1]])
    x, y = np.moveaxis(np.stack([columns, rows], axis=-1) @ steps, -1, 0)
    cosines = np.pad(steps / np.linalg.norm(steps, axis=1)[:, None], ((0, 0), (0, 1))).ravel()
    save(ct_slice(np.rint(3 * x + 7 * y), (0, 0, 0), cosines, (1, 1.008)), paths[0])
    voxels = read(tmp_path).ct.voxels[3:-3, 3:-3]
    assert np.abs(voxels[..., 0] - voxels[..., 1]).max() <= 1


@pytest.mark.parametrize("own", [*([keyword] for keyword in SHARED), SHARED])
def test_each_slice_has_its_own_uid(tmp_path, own):
    paths = scan(tmp_path, own=own)
    (tmp_path / "copy.dcm").write_bytes(paths[0].read_bytes())
    case = read(tmp_path)
    assert case.ct.grid.shape == (64, 64, 4)
    assert f"each slice has its own {' and '.join(own)};" in case.notices[0]


def test_a_structure_set_is_known_by_its_series_where_frames_are_scattered(tmp_path):
    scan(tmp_path, own=["FrameOfReferenceUID"])
    rois = {"a": [square(2.5, 2.5, 4, 2)]}
    save(structure_set(rois), tmp_path / "rs.dcm")
    assert read(tmp_path).structures[0].mask.voxels.sum() == 16
    save(structure_set(rois, series="2.25.77"), tmp_path / "rs.dcm")
    with pytest.raises(InputError, match="frame of reference"):
        read(tmp_path)


@pytest.mark.parametrize("own", [["SeriesInstanceUID"], ["FrameOfReferenceUID"], SHARED])
@pytest.mark.parametrize(
    ("heights", "attributes"),
    [
        ((0, 2, 4, 6), {}),
        ((1, 3, 5, 7), {"InstanceNumber": 9}),
        ((8, 10, 12, 14), {"InstanceNumber": 9, "AcquisitionNumber": 2}),
        ((8, 10, 12, 14), {}),
        ((40, 42, 44, 46), {"InstanceNumber": 9}),
        ((8, 10, 12, 14), {"InstanceNumber": 9, "PatientID": "P2"}),
        ((8, 10, 12, 14), {"InstanceNumber": 9, "PatientName": "Other^Patient"}),
    ],
)
def test_two_scans_with_scattered_uids_are_never_merged(tmp_path, own, heights, attributes):
    scan(tmp_path, own=own)
    scan(tmp_path, HU + 1, heights, "other", own, **attributes)
    with pytest.raises(InputError, match=r"2 CT series|several scans|differs|different images"):
        read(tmp_path)


def test_two_frames_of_reference_in_a_series_are_refused(tmp_path):
    edit(scan(tmp_path)[3], FrameOfReferenceUID=f"{FRAME}1")
    with pytest.raises(InputError, match=r"ct3\.dcm.*FrameOfReferenceUID differs"):
        read(tmp_path)


def test_previews_and_captures_beside_a_ct_are_no_rivals(tmp_path):
    scan(tmp_path, heights=range(0, 10, 2))
    scan(tmp_path, name="preview", own=["SeriesInstanceUID"])
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesInstanceUID": "2.25.8"}
    scan(tmp_path, name="capture", **capture)
    assert read(tmp_path).ct.grid.shape[2] == 5


def test_a_ct_stored_as_secondary_captures(tmp_path):
    scan(tmp_path, SOPClassUID=uid.SecondaryCaptureImageStorage)
    assert np.array_equal(first_slice(tmp_path), HU)
    assert read(tmp_path).notices == ("the CT is stored under the Secondary Capture class",)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_decimal_commas_in_the_ct_and_the_structure_set(tmp_path, syntax):
    decimals = {"RescaleSlope": "0.50", "RescaleIntercept": "-10.50", "SliceThickness": "2.50"}
    for z in 0, 2.5, 5:
        dataset = ct_slice(2 * HU + 21, (-1.5, 0, z), spacing=(0.5, 1.5), **decimals)
        save(dataset, tmp_path / f"{z}.dcm", syntax)
    save(structure_set({"a": [square(2.2, 2.2, 6, 2.5)]}), tmp_path / "rs.dcm", syntax)
    expected = read(tmp_path)
    for path in tmp_path.iterdir():
        # A point after a digit, in a number that is not part of a UID.
        decimal = rb"(?<![\d.])(\d+)\.(\d\d+)(?![\d.])"
        path.write_bytes(re.sub(decimal, rb"\1,\2", path.read_bytes()))
    case = read(tmp_path)
    assert case.ct.grid.matches(expected.ct.grid, 0)
    assert np.array_equal(case.ct.voxels, expected.ct.voxels)
    assert np.array_equal(*(each.structures[0].mask.points_mm() for each in (case, expected)))
    assert sum("decimal commas" in notice for notice in case.notices) == 7


def test_a_comma_between_two_values_is_no_decimal_comma(tmp_path):
    for path in scan(tmp_path, PixelSpacing=["1", "2"]):
        path.write_bytes(path.read_bytes().replace(b"1\\2", b"1,2"))
    with pytest.raises(InputError, match="PixelSpacing is missing or damaged"):
        read(tmp_path)
