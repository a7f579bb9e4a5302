"""Cases and libraries as users have them."""

import json
import os
import shutil
import tempfile
import zipfile
from functools import cache
from unittest.mock import Mock

import layouts
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK
from dicom_making import edit, read, save, square, structure_set, write_image, write_series
from layouts import LAYOUTS, SUFFIXES, numbered, write, write_each, write_labels
from support import files_in, linked, phantom, reordered, result_of, run, same_region

from atlasseg.anatomy.naming import name_structures, organ_masks
from atlasseg.anatomy.phantom import make_phantom
from atlasseg.formats.cases import read_case, write_nifti_case
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.images import kinds
from atlasseg.formats.images.files import read_image, read_mask
from atlasseg.formats.layout import archives
from atlasseg.formats.sources import find_case, find_cases
from atlasseg.formats.text.site import Site
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.convert import convert
from atlasseg.workflows.score import compare

ORGANS = "Brainstem", "Parotid_L", "Parotid_R"
SITE = Site(labels={n: name for name, n in numbered(ORGANS).items()})


@cache
def small(seed=1):
    case = make_phantom(seed, (8.0, 9.0, 12.0))
    return case.ct, {name: case.masks[name] for name in ORGANS}


def organs_of(source, site=SITE):
    case = read_case(source, Choices(), bool, site, as_atlas=True)
    return case, organ_masks(name_structures(case.structures, site.dictionary), case.structures)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_form_and_axis_order_reads_as_the_same_patients(tmp_path, layout, seed):
    random, root = np.random.default_rng([seed, LAYOUTS.index(layout)]), tmp_path / "library"
    truth = {"hn_1": small(1), "hn_10": small(2)}
    for name, (ct, masks) in truth.items():
        how = tuple(random.permutation(3)), np.flatnonzero(random.random(3) < 0.5)
        stored = {organ: reordered(mask, *how) for organ, mask in masks.items()}
        layout(root, name, reordered(ct, *how), stored, random.choice(SUFFIXES))
    before, sources = files_in(root), find_cases([root])
    assert sorted(source.name for source in sources) == list(truth)
    for source in sources:
        (ct, masks), (case, found) = truth[source.name], organs_of(source)
        assert case.ct.reoriented().grid.matches(ct.grid)
        assert np.array_equal(case.ct.reoriented().voxels, ct.voxels)
        assert found.keys() == masks.keys()
        assert all(same_region(found[organ], masks[organ]) for organ in masks)
    assert files_in(root) == before


@pytest.mark.parametrize(
    ("layout", "name"),
    [(layouts.han_seg, "IMG_MR_T1"), (layouts.segrap, "image_contrast"), (layouts.nnunet, "_0001")],
)
def test_another_image_of_the_patient_is_named(tmp_path, layout, name):
    layout(tmp_path, "hn_1", *small(), ".nrrd")
    assert name in " ".join(read_case(find_case(tmp_path), Choices()).notices)


def test_two_cts_that_nothing_decides_between_need_a_choice(tmp_path):
    ct, masks = small()
    write(ct, tmp_path / "first.nii.gz")
    write(Image(ct.grid, ct.voxels + np.int16(9)), tmp_path / "second.nii.gz")
    write_each(masks, tmp_path, "{}.nii.gz")
    with pytest.raises(InputError, match=r"first\.nii\.gz and second\.nii\.gz.*--series"):
        read(tmp_path)
    assert np.array_equal(read(tmp_path, ["second"]).ct.voxels, ct.voxels + 9)
    write(small(2)[0], tmp_path / "first.nii.gz")
    case = read(tmp_path)
    assert (case.ct.grid.matches(ct.grid), "first.nii.gz" in case.notices[0]) == (True, True)


def test_a_flat_folder_is_a_batch_in_which_no_scan_is_lost(tmp_path):
    ct, _ = small()
    for name in "a", "a_2", "b":
        write(ct, tmp_path / f"{name}.nii.gz")
    layouts.write_mr(ct, tmp_path / "offset.nii.gz")
    (tmp_path / "damaged.nii.gz").write_bytes(b"\x1f\x8b")
    assert [each.name for each in find_cases([tmp_path])] == ["a", "a_2", "b", "damaged", "offset"]


