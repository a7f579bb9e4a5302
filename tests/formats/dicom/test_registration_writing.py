"""The Deformable Spatial Registration, read as PS3.3 C.20.3 says and by other programs."""

import subprocess
from datetime import datetime

import numpy as np
import pydicom
import pytest
import SimpleITK
from dicom_making import POSITIONS, ct_slice, read, save
from other_programs import validator_errors
from scipy import ndimage
from scipy.spatial.transform import Rotation

from atlasseg.formats.dicom import registration_writer
from atlasseg.formats.dicom.registration_writer import write_registration
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.transforms import Affine, Spline
from atlasseg.imaging.warping.deformation import Deformation

CREATED = datetime(2026, 3, 4, 5, 6, 7)
TILTED = 1, 0, 0, 0, np.cos(0.3), -np.sin(0.3)
ANOTHER_STUDY = {"StudyInstanceUID": "2.25.11", "FrameOfReferenceUID": "2.25.12"}


def series_in(folder, cosines=POSITIONS["HFS"], **attributes):
    for n in range(5):
        image = ct_slice(np.zeros((20, 24)), (-31.3, 17, 6 * n - 800), cosines, (2, 2.5))
        image.update(attributes)
        save(image, folder / f"ct{n}.dcm")
    return read(folder).series


def earlier_in(folder, **attributes):
    return series_in(folder, SeriesInstanceUID="2.25.13", **attributes)


