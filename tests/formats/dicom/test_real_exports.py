"""Exports of real scanners and planning systems."""

import numpy as np
import pydicom
import pytest
import shapely
from dicom_making import read
from other_programs import validator_errors
from scipy import ndimage
from support import MADE, same_region

from atlasseg.anatomy.naming import organ_named
from atlasseg.anatomy.organs import Organ, standard_dictionary
from atlasseg.formats.dicom.contours.rtstruct import read_structure_set
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, write_rtstruct
from atlasseg.formats.images.files import read_image, read_mask
from atlasseg.imaging.resample import resample, resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.convert import convert


def masks_of(case):
    return {each.name: each.mask for each in case.structures if each.mask}


def hu_in(case, mask):
    return case.ct.voxels[resample_mask(mask, case.ct.grid).voxels]


def assert_fills_its_contours(mask, path, name):
    """Against shapely's point-in-polygon test. A centre on a contour may go either way."""
    stored = pydicom.dcmread(path, force=True)
    [number] = (roi.ROINumber for roi in stored.StructureSetROISequence if roi.ROIName == name)
    [roi] = (roi for roi in stored.ROIContourSequence if roi.ReferencedROINumber == number)
    loops = [np.reshape(contour.ContourData, (-1, 3)) for contour in roi.ContourSequence]
    grid = mask.grid.extended_round(np.concatenate(loops))
    x, y, _ = grid.to_world(np.moveaxis(np.indices((*grid.shape[:2], 1)), 0, -1))[:, :, 0].T
    surely, maybe = np.zeros((2, *grid.shape), bool)
    for loop in loops:
        k = round(grid.to_index(loop[0])[2])
        for inside, margin_mm in (surely, -1e-5), (maybe, 1e-5):
            polygon = shapely.Polygon(loop[:, :2]).buffer(margin_mm)
            shapely.prepare(polygon)
            inside[..., k] ^= shapely.contains_xy(polygon, x, y).T
    ours = resample_mask(mask, grid).voxels
    assert surely.any()
    assert (np.sum(surely & ~ours), np.sum(ours & ~maybe)) == (0, 0), path.name


def test_head_neck_has_its_organs_and_each_eye_its_hole(archive, tmp_path):
    converted = convert(archive("head-neck"), tmp_path, "nifti")
    assert {naming.organ for naming in converted.namings} - {None} == {
        "Brain", "Brainstem", "SpinalCord", "Bone_Mandible", "Cavity_Oral", "Larynx", "OpticChiasm",
        *(f"{stem}_{side}" for stem in ("Parotid", "Eye", "Lens", "OpticNrv") for side in "LR"),
    }  # fmt: skip
    assert len(list((tmp_path / "structures").iterdir())) == 28
    assert "birth date" in converted.notices[0]
    for side in "LR":
        eye, lens = (
            read_mask(tmp_path / "structures" / f"{n}_{side}.nii.gz") for n in ("Eye", "Lens")
        )
        assert resample_mask(eye, lens.grid).voxels[lens.voxels].mean() < 0.1


def test_ibsi_to_the_voxel(archive, tmp_path):
    convert(archive("ibsi-phantom"), tmp_path, "nifti")
    ours = read_mask(tmp_path / "structures" / "GTV-1.nii.gz")
    assert ours.voxels.sum() == 125_256
    assert same_region(ours, read_mask(archive("ibsi-phantom") / "mask.nii"))


def test_analytic_shapes_hold_just_the_centres_inside_their_contours(archive):
    """A count of 0.6 mm voxels is not the contours' area: for one cone it is 3.2% more."""
    folder = archive("analytic-shapes")
    with pytest.raises(InputError, match="3 CT series"):
        read(folder, contours=False)
    paths = sorted((folder / "STRUCTURES").iterdir())
    assert len(paths) == 45
    for path in paths:
        gap_mm = int(path.stem.split("_")[1]) // 10
        [(name, mask)] = masks_of(read(folder, [f"{gap_mm} mm CT"], [path.name])).items()
        assert mask.grid.spacing_mm == pytest.approx((0.6, 0.6, gap_mm))
        assert_fills_its_contours(mask, path, name)