def test_masks_without_a_ct_are_never_given_to_a_neighbour(tmp_path):
    ct, masks = small()
    write(ct, tmp_path / "p1" / "ct.nii.gz")
    write_each(masks, tmp_path / "p2" / "structures", "{}.nii.gz")
    first, second = find_cases([tmp_path])
    assert organs_of(first)[1] == {}
    with pytest.raises(InputError, match="no image that is a CT"):
        organs_of(second)


def test_listing_reads_a_fixed_share_of_each_file_once(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(-1000, 999, (128, 128, 200), np.int16)
    ct = Image(Grid.from_spacing(noise.shape, 1), noise)
    layouts.deepmind(tmp_path, "p0", ct, {"Brainstem": Mask(ct.grid, noise > 2000)}, ".nii.gz")
    root = tmp_path / "test" / "oncologist"
    for n in range(1, 100):
        shutil.copytree(root / "p0", root / f"p{n}", copy_function=os.link)
    unpacked, chunks = [], kinds.chunks

    def counted(storage):
        for chunk in chunks(storage):
            unpacked.append(len(chunk))
            yield chunk

    monkeypatch.setattr(kinds, "chunks", counted)
    assert len(find_cases([tmp_path])) == 100
    assert len(unpacked) == 200
    assert max(unpacked) < noise.nbytes / 10


def test_labels_with_no_names_are_refused_with_the_remedy(tmp_path):
    layouts.structseg(tmp_path, "1", *small(), ".nii.gz")
    with pytest.raises(InputError, match=r"label\.nii\.gz.*2, 5, 8.*\[labels\]"):
        organs_of(find_case(tmp_path), Site())


def test_a_table_of_labels_never_names_a_target_or_a_named_mask(tmp_path):
    ct, masks = small()
    layouts.structseg(tmp_path, "1", ct, masks, ".nii.gz")
    write_labels(masks, tmp_path / "1" / "PTVs.nii.gz")
    write_each({"Hyoid_piece": masks["Parotid_L"]}, tmp_path / "1", "{}.nii.gz", 2)
    case, found = organs_of(find_case(tmp_path))
    assert {each.name for each in case.structures} == {"PTVs", "Hyoid_piece", *ORGANS}
    assert same_region(found["Brainstem"], masks["Brainstem"])


def test_a_region_of_dataset_json_is_the_union_of_its_labels(tmp_path):
    ct, masks = small()
    layouts.nnunet(tmp_path, "hn_1", ct, masks, ".nii.gz")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"Glands": [5, 8]}}))
    found = {each.name: each.mask for each in organs_of(find_case(tmp_path))[0].structures}
    assert found.keys() == {"Glands", "label 2"}
    assert found["Glands"].voxels.sum() == sum(masks[name].voxels.sum() for name in ORGANS[1:])


@pytest.mark.parametrize(
    ("pattern", "is_organ"),
    [("Smith 2021-{}", True), ("seg_{}", True), ("PRV_{}", False), ("p1_old_{}", False)],
)
def test_a_shared_prefix_goes_unless_it_makes_a_planning_aid(tmp_path, pattern, is_organ):
    ct, masks = small()
    write(ct, tmp_path / "ct.nii.gz")
    write_each(masks, tmp_path / "structures", pattern + ".nii.gz")
    assert organs_of(find_case(tmp_path))[1].keys() == (set(ORGANS) if is_organ else set())


def test_a_mask_may_be_off_by_rounding_but_not_be_a_probability(tmp_path):
    mask, random = small()[1]["Brainstem"], np.random.default_rng(0)
    rounded = mask.voxels + random.choice(np.float32([0, -1e-7, 1e-6]), mask.grid.shape)
    assert same_region(read_mask(write(mask, tmp_path / "m.nii", voxels=rounded)), mask)
    write(small()[0], tmp_path / "image.nii")
    chance = mask.voxels * random.random(mask.grid.shape, np.float32)
    write(mask, tmp_path / "Brainstem.nii", voxels=chance)
    with pytest.raises(InputError, match=r"Brainstem\.nii.*Threshold"):
        read(tmp_path)


