"""`Deformation` against closed forms, finite differences, SciPy and SimpleITK."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support import random_grid, smooth_noise

from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample
from atlasseg.imaging.transforms import Affine, Spline, lattice_over
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.imaging.warping import deformation as module
from atlasseg.imaging.warping.deformation import Deformation
from atlasseg.runtime.errors import InputError, RegistrationError


def centres_mm(grid):
    return grid.to_world(np.stack(np.indices(grid.shape), axis=-1))


def centred(grid, centre_mm):
    return Grid(grid.shape, translation(centre_mm - grid.corners_mm.mean(axis=0)) @ grid.affine)


def bent(seed):
    """A spline between two tilted grids that lie far apart, and its deformation."""
    random = np.random.default_rng(seed)
    fixed, matrix = random_grid(random, (20, 18, 16)), translation(random.uniform(-200, 200, 3))
    matrix[:3, :3] = 1.1 * Rotation.from_rotvec(random.normal(0, 0.2, 3)).as_matrix()
    lattice = lattice_over(fixed, np.full(3, 12.0))
    offsets_mm = random.normal(0, 1.5, (3, *lattice.shape)).astype(np.float32)
    spline = Spline(Affine(matrix), lattice, offsets_mm)
    middle_mm = spline.affine.map(fixed.corners_mm.mean(axis=0))
    moving = centred(random_grid(random, (19, 21, 17)), middle_mm)
    return spline, Deformation.from_spline(spline, fixed, moving)


def linear(matrix, grid):
    points = centres_mm(grid)
    return Deformation.from_field(grid, Affine(matrix).map(points) - points)


def points_in(grid, margin=0, count=300):
    last = np.array(grid.shape) - 1
    return grid.to_world(np.random.default_rng(0).uniform(-margin, last + margin, (count, 3)))


@pytest.fixture(autouse=True)
def _several_slabs(monkeypatch):
    monkeypatch.setattr(module, "_SLAB_VOXELS", 2000)


@pytest.mark.parametrize("seed", range(3))
def test_it_maps_as_scipys_spline_and_the_methods_own_do(seed):
    spline, deformation = bent(seed)
    points, grid = points_in(deformation.fixed_grid, margin=15), deformation.fixed_grid
    nodes = np.clip(spline.lattice.to_index(points), 1, np.array(spline.lattice.shape) - 2).T
    offsets = [ndimage.map_coordinates(o, nodes, prefilter=False) for o in spline.offsets_mm]
    expected = spline.affine.map(points) + np.transpose(offsets)
    assert deformation.map(points) == pytest.approx(expected, abs=1e-5)
    assert deformation.map(points[0].tolist()) == pytest.approx(expected[0], abs=1e-5)
    assert deformation.map(np.empty((0, 3))).shape == (0, 3)
    assert np.abs(deformation.indices_on(grid, grid) - spline.indices_on(grid, grid)).max() < 1e-3
    assert np.abs(deformation.jacobian().voxels - spline.jacobian_on(grid)).max() < 1e-4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("as_field", [False, True])
def test_the_inverse_undoes_it_even_beyond_its_grid(seed, as_field):
    _, deformation = bent(seed)
    if as_field:
        deformation = Deformation.from_sitk(deformation.to_sitk())
    points, inverse = points_in(deformation.fixed_grid, margin=30), deformation.inverse()
    assert inverse.map(deformation.map(points)) == pytest.approx(points, abs=1e-3)
    assert np.array_equal(inverse.inverse().map(points), deformation.map(points))
    assert inverse.fixed_grid is deformation.moving_grid


def test_a_point_with_no_source_is_refused():
    flat = Grid.from_spacing((4, 4, 4), 1)
    stage = Spline(Affine(np.diag([1.0, 1, 0, 1])), flat, np.zeros((3, 4, 4, 4), np.float32))
    with pytest.raises(RegistrationError, match="cannot be inverted at"):
        Deformation.from_spline(stage, flat, flat).inverse().map([1, 1, 1])


def test_composing_maps_through_the_first_and_then_the_second():
    grid = Grid.from_spacing((5, 5, 5), 10)
    shift, double = linear(translation([3, 0, 0]), grid), linear(np.diag([2.0, 1, 1, 1]), grid)
    assert shift.then(double).map([5, 6, 7]) == pytest.approx([16, 6, 7])
    assert shift.then(double).inverse().map([16, 6, 7]) == pytest.approx([5, 6, 7], abs=1e-3)
    assert double.jacobian().voxels == pytest.approx(2)
    assert double.inverse().jacobian().voxels == pytest.approx(0.5)
    assert linear(np.diag([-1.0, 1, 1, 1]), grid).jacobian().voxels == pytest.approx(-1)


def test_the_jacobian_of_a_chain_on_a_tilted_grid_is_that_of_finite_differences():
    spline, first = bent(0)
    other = Spline(spline.affine, spline.lattice, -spline.offsets_mm)
    chain = first.then(
        Deformation.from_spline(other, first.fixed_grid, first.moving_grid).inverse()
    )
    tilted = random_grid(np.random.default_rng(5), (3, 3, 3))
    grid = centred(tilted, first.fixed_grid.corners_mm.mean(axis=0))
    points = centres_mm(grid)
    slopes = [(chain.map(points + h) - chain.map(points - h)) / 0.2 for h in 0.1 * np.eye(3)]
    expected = np.linalg.det(np.stack(slopes, axis=-1))
    assert chain.jacobian(grid).voxels == pytest.approx(expected, abs=3e-3)


def test_the_jacobian_of_a_field_is_simpleitks():
    # SimpleITK's filter takes the grid's axes for the world's.
    grid, random = Grid.from_spacing((12, 11, 10), (1, 2, 3)), np.random.default_rng(0)
    field = np.stack([smooth_noise(random, grid.shape) for _ in range(3)], axis=-1)
    deformation = Deformation.from_field(grid, field)
    transform = deformation.to_sitk()
    theirs = SimpleITK.DisplacementFieldJacobianDeterminant(transform.GetDisplacementField())
    gap = deformation.jacobian().voxels - Image.from_sitk(theirs).voxels
    assert np.abs(gap[1:-1, 1:-1, 1:-1]).max() < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_simpleitk_maps_and_resamples_as_it_does(seed):
    _, deformation = bent(seed)
    random, moving = np.random.default_rng(seed), deformation.moving_grid
    image = Image(moving, smooth_noise(random, moving.shape))
    tilted = random_grid(random, (9, 10, 11))
    for grid in None, centred(tilted, deformation.fixed_grid.corners_mm.mean(axis=0)):
        ours, transform = deformation.warp(image, grid, fill=-7), deformation.to_sitk(grid)
        theirs = SimpleITK.Resample(
            image.to_sitk(), ours.to_sitk(), transform, SimpleITK.sitkLinear, -7
        )
        assert np.abs(ours.voxels - Image.from_sitk(theirs).voxels).max() < 1e-3
        assert (ours.voxels != -7).any()
        points = points_in(ours.grid)
        mapped = np.array([transform.TransformPoint(point) for point in points.tolist()])
        assert deformation.map(points) == pytest.approx(mapped, abs=0.1)
        assert Deformation.from_sitk(transform).map(points) == pytest.approx(mapped, abs=1e-4)


def test_any_simpleitk_transform_comes_in_on_a_grid():
    grid = random_grid(np.random.default_rng(0), (6, 7, 8))
    turn = SimpleITK.Euler3DTransform((1, 2, 3), 0.3, -0.2, 2.0, (40, -50, 60))
    points = points_in(grid)
    expected = np.array([turn.TransformPoint(point) for point in points.tolist()])
    deformation = Deformation.from_sitk(turn, grid)
    assert deformation.map(points) == pytest.approx(expected, abs=1e-3)
    assert deformation.inverse().map(expected) == pytest.approx(points, abs=1e-3)


def test_a_saved_field_means_the_same_to_simpleitk_and_to_nibabel(tmp_path):
    _, deformation = bent(1)
    ours, theirs = tmp_path / "ours.nii.gz", tmp_path / "theirs.nii.gz"
    nib.save(deformation.to_nibabel(), ours)
    field = SimpleITK.ReadImage(ours, SimpleITK.sitkVectorFloat64)
    SimpleITK.WriteImage(field, theirs)
    transform = SimpleITK.DisplacementFieldTransform(field)
    points = centres_mm(deformation.fixed_grid)[::4, ::4, ::4].reshape(-1, 3)
    expected = pytest.approx(deformation.map(points), abs=1e-3)
    assert np.array([transform.TransformPoint(point) for point in points.tolist()]) == expected
    assert Deformation.from_nibabel(nib.load(theirs)).map(points) == expected


@pytest.mark.parametrize(("value", "fill"), [(-900, -1000), (60, 0)])
def test_beyond_a_ct_is_air_and_beyond_a_dose_is_zero(value, fill):
    grid = Grid.from_spacing((4, 2, 2), 1)
    image, shift = Image(grid, np.full(grid.shape, value)), translation([2, 0, 0])
    assert linear(shift, grid).warp(image).voxels[:, 0, 0].tolist() == [value] * 2 + [fill] * 2
    assert np.isnan(linear(shift, grid).warp(image, fill=np.nan).voxels[2:]).all()
    assert resample(image, grid, Affine(shift), fill=5).voxels[3, 0, 0] == 5
    assert resample(image, grid, Affine(shift)).voxels[3, 0, 0] == value


@pytest.mark.parametrize("scale", [0.3, 1, 5])
def test_a_small_mask_is_found_however_space_is_stretched(scale):
    grid = Grid.from_spacing((50, 45, 40), 1)
    deformation = linear(np.diag([scale] * 3 + [1.0]), grid)
    box = Grid.from_spacing((2, 2, 2), 1, scale * np.array([28, 44, 20]))
    mask = Mask(box, np.ones(box.shape, bool))
    warped = deformation.warp(mask)
    assert warped.grid is grid
    assert not warped.is_empty
    assert np.array_equal(warped.voxels, deformation.warp(mask.softened()).voxels >= 0.5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda d, m: d.map([1, 2]), r"shape \(..., 3\)"),
        (lambda d, m: d.map([1, 2, np.nan]), "finite"),
        (lambda d, m: d.warp(m, fill=1), "fill cannot be 1"),
        (lambda d, m: d.from_sitk(m.to_sitk()), "3 values a voxel"),
        (lambda d, m: d.from_sitk(SimpleITK.AffineTransform(3)), "no grid of its own"),
        (lambda d, m: d.from_sitk(SimpleITK.AffineTransform(2), m.grid), "3-D"),
        (lambda d, m: d.from_nibabel(nib.Nifti1Image(d.field_mm(), np.eye(4))), "ITK's form"),
        (lambda d, m: d.from_field(m.grid, d.field_mm() * np.nan), "NaN"),
    ],
)
def test_a_wrong_call_is_refused(call, cause):
    grid = Grid.from_spacing((3, 3, 3), 1)
    with pytest.raises(InputError, match=cause):
        call(linear(np.eye(4), grid), Mask(grid, np.ones(grid.shape, bool)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda d, m: d.warp(m.to_sitk()), "got SimpleITK.Image"),
        (lambda d, m: d.warp(m, m), "grid must be of type atlasseg.Grid"),
    ],
)
def test_a_wrong_type_is_refused(call, cause):
    grid = Grid.from_spacing((3, 3, 3), 1)
    with pytest.raises(TypeError, match=cause):
        call(linear(np.eye(4), grid), Mask(grid, np.ones(grid.shape, bool)))
