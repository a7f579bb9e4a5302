import numpy as np
import pytest
from support import organs_of, phantom, site_from, turned

from atlasseg.anatomy.body import find_body
from atlasseg.anatomy.naming import name_structures, names_planning_aid
from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.anatomy.other_structures import safe_name
from atlasseg.anatomy.sides import side_of
from atlasseg.imaging.cases import Structure
from atlasseg.runtime.errors import InputError

ORGANS = standard_dictionary()
SPELLINGS = {
    "Brainstem": "Brain Stem|BrainStem|BRAIN_STEM|Hirnstamm|Tronc cérébral",
    "SpinalCord": "Cord|CORD|Spinal Cord|Spinal-Cord|Myelon|Moelle|Rückenmark",
    "SpinalCanal": "Canal|Spinal Canal|Vertebral canal|Spinalkanal",
    "Parotid_L": "Lt Parotid|L Parotid|l_parotid|lparotid|Lt_Parotid_Gland|Parotid-Left|LPAR|"
    "parotid_gland_left|Parotis_li|Parotide G|ParotidL|PAROTIDLT|Parotid (L)| parotid_l ",
    "Parotid_R": "R Parotid|Parotis_re|Parotide D|RightParotid|RPAR|rt.parotid",
    "Eye_L": "Lt. Eye|lt eye|Eyeball_L|Globe_L|Auge_li|Left Eye",
    "Lens_L": "eye_lens_left|Linse_li|Cristallin G|Lt. Lens|LLens",
    "OpticNrv_L": "Lt Optic Nerve|optic_nerve_left|OpticNerve_L|LON",
    "OpticNrv_R": "Right Optic Nerv|Rt. Optic Nerve",
    "Bone_Mandible": "Mandible|Mandible_Bone|Mandibula",
    "Glnd_Submand_R": "R Submandibular|SMG_R|submandibularis_re",
    "Esophagus": "ESOPHAGUS|Oesophagus",
    "Larynx": "larynx",
    "Lips": "LIPS",
}
NOT_ORGANS = (
    "CORD+MARGIN|lt parotid-ptv|Partial Esoph|SpinalCord_PRV05|Cord+|Cord 5mm|Parotid_L_old|"
    "Brainstem_opt|SPINAL CORD2|Parotid_L~|Cochlear|Orbital|Thyroid cartilage|Parotid L R|Kidney_L|"
    "Eye_L-Lens|Lt Eye - Lens|Brainstem_L|Eye|Parotid|"
)


@pytest.mark.parametrize("organ", SPELLINGS)
def test_clinics_spellings(organ):
    for name in SPELLINGS[organ].split("|"):
        assert organs_of([name]) == [organ], name


@pytest.mark.parametrize("name", NOT_ORGANS.split("|"))
def test_what_is_not_an_organ(name):
    assert organs_of([name]) == [None]


def test_every_standard_name_is_short_and_has_a_code_of_its_own():
    codes = [organ.fma for organ in ORGANS if organ.fma]
    assert len(codes) == len(set(codes))
    assert all(
        len(organ.name) <= 16 and ORGANS.find(organ.name.upper()) is organ for organ in ORGANS
    )


def test_a_near_match_is_only_suggested_and_never_for_a_planning_volume():
    mask = phantom(1).masks["Brainstem"]
    names = "Parotd_L", "lt parotid-ptv"
    typo, planning = name_structures([Structure(name, mask) for name in names], ORGANS)
    assert (typo.organ, planning.organ) == (None, None)
    assert "Parotid_L" in typo.note
    assert "Parotid" not in planning.note


def test_two_candidates_are_both_refused_unless_one_is_empty_or_a_machines():
    assert organs_of(["Cord", "Spinal Cord", "Canal"]) == [None, None, "SpinalCanal"]
    assert organs_of(["DL_Brainstem", "Brain Stem"]) == [None, "Brainstem"]
    mask = phantom(1).masks["Brainstem"]
    structures = [Structure("Cord", None, "it has no contours"), Structure("DLC_Cord", mask)]
    empty, machine = name_structures(structures, ORGANS)
    assert (empty.organ, machine.organ, machine.doubtful) == (None, "SpinalCord", True)


@pytest.mark.parametrize(
    ("axis", "degrees"), [("z", 0), ("z", 18), ("z", -18), ("y", 15), ("y", -15)]
)
def test_sides_are_told_from_the_body_however_it_lies(axis, degrees):
    ct, masks = turned(phantom(2).ct, phantom(2).masks, axis, degrees)
    body = find_body(ct)
    for name, mask in masks.items():
        if ORGANS[name].side:
            assert side_of(mask, body) == ORGANS[name].side, name


