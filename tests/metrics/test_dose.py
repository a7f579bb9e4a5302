"""Dose figures and verdicts of masks, against closed forms."""

import numpy as np
import pytest
from dicom_making import square
from dose_making import linear
from support import reordered, site_from

from atlasseg.formats.text.constraints import parse_constraint
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.planes.filling import fill_finely
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.metrics.dose.comparison import DOSE_COLUMNS, OrganDose, compare_dose, dose_row
from atlasseg.metrics.dose.distribution import Dose
from atlasseg.runtime.errors import InputError


def dose_of(gy_at, **fields):
    """On points from −20 to 20 mm, whose voxels reach 1 mm further."""
    places = np.arange(-20.0, 21, 2)
    gy = gy_at(np.stack(np.meshgrid(places, places, places, indexing="ij"), axis=-1))
    return Dose(Image(Grid.from_spacing(gy.shape, (2, 2, 1), -20), gy), places + 20, **fields)


def box(bottom_mm, shape=(10, 10, 5)):
    """10 mm each way, unless it has another shape."""
    grid = Grid.from_spacing(shape, (1, 1, 2), (-4.5, -4.5, bottom_mm + 1))
    return Mask(grid, np.ones(shape, bool))


RISING = dose_of(linear(30, (0, 0, 1)))


def verdicts(record):
    return [(each.auto, each.reference) for each in record.constraints]


def test_a_cube_in_a_gradient():
    texts = "mean <= 36 Gy", "V38Gy < 50%", "V3800cGy <= 0.3 cc", "D50% < 40 Gy", "max < 39 Gy"
    record = compare_dose(RISING, box(2), box(0), [*map(parse_constraint, texts)])
    figures = record.reference.model_dump(include={"mean_gy", "max_gy", "d2_gy", "d003cc_gy"})
    assert list(figures.values()) == pytest.approx([35, 40, 39.8, 39.7], abs=0.005)
    assert list(record.difference.model_dump().values()) == pytest.approx([2] * 4, abs=0.001)
    values = [each.reference_value for each in record.constraints]
    assert values == pytest.approx([35, 20, 0.2, 35, 40], rel=0.002)
    assert [each.differs for each in record.constraints] == [True, False, True, False, False]
    for gy, percent in record.reference.dvh[1:]:
        assert gy == pytest.approx(40 - percent / 10, abs=0.005)
    assert OrganDose.model_validate_json(record.model_dump_json()) == record
    assert tuple(dose_row(record)) == DOSE_COLUMNS


def test_an_even_dose_meets_a_limit_that_it_equals():
    limits = map(parse_constraint, ["mean <= 30 Gy", "max < 30 Gy", "V30Gy < 99%", "V31Gy <= 0%"])
    record = compare_dose(dose_of(linear(30, (0, 0, 0))), None, box(0), [*limits])
    assert [each.reference for each in record.constraints] == ["met", "exceeded", "exceeded", "met"]
    assert record.reference.d2_gy == 30


def test_a_hot_spot_on_one_point_is_the_maximum():
    dose = dose_of(lambda points: 10 + 50.0 * (points == [2, 0, 4]).all(axis=-1))
    record = compare_dose(dose, box(8), box(0))
    assert (record.auto.max_gy, record.reference.max_gy) == (10, 60)


def test_no_dose_is_made_up_beyond_the_grid():
    limits = [*map(parse_constraint, ["mean <= 60 Gy", "max <= 45 Gy", "D90% < 10 Gy"])]
    record = compare_dose(RISING, box(16), box(30), limits)
    assert record.auto.covered_share == pytest.approx(0.5, abs=0.003)
    assert record.auto.covered_max_gy == pytest.approx(50, abs=0.01)
    assert record.reference.covered_share == 0
    assert {value for key, value in dose_row(record).items() if key.endswith("_gy")} == {None}
    assert verdicts(record) == [("unknown",) * 2, ("exceeded", "unknown"), ("unknown",) * 2]
    assert compare_dose(RISING, None, box(11)).reference.covered_share == 1


def test_a_tiny_organ_has_no_d003cc_and_is_judged_by_its_maximum():
    record = compare_dose(RISING, None, box(0, (2, 2, 2)), [parse_constraint("D0.03cc < 33 Gy")])
    assert (record.reference.d003cc_gy, record.auto.mean_gy) == (None, None)
    assert record.constraints[0].reference_value == pytest.approx(34, abs=0.01)
    assert verdicts(record) == [("unknown", "exceeded")]


def test_a_part_of_a_plan_gets_no_verdict():
    beam = dose_of(linear(2, (0, 0, 0)), is_whole_plan=False)
    record = compare_dose(beam, box(0), box(0), [parse_constraint("mean < 26 Gy")])
    assert verdicts(record) == [("unknown", "unknown")]


