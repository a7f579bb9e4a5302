"""What a site's derived structures are made of, and how they are judged."""

import numpy as np
import pytest
from closed_forms import centres_mm, error_of, grid_of, sphere
from support import DICTIONARY, same_region, site_from

from atlasseg.anatomy.naming import organ_named
from atlasseg.anatomy.suffixes import as_compared, plain_name, suffixed
from atlasseg.contouring.derived.deriving import derive
from atlasseg.contouring.derived.parts import Stock, as_parts
from atlasseg.contouring.outcome import Outcome, with_derived
from atlasseg.contouring.plan import plan_organs
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import Contoured, failed, verdict
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import NO_CONTOURS, Author, Structure
from atlasseg.imaging.margins.margin import Margin
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Mask
from atlasseg.runtime.errors import InputError

GRID = grid_of((1, 1, 2), side_mm=44)
POINTS = centres_mm(GRID)
USUAL = """
[derived.SpinalCord_PRV05]
of = ["SpinalCord"]            # their union
margin = "5 mm"

[derived.Parotid_L-PTV]
of = ["Parotid_L"]
minus = ["PTV"]
"""


def region(voxels):
    return Mask(GRID, voxels).trimmed()


def ball(radius_mm, x=0, z=0):
    return region(sphere(radius_mm)(POINTS - [x, 0, z]) <= 0)


def ours(name, mask, *findings):
    organ = DICTIONARY[name]
    return Contoured(organ, verdict(organ, mask, findings, atlas_count=5), mask)


CORD = ours("SpinalCord", region(np.linalg.norm(POINTS[..., :2], axis=-1) < 4))
PAROTID = ours("Parotid_L", ball(10))
PTV = Structure("PTV", region(POINTS[..., 0] > 0))


@pytest.fixture
def made(tmp_path):
    def make(text, organs=(CORD, PAROTID), own=None):
        site, parts = site_from(tmp_path, text), None if own is None else as_parts(own)
        stock = Stock({each.organ.name: each for each in organs}, parts, site.dictionary)
        return {each.organ.name: each for each in derive(site.derived, stock, Stack.of_grid(GRID))}

    return make


def codes(contoured):
    return [each.code for each in contoured.result.findings]


def test_the_usual_two(made):
    prv, spared = made(USUAL, own=[PTV]).values()
    assert error_of(prv.mask, np.linalg.norm(POINTS[..., :2], axis=-1) - 9, GRID).worst_mm < 0.5
    assert spared.mask.volume_cc == pytest.approx(PAROTID.mask.volume_cc / 2)
    # That the cord leaves the scan was judged with the cord.
    assert (prv.result.status, spared.result.status) == ("ok", "ok")
    assert (prv.organ.roi_type, prv.organ.fma) == ("AVOIDANCE", None)
    assert spared.result.made_from == "Parotid_L; minus the case's 'PTV'"


def test_the_order_is_union_margin_within_minus(made):
    [ring] = made(
        """[derived.Ring]
        minus = ["A"]
        within = ["PTV", "Top"]
        margin = "0.4 cm"
        of = ["A", "B"]""",
        own=[
            Structure("A", ball(6)),
            Structure("B", ball(5, x=11)),
            Structure("Top", region(POINTS[..., 2] > 0)),
            PTV,
        ],
    ).values()
    inner = sphere(6)(POINTS)
    grown = np.minimum(inner, sphere(5)(POINTS - [11, 0, 0])) - 4
    exact = np.max([grown, -POINTS[..., 0], -POINTS[..., 2], -inner], axis=0)
    assert error_of(ring.mask, exact, GRID).worst_mm < 1
    assert ring.organ.roi_type == "CONTROL"


