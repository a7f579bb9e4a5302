import numpy as np
import pydicom
import pytest
import shapely
import SimpleITK
from dicom_making import (
    FRAME,
    POSITIONS,
    SERIES,
    STUDY,
    ct_slice,
    edit,
    noise_image,
    read,
    save,
    write_enhanced,
    write_image,
    write_series,
)
from other_programs import plastimatch_masks, validator_errors
from support import MADE, random_grid, same_region, smooth_noise

from atlasseg.anatomy.organs import Organ, standard_dictionary
from atlasseg.formats.dicom.contours import rtstruct_writer
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, Marked, write_rtstruct
from atlasseg.imaging.cases import Mark
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.drawing import draw_slice
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import AtlassegError, InputError

ORGANS = standard_dictionary()


def written(folder, masks, holes="keyhole"):
    """Our RTSTRUCT for the CT in `folder`, and the notices. A mask may be a function of shape."""
    case = read(folder, contours=False)
    grid = case.ct.grid
    drawn = [
        Drawn(ORGANS[name], mask if isinstance(mask, Mask) else Mask(grid, mask(grid.shape)))
        for name, mask in masks.items()
    ]
    notices = write_rtstruct(folder / "rs.dcm", case.series, drawn, MADE, holes)
    return pydicom.dcmread(folder / "rs.dcm"), notices


def blobs(shape, seed=0, sigma=1.0):
    return smooth_noise(np.random.default_rng(seed), shape, sigma) > -0.2


def contours_of(dataset):
    return [contour for roi in dataset.ROIContourSequence for contour in roi.ContourSequence]


def points_of(contour):
    return np.reshape(contour.ContourData, (-1, 3)).astype(float)


@pytest.mark.parametrize("seed", range(24))
def test_mask_to_rtstruct_to_mask_is_exact(tmp_path, seed):
    random = np.random.default_rng(seed)
    grid = random_grid(random, (*random.integers(5, 40, 2), 3))
    write_image(tmp_path, Image(grid, np.zeros(grid.shape)))
    mask = Mask(
        grid, smooth_noise(random, grid.shape, random.uniform(0, 2)) > random.uniform(-1, 1)
    )
    written(tmp_path, {"Brain": mask}, ("keyhole", "nested")[seed % 2])
    [found] = read(tmp_path).structures
    assert same_region(found.mask, mask)
    assert found.notices == ()


@pytest.mark.parametrize("seed", range(30))
def test_an_independent_rasteriser_agrees_and_no_loop_crosses_another(seed):
    pixels = blobs((40, 30, 1), seed, sigma=seed / 10)[..., 0]
    rings = [shapely.LinearRing(loop) for loop in draw_slice(pixels, "nested")]
    inside = [shapely.contains_xy(shapely.Polygon(r), *np.indices(pixels.shape)) for r in rings]
    assert np.array_equal(np.logical_xor.reduce(inside), pixels)
    assert shapely.MultiLineString(rings).is_simple
    keyholes = [shapely.Polygon(loop).area for loop in draw_slice(pixels, "keyhole")]
    assert sum(keyholes) == pytest.approx(shapely.build_area(shapely.MultiLineString(rings)).area)


@pytest.mark.parametrize("radius", [4, 10, 40])
def test_a_disc_is_drawn_as_a_circle_not_a_staircase(radius):
    pixels = ((np.indices((99, 99)) - 49.2) ** 2).sum(axis=0) <= radius**2
    [loop] = draw_slice(pixels, "keyhole")
    outline = shapely.Polygon(loop)
    assert outline.area == pytest.approx(pixels.sum(), rel=0.04)
    # Tracing the half-way points alone gives 1.05, and the pixels' own edges 1.27.
    assert outline.length / (2 * np.sqrt(np.pi * outline.area)) < 1.015
    assert len(loop) < 8 * radius * 0.7


def test_a_ring_is_one_keyhole_or_two_loops(tmp_path):
    write_series(tmp_path, (0, 2))
    ring = np.zeros((32, 24, 2), bool)
    ring[4:20, 4:20, 0], ring[8:14, 8:14, 0] = True, False
    for holes, count in ("keyhole", 1), ("nested", 2):
        assert len(contours_of(written(tmp_path, {"Brain": lambda _: ring}, holes)[0])) == count