@pytest.mark.parametrize("seed", range(4))
def test_a_ragged_mask_keeps_its_voxels_mean_in_any_order_of_axes(seed):
    random = np.random.default_rng(seed)
    voxels = random.random((9, 9, 8)) < random.uniform(0.3, 1, 8) * (random.random(8) < 0.8)
    mask, gy_at = Mask(box(-8, voxels.shape).grid, voxels), linear(40, random.uniform(-0.5, 0.5, 3))
    record = compare_dose(dose_of(gy_at), reordered(mask, (2, 0, 1), (0, 2)), mask)
    found = record.reference
    assert found.mean_gy == pytest.approx(gy_at(mask.centre_mm()), rel=0.005)
    assert found.mean_gy < found.d2_gy < found.max_gy
    assert record.auto == found


def test_constraints_are_written_as_in_a_protocol(tmp_path):
    site = site_from(
        tmp_path,
        """
        [constraints]
        Parotids = "Dmean ≤ 26Gy"
        "Lt Parotid" = ["mean <= 2600 cGy", "V30 < 50 %", "V30Gy[%] < 50", "Mean[Gy] <= 26"]
        Cord = "D 0.03 cm³ < 45 Gy"
        """,
    )
    assert [(each.organ, str(each)) for each in site.constraints] == [
        ("Parotid_L", "mean <= 26 Gy"),
        ("Parotid_R", "mean <= 26 Gy"),
        ("Parotid_L", "V30Gy < 50%"),
        ("SpinalCord", "D0.03cc < 45 Gy"),
    ]
    # The repr is in the key of a prepared library.
    assert repr(site) == repr(site_from(tmp_path, ""))


def test_a_prv_is_grown_from_each_contour_of_its_organ(tmp_path):
    site = site_from(
        tmp_path,
        """
        [derived]
        Cord_PRV04 = { of = "SpinalCord", margin = "4 mm", name = "PRV cord" }
        Cord-PTV = { of = "Cord_PRV04", minus = "PTV*" }
        [constraints]
        "prv Cord" = "max <= 43 Gy"
        Cord-PTV = "max <= 43 Gy"
        """,
    )
    limits = site.constraints_on("SpinalCord")
    record = compare_dose(RISING, box(0), box(-2), limits)
    grown, cut = record.constraints
    assert (record.auto.max_gy, record.reference.max_gy) == pytest.approx((40, 38), abs=0.01)
    assert (grown.auto_value, grown.reference_value) == pytest.approx((44, 42), abs=0.01)
    assert record.changed_verdicts == (grown,)
    assert grown.constraint == "Cord_PRV04 max <= 43 Gy"
    assert (cut.auto_value, cut.auto, cut.reference) == (None, "unknown", "unknown")
    assert record.notes == ["Cord-PTV is not judged, as it is more than one organ with a margin"]
    beyond = compare_dose(RISING, None, box(-20), limits[:1])
    assert verdicts(beyond) == [("unknown", "unknown")]
    assert "Cord_PRV04 reaches beyond the dose grid" in beyond.notes


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Parotid = 26", "with its unit"),
        ('Parotid = "mean < 26"', "with its unit"),
        ('Parotid = "mean > 26 Gy"', "upper limit"),
        ('Parotid = "mean < 2,600 cGy"', "with its unit"),
        ('Parotid = "mean < 26%"', "Gy or cGy"),
        ('Parotid = "V30Gy < 50 Gy"', "% or cc"),
        ('Parotid = "V3000 < 50%"', "Is it in cGy"),
        ('Parotid = "D200% < 50 Gy"', "whole organ"),
        ('Brainstern = "max < 54 Gy"', "did you mean Brainstem"),
        ('SpinalCord_PRV05 = "max < 50 Gy"', r"no table \[derived.SpinalCord_PRV05\]"),
        ('Parotid = "Mean[Gy] < 26 cGy"', "with its unit"),
    ],
)
def test_a_doubtful_constraint_is_refused(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"constraints.*{cause}"):
        site_from(tmp_path, f"[constraints]\n{line}")


def test_outlines_are_filled_finely_with_their_holes_and_specks():
    stack = Stack.of_grid(Grid.from_spacing((500, 500, 150), (1, 1, 2)))
    ring = [square(10.3, 10.3, 9, 2), square(12.3, 12.3, 4, 2), square(14, 14, 0.001, 4)]
    mask = fill_finely(ring, stack, 0.1)
    assert mask.volume_cc == pytest.approx(2 * (81 - 16) / 1000, rel=0.005)
    assert mask.length_mm == 4
    apart = fill_finely([square(0, 0, 1, 2), square(490, 490, 1, 290)], stack, 0.02)
    assert apart.voxels.size < 5e7
