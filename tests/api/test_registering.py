"""One CT registered to another."""

import numpy as np
import pytest
from support import phantom, reordered

from atlasseg.api.registering import register
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.errors import InputError, RegistrationError


def dice(found, truth):
    inside = resample_mask(truth, found.grid).voxels
    return 2 * (found.voxels & inside).sum() / (found.voxels.sum() + inside.sum())


def test_contours_go_both_ways_onto_the_images_own_grids():
    fixed, moving = phantom(100), phantom(1)
    stored = reordered(fixed.ct, (2, 0, 1), [0, 1])
    deformation = register(stored, moving.ct, "fast")
    there = deformation.warp(moving.masks["Parotid_L"])
    back = deformation.inverse().warp(fixed.masks["Parotid_L"])
    assert (there.grid, back.grid) == (stored.grid, moving.ct.grid)
    assert dice(there, fixed.masks["Parotid_L"]) > 0.8
    assert dice(back, moving.masks["Parotid_L"]) > 0.8


def test_a_poor_match_is_refused(tmp_path):
    (tmp_path / "strict.toml").write_text(
        'based_on = "fast"\n[registration]\nmin_similarity = 0.99\n'
        'affine = [{ voxel = "9 mm", rigid_steps = 2 }]\n'
        'spline = [{ voxel = "10 mm", node_spacing = "60 mm", steps = 1, bending_mm2 = 30 }]'
    )
    with pytest.raises(RegistrationError, match=r"match poorly .* under 0\.99"):
        register(phantom(100).ct, phantom(1).ct, tmp_path / "strict.toml")


def test_a_scan_that_is_upside_down_is_refused():
    ct = phantom(1).ct
    flipped = Image(Grid(ct.grid.shape, np.diag([-1, 1, -1, 1]) @ ct.grid.affine), ct.voxels)
    with pytest.raises(RegistrationError, match="upside down"):
        register(phantom(100).ct, flipped, "fast")


def test_what_is_no_ct_is_refused():
    ct = phantom(1).ct
    with pytest.raises(InputError, match=r"the fixed image: .* Hounsfield"):
        register(Image(ct.grid, ct.voxels + 1024), ct)
    with pytest.raises(TypeError, match=r"the moving image must be of type atlasseg\.Image"):
        register(ct, ct.to_sitk())