def test_no_contour_is_degenerate_and_no_decimal_is_long(tmp_path):
    grid = random_grid(np.random.default_rng(0), (20, 20, 3))
    write_image(tmp_path, Image(grid, np.zeros(grid.shape)))
    dataset, _ = written(tmp_path, {"Brain": lambda shape: ~blobs(shape, sigma=0)})
    for contour in contours_of(dataset):
        assert max(map(len, contour.get_item("ContourData").value.split(b"\\"))) <= 16
        points = points_of(contour)
        assert contour.NumberOfContourPoints == len(points) >= 3
        assert (points != np.roll(points, 1, axis=0)).any(axis=1).all()
        assert shapely.Polygon(grid.to_index(points)[:, :2]).area > 0.04


@pytest.mark.parametrize("holes", ["keyhole", "nested"])
def test_a_vast_outline_stays_within_64_kilobytes(tmp_path, holes):
    write_series(tmp_path, (0, 2), shape=(150, 150))
    mask = Mask(read(tmp_path).ct.grid, blobs((150, 150, 2), sigma=0.8))
    dataset, _ = written(tmp_path, {"Brain": mask}, holes)
    assert dataset.file_meta.TransferSyntaxUID == pydicom.uid.ImplicitVRLittleEndian
    assert max(len(c.get_item("ContourData").value) for c in contours_of(dataset)) < 65534
    assert same_region(read(tmp_path).structures[0].mask, mask)


def test_identity_and_references_follow_ihe_ro(tmp_path):
    slices = [pydicom.dcmread(path) for path in write_series(tmp_path, (-1.25, 1.005, 3.26))]
    dataset, notices = written(tmp_path, {"Parotid_L": blobs, "Brainstem": blobs})
    assert notices == []
    assert (dataset.PatientName, dataset.PatientID) == ("Test^Phantom", "P1")
    assert (dataset.StudyInstanceUID, dataset.FrameOfReferenceUID) == (STUDY, FRAME)
    [frame] = dataset.ReferencedFrameOfReferenceSequence
    [study] = frame.RTReferencedStudySequence
    [series] = study.RTReferencedSeriesSequence
    assert (frame.FrameOfReferenceUID, study.ReferencedSOPInstanceUID) == (FRAME, STUDY)
    assert series.SeriesInstanceUID == SERIES != dataset.SeriesInstanceUID
    z_text = {each.SOPInstanceUID: str(each.ImagePositionPatient[2]) for each in slices}
    assert [image.ReferencedSOPInstanceUID for image in series.ContourImageSequence] == [*z_text]
    for contour in contours_of(dataset):
        [image] = contour.ContourImageSequence
        assert set(map(str, contour.ContourData[2::3])) == {z_text[image.ReferencedSOPInstanceUID]}
    assert dataset.ApprovalStatus == "UNAPPROVED"
    for roi in dataset.StructureSetROISequence:
        assert (roi.ReferencedFrameOfReferenceUID, roi.ROIGenerationAlgorithm) == (
            FRAME,
            "AUTOMATIC",
        )
    parotid = dataset.RTROIObservationsSequence[0]
    assert parotid.RTROIIdentificationCodeSequence[0].CodeValue == "59798"
    assert (parotid.RTROIInterpretedType, parotid.ROIInterpreter) == ("ORGAN", "")
    again, _ = written(tmp_path, {"Parotid_L": blobs})
    assert again.SOPInstanceUID != dataset.SOPInstanceUID
    assert again.SeriesInstanceUID != dataset.SeriesInstanceUID


def test_attributes_that_the_ct_lacks_are_written_empty(tmp_path, program):
    for path in write_series(tmp_path):
        edit(path, PatientName=None, PatientBirthDate=None, StudyDate=None)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    dataset, _ = written(tmp_path, {"Brain": blobs})
    assert all(dataset[key].is_empty for key in ("PatientName", "PatientSex", "AccessionNumber"))
    assert before == {path: path.read_bytes() for path in before}
    assert validator_errors(program, tmp_path / "rs.dcm") == []


def test_a_ct_with_no_frame_of_reference_is_refused(tmp_path):
    for path in write_series(tmp_path):
        edit(path, FrameOfReferenceUID=None)
    with pytest.raises(InputError, match="FrameOfReferenceUID"):
        written(tmp_path, {"Brain": blobs})