@pytest.mark.parametrize("has_qform", [True, False])
def test_a_nifti_with_two_sizes_of_voxel_is_refused(tmp_path, has_qform):
    image = nib.Nifti1Image(small()[0].voxels, None)
    image.set_qform(np.diag([4.0, 4, 3, 1]), int(has_qform))
    image.set_sform(np.eye(4), "aligned")
    nib.save(image, tmp_path / "ct.nii")
    with pytest.raises(InputError, match=r"sform.*1 × 1 × 1.*qform.*4 × 4 × 3"):
        read_image(tmp_path / "ct.nii")


@pytest.mark.parametrize(("unit", "mm"), [("cm", 10), ("millimeters", 1), ("inch", None)])
def test_the_units_of_a_nrrd(tmp_path, unit, mm):
    ct = Image(Grid.from_spacing(small()[0].grid.shape, 0.5, 3), small()[0].voxels)
    units = f'\nspace units: "{unit}" "{unit}" "{unit}"\nspace origin'
    path = write(ct, tmp_path / "ct.nrrd")
    path.write_bytes(path.read_bytes().replace(b"\nspace origin", units.encode(), 1))
    if mm is None:
        with pytest.raises(InputError, match="inch"):
            read_image(path)
    else:
        assert read_image(path).grid.corners_mm == pytest.approx(mm * ct.grid.corners_mm)


def test_a_detached_header_whose_voxels_are_gone_names_them(tmp_path):
    write(small()[0], tmp_path / "img.mhd")
    assert read(tmp_path).notices == ()
    [data] = tmp_path.glob("img.*raw")
    data.unlink()
    with pytest.raises(InputError, match=data.name):
        read(tmp_path)


def test_every_command_takes_the_same_of_two_sources_of_contours(tmp_path):
    ct, masks = small()
    write_image(tmp_path / "case", ct)
    corner_mm = masks["Brainstem"].points_mm()[0]
    save(structure_set({"Larynx": [square(-9, -9, 30, 0) + corner_mm]}), tmp_path / "case" / "rs")
    write_each(masks, tmp_path / "case" / "structures", "{}.nii.gz")
    converted = convert(tmp_path / "case", tmp_path / "out", "nifti")
    compared = compare(tmp_path / "out", tmp_path / "case")
    assert [naming.organ for naming in converted.namings] == list(compared.organs) == ["Larynx"]
    for notices in converted.notices, compared.notices:
        assert "structures/Brainstem.nii.gz" in " ".join(notices)
    assert len(read(tmp_path / "case", structure_sets=["structures"]).structures) == 3


def test_score_notices_masks_that_have_lost_their_place(tmp_path):
    ct, masks = small()
    write_nifti_case(tmp_path / "truth", ct, masks)
    for name, grid in ("bare", (1, 0)), ("moved", (ct.grid.spacing_mm, 3)):
        placed = Grid.from_spacing(ct.grid.shape, *grid)
        write_each({n: Mask(placed, m.voxels) for n, m in masks.items()}, tmp_path / name, "{}.nii")
    with pytest.raises(InputError, match="geometry"):
        compare(tmp_path / "bare", tmp_path / "truth")
    assert "grid" in compare(tmp_path / "moved", tmp_path / "truth").notices[0]


def test_score_reads_a_lone_label_map(tmp_path):
    layouts.totalsegmentator(tmp_path, "s1", *small(), ".nii.gz")
    scores = compare(tmp_path / "s1" / "segmentations.nii.gz", tmp_path / "s1").organs
    assert {organ: each.dice for organ, each in scores.items()} == dict.fromkeys(ORGANS, 1)


