import gzip
import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from dicom_making import read
from support import random_grid, reordered, same_region

from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.images.files import read_image, read_mask
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError

RAMP = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
CT = Image(Grid.from_spacing(RAMP.shape, (1, 2, 3), (7, 8, 9)), RAMP)


def write_with_itk(image, path):
    theirs = SimpleITK.GetImageFromArray(np.ascontiguousarray(image.voxels.T))
    theirs.SetSpacing(image.grid.spacing_mm.tolist())
    theirs.SetOrigin(image.grid.affine[:3, 3].tolist())
    theirs.SetDirection((image.grid.affine[:3, :3] / image.grid.spacing_mm).ravel().tolist())
    SimpleITK.WriteImage(theirs, path, useCompression=True)
    return path


def nifti(path, voxels=RAMP, sform=None, qform=None):
    image = nib.Nifti1Image(voxels, None)
    image.set_sform(sform, 0 if sform is None else 1)
    image.set_qform(qform, 0 if qform is None else 1)
    nib.save(image, path)
    return path


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_every_axis_order_reads_as_the_same_patient(tmp_path, suffix):
    for order, flips in itertools.product(itertools.permutations(range(3)), ([], [0], [1, 2])):
        path = write_with_itk(reordered(CT, order, flips), tmp_path / f"ct{suffix}")
        found = read_image(path).reoriented()
        assert found.grid.matches(CT.grid)
        assert np.array_equal(found.voxels, RAMP)


@pytest.mark.parametrize("seed", range(5))
def test_itk_reads_what_we_write(tmp_path, seed):
    image = Image(random_grid(np.random.default_rng(seed), RAMP.shape), RAMP)
    write_nifti(image, tmp_path / "ct.nii.gz")
    theirs = SimpleITK.ReadImage(tmp_path / "ct.nii.gz")
    assert theirs[3, 1, 4] == RAMP[3, 1, 4]
    expected_mm = image.grid.to_world([3, 1, 4])
    assert theirs.TransformIndexToPhysicalPoint((3, 1, 4)) == pytest.approx(expected_mm, abs=1e-3)


def test_nrrd_in_ras_is_turned_to_lps(tmp_path):
    header = (
        "NRRD0004\ntype: short\ndimension: 3\nspace: right-anterior-superior\nsizes: 4 5 6\n"
        "space directions: (-1,0,0) (0,-2,0) (0,0,3)\nspace origin: (-7,-8,9)\n"
        "endian: little\nencoding: raw\n\n"
    )
    (tmp_path / "ct.nrrd").write_bytes(header.encode() + RAMP.T.tobytes())
    assert read_image(tmp_path / "ct.nrrd").grid.matches(CT.grid)


def test_metres_and_a_fourth_axis_of_one_are_understood(tmp_path):
    image = nib.Nifti1Image(RAMP[..., None], np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "ct.nii")
    assert read_image(tmp_path / "ct.nii").grid.spacing_mm == pytest.approx([1, 2, 3])


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("ct.nrrd", "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 5 6\nencoding: raw\n\n"),
        ("ct.mha", "NDims = 3\nDimSize = 4 5 6\nElementType = MET_CHAR\nElementDataFile = LOCAL\n"),
    ],
)
def test_a_header_without_orientation_is_refused(tmp_path, name, header):
    (tmp_path / name).write_bytes(header.encode() + RAMP.tobytes())
    with pytest.raises(InputError, match="no orientation"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({}, "no orientation"),
        ({"sform": np.eye(4), "qform": np.diag([-1, 1, 1, 1])}, "handedness"),
        ({"sform": np.eye(4), "qform": np.diag([-1, -1, 1, 1])}, "handedness"),
        ({"sform": np.diag([900, 1, 1, 1])}, "limits"),
        ({"sform": np.eye(4), "voxels": np.where(RAMP == 7, np.nan, RAMP)}, "NaN"),
        ({"sform": np.eye(4), "voxels": np.zeros((3, 3, 3, 2))}, "3-D"),
        ({"sform": np.eye(4), "voxels": np.zeros((3, 3))}, "3-D"),
    ],
)
def test_an_unsafe_nifti_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"ct\.nii.*{cause}"):
        read_image(nifti(tmp_path / "ct.nii", **content))


