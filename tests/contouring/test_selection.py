import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from support import phantom

from atlasseg.contouring.atlases.selection import _select_alike, most_similar
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.affine.start import start_similarity
from atlasseg.registration.embedding import embed, rank_by_embedding
from atlasseg.registration.likeness import likeness, look_of
from atlasseg.registration.mean_shape import (
    Shape,
    mean_image,
    shape_distances,
    shape_grid,
    shape_of,
)
from atlasseg.registration.prepare import prepare
from atlasseg.registration.register import register
from atlasseg.validation.size_curve import _from_fewer


def spiral(turns):
    return np.column_stack([turns * np.cos(turns), turns * np.sin(turns)])


def test_the_embedding_unrolls_a_spiral():
    turns = np.sqrt(np.linspace(9, 150, 120))
    places = embed(cdist(spiral(turns), spiral(turns)), neighbours=4, dimensions=1)
    assert abs(spearmanr(places[:, 0], turns).statistic) > 0.999


def test_a_target_is_ranked_along_the_spiral_and_not_across_its_turns():
    turns = np.sqrt(np.linspace(9, 150, 120))
    between, to_target = (
        cdist(spiral(turns), spiral(turns)),
        cdist(spiral(turns[60:61] + 0.01), spiral(turns))[0],
    )
    assert np.abs(rank_by_embedding(between, to_target, 4, 1)[:30] - 60).max() < 20
    by_distance = rank_by_embedding(between, to_target, 200, 1)
    assert by_distance.tolist() == np.argsort(to_target).tolist()
    assert np.abs(by_distance[:30] - 60).max() > 40


def test_shapes_are_compared_only_where_both_scans_reach():
    fields = np.zeros((3, 3, 4, 4, 4), np.float32)
    fields[1, 0], fields[2, 1] = 3, 4
    fields[2, ..., :2] = np.nan
    region = Mask(Grid.from_spacing((4, 4, 4), 1), np.ones((4, 4, 4), bool))
    distances = shape_distances([Shape(field) for field in fields], region)
    assert distances.tolist() == [[0, 3, 4], [3, 0, 5], [4, 5, 0]]


def test_the_mean_image_lies_nearer_to_its_patients_than_its_frame_does():
    settings = read_recipe("fast").registration
    scans = [prepare(phantom(seed).ct, settings.detail_mm) for seed in range(1, 6)]

    def deformations(frame):
        return [register(frame, scan, settings).deformation for scan in scans]

    def drift_mm(frame):
        shapes = [shape_of(frame, *pair) for pair in zip(scans, deformations(frame), strict=True)]
        mean = np.mean([shape.displacement_mm for shape in shapes], axis=0)
        tissue = rescale(frame.windowed, shape_grid(frame)).voxels > 0
        return np.nanmean(np.linalg.norm(mean, axis=0)[tissue])

    images = [(s.windowed, d) for s, d in zip(scans, deformations(scans[0]), strict=True)]
    assert drift_mm(mean_image(scans[0], images)) < 0.8 * drift_mm(scans[0])


def test_likeness_knows_a_scan_from_another_patients():
    first, second = (prepare(phantom(seed).ct, 3).windowed for seed in (1, 2))
    assert start_similarity(first, first) == pytest.approx(1, abs=0.1)
    assert 0.4 < start_similarity(first, second) < start_similarity(first, first)


def test_a_rare_organs_atlases_are_chosen_however_they_rank():
    organs = {name: {"Brainstem"} for name in "abcde"} | {"f": {"Brainstem", "Lens_L"}}
    choice = most_similar([0.5, 0.9, 0.8, 0.7, 0.6, 0.1], organs, count=3)
    assert choice.by_organ == {"Brainstem": set("bcdf"), "Lens_L": {"f"}}
    assert "a" not in choice


def test_a_scan_is_most_like_the_atlas_that_differs_from_the_mean_as_it_does():
    settings = read_recipe().registration
    mean = prepare(phantom(1).ct, 3)

    def look(seed, added_hu, slices=slice(None)):
        ct = phantom(seed).ct.cropped((slice(None), slice(None), slices))
        scan = prepare(Image(ct.grid, ct.voxels + added_hu), 3)
        return look_of(mean, scan, register(mean, scan, settings).deformation)

    target = look(2, 40)
    alike, short, unlike = look(3, 40), look(3, 40, slice(45, None)), look(3, -40)
    assert likeness(target, alike) > likeness(target, short) > 0 > likeness(target, unlike)


def test_a_smaller_library_is_drawn_from_all_the_atlases_and_the_recipe_selects_within_it():
    organs = {str(n): {"Brainstem", "Lens_L"} if n < 4 else {"Brainstem"} for n in range(12)}
    selection = _select_alike(np.arange(12), organs, count=3)
    drawn = {
        size: [_from_fewer(selection, size, str(seed)).by_organ for seed in range(100)]
        for size in (1, 5, 12)
    }
    assert {name for voters in drawn[1] for name in voters["Brainstem"]} == set(organs)
    assert {len(voters[organ]) for voters in drawn[1] for organ in voters} == {1}
    assert {len(voters["Brainstem"] - set("0123")) for voters in drawn[5]} <= {1, 2, 3}
    assert all(voters == selection.by_organ for voters in drawn[12])