def test_one_may_use_a_later_one_that_is_not_exported(made):
    doubtful = ours("Parotid_L", ball(10), finding(Code.METAL))
    found = made(
        """[derived.Rind]
        of = "left parotid"
        minus = ["inner"]
        [derived.Inner]
        of = ["Parotis_li"]
        margin = "-3 mm"
        export = false""",
        [doubtful],
    )
    assert list(found) == ["Rind"]
    assert found["Rind"].mask.volume_cc == pytest.approx(4.189 * (1 - 0.7**3), rel=0.05)
    assert found["Rind"].result.status == "review"
    assert found["Rind"].result.reasons == ("Parotid_L: metal lies in or beside it",)


@pytest.mark.parametrize(
    ("own", "code"),
    [
        (None, Code.ROI_NOT_READ),
        ([], Code.NO_ROI),
        ([Structure("PTV70", PTV.mask)], Code.NO_ROI),
        ([Structure("PTV", PTV.mask, author=Author.ATLASSEG)], Code.NO_ROI),
        ([Structure("PTV", None, "it has no contours")], Code.ROI_REMARK),
        ([PTV, Structure("PTV", ball(3))], Code.SEVERAL_ROIS),
        ([Structure("ptv", ball(15))], Code.NOTHING_LEFT),
    ],
)
def test_without_a_usable_ptv_there_is_no_contour(made, own, code):
    spared = made(USUAL, own=own)["Parotid_L-PTV"]
    assert (spared.mask, spared.result.status, codes(spared)) == (None, "failed", [code])


def test_a_failed_or_unlent_part_fails_the_whole(made):
    outside = failed(CORD.organ, finding(Code.OUTSIDE_SCAN))
    prv, spared = made(USUAL, [outside], [PTV, Structure("Cord", ball(3))]).values()
    assert (prv.mask, prv.result.reasons) == (None, ("SpinalCord: it lies outside the scan",))
    assert (spared.mask, spared.result.reasons) == (None, ("Parotid_L: no usable atlas has it",))


def test_a_misspelt_organ_gets_a_suggestion(made):
    [found] = made('[derived.X]\nof = ["SpinalCrod"]').values()
    assert "Did you mean SpinalCord?" in found.result.reasons[0]


def test_a_star_takes_every_match_and_their_remarks(made):
    gappy = Structure("ptv [54]", region(POINTS[..., 2] > 0), notices=("2 slices are empty",))
    spared = made(STARRED, own=[PTV, gappy])["Parotid_L-PTV"]
    assert spared.mask.volume_cc == pytest.approx(PAROTID.mask.volume_cc / 4)
    assert spared.result.reasons == ("ptv [54]: 2 slices are empty",)


STARRED = USUAL.replace('PTV"', 'PTV*"')


def test_a_star_goes_on_past_an_empty_roi_but_not_past_a_damaged_one(made):
    blank, lost = Structure("PTV60", None, NO_CONTOURS), Structure("PTV54", None, "it is damaged")
    spared = made(STARRED, own=[PTV, blank])["Parotid_L-PTV"]
    assert spared.mask.volume_cc == pytest.approx(PAROTID.mask.volume_cc / 2)
    assert spared.result.reasons == ("PTV60: it has no contours",)
    assert made(STARRED, own=[blank])["Parotid_L-PTV"].mask is None
    assert made(STARRED, own=[PTV, lost])["Parotid_L-PTV"].mask is None


@pytest.mark.parametrize(
    ("table", "name", "share"),
    [
        ('of = ["CTV"]', "PTV_high", 1 / 4),
        ('of = ["PTV*"]', "ptv_high", 1 / 2),
        ('of = ["PTV"]', "PTV_high_auto", 1 / 2),
        ('of = ["CTV"]\nminus = ["PTV*"]', "PTV_high", 1 / 2),
    ],
)
def test_a_star_passes_over_only_what_the_site_makes_from_its_matches(made, table, name, share):
    own = [PTV, Structure(name, region(POINTS[..., 2] > 0))]
    spared = made(f"{STARRED}\n[derived.PTV_high]\n{table}", own=own)["Parotid_L-PTV"]
    assert spared.mask.volume_cc == pytest.approx(share * PAROTID.mask.volume_cc)