@pytest.mark.parametrize("form", ["dicom", "seg"])
def test_masks_and_their_dicom_ct_give_contours_of_that_ct(tmp_path, form):
    layouts.zipped(tmp_path / "in", "P7", *small(), ".nii.gz")
    convert(tmp_path / "in" / "P7.zip", tmp_path / "out", form)
    slices = list((tmp_path / "unzipped" / "P7" / "DICOM").iterdir())
    written = pydicom.dcmread(tmp_path / "out" / {"dicom": "rtstruct.dcm", "seg": "seg.dcm"}[form])
    for key in "PatientID", "StudyInstanceUID", "FrameOfReferenceUID":
        assert written[key].value == pydicom.dcmread(slices[0])[key].value
    assert {p.read_bytes() for p in slices} <= set(files_in(tmp_path / "out").values())
    found = organs_of(find_case(tmp_path / "out"))[1]
    assert all(same_region(found[organ], mask) for organ, mask in small()[1].items())


def test_a_slicer_file_keeps_organs_that_overlap(patient, tmp_path):
    convert(patient, tmp_path, "slicer")
    theirs, truth = SimpleITK.ReadImage(tmp_path / "structures.seg.nrrd"), read(patient)
    layers = SimpleITK.GetArrayFromImage(theirs).swapaxes(0, 2)
    assert 1 < layers.shape[3] < 4
    ours = organs_of(find_case(tmp_path))[1]
    for n, each in enumerate(truth.structures):
        layer, value = (int(theirs.GetMetaData(f"Segment{n}_{k}")) for k in ("Layer", "LabelValue"))
        assert theirs.GetMetaData(f"Segment{n}_Name") == each.name
        assert same_region(Mask(truth.ct.grid, layers[..., layer] == value), each.mask)
        assert same_region(ours[each.name], each.mask)


def test_convert_says_when_values_are_not_hounsfield_units(tmp_path):
    ct, masks = small()
    layouts.pddca(tmp_path, "case", Image(ct.grid, ct.voxels + np.int16(1024)), masks, ".nrrd")
    assert "Hounsfield" in " ".join(convert(tmp_path / "case", tmp_path / "out", "dicom").notices)


def test_an_archive_has_limits_is_named_in_faults_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for path in write_series(tmp_path / "files"):
            archive.write(path, f"../{path.name}")
    before = files_in(tmp_path)
    assert read(tmp_path / "export.zip").ct.grid.shape[2] == 5
    assert files_in(tmp_path) == before
    with zipfile.ZipFile(tmp_path / "export.zip", "a") as archive:
        archive.writestr("ct9.dcm", "damaged")
    with pytest.raises(InputError, match=rf"^{tmp_path}.export\.zip.ct9\.dcm"):
        read(tmp_path / "export.zip")
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="too large"):
        read(tmp_path / "export.zip")


def test_an_archive_of_other_things_is_no_case(tmp_path):
    for name in "a", "b":
        write_series(tmp_path / name, PatientID=name)
    with zipfile.ZipFile(tmp_path / "letters.zip", "w") as archive:
        archive.writestr("letter.txt", "Dear")
    progress = Mock()
    assert [each.name for each in find_cases([tmp_path], progress)] == ["a", "b"]
    assert "letters.zip" in progress.notice.call_args.args[0]


def test_several_libraries_are_used_as_one(library, patient, tmp_path):
    public = linked(tmp_path / "public", library, ["atlas_1", "atlas_2", "atlas_3"])
    own = phantom(4)
    masks = {"Brainstem": own.masks["Brainstem"], "Larynx": own.masks["Eye_L"]}
    layouts.pddca(tmp_path / "clinic", "atlas_1", own.ct, masks, ".nrrd")
    options = "--organ", "Brainstem", "--organ", "Larynx", "--pipeline", "fast", "--workers", 1
    libraries = "--atlases", public, "--atlases", tmp_path / "clinic"
    run("segment", patient, *libraries, "--out", tmp_path / "out", *options)
    organs = result_of(tmp_path / "out" / "patient")["organs"]
    assert {name: o["atlas_count"] for name, o in organs.items()} == {"Brainstem": 4, "Larynx": 1}