def test_a_structure_on_the_wrong_side_is_left_out():
    case = phantom(1)
    structures = [Structure(name, case.masks["Parotid_R"]) for name in ("L Parotid", "R Parotid")]
    wrong, right = name_structures(structures, ORGANS, find_body(case.ct))
    assert (wrong.organ, right.organ) == (None, "Parotid_R")
    assert "other side" in wrong.note


def test_safe_names_are_plain_distinct_and_never_an_organ():
    taken = set()
    names = [
        "../../x",
        "a/b",
        "a|b",
        "A:B",
        "Cord+",
        "DL_Cord+",
        "..",
        "模体",
        "NUL",
        "x" * 300,
        "-rf",
    ]
    for name in names:
        safe = safe_name(name, ORGANS, taken)
        assert safe[0].isalnum()
        assert np.all([c.isascii() and (c.isalnum() or c in "_-") for c in safe])
        assert (organs_of([safe]), len(safe) <= 64, safe != "NUL") == ([None], True, True)
        taken.add(safe.casefold())
    assert len(taken) == len(names)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_site_extends_and_renames(tmp_path, encoding):
    site = site_from(
        tmp_path,
        """
        holes = "nested"
        ignore = ["Cord"]
        [organs.parotid_l]
        name = "PAROTID LT"
        colour = [255, 0, 16]
        aliases = ["Ohrspeicheldrüse li"]
        [organs.SpinalCord]
        aliases = ["Canal"]
        [organs.Eye_L]
        aliases = ["Lt Orbit"]
        [organs.Hyoid]
        colour = "#00FF00"
        [organs.Eyes_All]
        union = ["Lt Eye", "Eye_R"]
        """,
        encoding,
    )
    names = ["OHRSPEICHELDRUSE_L", "hyoid", "canal", "cord", "Rt Parotid"]
    assert organs_of(names, site.dictionary) == [
        "Parotid_L",
        "Hyoid",
        "SpinalCord",
        None,
        "Parotid_R",
    ]
    assert organs_of(["Orbit_L"], site.dictionary) == ["Eye_L"]
    assert site.new_organs() == ["Hyoid"]
    parotid = site.dictionary["Parotid_L"]
    assert (parotid.roi_name, parotid.rgb, parotid.fma) == ("PAROTID LT", (255, 0, 16), 59798)
    assert (site.dictionary["Eyes_All"].parts, site.holes) == (("Eye_L", "Eye_R"), "nested")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('hole = "nested"', "unknown key hole"),
        ('[organs.Brain]\ncolour = "red"', "organs.Brain.colour"),
        ('[organs.Brain]\nname = "Hirn\\\\ü"', "ASCII"),
        ('[organs."../x"]', "names a file"),
        ('[organs.Parotid_L]\nname = "Rt gland"', "other side"),
        ('[organs.Parotid_R]\nname = "LPAROTID"', "other side"),
        ('[organs.Brain]\nname = "X"\n[organs.Lips]\nname = "x"', "both"),
        ('[organs.Brain]\nname = "Brainstem"', "both"),
        ('[organs.Both]\nunion = ["Parotd_L"]', "did you mean Parotid_L"),
        ('[organs.Both]\nunion = ["Both"]', "not of other unions"),
        ("[organs.Cord]\n[organs.SpinalCord]", "one organ"),
        ("holes = nested", "line 1"),
        ('[labels]\n1 = "Brainstem"\nCord = 1', "1 is named both 'Brainstem' and 'Cord'"),
        ("[labels]\nCord = -1", "labels: each line"),
        ("[labels]\nCord = true", "labels: each line"),
        ("[labels]\n1 = 2", "labels: each line"),
        ('labels = ["Cord"]', "labels: must be a table"),
    ],
)
def test_a_faulty_site_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"site\.toml.*{cause}"):
        site_from(tmp_path, text)


def test_a_site_names_labels_either_way_round(tmp_path):
    text = '[labels]\nbackground = 0\n1 = "Brainstem"\n"left parotid" = 12\n013 = "GTV"'
    assert site_from(tmp_path, text).labels == {1: "Brainstem", 12: "left parotid", 13: "GTV"}


def test_a_prefix_that_makes_a_planning_aid_is_told_from_one_that_does_not():
    aids = "PRV_|OPT |z_|zz|old_|partial_|avoid_|ring_|Ring2_|dose_|mask_PTV70-|pt1_opti_|3mm_"
    plain = "mask_|case_01_OAR_|Struct_|segrap_0001_|HN-CHUM-001_|Goldberg_|contouring_|seg-|"
    assert [text for text in aids.split("|") if not names_planning_aid(text)] == []
    assert [text for text in plain.split("|") if names_planning_aid(text)] == []