def test_a_margin_that_is_cut_or_lost_says_so(made):
    cut, lost = made(
        """[derived.Cut]
        of = ["Parotid_L"]
        margin = "6 mm"
        [derived.Lost]
        of = ["Parotid_L"]
        margin = { superior = "0.01 mm", inferior = "0 mm" }""",
        [ours("Parotid_L", region((np.abs(POINTS - [0, 0, 14]) < 4).all(axis=-1)))],
    ).values()
    assert cut.result.reasons == ("its margin is cut by the scan's upper edge",)
    assert cut.mask.grid.lies_on(GRID)
    assert codes(lost) == [Code.MARGIN_TOO_FINE]


@pytest.mark.parametrize(
    ("prefer", "organs", "names", "used", "notices"),
    [
        ("automatic", [PAROTID], ["Lt Parotid"], "Parotid_L", 1),
        ("physician", [PAROTID], ["Lt Parotid"], "the case's 'Lt Parotid'", 1),
        ("physician", [PAROTID], [], "Parotid_L", 1),
        ("automatic", [], ["Lt Parotid"], "the case's 'Lt Parotid'", 0),
    ],
)
def test_the_site_chooses_whose_organ_is_used(made, prefer, organs, names, used, notices):
    text = f'[derived.Copy]\nof = ["Parotid_L"]\nprefer = "{prefer}"'
    [copy] = made(text, organs, [Structure(name, ball(4)) for name in names]).values()
    assert (copy.result.made_from, len(copy.notices)) == (used, notices)
    assert same_region(copy.mask, PAROTID.mask if used == "Parotid_L" else ball(4))


def test_two_of_the_physicians_for_one_organ_are_not_guessed_between(made):
    twins = [Structure(name, ball(4)) for name in ("Lt Parotid", "Parotid_L")]
    [copy] = made('[derived.Copy]\nof = ["Parotid_L"]\nprefer = "physician"', own=twins).values()
    assert codes(copy) == [Code.SEVERAL_ROIS]


def test_a_derived_outline_is_the_only_one(tmp_path):
    site = site_from(tmp_path, '[derived.External]\nof = ["Body", "Bolus"]\ntype = "EXTERNAL"')
    plan = plan_organs([site.require("external")], site.dictionary, [], site.derived)
    [body] = plan.outlined
    outcome = Outcome((Contoured(body, verdict(body, ball(9), []), ball(9)),), {}, "", plan.derived)
    bolus = Structure("Bolus", ball(3, x=10))
    found = with_derived(outcome, [bolus], site.dictionary, Stack.of_grid(GRID)).organs
    assert [(e.organ.name, e.organ.roi_type) for e in found] == [
        ("Body", "ORGAN"),
        ("External", "EXTERNAL"),
    ]


@pytest.mark.parametrize(
    ("asked", "organs", "derived"),
    [
        ([], ["Brainstem", "SpinalCord", "Parotid_L"], ["SpinalCord_PRV05", "Parotid_L-PTV"]),
        (["spinalcord_prv05"], ["SpinalCord"], ["SpinalCord_PRV05"]),
        (["SpinalCord"], ["SpinalCord"], []),
    ],
)
def test_a_derived_name_asks_for_its_parts_and_no_more(tmp_path, asked, organs, derived):
    site, lent = site_from(tmp_path, USUAL), ["Brainstem", "SpinalCord", "Parotid_L"]
    plan = plan_organs(list(map(site.require, asked)), site.dictionary, lent, site.derived)
    assert [organ.name for organ in plan.wanted] == organs
    assert [each.organ.name for each in plan.derived] == derived


def test_other_commands_refuse_a_derived_name(tmp_path):
    site = site_from(tmp_path, USUAL)
    with pytest.raises(InputError, match="takes only organs"):
        plan_organs([site.require("Parotid_L-PTV")], site.dictionary, ["Parotid_L"])