@pytest.mark.parametrize(
    ("scan", "masks_at"),
    [
        ("pt_01.nii.gz", "pt_02_{}.nii.gz"),
        ("imagesTr/hn_1_0000.nii.gz", "labelsTr/hn_1_2_{}.nii.gz"),
        ("Training/s_1/image.nii.gz", "Labels/s_2/{}.nii.gz"),
        ("p1/image.nii.gz", "p2/structures/{}.nii.gz"),
        ("imagesTs/c_3.nii.gz", "predictionsTs/c_3_{}.nii.gz"),
    ],
)
def test_masks_that_are_not_this_scans_are_never_taken_even_on_its_grid(tmp_path, scan, masks_at):
    write(small()[0], tmp_path / scan)
    write_each(small()[1], tmp_path, masks_at)
    [source] = (
        each for each in find_cases([tmp_path]) if (tmp_path / scan).is_relative_to(each.path)
    )
    assert organs_of(source)[1] == {}


@pytest.mark.parametrize("pattern", ["{{}}_{}.nii.gz", "masks/{{}}/{}.nii.gz"])
def test_a_case_may_be_named_at_the_end_of_its_masks(tmp_path, pattern):
    for name, seed in ("p1", 1), ("p2", 2):
        write(small(seed)[0], tmp_path / f"{name}.nii.gz")
        write_each(small(seed)[1], tmp_path, pattern.format(name))
    assert [organs_of(each)[1].keys() for each in find_cases([tmp_path])] == [set(ORGANS)] * 2


@pytest.mark.parametrize("extra", ["nifti/image.nii.gz", "ct.nii.gz", "backup.zip"])
def test_a_copy_of_the_ct_does_not_split_a_dicom_case(tmp_path, extra):
    write_image(tmp_path / "DICOM", small()[0])
    if extra.endswith(".zip"):
        shutil.make_archive(tmp_path / "backup", "zip", tmp_path / "DICOM")
    else:
        write(small()[0], tmp_path / extra)
    case = read(tmp_path)
    assert (case.source.path, extra in case.notices[0]) == (tmp_path, True)
    assert case.series


def test_a_stray_ct_hides_no_flat_batch_and_numbers_are_no_channels(tmp_path):
    for name in "ct", "2024_0000", "2024_0001":
        write(small()[0], tmp_path / "batch" / f"{name}.nii.gz")
    assert [each.name for each in find_cases([tmp_path])] == ["2024_0000", "2024_0001", "batch"]


def test_a_lone_mask_of_ones_is_not_the_first_label_of_a_table(tmp_path):
    write(small()[0], tmp_path / "image.nii.gz")
    write_each({"mask": small()[1]["Parotid_L"]}, tmp_path, "{}.nii.gz", 2)
    assert organs_of(find_case(tmp_path))[1] == {}


@pytest.mark.parametrize(
    ("layout", "part"),
    [
        (layouts.deepmind, "test/oncologist/hn_2/segmentations"),
        (layouts.structseg, "hn_2/label.nii.gz"),
        (layouts.nnunet, "labelsTr/hn_2.nii.gz"),
    ],
)
def test_score_knows_the_ct_that_lies_beside_a_file_of_contours(tmp_path, layout, part):
    for seed in 1, 2:
        layout(tmp_path / "set", f"hn_{seed}", *small(seed), ".nii.gz")
        write_nifti_case(tmp_path / f"plain{seed}", *small(seed))
    assert (
        compare(tmp_path / "set" / part, tmp_path / "plain2", site=SITE).organs["Brainstem"].dice
        == 1
    )
    with pytest.raises(InputError, match="the CTs differ"):
        compare(tmp_path / "set" / part, tmp_path / "plain1", site=SITE)


def test_a_ct_that_no_rtstruct_can_refer_to_still_gets_masks(library, patient, tmp_path):
    case = shutil.copytree(patient / "ct", tmp_path / "case")
    for n, path in enumerate(case.iterdir()):
        edit(path, FrameOfReferenceUID=f"2.25.{n + 1}")
    options = "--organ", "Brainstem", "--pipeline", "fast", "--workers", 1
    assert (
        "no RTSTRUCT"
        in run("segment", case, "--atlases", library, "--out", tmp_path / "o", *options).stdout
    )
    assert [path.name for path in tmp_path.glob("o/case/**/*.[dn]*")] == ["Brainstem.nii.gz"]