@pytest.mark.parametrize(
    ("character_set", "name", "within_ihe"),
    [
        ("ISO_IR 100", "Prüfkörper^Été", True),
        (None, "Prüfkörper^Été", True),
        ("ISO_IR 192", "Фантом^模体", False),
        (["", "ISO 2022 IR 87"], "Mokei^Ichi=模型^一", False),
    ],
)
def test_patient_names_survive_byte_for_byte(tmp_path, character_set, name, within_ihe):
    declared = {"SpecificCharacterSet": character_set} if character_set else {}
    first, *_ = write_series(tmp_path, PatientName=name, **declared)
    dataset, notices = written(tmp_path, {"Brain": blobs})
    stored = pydicom.dcmread(first).get_item("PatientName").value
    assert dataset.get_item("PatientName").value == stored
    assert dataset.PatientName == name
    assert dataset.SpecificCharacterSet == (character_set or "ISO_IR 100")
    assert ("character set" not in "".join(notices)) == within_ihe


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_faults_in_the_cts_identity_are_copied_exactly_and_named(tmp_path):
    faulty = {"PatientSex": "Male", "SpecificCharacterSet": "ISO_IR 192", "PatientName": b"Pr\xfcf"}
    write_series(tmp_path, **faulty)
    dataset, notices = written(tmp_path, {"Brain": blobs})
    assert dataset.get_item("PatientName").value == b"Pr\xfcf"
    assert "PatientName, PatientSex, which DICOM forbids" in notices[-1]


def test_contours_lie_on_the_original_planes_of_a_tilted_uneven_scan(tmp_path, program):
    cosines, normal = (1, 0, 0, 0, 0.96, -0.28), np.array([0, 0.28, 0.96])
    planes = [ct_slice(np.zeros((30, 30)), (0, 0, z), cosines) for z in (0, 2, 4, 9, 14)]
    for n, plane in enumerate(planes):
        save(plane, tmp_path / f"{n}.dcm")
    dataset, notices = written(tmp_path, {"Brain": blobs})
    origins = {each.SOPInstanceUID: np.array(each.ImagePositionPatient) for each in planes}
    used = set()
    for contour in contours_of(dataset):
        used.add(image := contour.ContourImageSequence[0].ReferencedSOPInstanceUID)
        assert (points_of(contour) - origins[image]) @ normal == pytest.approx(0, abs=1e-3)
    assert used == origins.keys()
    assert "not axial" in notices[0]
    assert validator_errors(program, tmp_path / "rs.dcm") == []


def test_contours_on_an_enhanced_ct_name_their_frames(tmp_path, program):
    image, order = noise_image(), [2, 0, 3, 1]
    write_enhanced(tmp_path / "ct.dcm", image, order)
    dataset, notices = written(tmp_path, {"Brain": lambda shape: blobs(shape, sigma=3)})
    for contour in contours_of(dataset):
        k = order[contour.ContourImageSequence[0].ReferencedFrameNumber - 1]
        assert points_of(contour)[:, 2] == pytest.approx(image.grid.to_world([0, 0, k])[2])
    assert "multi-frame" in notices[0]
    assert validator_errors(program, tmp_path / "rs.dcm") == []


def test_a_file_that_reads_back_wrong_is_an_error(tmp_path, monkeypatch):
    write_series(tmp_path)
    draw = rtstruct_writer.draw
    monkeypatch.setattr(rtstruct_writer, "draw", lambda *arguments: draw(*arguments)[1:])
    with pytest.raises(AtlassegError, match="Brain did not read back"):
        written(tmp_path, {"Brain": blobs})


def test_name_type_and_colour_are_the_sites(tmp_path):
    write_series(tmp_path)
    case = read(tmp_path)
    organ = Organ("Brain", "A rather long name", "#0a1400", roi_type="AVOIDANCE")
    drawn = [Drawn(organ, Mask(case.ct.grid, blobs(case.ct.grid.shape)), "50 cm³\\ and ü")]
    [notice] = write_rtstruct(tmp_path / "rs.dcm", case.series, drawn, MADE, "keyhole")
    dataset = pydicom.dcmread(tmp_path / "rs.dcm")
    assert dataset.StructureSetROISequence[0].ROIName == "A rather long name"
    assert dataset.StructureSetROISequence[0].ROIDescription == "50 cm3/ and u"
    assert dataset.ROIContourSequence[0].ROIDisplayColor == [10, 20, 0]
    assert dataset.RTROIObservationsSequence[0].RTROIInterpretedType == "AVOIDANCE"
    assert "16 characters" in notice