def test_they_leave_the_key_of_a_prepared_library_alone(tmp_path):
    assert repr(site_from(tmp_path, USUAL + '[derived.In]\nof = ["Body"]')) == repr(Site())


def test_a_changed_table_changes_what_a_stored_result_is_known_by(tmp_path):
    sites = [site_from(tmp_path, USUAL.replace("5 mm", mm)) for mm in ("5 mm", "0.5 cm", "6 mm")]
    plans = [plan_organs([], each.dictionary, ["SpinalCord"], each.derived) for each in sites]
    assert repr(plans[0]) == repr(plans[1]) != repr(plans[2])


def test_a_union_stands_for_its_organs_and_a_table_gives_each_direction(tmp_path):
    text = """[organs.Both]
    union = ["Parotid_L", "Parotid_R"]
    [derived.Wide]
    of = ["Both"]
    margin = { all = "3\N{NO-BREAK SPACE}mm", left = "+1 cm", inferior = "−2 mm" }"""
    [wide] = site_from(tmp_path, text).derived
    assert [organ.name for organ in wide.of[0].organs] == ["Parotid_L", "Parotid_R"]
    assert wide.margin == Margin.even(3)._replace(left=10, inferior=-2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('A]\nof = ["PTV"]\nmargin = 5', "with its unit"),
        ('A]\nof = ["PTV"]\nmargin = "5"', "with its unit"),
        ('A]\nof = ["PTV"]\nmargin = "0,5 cm"', "with its unit"),
        ('A]\nof = ["PTV"]\nmargin = "50 cm"', "100 mm at most"),
        ('A]\nof = ["PTV"]\nmargin = { up = "5 mm" }', "'up' must be all, or one of"),
        ('A]\nof = ["PTV"]\nmargins = "5 mm"', "unknown key margins; the keys are of, margin"),
        ('A]\nmargin = "5 mm"', "derived.A.of is missing"),
        ('Cord_PRV05]\nof = ["Cord"]', "is named as a PRV, but has no"),
        ("A]\nof = []", "one name or more"),
        ('A]\nof = ["B"]\n[derived.B]\nof = ["PTV"]\nminus = ["a"]', "A uses B uses A"),
        ('Cord]\nof = ["PTV"]', "is a name of SpinalCord"),
        ('A]\nof = ["PTV"]\nname = "Lt Parotid"', "is a name of Parotid_L"),
        ('Body]\nof = ["PTV"]', "is a name of Body"),
        ('A]\nof = ["PTV"]\n[derived.a]\nof = ["PTV"]', "not only in case"),
        ('SpinalCord_PRV05a]\nof = ["X"]\n[derived.SpinalCord_PRV05b]\nof = ["X"]', "first 16"),
        ('"../A"]\nof = ["PTV"]', "cannot name a file"),
        ('AUX]\nof = ["PTV"]', "cannot name a file"),
        ('A]\nof = "X"\ntype = "EXTERNAL"\n[derived.B]\nof = "X"\ntype = "EXTERNAL"', "only one"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        site_from(tmp_path, f"[derived.{text}")


def test_a_suffix_survives_16_characters_and_makes_no_organ():
    taken = set()
    for organ in DICTIONARY:
        name = suffixed(organ.roi_name, taken)
        taken.add(as_compared(name))
        assert len(name) <= 16
        assert name.split("_auto")[0].endswith(organ.name[-2:]) or not organ.twin
        assert organ_named(name, DICTIONARY) is None
        assert plain_name(name, DICTIONARY) in (organ.roi_name, name)
    assert plain_name("Glnd_Subm_L_auto", DICTIONARY) == "Glnd_Submand_L"
    assert suffixed("SpinalCord_PRV05", {"spina_prv05_auto"}) == "Spin_PRV05_auto2"
