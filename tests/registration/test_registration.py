import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.transform import Rotation
from support import FIVE_ORGANS, phantom, turned

from atlasseg.formats.text.recipes import read_recipe
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample, resample_mask, warp_mask
from atlasseg.imaging.transforms import IDENTITY, Affine, Spline, lattice_over
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.metrics.scores import dice
from atlasseg.registration.affine.fitting import fit_affine, fit_rigid, fit_trimmed
from atlasseg.registration.affine.matching import halfway, register_affine
from atlasseg.registration.affine.start import start_pose
from atlasseg.registration.deformable.folding import folded_share, unfold
from atlasseg.registration.prepare import prepare
from atlasseg.registration.register import check_plausible, register
from atlasseg.runtime.errors import RegistrationError

SETTINGS = read_recipe().registration


def known_affine(random, centre_mm):
    matrix = translation(random.uniform(-10, 10, 3))
    turn = Rotation.from_rotvec(random.uniform(-8, 8, 3), degrees=True).as_matrix()
    matrix[:3, :3] = turn @ (np.eye(3) + random.uniform(-0.05, 0.05, (3, 3)))
    return Affine(translation(centre_mm) @ matrix @ translation(-centre_mm))


def affine_between(target, atlas):
    fixed, moving = (prepare(ct, 3.0).windowed for ct in (target, atlas))
    start = start_pose(fixed, moving)
    return register_affine(fixed, moving, start, SETTINGS.affine, target.grid.spacing_mm)


def organ_points_mm(case):
    return np.concatenate([case.masks[organ].points_mm()[::20] for organ in FIVE_ORGANS])


def mean_dice(ct, masks, atlas):
    target = prepare(ct, SETTINGS.detail_mm)
    deformation = register(target, prepare(atlas.ct, SETTINGS.detail_mm), SETTINGS).deformation
    assert all(folded_share(deformation, mask.reoriented(), np.inf) == 0 for mask in masks.values())
    return np.mean(
        [dice(warp_mask(atlas.masks[o], target.grid, deformation), masks[o]) for o in masks]
    )


@pytest.mark.parametrize("seed", range(4))
def test_block_matching_recovers_a_known_affine(seed):
    atlas = phantom(1)
    truth = known_affine(np.random.default_rng(seed), atlas.ct.grid.corners_mm.mean(axis=0))
    found = affine_between(resample(atlas.ct, atlas.ct.grid, truth), atlas.ct)
    points_mm = organ_points_mm(atlas)
    assert np.linalg.norm(found.map(points_mm) - truth.map(points_mm), axis=1).mean() < 1.0


def test_swapping_the_images_gives_the_inverse():
    first, second = phantom(1), phantom(2)
    forward, backward = affine_between(first.ct, second.ct), affine_between(second.ct, first.ct)
    points_mm = organ_points_mm(first)
    assert backward.map(forward.map(points_mm)) == pytest.approx(points_mm, abs=0.05)


def test_halfway_is_the_geometric_mean():
    random = np.random.default_rng(0)
    a, b = (known_affine(random, np.zeros(3)).matrix for _ in range(2))
    assert halfway(a, b) == pytest.approx(a @ sqrtm(np.linalg.inv(b @ a)).real)


@pytest.mark.parametrize(("fit", "scale"), [(fit_rigid, 1.0), (fit_affine, 1.1)])
def test_trimming_ignores_four_wrong_pairs_in_ten(fit, scale):
    random = np.random.default_rng(1)
    truth = translation([5, -3, 8])
    truth[:3, :3] = scale * Rotation.from_euler("xz", [10, -6], degrees=True).as_matrix()
    source = random.uniform(-150, 150, (400, 3))
    destination = Affine(truth).map(source)
    destination[:160] += random.uniform(-10, 40, (160, 3))
    assert Affine(fit_trimmed(source, destination, fit)).map(source[160:]) == pytest.approx(
        destination[160:], abs=0.3
    )


@pytest.mark.parametrize(("axis", "degrees"), [(a, d) for a in "xyz" for d in (-15, 15)])
def test_a_turned_patient_is_still_registered(axis, degrees):
    target = phantom(100)
    masks = {organ: target.masks[organ] for organ in FIVE_ORGANS}
    assert mean_dice(*turned(target.ct, masks, axis, degrees), phantom(1)) > 0.8


def test_a_scan_of_the_jaws_alone_is_registered():
    target = phantom(100)
    *_, height = target.ct.grid.window_round(target.masks["Bone_Mandible"].points_mm())
    jaws = target.ct.cropped((*(slice(0, n) for n in target.ct.grid.shape[:2]), height))
    organs = "Bone_Mandible", "Parotid_L", "Parotid_R"
    assert (
        mean_dice(jaws, {o: resample_mask(target.masks[o], jaws.grid) for o in organs}, phantom(2))
        > 0.8
    )


@pytest.mark.parametrize(
    ("linear", "reason"),
    [
        (np.diag([-1, 1, 1]), "mirrors"),
        (np.diag([1, 0.5, 1]), "scales"),
        (Rotation.from_euler("z", 90, degrees=True).as_matrix(), "turns"),
    ],
)
def test_an_implausible_affine_is_refused(linear, reason):
    matrix = np.eye(4)
    matrix[:3, :3] = linear
    with pytest.raises(RegistrationError, match=reason):
        check_plausible(Affine(matrix))


@pytest.mark.parametrize("shape", [(40, 40, 2), (40, 40, 30)])
def test_a_featureless_block_gives_a_reason_and_no_crash(shape):
    block = Image(Grid.from_spacing(shape, 3), np.zeros(shape, np.int16))
    with pytest.raises(RegistrationError, match="anatomy"):
        register(prepare(block, 3), prepare(phantom(1).ct, 3), SETTINGS)


def test_folds_are_reported_and_mended():
    grid = Grid.from_spacing((40, 40, 40), 1.5)
    lattice = lattice_over(grid, np.full(3, 8.0))
    offsets_mm = np.zeros((3, *lattice.shape), np.float32)
    offsets_mm[0, 5, 5, 5] = 60
    folded, everywhere = (
        Spline(IDENTITY, lattice, offsets_mm),
        Mask(grid, np.ones(grid.shape, bool)),
    )
    assert folded_share(folded, everywhere) > 0
    assert folded_share(unfold(folded), everywhere) == 0