def test_feet_first_contours_sit_on_the_anatomy(archive):
    case = read(archive("feet-first"))
    assert_fills_its_contours(
        masks_of(case)["BODY"], archive("feet-first") / "rtstruct.dcm", "BODY"
    )
    body = resample_mask(masks_of(case)["BODY"], case.ct.grid).voxels
    # The couch is as dense as tissue, and rightly outside the body. It does not touch the phantom.
    pieces, _ = ndimage.label(case.ct.voxels > -300)
    phantom = pieces == np.bincount(pieces[pieces > 0]).argmax()
    assert body[phantom].mean() == pytest.approx(0.99585, abs=1e-5)
    moved = [np.flip(body, axis) for axis in range(3)]
    moved += [np.roll(body, step, axis) for axis in range(3) for step in (-1, 1)]
    assert max(other[phantom].mean() for other in moved) < 0.993


def test_every_contour_plane_of_the_uneven_pelvis_is_kept(archive):
    case = read(archive("pelvis-uneven-slices"))
    [path] = (p for p in archive("pelvis-uneven-slices").glob("*.dcm"))
    stack, masks = case.series.stack, masks_of(case)
    heights_mm = np.array([plane.origin_mm[2] for plane in case.series.planes])
    assert len(masks) == 9
    for roi in read_structure_set(path).rois:
        if roi.contours_mm:
            filled = resample_mask(masks[roi.name], stack.grid).voxels.any(axis=(0, 1))
            assert set(heights_mm[filled[stack.slices]]) == {loop[0, 2] for loop in roi.contours_mm}
    assert np.median(hu_in(case, masks["L.femur"])) > 150


def test_the_tilted_head_is_unsheared(archive, tmp_path):
    convert(archive("gantry-tilt"), tmp_path, "nifti")
    ct = read_image(tmp_path / "ct.nii.gz")
    axes = ct.grid.affine[:3, :3] / ct.grid.spacing_mm
    assert axes.T @ axes == pytest.approx(np.eye(3), abs=1e-5)
    for path in sorted(archive("gantry-tilt").rglob("*.dcm"))[::5]:
        stored = pydicom.dcmread(path)
        across, down = np.reshape(stored.ImageOrientationPatient, (2, 3)) * stored.PixelSpacing[0]
        affine = np.eye(4)
        affine[:3] = np.column_stack(
            [across, down, np.cross(across, down), stored.ImagePositionPatient]
        )
        plane = type(ct.grid)((512, 512, 1), affine)
        bone = stored.pixel_array.T + stored.RescaleIntercept > 300
        found = resample(ct, plane).voxels[..., 0] > 300
        assert 2 * (bone & found).sum() / (bone.sum() + found.sum()) > 0.9


@pytest.mark.parametrize(("name", "count", "clipped"), [("oncentra", 7, False), ("mim", 4, True)])
def test_the_phantoms_convert_and_what_is_clipped_is_reported(
    archive, tmp_path, name, count, clipped
):
    converted = convert(archive(f"{name}-phantom"), tmp_path, "nifti")
    assert len(masks_of(read(tmp_path))) == count
    assert ("cut off" in "".join(converted.notices)) == clipped


def test_each_vendors_structure_set_is_read_and_its_organs_named(archive):
    found = {
        path.name: {
            roi.name: organ.name
            for roi in read_structure_set(path).rois
            if roi.contours_mm and (organ := organ_named(roi.name, standard_dictionary()))
        }
        for path in archive("rtstruct-only-vendors").glob("*.dcm")
    }
    optics = {f"{stem}_{side}" for stem in ("Eye", "Lens", "OpticNrv") for side in "LR"}
    assert {name: sorted(organs.values()) for name, organs in found.items()} == {
        "brain_aria_eyes_chiasm.dcm": sorted({"Brain", "Brainstem", "OpticChiasm"} | optics),
        "brain_eclipse13.dcm": ["Brainstem"],
        "brain_gammaplan10.dcm": [],
        "brain_raystation6.dcm": ["Brainstem"],
        "lung_tomo5.dcm": ["Esophagus", "Trachea"],
    }


@pytest.mark.parametrize(
    "name",
    [
        "feet-first",
        "gantry-tilt",
        "ibsi-phantom",
        "mim-phantom",
        "oncentra-phantom",
        "pelvis-uneven-slices",
    ],
)
def test_a_structure_set_on_each_ct_is_valid(archive, tmp_path, program, name):
    case = read(archive(name), contours=False)
    voxels = np.zeros(case.ct.grid.shape, bool)
    voxels[40:90, 50:80] = True
    drawn = [Drawn(Organ("Rod", "Rod", "#ff0000"), Mask(case.ct.grid, voxels))]
    write_rtstruct(tmp_path / "rs.dcm", case.series, drawn, MADE, "keyhole")
    assert validator_errors(program, tmp_path / "rs.dcm") == []
