"""The parts of a replan: the bones' rigidity, carrying a mask, and each kind of evidence."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support import DICTIONARY, phantom, random_grid, same_region, smooth_noise

from atlasseg.contouring.replanning.carrying import carried_mask
from atlasseg.contouring.replanning.judging import carry_roi
from atlasseg.contouring.replanning.pair import compared
from atlasseg.contouring.replanning.rois import EarlierRoi
from atlasseg.contouring.verdicts.shape import pieces
from atlasseg.imaging.cases import Author, Structure
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.planes.specks import holes_of
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.transforms import IDENTITY, Affine, Spline, lattice_over
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.deformable.rigidity import Rigidity
from atlasseg.registration.same_patient import is_mirrored, match_rigidly, prepare_patient

GRID = Grid.from_spacing((40, 40, 14), (1, 1, 3))


def spline(grid, field=lambda points: 0 * points, affine=IDENTITY):
    lattice = lattice_over(grid, np.full(3, 6.0))
    nodes_mm = lattice.to_world(np.moveaxis(np.indices(lattice.shape), 0, -1))
    return Spline(affine, lattice, np.array(np.moveaxis(field(nodes_mm), -1, 0), "f", order="C"))


def test_bone_turns_for_nothing_and_scales_at_the_closed_forms_cost():
    grid = random_grid(np.random.default_rng(0), (12, 12, 12))
    turn = Rotation.from_rotvec([0.3, -0.2, 0.1]).as_matrix()
    start = spline(grid)
    rigidity = Rigidity(start, Image(grid, np.ones(grid.shape)), weight=2.0)
    cells_mm3 = 1000 * start.lattice.voxel_cc * np.prod(np.subtract(start.lattice.shape, 1))
    for scale in 1, 1.1:
        offsets_mm = spline(grid, lambda p, scale=scale: scale * p @ turn.T - p).offsets_mm
        strain = np.sqrt(3) * (scale**2 - 1)
        expected = 2.0 * 2 * 0.1 * (np.hypot(0.1, strain) - 0.1)
        assert rigidity(offsets_mm)[0] / cells_mm3 == pytest.approx(expected, abs=1e-4)


def test_the_rigiditys_gradient_is_its_slope_and_soft_tissue_is_free():
    random = np.random.default_rng(1)
    start, bone = spline(GRID), np.zeros(GRID.shape)
    bone[:12] = 1
    rigidity = Rigidity(start, Image(GRID, bone), weight=1.0)
    offsets_mm, step = random.standard_normal((2, *start.offsets_mm.shape))
    _, gradient = rigidity(offsets_mm)
    slope = (rigidity(offsets_mm + 1e-4 * step)[0] - rigidity(offsets_mm - 1e-4 * step)[0]) / 2e-4
    assert np.vdot(gradient, step) == pytest.approx(slope, rel=1e-4)
    assert not gradient[:, 6:].any()


@pytest.mark.parametrize("seed", range(4))
def test_with_no_deformation_every_voxel_stays_even_of_a_ragged_mask(seed):
    mask = Mask(GRID, smooth_noise(np.random.default_rng(seed), GRID.shape, 0.5 + seed / 2) > 0.8)
    assert same_region(carried_mask(mask.trimmed(), GRID, spline(GRID)), mask)


@pytest.mark.parametrize("shift_mm", [0.7, 1.5, 2.2])
def test_a_node_of_one_slice_keeps_its_volume_wherever_the_new_slices_fall(shift_mm):
    voxels = np.zeros(GRID.shape, bool)
    voxels[3:22, 3:22, 3:10] = voxels[30:35, 30:35, 6] = True
    moved = spline(GRID, affine=Affine(translation([0.4, 0.3, shift_mm])))
    large, node = pieces(carried_mask(Mask(GRID, voxels).trimmed(), GRID, moved))
    assert large.volume_cc == pytest.approx(19 * 19 * 21 / 1000, rel=0.01)
    assert node.volume_cc == pytest.approx(5 * 5 * 3 / 1000, rel=0.05)


def test_a_flat_top_half_way_between_two_slices_does_not_break_into_specks():
    voxels = np.zeros(GRID.shape, bool)
    voxels[4:36, 4:36, 3:9] = True
    noise = np.random.default_rng(0).normal
    wobbling = spline(GRID, lambda points: noise([0, 0, 1.5], 0.05, points.shape))
    carried = carried_mask(Mask(GRID, voxels).trimmed(), GRID, wobbling)
    assert max(ndimage.label(each)[1] for each in carried.voxels.T) == 1


def turned_by(degrees, shift_mm=(0.4, 0.3, 1.3)):
    """About the middle of the grid, so that the new slices cut the old ones."""
    turn, middle_mm = np.eye(4), GRID.corners_mm.mean(axis=0)
    turn[:3, :3] = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    return spline(
        GRID, affine=Affine(translation(middle_mm + shift_mm) @ turn @ translation(-middle_mm))
    )


@pytest.mark.parametrize("degrees", [0, 5, 10])
def test_a_thin_sloping_wall_stays_one_closed_ring_on_each_slice(degrees):
    i, j, k = np.indices(GRID.shape)
    from_wall = np.hypot(i - 20, j - 20) - (4 + k)
    funnel = Mask(GRID, (from_wall > 0) & (from_wall < 2))
    carried = resample_mask(carried_mask(funnel.trimmed(), GRID, turned_by(degrees)), GRID)
    for pixels in carried.voxels.T[3:-3]:
        assert ndimage.label(pixels)[1] == 1
        assert ndimage.label(~pixels, np.ones((3, 3)))[1] == 2
    assert carried.volume_cc == pytest.approx(funnel.volume_cc, rel=0.15)


@pytest.mark.parametrize("shift_mm", [0.7, 1.5, 2.2])
def test_a_small_hole_is_kept(shift_mm):
    voxels = np.zeros(GRID.shape, bool)
    voxels[5:35, 5:35, 2:12] = True
    voxels[18:20, 18:20, 6] = False
    carried = carried_mask(Mask(GRID, voxels).trimmed(), GRID, turned_by(0, (0.4, 0.3, shift_mm)))
    assert holes_of(carried).voxels.sum() == 4


def test_a_thin_nerve_that_crosses_the_new_slices_stays_in_one_piece():
    voxels = np.zeros(GRID.shape, bool)
    voxels[19, 3:37, 6] = True
    assert len(pieces(carried_mask(Mask(GRID, voxels).trimmed(), GRID, turned_by(12)))) == 1


def test_none_of_many_small_pieces_is_lost():
    voxels = np.zeros(GRID.shape, bool)
    voxels[4:36:5, 4:36:5, 6] = True
    assert len(pieces(carried_mask(Mask(GRID, voxels).trimmed(), GRID, turned_by(8)))) == 49


@pytest.fixture(scope="module")
def scan():
    return prepare_patient(phantom(100).ct)


def codes(scan, organ="Parotid_L", *, new=None, earlier=None, forward=None, backward=None, **more):
    """The findings on an organ, where all that is not given is as for two copies of one scan."""
    still = spline(scan.hu.grid)
    pair = compared(new or scan, earlier or scan, forward or still, backward or still)
    structure = Structure(organ, more.pop("mask", phantom(100).masks[organ]), **more)
    roi = EarlierRoi(structure, DICTIONARY[organ], DICTIONARY[organ])
    return [each.code for each in carry_roi(roi, pair).contoured.result.findings]


def swelling(scan, organ, factor, reach_mm):
    centre_mm = phantom(100).masks[organ].centre_mm()

    def field(points_mm):
        near = np.exp(-((np.linalg.norm(points_mm - centre_mm, axis=-1) / reach_mm) ** 4))
        return (factor - 1) * (points_mm - centre_mm) * near[..., None]

    return spline(scan.hu.grid, field)


def cut_at(organ, part):
    ct = phantom(100).ct
    k = int(ct.grid.to_index(phantom(100).masks[organ].centre_mm())[2])
    return prepare_patient(ct.cropped((slice(None), slice(None), slice(*part(k)))))


def test_an_organ_that_has_not_changed_has_no_finding(scan):
    assert codes(scan) == codes(scan, "SpinalCord") == []


def test_air_where_there_was_tissue_is_found_in_that_organ_alone(scan):
    centres_mm = scan.hu.grid.to_world(np.moveaxis(np.indices(scan.hu.grid.shape), 0, -1))
    hole = np.linalg.norm(centres_mm - phantom(100).masks["Parotid_L"].centre_mm(), axis=-1) < 7
    new = replace(scan, hu=Image(scan.hu.grid, np.where(hole, -1000, scan.hu.voxels)))
    assert codes(scan, new=new) == ["scans_differ"]
    assert codes(scan, "Parotid_R", new=new) == []


def test_a_reverse_registration_that_disagrees_is_found(scan):
    assert codes(scan, backward=spline(scan.hu.grid, lambda p: 0 * p + 1.5)) == ["inconsistent"]


def test_a_crushed_organ_is_found_by_its_jacobian_and_its_volume(scan):
    found = codes(scan, forward=swelling(scan, "Parotid_L", 1.4, 25))
    assert {"strained", "volume_changed"} <= set(found)


def test_a_bone_may_change_its_volume_less_than_a_gland(scan):
    for organ, is_flagged in ("Bone_Mandible", True), ("Parotid_L", False):
        found = codes(scan, organ, forward=swelling(scan, organ, 1.06, 150))
        assert ("volume_changed" in found) == is_flagged


def test_the_end_of_either_scan_is_found(scan):
    lower, upper = cut_at("Parotid_L", lambda k: (0, k)), cut_at("Parotid_L", lambda k: (k, None))
    assert codes(scan, new=lower) == ["cut_by_scan"]
    assert codes(scan, "OpticChiasm", new=lower) == ["outside_scan"]
    whole = phantom(100).masks["Parotid_L"]
    half = whole.cropped(whole.grid.window_round(upper.working.grid.corners_mm))
    assert codes(scan, earlier=upper, mask=half) == ["cut_by_prior"]


def test_a_cord_that_stops_with_the_earlier_scan_is_short_on_a_longer_one(scan):
    upper, whole = cut_at("SpinalCord", lambda k: (k, None)), phantom(100).masks["SpinalCord"]
    half = whole.cropped(whole.grid.window_round(upper.working.grid.corners_mm))
    assert codes(scan, "SpinalCord", earlier=upper, mask=half) == ["cut_by_prior"]
    assert codes(upper, "SpinalCord", mask=half) == []


def test_a_mirrored_scan_is_told_from_a_true_one_unless_the_head_is_symmetric(scan):
    def seems_mirrored(new, earlier):
        return is_mirrored(new, earlier, match_rigidly(new, earlier))

    ct = phantom(100).ct.reoriented()
    assert seems_mirrored(prepare_patient(ct.mirrored()), scan)
    assert not seems_mirrored(scan, scan)
    even = Image(ct.grid, np.maximum(ct.voxels, ct.voxels[::-1]))
    assert not seems_mirrored(prepare_patient(even.mirrored()), prepare_patient(even))


def test_a_contour_that_nobody_reviewed_is_not_made_good_by_carrying_it(scan):
    assert codes(scan, author=Author.ATLASSEG) == ["never_reviewed"]
