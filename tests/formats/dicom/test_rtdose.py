"""Reading an RT Dose, and finding a case's."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from dicom_making import FRAME, POSITIONS, edit, read, write_series
from dose_making import linear, write_dose, write_planes
from pydicom import uid
from pydicom.data import get_testdata_file

from atlasseg.formats.dicom.rtdose import read_rtdose
from atlasseg.formats.doses import dose_of_case, read_dose
from atlasseg.formats.layout.stamps import stamp_of
from atlasseg.formats.sources import find_case
from atlasseg.formats.subjects import Subject
from atlasseg.runtime.cache.shelf import DiskShelf
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import SILENT
from atlasseg.runtime.scheduling import InProcess

GY_AT = linear(40, (0.3, -0.5, 0.7))
BOX_MM = np.array([[-10, -4, 5], [8, 12, 20]])
POINTS_MM = np.random.default_rng(0).uniform(*BOX_MM, (200, 3))


def written(path, **attributes):
    return write_dose(path, GY_AT, BOX_MM, **attributes)


@pytest.mark.parametrize("position", POSITIONS)
@pytest.mark.parametrize(("bits", "gap_mm"), [(16, 2.5), (32, -2.5)])
def test_a_dose_lies_where_its_file_says(tmp_path, position, bits, gap_mm):
    path = written(tmp_path / "d", step_mm=(2, 3, gap_mm), cosines=POSITIONS[position], bits=bits)
    assert read_rtdose(path).at(POINTS_MM) == pytest.approx(GY_AT(POINTS_MM), abs=1e-3)


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("heights", [[5, 6, 11, 13, 20], [20, 13, 11, 6, 5]])
def test_uneven_planes_in_both_forms_of_offsets(tmp_path, absolute, heights):
    places = [np.arange(-10, 9, 3), np.arange(-4, 13, 2), np.array(heights)]
    dose = read_rtdose(write_planes(tmp_path / "d", GY_AT, places, np.eye(3), absolute=absolute))
    assert dose.at(POINTS_MM) == pytest.approx(GY_AT(POINTS_MM), abs=1e-3)
    assert dose.at(np.array([[9.4, 0, 4.6]])) == pytest.approx(GY_AT(np.array([8, 0, 5])))
    beyond = [[-11.6, 0, 9], [9.6, 0, 9], [0, -5.1, 9], [0, 13.1, 9], [0, 0, 4.4], [0, 0, 23.6]]
    assert np.isnan(dose.at(np.array(beyond))).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["rtdose.dcm", "rtdose_rle.dcm", "rtdose_expb.dcm"])
def test_real_files_read_as_simpleitk_reads_the_plain_one(tmp_path, name):
    path = Path(shutil.copy(get_testdata_file(name), tmp_path))
    with pytest.raises(InputError, match="DoseUnits is RELATIVE"):
        read_rtdose(path)
    edit(path, DoseUnits="GY")
    dose, peer = read_rtdose(path), SimpleITK.ReadImage(get_testdata_file("rtdose.dcm"))
    # SimpleITK gives the stored numbers, and the scaling is 1e-6.
    indices = [(0, 0, 0), (7, 2, 11), (3, 9, 14)]
    points_mm = np.array([peer.TransformIndexToPhysicalPoint(each) for each in indices])
    assert dose.at(points_mm) == pytest.approx([1e-6 * peer[each] for each in indices], rel=1e-5)
    assert not dose.is_whole_plan
    assert "DoseSummationType BEAM" in dose.notices[0]


def test_centigray_and_a_dose_that_does_not_say_what_it_sums(tmp_path):
    plain = read_rtdose(path := written(tmp_path / "d.dcm"))
    edit(path, DoseUnits="CGY", DoseSummationType=None)
    dose = read_rtdose(path)
    assert dose.peak_gy == pytest.approx(plain.peak_gy / 100)
    assert dose.is_whole_plan
    assert "DoseSummationType is missing" in dose.notices[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"DoseGridScaling": None}, "DoseGridScaling"),
        ({"DoseGridScaling": 0}, "must be positive"),
        ({"DoseUnits": None}, "DoseUnits is missing"),
        ({"DoseType": "ERROR"}, "difference between doses"),
        ({"PixelRepresentation": 1}, "negative doses"),
        ({"NumberOfFrames": 1}, "single plane"),
        ({"Rows": None, "PixelData": None}, "no dose grid"),
        ({"GridFrameOffsetVector": [0, 3]}, "must be 6 finite numbers"),
        ({"GridFrameOffsetVector": [0, 3, 3, 9, 12, 15]}, "neither rises nor falls"),
        ({"GridFrameOffsetVector": [1, 4, 7, 10, 13, 16]}, "cannot be placed"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "right angles"),
        ({"PixelData": bytes(20)}, "cannot be read"),
        ({"Rows": 60000, "Columns": 60000}, "coarser"),
        ({"FrameOfReferenceUID": "2.25.9"}, "frame of reference"),
        ({"FrameOfReferenceUID": None}, "frame of reference"),
        ({"PatientID": "P2"}, "another patient"),
        ({"SOPClassUID": uid.RTPlanStorage}, "not a DICOM RT Dose"),
    ],
)
def test_a_doubtful_dose_is_refused(tmp_path, changes, cause):
    edit(path := written(tmp_path / "d.dcm"), **changes)
    with pytest.raises(InputError, match=cause):
        read_dose(path, Subject("P1", FRAME))


def test_a_frame_is_checked_against_whatever_is_known(tmp_path):
    path, made_up = written(tmp_path / "d.dcm"), Subject(made_up=("P1", "2.25.9"))
    assert "could not be checked" in read_dose(path, Subject()).notices[0]
    assert read_dose(path, made_up, Subject("P1", FRAME)).notices == ()
    with pytest.raises(InputError, match="frame of reference"):
        read_dose(path, made_up, Subject())


def test_a_case_has_a_dose_only_if_one_plan_is_plainly_its_own(tmp_path):
    write_series(tmp_path)
    case = read(tmp_path)
    assert (dose_of_case(case).dose, dose_of_case(case).absence) == (None, "")
    written(tmp_path / "beam.dcm", DoseSummationType="BEAM")
    written(tmp_path / "other.dcm", FrameOfReferenceUID="2.25.9")
    assert "beam.dcm: its DoseSummationType is BEAM" in dose_of_case(case).absence
    assert "other.dcm: its frame of reference" in dose_of_case(case).absence
    shutil.copy(written(tmp_path / "doses" / "plan.dcm"), tmp_path / "plan.dcm")
    assert dose_of_case(case).dose.name == "plan.dcm"
    written(tmp_path / "boost.dcm")
    assert dose_of_case(case).dose is None
    assert "2 plans' doses" in dose_of_case(case).absence


def test_no_dose_changes_how_a_case_is_read_or_its_key_in_a_library(tmp_path):
    def seen():
        stamp = stamp_of(find_case(tmp_path), DiskShelf(InProcess(), SILENT))
        return stamp.digest, read(tmp_path).notices

    write_series(tmp_path)
    before = seen()
    whole = written(tmp_path / "plan" / "dose.dcm").read_bytes()
    (tmp_path / "cut.dcm").write_bytes(whole[:330])
    assert seen() == before
    assert "cut.dcm: is damaged" in dose_of_case(read(tmp_path)).absence
    edit(tmp_path / "ct0.dcm", StudyDate="20200103")
    assert seen() != before
