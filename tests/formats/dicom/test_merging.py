"""One structure set with the physician's ROIs, as they were, and ours."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from dicom_making import (
    FRAME,
    contour,
    ct_slice,
    edit,
    item,
    read,
    save,
    square,
    structure_set,
    write_series,
)
from other_programs import plastimatch_masks, validator_errors
from pydicom import uid
from pydicom.dataelem import RawDataElement
from support import DICTIONARY, MADE

from atlasseg.anatomy.naming import name_structures
from atlasseg.anatomy.organs import Organ
from atlasseg.formats.dicom.contours import carrying
from atlasseg.formats.dicom.contours.merging import write_merged
from atlasseg.formats.dicom.contours.rtstruct import fill_structures, read_structure_set
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn
from atlasseg.imaging.cases import Author
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.workflows.score import compare

LISTS = "StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence"
BODY = Organ("Body", "Body", "#00ff00", roi_type="EXTERNAL")
ODD_DIGITS = ["1.50", "+2.0", "4", "9e0", "2.000", "4.", "09", "8.123456789012", "4"]


def physicians(**attributes):
    """With a point, an empty ROI, one in another frame, private elements and a signature."""
    rois = {
        "spinalcord": [square(2.5, 2.5, 6, z) for z in (2, 4)],
        "L Parotid": [square(12.5, 2.5, 6, 4)],
        "Haut": [item(**_typed(ODD_DIGITS))],
        "Iso": [contour([(1, 2, 3)], "POINT")],
        "Empty": [],
        "On the MR": [square(0, 0, 5, 1)],
    }
    signed = {"ApprovalStatus": "APPROVED", "ReviewerName": "A^B", "ReviewDate": "20200102"}
    dataset = structure_set(rois, **signed, **attributes)
    dataset.StructureSetROISequence[5].ReferencedFrameOfReferenceUID = "2.25.9"
    dataset.ReferencedFrameOfReferenceSequence.append(item(FrameOfReferenceUID="2.25.9"))
    density = item(ROIPhysicalProperty="REL_ELEC_DENSITY", ROIPhysicalPropertyValue="1.000")
    outline = item(ObservationNumber=40, ReferencedROINumber=3, RTROIInterpretedType="EXTERNAL")
    outline.ROIPhysicalPropertiesSequence = [density]
    block = outline.private_block(0x3007, "VENDOR", create=True)
    block.add_new(1, "LO", "kept")
    block.add_new(2, "UL", 258)
    block.add_new(3, "SQ", [item(CodeMeaning="inner")])
    block[3].is_undefined_length = True
    dataset.RTROIObservationsSequence = [outline]
    dataset.private_block(0x3773, "VENDOR", create=True).add_new(1, "FD", 2.5)
    return dataset


def _typed(digits):
    count = len(digits) // 3
    return {
        "ContourGeometricType": "CLOSED_PLANAR",
        "NumberOfContourPoints": count,
        "ContourData": digits,
    }


def block(case, organ, start=4):
    """In the middle of the CT, wherever that is."""
    grid = case.ct.grid
    i, j, k = np.array(grid.shape) // 2 - start // 4
    window = grid.cropped((slice(i, i + 5), slice(j, j + start), slice(k, k + 2)))
    return Drawn(organ, Mask(window, np.ones(window.shape, bool)), "Automatic", automatic=True)


def merge(case, path, start=4):
    organs = DICTIONARY["SpinalCord"], DICTIONARY["Parotid_L"], DICTIONARY["Brainstem"], BODY
    drawn = [block(case, organ, start) for organ in organs]
    return write_merged(path, case.series, case.structure_set, drawn, MADE, "keyhole")


@pytest.fixture
def source(tmp_path):
    write_series(tmp_path / "case")
    return save(physicians(), tmp_path / "case" / "rs.dcm")


def values(dataset):
    """Each number in the digits that it is stored in."""
    return [
        (each.tag, [values(inner) for inner in each] if each.VR == "SQ" else str(each.value or ""))
        for each in dataset
        if each.tag.element
    ]


def assert_begins_with(merged, source):
    for keyword in LISTS:
        theirs = [values(each) for each in source.get(keyword, [])]
        assert [values(each) for each in merged[keyword]][: len(theirs)] == theirs


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_the_physicians_rois_are_kept_element_for_element(source, tmp_path, syntax):
    save(physicians(), source, syntax)
    merge(read(source.parent), tmp_path / "merged.dcm")
    before, after = pydicom.dcmread(source), pydicom.dcmread(tmp_path / "merged.dcm")
    assert_begins_with(after, before)
    assert "\\".join(ODD_DIGITS).encode() in (tmp_path / "merged.dcm").read_bytes()
    assert after[0x37731001].value == before[0x37731001].value
    frames = [each.FrameOfReferenceUID for each in after.ReferencedFrameOfReferenceSequence]
    assert frames == [FRAME, "2.25.9"]


def test_it_is_a_new_unapproved_set_with_ours_under_free_names_and_numbers(source, tmp_path):
    merged = merge(read(source.parent), tmp_path / "merged.dcm")
    before, after = pydicom.dcmread(source), pydicom.dcmread(tmp_path / "merged.dcm")
    assert {after.SOPInstanceUID, after.SeriesInstanceUID}.isdisjoint(
        {before.SOPInstanceUID, before.SeriesInstanceUID}
    )
    assert after.ApprovalStatus == "UNAPPROVED"
    assert [each.keyword for each in after if "Review" in each.keyword] == []
    [predecessor] = after.PredecessorStructureSetSequence
    assert predecessor.ReferencedSOPInstanceUID == before.SOPInstanceUID
    ours = [(each.ROINumber, each.ROIName) for each in after.StructureSetROISequence[6:]]
    assert ours == [(41, "SpinalCord_auto"), (42, "Parotid_L"), (43, "Brainstem"), (44, "Body")]
    assert merged.organs["SpinalCord"].roi_name == "SpinalCord_auto"
    kinds = [each.RTROIInterpretedType for each in after.RTROIObservationsSequence]
    assert kinds == ["EXTERNAL", "ORGAN", "ORGAN", "ORGAN", "ORGAN"]


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_a_contour_too_long_for_its_vr_is_kept(source, tmp_path):
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.column_stack([10 + 8 * np.cos(angles), 10 + 8 * np.sin(angles), 0 * angles + 4])
    save(structure_set({"PTV": [circle]}), source)
    merge(read(source.parent), tmp_path / "merged.dcm")
    before, after = (
        pydicom.dcmread(path).ROIContourSequence[0].ContourSequence[0].get_item("ContourData")
        for path in (source, tmp_path / "merged.dcm")
    )
    assert (before.VR, after.value) == ("UN", before.value)


@pytest.mark.parametrize("count", [1, 700])
def test_a_set_that_an_archive_stored_as_un_is_kept(source, tmp_path, count):
    own = structure_set({"PTV": [square(2, 2, 5, 4 + n) for n in range(count)]})
    plain = save(own, tmp_path / "implicit.dcm", uid.ImplicitVRLittleEndian)
    for each in pydicom.dcmread(plain).elements():
        if each.tag.group == 0x3006:
            own[each.tag] = RawDataElement(each.tag, "UN", each.length, each.value, 0, False, True)
    own.set_original_encoding(False, True, "iso8859")
    assert b"\x06\x30\x39\x00UN" in save(own, source).read_bytes()
    merge(read(source.parent), tmp_path / "merged.dcm")
    assert_begins_with(pydicom.dcmread(tmp_path / "merged.dcm"), pydicom.dcmread(plain))


def test_contours_of_no_listed_roi_keep_their_number(source, tmp_path):
    own = structure_set({"PTV": [square(2, 2, 5, 4)], "Unlisted": [square(3, 3, 5, 4)]})
    own.StructureSetROISequence.pop()
    save(own, source)
    merge(read(source.parent), tmp_path / "merged.dcm")
    rois = pydicom.dcmread(tmp_path / "merged.dcm").StructureSetROISequence
    assert [each.ROINumber for each in rois] == [1, 3, 4, 5, 6]


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("ct_set", "patient", "own_set", "name", "written"),
    [
        ("ISO_IR 100", "Müller^Jörg", "ISO_IR 192", "Cord", "ISO_IR 100"),
        ("ISO_IR 100", "Müller^Jörg", "ISO_IR 100", "Rückenmark", "ISO_IR 100"),
        ("ISO_IR 100", "Miller^Joe", "ISO_IR 192", "脊髄", "ISO_IR 192"),
        ("ISO_IR 100", "Müller^Jörg", "ISO_IR 144", "Спинной мозг", "ISO_IR 192"),
        ("ISO_IR 192", "Müller^Jörg", ["", "ISO 2022 IR 87"], "脊髄", "ISO_IR 192"),
        ("ISO_IR 192", "Müller^Jörg", "ISO_IR 100", "Rückenmark", "ISO_IR 192"),
    ],
)
def test_both_files_text_survives(tmp_path, syntax, ct_set, patient, own_set, name, written):
    write_series(tmp_path / "case", SpecificCharacterSet=ct_set, PatientName=patient)
    own = structure_set({name: [square(2, 2, 5, 4)]}, SpecificCharacterSet=own_set)
    save(own, tmp_path / "case" / "rs.dcm", syntax)
    merge(read(tmp_path / "case"), tmp_path / "merged.dcm")
    after = pydicom.dcmread(tmp_path / "merged.dcm")
    assert (after.SpecificCharacterSet, after.PatientName) == (written, patient)
    assert after.StructureSetROISequence[0].ROIName == name


def test_a_changed_digit_is_caught_on_reading_back(source, tmp_path, monkeypatch):
    raw = carrying.Carrier._element

    def spoilt(*arguments):
        element = raw(*arguments)
        is_points = element.tag == pydicom.tag.Tag("ContourData")
        return (
            element._replace(value=element.value.replace(b"1.50", b"1.5 "))
            if is_points
            else element
        )

    monkeypatch.setattr(carrying.Carrier, "_element", spoilt)
    with pytest.raises(AtlassegError, match="did not read back"):
        merge(read(source.parent), tmp_path / "merged.dcm")


def test_a_set_that_changed_meanwhile_is_refused(source, tmp_path):
    case = read(source.parent)
    edit(source, StructureSetLabel="Newer")
    with pytest.raises(InputError, match="has changed since it was read"):
        merge(case, tmp_path / "merged.dcm")


def organs_in(folder):
    namings = name_structures(read(folder).structures, DICTIONARY)
    return {naming.organ: naming.name for naming in namings if naming.organ}


def test_later_reading_tells_theirs_from_ours(source, tmp_path):
    merge(read(source.parent), tmp_path / "merged.dcm")
    (tmp_path / "merged.dcm").replace(source)
    theirs = {"SpinalCord": "spinalcord", "Parotid_L": "L Parotid"}
    assert organs_in(source.parent) == theirs
    scored = compare(source, source.parent)
    assert {name: 0 <= s.dice < 0.5 for name, s in scored.organs.items()} == dict.fromkeys(
        theirs, True
    )
    assert all(np.isfinite(each.hd95_mm) for each in scored.organs.values())
    assert scored.unscored == ("Brainstem",)
    edit(source, ApprovalStatus="APPROVED")
    assert organs_in(source.parent) == theirs | {"Brainstem": "Brainstem"}


def test_merging_again_adds_only_what_is_new_and_passes_none_of_it(source, tmp_path):
    merge(read(source.parent), tmp_path / "once.dcm")
    once = pydicom.dcmread(tmp_path / "once.dcm")
    once.ROIContourSequence[-2].ContourSequence.pop()
    once.save_as(source)
    case = read(source.parent)
    merged = merge(case, tmp_path / "twice.dcm")
    assert_begins_with(pydicom.dcmread(tmp_path / "twice.dcm"), once)
    names = [merged.organs[name].roi_name for name in ("SpinalCord", "Brainstem")]
    assert names == ["SpinalCord_auto", "Brainstem_auto"]
    found = fill_structures(read_structure_set(tmp_path / "twice.dcm"), case.series, bool)
    assert [(each.name, each.author) for each in found[8:]] == [
        ("Brainstem", Author.EDITED),
        ("Body", Author.EDITED),
        ("Brainstem_auto", Author.ATLASSEG),
    ]
    (tmp_path / "twice.dcm").replace(source)
    assert merge(read(source.parent), tmp_path / "thrice.dcm").organs == merged.organs


def assert_others_agree(program, case, ct_folder, scratch):
    """The validator finds nothing new, and plastimatch draws the physician's ROIs as before."""
    source, path = case.structure_set.path, scratch / "merged.dcm"
    merge(case, path)
    assert_begins_with(pydicom.dcmread(path), pydicom.dcmread(source, force=True))
    assert set(validator_errors(program, path)) <= set(validator_errors(program, source))
    before = plastimatch_masks(program, source, ct_folder, scratch / "before")
    after = plastimatch_masks(program, path, ct_folder, scratch / "after")
    assert any(not mask.is_empty for mask in before.values())
    assert all(np.array_equal(mask.voxels, after[name].voxels) for name, mask in before.items())


