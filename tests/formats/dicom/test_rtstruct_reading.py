"""Reading structure sets, on a CT of 32 × 24 pixels of 1 mm with slices at z = 0, 2 … 8."""

import shutil

import numpy as np
import pydicom
import pytest
import shapely
from dicom_making import contour, item, read, save, square, structure_set, write_series
from pydicom import uid

from atlasseg.imaging.planes.outlines import fill
from atlasseg.imaging.resample import resample_mask
from atlasseg.runtime.errors import InputError

OUTER, HOLE, ISLAND = square(1.5, 1.5, 12, 2), square(4.5, 4.5, 6, 2), square(6.5, 6.5, 2, 2)


@pytest.fixture
def case_with(tmp_path):
    write_series(tmp_path)

    def written(rois):
        save(
            rois if isinstance(rois, pydicom.Dataset) else structure_set(rois), tmp_path / "rs.dcm"
        )
        return read(tmp_path)

    return written


@pytest.fixture
def filled(case_with):
    """The pixel count on each slice, and the notices, of one ROI."""

    def counted(contours):
        case = case_with({"roi": contours})
        [roi] = case.structures
        counts = resample_mask(roi.mask, case.ct.grid).voxels.sum(axis=(0, 1))
        return counts.tolist(), " ".join(roi.notices)

    return counted


@pytest.mark.parametrize(
    "contours",
    [
        [OUTER, HOLE, ISLAND],
        [ISLAND, HOLE[::-1], OUTER],
        [np.concatenate([OUTER, OUTER[:1], HOLE[[0, 3, 2, 1, 0]]]), ISLAND],
        [contour(points, "CLOSEDPLANAR_XOR") for points in (OUTER, HOLE, ISLAND)],
        [contour(points, "INTERPOLATED_PLANAR") for points in (OUTER, HOLE, ISLAND)],
    ],
    ids=["nested", "reversed", "keyhole", "xor", "private type"],
)
def test_holes_and_islands_in_every_form(filled, contours):
    assert filled(contours) == ([0, 144 - 36 + 4, 0, 0, 0], "")


@pytest.mark.parametrize(
    "again", [OUTER, np.roll(OUTER, 2, axis=0)[::-1], OUTER + 0.003, OUTER[[0, 1, 2, 3, 0]]]
)
def test_a_contour_stored_twice_is_not_erased(filled, again):
    counts, notices = filled([OUTER, HOLE, again])
    assert counts[1] == 144 - 36
    assert "stored twice" in notices


def test_partly_overlapping_loops_are_flagged(filled):
    assert "partly overlap" in filled([OUTER, square(9.5, 9.5, 8, 2)])[1]