@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "HFDL"])
def test_plastimatch_reads_the_same_masks(tmp_path, program, position):
    across, down = np.reshape(POSITIONS[position], (2, 3))
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [0.8 * across, 1.3 * down, 2.5 * np.cross(across, down), (9, 8, 7)]
    )
    grid = Grid((50, 40, 6), affine)
    write_image(tmp_path / "ct", Image(grid, np.zeros(grid.shape)))
    masks = {"Brain": Mask(grid, blobs(grid.shape, 1)), "Lips": Mask(grid, blobs(grid.shape, 2, 3))}
    written(tmp_path, masks)
    theirs = plastimatch_masks(program, tmp_path / "rs.dcm", tmp_path / "ct", tmp_path / "out")
    assert all(same_region(theirs[name], mask) for name, mask in masks.items())


def test_itk_and_the_validator_take_our_ct_series(patient, program):
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(patient / "ct")))
    theirs, ours = reader.Execute(), read(patient).ct
    assert np.array_equal(SimpleITK.GetArrayFromImage(theirs).T, ours.voxels)
    assert theirs.TransformIndexToPhysicalPoint((3, 4, 5)) == pytest.approx(
        ours.grid.to_world([3, 4, 5])
    )
    assert validator_errors(program, patient / "ct" / "CT0001.dcm") == []
    assert validator_errors(program, patient / "rtstruct.dcm") == []


@pytest.mark.parametrize(
    "keyword", ["StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"]
)
def test_nothing_refers_to_a_ct_whose_slices_each_have_their_own_uid(tmp_path, keyword):
    for n, path in enumerate(write_series(tmp_path)):
        edit(path, **{keyword: f"2.25.10{n}"})
    with pytest.raises(InputError, match=f"differ in {keyword}, so no structure set can refer"):
        written(tmp_path, {"Brain": blobs})


@pytest.mark.parametrize(
    ("character_set", "patient", "name", "declared", "read_as"),
    [
        (None, "Doe", "Rückenmark", "ISO_IR 100", "Rückenmark"),
        ("ISO_IR 100", "Doe", "Опухоль", "ISO_IR 192", "Опухоль"),
        ("ISO_IR 100", "Müller", "Rückenmark", "ISO_IR 100", "Rückenmark"),
        ("ISO_IR 100", "Müller", "Mícha č", "ISO_IR 100", "Micha c"),
    ],
)
def test_a_name_outside_ascii_is_kept_unless_the_patients_would_change(
    tmp_path, character_set, patient, name, declared, read_as
):
    tags = {"SpecificCharacterSet": character_set} if character_set else {}
    write_image(tmp_path, noise_image(), PatientName=patient, **tags)
    case = read(tmp_path, contours=False)
    drawn = Drawn(Organ(name, name, "#102030"), Mask(case.ct.grid, blobs(case.ct.grid.shape)))
    notices = write_rtstruct(tmp_path / "rs.dcm", case.series, [drawn], MADE, "keyhole")
    dataset = pydicom.dcmread(tmp_path / "rs.dcm")
    assert dataset.get_item("PatientName").value.strip() == patient.encode("latin-1")
    assert dataset.SpecificCharacterSet == declared
    assert dataset.StructureSetROISequence[0].ROIName == read_as
    assert any("is written as" in each for each in notices) == (read_as != name)


def test_points_lines_and_empty_rois_read_back_with_their_colour_type_and_code(tmp_path, program):
    write_image(tmp_path, noise_image())
    case = read(tmp_path, contours=False)
    point, line = case.ct.grid.to_world([[2, 3, 1.4]]), case.ct.grid.to_world([[1] * 3, [2] * 3])
    rois = [
        Marked(Organ("Iso", "Iso", "#102030", roi_type="ISOCENTER"), (Mark(point),)),
        Marked(Organ("Scar", "Scar", "#ff0000", roi_type="MARKER"), (Mark(line),)),
        Marked(ORGANS["Brainstem"], ()),
    ]
    write_rtstruct(tmp_path / "rs.dcm", case.series, rois, MADE, "keyhole")
    assert validator_errors(program, tmp_path / "rs.dcm") == []
    iso, scar, empty = read(tmp_path).structures
    assert (iso.colour, iso.roi_type, iso.fma) == ("#102030", "ISOCENTER", None)
    np.testing.assert_allclose(iso.marks[0].points_mm, point, atol=1e-4)
    np.testing.assert_allclose(scar.marks[0].points_mm, line, atol=1e-4)
    assert (empty.fma, empty.marks, empty.absence) == (79876, (), "it has no contours")