def test_other_programs_agree_on_the_phantom(patient, program, tmp_path):
    assert validator_errors(program, patient / "rtstruct.dcm") == []
    assert_others_agree(program, read(patient), patient / "ct", tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    [
        "head-neck",
        "feet-first",
        "ibsi-phantom",
        "mim-phantom",
        "oncentra-phantom",
        "pelvis-uneven-slices",
    ],
)
def test_other_programs_agree_on_real_exports(archive, program, tmp_path, name):
    case = read(archive(name))
    assert_others_agree(program, case, case.series.file.path.parent, tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_programs_agree_on_each_vendors_set(archive, program, tmp_path):
    """These come without a CT, so each gets a blank one round its contours."""
    paths = sorted(archive("rtstruct-only-vendors").glob("*.dcm"))
    assert len(paths) == 5
    for path in paths:
        own, folder = read_structure_set(path), tmp_path / path.stem
        points_mm = np.concatenate([each for roi in own.rois for each in roi.contours_mm])
        heights = np.unique(points_mm[:, 2].round(2))
        heights = np.arange(heights[0], heights[-1] + 1, np.diff(heights).min())
        size_mm = np.ptp(points_mm[:, :2], axis=0).max()
        for k, z in enumerate(heights):
            plane = ct_slice(
                np.zeros((128, 128)),
                (*points_mm[:, :2].min(axis=0), z),
                spacing=[size_mm / 127] * 2,
                PatientID=own.references.patient_id,
                FrameOfReferenceUID=own.rois[0].frame,
            )
            save(plane, folder / "ct" / f"{k}.dcm")
        assert_others_agree(
            program, replace(read(folder), structure_set=own), folder / "ct", folder
        )
