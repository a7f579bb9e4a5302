"""Which organs are bone."""

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.formats.text.site import read_site

STANDARD = {"Bone_Mandible", "Bone_Hyoid", "Bone_Mastoid_L", "Bone_Mastoid_R"}


def bones(dictionary):
    return {organ.name for organ in dictionary if organ.bone}


def test_the_standard_bones():
    assert bones(standard_dictionary()) == STANDARD


def test_a_site_says_what_is_bone_and_a_name_is_only_the_default(tmp_path):
    (tmp_path / "site.toml").write_text(
        "[organs]\nClivus = { bone = true }\nBone_Atlas = {}\nBoneMarrow = { bone = false }\n"
        'Epiglottis = {}\nMandible = { name = "JAW" }\nBone_Hyoid = { bone = false }'
    )
    found = bones(read_site(tmp_path / "site.toml").dictionary)
    assert found == STANDARD - {"Bone_Hyoid"} | {"Clivus", "Bone_Atlas"}