@pytest.mark.parametrize("seed", range(10))
def test_filling_matches_shapely_for_unrounded_vertices(seed):
    random = np.random.default_rng(seed)
    angles = np.sort(random.uniform(0, 2 * np.pi, 15))
    loop = 10 + random.uniform(1, 14, (15, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    expected = shapely.contains_xy(shapely.Polygon(loop), *np.indices((20, 22)))
    assert np.array_equal(fill([loop], (20, 22)), expected)


def test_edges_through_voxel_centres_are_half_open(filled):
    assert filled([square(2, 2, 5, 2), square(7, 2, 5, 2)])[0][1] == 50


def test_a_tiny_loop_is_harmless_and_alone_is_reported(filled, case_with):
    speck = square(20.2, 20.2, 0.12, 2)
    assert filled([OUTER, speck, OUTER[:1], OUTER[:2]])[0][1] == 144
    assert "no voxel centre" in case_with({"roi": [speck]}).structures[0].absence


def test_empty_rois_points_and_lines_do_not_shift_the_others(case_with):
    rois = {
        "empty": [],
        "point": [contour(OUTER[:1], "POINT")],
        "wire": [contour(OUTER, "OPEN_PLANAR")],
        "mixed": [contour(OUTER, "OPEN_NONPLANAR"), HOLE],
    }
    dataset = structure_set(rois)
    dataset.ROIContourSequence = list(dataset.ROIContourSequence)[::-1]
    empty, point, wire, mixed = case_with(dataset).structures
    assert (empty.mask, empty.absence) == (None, "it has no contours")
    assert point.absence == wire.absence == "it is points or lines, not a volume"
    assert mixed.mask.voxels.sum() == 36


def test_without_references_the_frame_and_geometry_do(case_with):
    dataset = structure_set({"roi": [OUTER]})
    del dataset.ReferencedFrameOfReferenceSequence, dataset.FrameOfReferenceUID
    del dataset.ROIContourSequence[0].ContourSequence[0].NumberOfContourPoints
    case = case_with(dataset)
    assert case.structures[0].mask.voxels.sum() == 144
    assert "matched by position" in case.notices[0]


def test_stale_image_references_do_not_move_a_contour(case_with, tmp_path):
    dataset = structure_set({"roi": [OUTER]})
    wrong = pydicom.dcmread(tmp_path / "ct4.dcm").SOPInstanceUID
    drawn = dataset.ROIContourSequence[0].ContourSequence[0]
    drawn.ContourImageSequence = [item(ReferencedSOPInstanceUID=wrong)]
    assert case_with(dataset).structures[0].mask.centre_mm()[2] == 2


def test_another_patient_or_frame_is_refused_and_a_birth_date_only_noted(case_with):
    with pytest.raises(InputError, match="PatientID is 'P2'"):
        case_with(structure_set({"roi": [OUTER]}, PatientID="P2"))
    foreign = structure_set({"roi": [OUTER]})
    foreign.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "2.25.99"
    with pytest.raises(InputError, match="frame of reference"):
        case_with(foreign)
    sibling = case_with(structure_set({"roi": [OUTER]}, "2.25.98", PatientBirthDate="19991231"))
    assert sibling.structures[0].mask is not None
    assert "birth date" in sibling.notices[0]


def test_what_lies_outside_is_clipped_and_measured(filled):
    counts, notices = filled(
        [square(-5.5, 1.5, 10, 0), square(1.5, 1.5, 10, -2), square(1.5, 1.5, 12, 10)]
    )
    assert counts == [50, 0, 0, 0, 0]
    assert f"{(50 + 100 + 144) * 2 / 1000:.2g} cm³ lies outside" in notices


@pytest.mark.parametrize(
    ("heights", "slices", "noticed"),
    [
        ((2.1, 3.9, 6.05), 3, False),
        ((1, 3, 5), 3, True),
        ((2, 3, 4, 5, 6), 3, True),
        ((1.7, 2.3, 3.7, 4.3), 2, True),
        ((1.5, 5.5), 4, True),
        ((0, 8), 2, False),
    ],
    ids=["rounded", "half-way", "finer", "straddling", "coarser", "two islands"],
)
def test_contour_planes_that_are_not_image_planes(filled, heights, slices, noticed):
    counts, notices = filled([square(1.5, 1.5, 10, z) for z in heights])
    assert sorted(counts) == [0] * (5 - slices) + [100] * slices
    assert ("between the CT's" in notices) == noticed


def test_gaps_open_lines_and_loops_that_nearly_cancel_are_reported(filled):
    line = contour(square(1.5, 1.5, 10, 2), "OPEN_PLANAR")
    _, notices = filled([square(1.5, 1.5, 10, 0), line, square(1.5, 1.5, 10, 6)])
    assert "2 slices between its first and last are empty" in notices
    assert "open lines" in notices
    dented = np.insert(OUTER, 1, [7, 2.4, 2], axis=0)
    assert "partly overlap" in filled([OUTER, dented])[1]


def test_contours_with_no_entry_in_the_list_of_rois_are_kept(case_with):
    dataset = structure_set({"a": [OUTER], "b": [HOLE]})
    del dataset.StructureSetROISequence[1]
    assert [each.name for each in case_with(dataset).structures] == ["a", "ROI 2"]


def test_an_oblique_roi_is_left_out_with_the_reason(case_with):
    oblique = OUTER + np.outer(OUTER[:, 0], [0, 0, 0.4])
    assert "not parallel" in case_with({"roi": [oblique]}).structures[0].absence


def test_overlapping_rois_keep_their_own_voxels(case_with):
    body, eye = case_with({"Body": [OUTER], "Eye_L": [HOLE]}).structures
    assert (body.mask.voxels.sum(), eye.mask.voxels.sum()) == (144, 36)


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_contour_data_stored_as_un(filled, tmp_path):
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.column_stack([12 + 8.3 * np.cos(angles), 12 + 8.3 * np.sin(angles), 0 * angles])
    counts, _ = filled([circle])
    assert b"\x06\x30\x50\x00UN" in (tmp_path / "rs.dcm").read_bytes()
    assert counts[0] == (((np.indices((24, 24)) - 12) ** 2).sum(axis=0) < 8.3**2).sum()


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("undefined_length", [False, True])
def test_a_structure_set_cut_anywhere_is_refused(tmp_path, syntax, undefined_length):
    write_series(tmp_path)
    dataset = structure_set({"a": [OUTER, HOLE], "b": [ISLAND]})
    dataset["ROIContourSequence"].is_undefined_length = undefined_length
    path = save(dataset, tmp_path / "rs.dcm", syntax)
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"rs\.dcm"):
            read(tmp_path)


def test_two_structure_sets_are_listed_and_the_user_chooses(case_with, tmp_path):
    case_with({"first": [OUTER]})
    shutil.copy(tmp_path / "rs.dcm", tmp_path / "rs copy.dcm")
    assert read(tmp_path).structures[0].name == "first"
    second = structure_set({"second": [OUTER]}, StructureSetLabel="Boost")
    save(second, tmp_path / "other.dcm")
    with pytest.raises(InputError, match=r"(?s)2 structure sets.*--structure-set.*other\.dcm"):
        read(tmp_path)
    for choice in "other.dcm", "boost", second.SOPInstanceUID, str(tmp_path / "other.dcm"):
        assert read(tmp_path, structure_sets=[choice]).structures[0].name == "second"
    assert read(tmp_path, structure_sets=["rs.dcm"]).structures[0].name == "first"
    assert read(tmp_path, contours=False).structures == ()