def test_an_absurd_size_is_refused_from_the_header(tmp_path):
    header = nib.Nifti1Image(RAMP, np.eye(4)).header
    header.set_data_shape((4000, 4000, 4000))
    header["vox_offset"] = 352
    (tmp_path / "ct.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with pytest.raises(InputError, match="4000 × 4000 × 4000"):
        read_image(tmp_path / "ct.nii.gz")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.97])
def test_a_truncated_file_is_refused(tmp_path, suffix, share):
    noise = np.random.default_rng(0).integers(0, 999, (30, 30, 30), np.int16)
    path = write_with_itk(Image(Grid.from_spacing(noise.shape, 1), noise), tmp_path / f"ct{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read_image(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_flipped_bit_in_compressed_voxels_is_refused(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(0, 9, (30, 30, 30), np.int16)
    path = write_with_itk(Image(Grid.from_spacing(noise.shape, 1), noise), tmp_path / f"ct{suffix}")
    whole = path.read_bytes()
    for at in range(1000, len(whole) - 20, 997):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(InputError, match=path.name):
            read_image(path)


def test_a_metaimage_whose_axis_names_contradict_its_matrix_is_refused(tmp_path):
    path = write_with_itk(CT, tmp_path / "ct.mha")
    path.write_bytes(path.read_bytes().replace(b"= RAI", b"= LAI"))
    with pytest.raises(InputError, match="handedness"):
        read_image(path)


def test_a_mask_is_any_one_value_but_never_a_label_map(tmp_path):
    path = nifti(tmp_path / "m.nii", 255 * (RAMP > 100).astype(np.uint8), np.eye(4))
    assert read_mask(path).voxels.sum() == 19
    with pytest.raises(InputError, match="label map"):
        read_mask(nifti(path, RAMP % 3, np.eye(4)))


def test_a_mask_may_be_stored_another_way_but_not_on_another_grid(tmp_path):
    mask = Mask(CT.grid, RAMP % 7 == 0)
    write_nifti_case(tmp_path, CT, {"Brainstem": mask})
    path = tmp_path / "structures" / "Brainstem.nii.gz"
    write_nifti(reordered(mask, (2, 0, 1), [1]), path)
    assert same_region(read(tmp_path).structures[0].mask, mask)
    for spacing, origin in (
        ((1, 2, 3), (7.5, 8, 9)),
        ((1, 2, 3), (37, 8, 9)),
        ((1, 1, 3), (7, 8, 9)),
    ):
        write_nifti(Mask(Grid.from_spacing(RAMP.shape, spacing, origin), mask.voxels), path)
        with pytest.raises(InputError, match=r"Brainstem\.nii\.gz.*not on the CT's grid"):
            read(tmp_path)


@pytest.mark.parametrize("change", [lambda hu: hu + 1024, lambda hu: hu / 1000, lambda hu: 0 * hu])
def test_contouring_needs_hounsfield_units(tmp_path, change):
    hu = np.where(np.indices((30, 30, 30))[0] < 15, -1000.0, 40.0)
    read(nifti(tmp_path / "ct.nii", hu, np.eye(4))).check_contourable()
    with pytest.raises(InputError, match="Hounsfield"):
        read(nifti(tmp_path / "ct.nii", change(hu), np.eye(4))).check_contourable()


@pytest.mark.parametrize(
    ("blank", "kept", "cause"), [(slice(9, 12), 40, "3 slices"), ([], 3, "3 mm")]
)
def test_contouring_needs_a_whole_scan(tmp_path, blank, kept, cause):
    hu = np.where(np.indices((40, 40, 40))[0] < 15, -1000.0, 40.0)
    hu[..., blank] = -1000
    with pytest.raises(InputError, match=cause):
        read(nifti(tmp_path / "ct.nii", hu[..., :kept], np.eye(4))).check_contourable()
