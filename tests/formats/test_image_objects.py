"""Images and masks to and from SimpleITK and nibabel."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from support import random_grid

from atlasseg.formats.images.files import read_image
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError


def some_image(seed=0, shape=(5, 6, 3), dtype="i2"):
    random = np.random.default_rng(seed)
    return Image(random_grid(random, shape), random.integers(0, 99, shape).astype(dtype))


def is_same(first, second):
    return first.grid.matches(second.grid, 1e-3) and np.array_equal(first.voxels, second.voxels)


@pytest.mark.parametrize(("seed", "dtype"), list(enumerate(["i2", ">i2", "f4", "f8", "u1", "i8"])))
def test_each_library_finds_a_voxel_where_we_do(seed, dtype, tmp_path):
    image, index = some_image(seed, dtype=dtype), (4, 1, 2)
    itk, nifti, place_mm = image.to_sitk(), image.to_nibabel(), image.grid.to_world(index)
    assert itk[index] == nifti.get_fdata()[index] == image.voxels[index]
    assert itk.TransformIndexToPhysicalPoint(index) == pytest.approx(place_mm)
    assert nib.affines.apply_affine(nifti.affine, index) == pytest.approx(place_mm * [-1, -1, 1])
    nib.save(nifti, tmp_path / "nibabel.nii")
    SimpleITK.WriteImage(itk, tmp_path / "itk.nii")
    assert is_same(Image.from_sitk(SimpleITK.ReadImage(tmp_path / "nibabel.nii")), image)
    assert is_same(Image.from_nibabel(nib.load(tmp_path / "itk.nii")), image)


@pytest.mark.parametrize("least", [90, 100])
def test_a_mask_comes_back_on_its_whole_grid(least):
    image = some_image()
    mask = Mask(image.grid, image.voxels > least)
    assert is_same(Mask.from_sitk(mask.to_sitk() * 255), mask)
    assert is_same(Mask.from_nibabel(mask.to_nibabel()), mask)


def test_no_voxels_are_shared():
    image = some_image()
    nifti = image.to_nibabel()
    back = Image.from_nibabel(nifti)
    nifti.dataobj[:] = -1
    assert is_same(image, some_image())
    assert is_same(back, some_image())


def test_units_scaling_and_a_changed_affine_count_as_in_a_file(tmp_path):
    nifti = nib.Nifti1Image(np.ones((2, 3, 4, 1), np.int16), np.diag([0.002, 0.002, 0.003, 1]))
    nifti.header.set_xyzt_units("meter")
    nifti.header.set_slope_inter(2, -1024)
    nib.save(nifti, tmp_path / "ct.nii")
    loaded = nib.load(tmp_path / "ct.nii")
    assert is_same(Image.from_nibabel(loaded), read_image(tmp_path / "ct.nii"))
    loaded.affine[0, 3] = 0.01
    image = Image.from_nibabel(loaded)
    assert image.grid.to_world([1, 1, 1]) == pytest.approx([-12, -2, 3])
    assert (image.voxels == -1022).all()


def test_an_unknown_left_is_refused_through_either_library(tmp_path):
    nib.save(nib.Nifti1Image(np.ones((2, 3, 4), np.int16), None), tmp_path / "ct.nii")
    with pytest.raises(InputError, match="no orientation"):
        Image.from_nibabel(nib.load(tmp_path / "ct.nii"))
    with pytest.raises(InputError, match="no orientation"):
        Image.from_sitk(SimpleITK.ReadImage(tmp_path / "ct.nii"))
    mirrored = some_image().to_nibabel()
    mirrored.set_qform(np.diag([-1, 1, 1, 1]) @ mirrored.affine)
    with pytest.raises(InputError, match="disagree in handedness"):
        Image.from_nibabel(mirrored)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Image.from_sitk(SimpleITK.Image(4, 4, SimpleITK.sitkInt16)), "one 3-D volume"),
        (lambda: Image.from_sitk(SimpleITK.Compose([some_image().to_sitk()] * 3)), "one 3-D"),
        (lambda: Image.from_sitk(some_image(dtype="f4").to_sitk() * np.nan), "NaN"),
        (lambda: Image.from_nibabel(some_image(dtype="c8").to_nibabel()), "plain numbers"),
        (lambda: Image.from_nibabel(nib.Nifti1Image(np.ones((2,) * 3), np.eye(4) / 1e3)), "units"),
        (lambda: Mask.from_sitk(some_image().to_sitk()), "zero and one value"),
        (lambda: Mask.from_nibabel(some_image().to_nibabel()), "zero and one value"),
    ],
)
def test_what_a_file_may_not_hold_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Image.from_sitk("ct.nii"), "type SimpleITK.Image, got str"),
        (lambda: Image.from_nibabel(some_image()), "type nibabel.Nifti1Image"),
    ],
)
def test_a_wrong_type_is_refused(call, cause):
    with pytest.raises(TypeError, match=cause):
        call()