def bent(grid, knots_mm=8.0, size_mm=0.5):
    """A B-spline on top of a turn, a stretch and a shift of over a metre."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", (12, -7, 25), degrees=True).as_matrix() * 1.02
    matrix[:3, 3] = 40, -210, 1100
    lattice = Grid.from_spacing((1, 1, 1), [knots_mm] * 3).extended_round(grid.corners_mm).padded(3)
    offsets_mm = np.random.default_rng(1).normal(0, size_mm, (3, *lattice.shape)).astype("f4")
    return Deformation.from_spline(Spline(Affine(matrix), lattice, offsets_mm), grid, grid)


def written(folder, new, earlier, deformation=None):
    deformation = deformation or bent(new.stack.grid)
    notices = write_registration(folder / "reg.dcm", deformation, new, earlier, CREATED)
    return pydicom.dcmread(folder / "reg.dcm"), notices


def by_the_standard(source, points_mm):
    """Equation C.20.3-1, with the vectors interpolated linearly."""
    [grid] = source.DeformableRegistrationGridSequence
    row, column = np.reshape(grid.ImageOrientationPatient, (2, 3))
    axes = np.column_stack([row, column, np.cross(row, column)]) * grid.GridResolution
    i, j, k = np.linalg.solve(axes, (points_mm - grid.ImagePositionPatient).T)
    vectors = np.frombuffer(grid.VectorGridData, "<f4").reshape(*grid.GridDimensions[::-1], 3)
    delta = [
        ndimage.map_coordinates(vectors[..., n], (k, j, i), order=1, cval=np.nan) for n in range(3)
    ]
    pre, post = (
        np.reshape(matrix.FrameOfReferenceTransformationMatrix, (4, 4))
        for [matrix] in (
            source.PreDeformationMatrixRegistrationSequence,
            source.PostDeformationMatrixRegistrationSequence,
        )
    )
    points = np.vstack([points_mm.T, np.ones(len(points_mm))])
    return (post @ (pre @ points + [*delta, 0 * i]))[:3].T


def images_in(references):
    return {image.ReferencedSOPInstanceUID for image in references}


@pytest.mark.parametrize("cosines", [POSITIONS["HFS"], POSITIONS["FFS"], TILTED])
def test_the_standards_equation_takes_the_new_ct_to_the_earlier(tmp_path, cosines):
    new = series_in(tmp_path / "new", cosines)
    grid, deformation = new.stack.grid, bent(new.stack.grid)
    dataset, notices = written(tmp_path, new, earlier_in(tmp_path / "old", **ANOTHER_STUDY))
    inside = np.random.default_rng(2).uniform(0, grid.shape, (3000, 3)) - 0.5
    points_mm = np.concatenate([grid.to_world(inside), grid.corners_mm])
    found_mm = by_the_standard(dataset.DeformableRegistrationSequence[1], points_mm)
    assert np.linalg.norm(found_mm - deformation.map(points_mm), axis=1).max() < 0.1
    assert notices == []


def test_it_belongs_to_the_new_ct_and_names_the_earlier_study(tmp_path, program):
    new = series_in(tmp_path / "new", SpecificCharacterSet="ISO_IR 192", PatientName="Żuk^Åsa")
    earlier = earlier_in(tmp_path / "old", **ANOTHER_STUDY)
    dataset, _ = written(tmp_path, new, earlier)
    assert validator_errors(program, tmp_path / "reg.dcm") == []
    for keyword in "PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID":
        assert dataset[keyword].value == new.file.header[keyword].value
    [study] = dataset.StudiesContainingOtherReferencedInstancesSequence
    assert study.StudyInstanceUID == "2.25.11"
    for series, registered, [listed], code in zip(
        (new, earlier),
        dataset.DeformableRegistrationSequence,
        (dataset.ReferencedSeriesSequence, study.ReferencedSeriesSequence),
        ("125021", "125024"),
        strict=True,
    ):
        assert {registered.SourceFrameOfReferenceUID} == series.uids("FrameOfReferenceUID")
        assert registered.RegistrationTypeCodeSequence[0].CodeValue == code
        assert {listed.SeriesInstanceUID} == series.uids("SeriesInstanceUID")
        assert images_in(registered.ReferencedImageSequence) == series.uids("SOPInstanceUID")
        assert images_in(listed.ReferencedInstanceSequence) == series.uids("SOPInstanceUID")


def test_two_cts_of_one_study_and_frame(tmp_path, program):
    dataset, notices = written(tmp_path, series_in(tmp_path / "new"), earlier_in(tmp_path / "old"))
    assert validator_errors(program, tmp_path / "reg.dcm") == []
    assert [s.SeriesInstanceUID for s in dataset.ReferencedSeriesSequence] == ["2.25.3", "2.25.13"]
    assert "StudiesContainingOtherReferencedInstancesSequence" not in dataset
    assert ["share one frame of reference" in notice for notice in notices] == [True]


def test_the_grid_is_as_coarse_as_the_deformation_allows(tmp_path, monkeypatch):
    new, earlier = series_in(tmp_path / "new"), earlier_in(tmp_path / "old", **ANOTHER_STUDY)

    def spacing_and_notices(size_mm):
        dataset, notices = written(tmp_path, new, earlier, bent(new.stack.grid, 8.0, size_mm))
        [grid] = dataset.DeformableRegistrationSequence[1].DeformableRegistrationGridSequence
        return grid.GridResolution[0], notices

    assert spacing_and_notices(0.0) == (5.0, [])
    monkeypatch.setattr(registration_writer, "_MAX_VECTORS", 3000)
    spacing_mm, [notice] = spacing_and_notices(3.0)
    assert spacing_mm == 4.0
    assert "a vector every 4 mm" in notice


def test_plastimatch_stores_the_same_field_alike(tmp_path, program):
    """It writes this object, but cannot read it."""
    new = series_in(tmp_path / "new")
    dataset, _ = written(tmp_path, new, earlier_in(tmp_path / "old", **ANOTHER_STUDY))
    [ours] = dataset.DeformableRegistrationSequence[1].DeformableRegistrationGridSequence
    grid = Grid.from_spacing(ours.GridDimensions, ours.GridResolution, ours.ImagePositionPatient)
    field = bent(new.stack.grid).to_sitk(grid).GetDisplacementField()
    SimpleITK.WriteImage(SimpleITK.Cast(field, SimpleITK.sitkVectorFloat32), tmp_path / "field.mha")
    call = "xf-convert --input field.mha --fixed-rcs new --moving-rcs old --output-dicom theirs"
    subprocess.run(
        [program("plastimatch"), *call.split()], cwd=tmp_path, check=True, capture_output=True
    )
    [peer] = map(pydicom.dcmread, (tmp_path / "theirs").rglob("*.dcm"))
    source = peer.DeformableRegistrationSequence[-1]
    assert (peer.FrameOfReferenceUID, source.SourceFrameOfReferenceUID) == ("2.25.2", "2.25.12")
    assert source.DeformableRegistrationGridSequence[0].VectorGridData == ours.VectorGridData


def test_a_registration_in_a_cases_folder_is_passed_over(tmp_path):
    new = series_in(tmp_path / "new")
    before = read(tmp_path / "new")
    written(tmp_path / "new", new, earlier_in(tmp_path / "old", **ANOTHER_STUDY))
    after = read(tmp_path / "new")
    assert after.ct.grid.matches(before.ct.grid)
    assert (after.structures, after.notices) == ((), before.notices)
