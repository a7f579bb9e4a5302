from unittest.mock import Mock

import pytest
from dicom_making import save, structure_set, write_series
from pydicom import uid

from atlasseg.formats.sources import find_cases
from atlasseg.runtime.errors import InputError


def touch(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def names(*paths):
    return [source.name for source in find_cases(paths)]


def test_one_study_at_any_depth_is_one_case(tmp_path):
    write_series(tmp_path / "p" / "a" / "b")
    write_series(tmp_path / "p" / "c", SeriesInstanceUID="2.25.5")
    mr = {"SOPClassUID": uid.MRImageStorage, "Modality": "MR", "StudyInstanceUID": "2.25.6"}
    write_series(tmp_path / "p" / "mr", **mr)
    save(structure_set({}), tmp_path / "p" / "rt" / "rs.dcm")
    assert names(tmp_path / "p") == ["p"]


def test_a_batch_may_mix_kinds_and_nest(tmp_path):
    write_series(tmp_path / "dicom" / "ct")
    touch(tmp_path / "nifti" / "CT.NII.GZ", tmp_path / "more" / "nrrd" / "ct.nrrd")
    touch(tmp_path / ".hidden" / "ct.nii", tmp_path / "notes.txt")
    (tmp_path / "more" / "loop").symlink_to(tmp_path)
    (tmp_path / "twin").symlink_to(tmp_path / "nifti")
    assert names(tmp_path) == ["dicom", "nrrd", "nifti", "twin"]


def test_two_studies_are_a_batch(tmp_path):
    write_series(tmp_path / "a")
    write_series(tmp_path / "b", StudyInstanceUID="2.25.6")
    assert names(tmp_path) == ["a", "b"]


@pytest.mark.parametrize("beside", ["mr", "ct.nii.gz", "slice.dcm"])
def test_an_unusable_patient_beside_a_good_one_is_not_overlooked(tmp_path, beside):
    write_series(tmp_path / "a")
    if beside == "mr":
        write_series(tmp_path / "b", SOPClassUID=uid.MRImageStorage, Modality="MR", PatientID="P2")
    else:
        touch(tmp_path / "b" / beside)
    assert names(tmp_path) == ["a", "b"]


def test_colliding_names_take_their_parents(tmp_path):
    files = [tmp_path / name / "ct.nii" for name in ("x/p1", "y/P1", "y/p2")]
    touch(*files, tmp_path / "lone.mha")
    assert names(tmp_path / "x", tmp_path / "y", tmp_path / "y" / "p2") == ["x_p1", "y_P1", "p2"]
    assert names(files[2], tmp_path / "lone.mha") == ["p2", "lone"]


def test_files_that_differ_only_in_suffix_are_refused(tmp_path):
    touch(tmp_path / "a.nii", tmp_path / "a.mha")
    with pytest.raises(InputError, match="same name"):
        names(tmp_path / "a.nii", tmp_path / "a.mha")


def test_nothing_in_a_batch_goes_unmentioned(tmp_path):
    touch(tmp_path / "$a" / "ct.nii", tmp_path / "loose.nii.gz", tmp_path / "notes.txt")
    write_series(tmp_path, heights=[0])
    (tmp_path / "offline").symlink_to(tmp_path / "nowhere")
    progress = Mock()
    assert [source.name for source in find_cases([tmp_path], progress)] == ["$a", "offline"]
    [notice] = progress.notice.call_args.args
    assert notice.endswith(f"ct0.dcm, {tmp_path.name}/loose.nii.gz")


def test_a_structure_set_keeps_one_patients_studies_together(tmp_path):
    write_series(tmp_path / "p" / "ct")
    write_series(tmp_path / "p" / "cbct", StudyInstanceUID="2.25.6")
    save(structure_set({}), tmp_path / "p" / "rs" / "rs.dcm")
    assert names(tmp_path / "p") == ["p"]
