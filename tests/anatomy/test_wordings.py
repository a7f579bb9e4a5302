"""Names as data sets, tools and clinics in other languages have them."""

import numpy as np
import pytest
from support import DICTIONARY, organs_of, site_from

from atlasseg.anatomy.naming import name_structures
from atlasseg.imaging.cases import Structure
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask

WORDINGS = {
    "Brainstem": "OAR_Brainstem|Hirnstamm OAR|Tronco cerebral|Tronco encefálico|mask_BrainStem",
    "SpinalCord": "OAR_SpinalCord|Médula|Midollo spinale|Ruggenmerg|Cord_Spinal",
    "SpinalCanal": "Canal medular|Canale midollare|Spinal-Canal",
    "Bone_Mandible": "OAR_Bone_Mandible|Mandibola|Onderkaak|Os mandibula",
    "OpticChiasm": "optical chiasma|op chiasm|Quiasma|Chiasma ottico|Optic-Chiasm|OAR Opt chiasm",
    "OpticNrv_L": "left optical nerve|Nerve_Optic_L|Opticus li|Nervio óptico izq|Optic-Nerve-Lt|"
    "nervo ottico sinistro|N. opticus sin|linker oogzenuw|Nervio optico I",
    "OpticNrv_R": "OAR_OpticNrv_R|Nervo ótico D|Nerf optique Dt|rechter Sehnerv|Optic N Rt",
    "Parotid_L": "Ohrspeicheldruese_L|Parótida izquierda|Parótida E|Parotida I|Gl. parotis links|"
    "Ghiandola parotide sn|Glande parotide gche",
    "Parotid_R": "Parótida direita|Parotide destra|Parotida dcha|Parotis dxt|rechte Parotis",
    "Glnd_Submand_L": "OAR_Glnd_Submand_L|Lt Submandib|left submand gl|Sous_Max_G|Submaxilar izda",
    "Glnd_Submand_R": "SubmandGland_R|Submandi re|submandibular_gland_right|Sottomandibolare dx",
    "Glnd_Lacrimal_L": "Glande lacrymale G|Lacrimal-Lt|Tränendrüse li|Glándula lagrimal izq",
    "Glnd_Thyroid": "Glande thyroïde|Tiroides|Schildklier|thyroid_gland",
    "Pituitary": "Glnd_Pituitary|Hipófisis|Ipofisi",
    "Eye_L": "Œil gauche|Occhio sx|Olho esquerdo|linkes Auge",
    "Lens_R": "Lense Rt|Cristalino dcho|Cristallino destro|eye_lens_right",
    "Cochlea_L": "L cochlear|Coclea li|Cóclea Esq.",
    "Cavity_Oral": "Cavidad oral|Cavo orale|Mondholte|OralCavity",
    "Larynx": "larynx_roi|larynx (OAR)",
    "Glottis": "Larynx_Glottic|OAR_Glottis",
    "Larynx_SG": "Larynx_Supraglot|OAR_Larynx_SG",
    "Musc_Constrict": "PharynxConst|Constrictor|Pharyngeal constrictor muscles|Constricteurs",
    "Musc_Constrict_S": "superior_pharyngeal_constrictor|PharynxConst_S|M. constrictor phar. sup.|"
    "Constrictor_S|Pharyngeal_Constrictor_S",
    "Musc_Constrict_M": "middle_pharyngeal_constrictor|Constricteur moyen|PharynxConst_M",
    "Musc_Constrict_I": "inferior_pharyngeal_constrictor|inferior_constrictor_muscle|Constrictor I",
    "Cricopharyngeus": "cricopharyngeus_muscle|OAR_Cricopharyngeus",
    "Esophagus_S": "OAR_Esophagus_S",
    "Lobe_Temporal_R": "right temporal lobes|TemporalLobe_R|Lóbulo temporal derecho",
    "Joint_TM_L": "left temporomandibular joint|TMjoint_L|ATM E",
    "Joint_TM_R": "Kiefergelenk re|ATM_D",
    "BrachialPlex_L": "Plexo braquial izquierdo|Plesso brachiale sx",
    "A_Carotid_L": "OAR_A_Carotid_L|left carotid artery",
    "A_Carotid_Int_R": "internal_carotid_artery_right",
    "Arytenoid": "OAR_Arytenoid",
    "BuccalMucosa": "OAR_BuccalMucosa",
    "Lung_L": "Lung-Lt|Poumon G",
    "Ear_Internal_L": "left inner ear|Oreille interne G",
    "Ear_Middle_R": "right middle ear|MiddleEar_R",
    "Bone_Mastoid_L": "Mastoid_L",
    "Musc_Temporal_L": "temporalis_left|left temporal muscle",
    "Pterygoid_Med_R": "medial_pterygoid_right",
    "Laryngl_Pharynx": "hypopharynx",
}
OTHERS = {
    "parts": "OAR_Eye_PL|OAR_Eye_AR|left mandible|Mandible_R|Lt_thyroid_lobe|BrainstemCore|"
    "Parotid_L_sup|Parotid deep L|larynx_air|lung_upper_lobe_left|Tongue base|Lower lip|Lip_S",
    "neighbours": "Thyroid_cartilage|Lacrimal bone L|Bone_Temporal_L|Temporal_L|Parotid node L|"
    "Submandibular LN R|sterno_thyroid_left|Parathyroid gland|auditory_canal_left|Brain artery|"
    "Cochlear nerve L|Pharynx|Gland|Optic tract L|Carotide externe G|Medulla|OAR",
    "aids": "OPT Lt Lens|L cochlear Opt|Chiasm opt|Chiasm_OPT OAR|Optic nerve opt L|"
    "larynx (OAR) - PTV|PRV_CochleaL03|Larynx-Trachee|Larynx-Glottis|zParotid_L|OAR_Cord_PRV|"
    "Ojo-Cristalino izq|Lens-Eye L|Médula+5|Tiroides 2|Lung_L-GTV|Brain-OARs",
    "no sure side": "Parotid_I|Parotid_E|Parotide S|Eye_I|Carótida E|Parotida izq dcha|"
    "Parotida E dcha|Le cristallin|Parotid ipsi|Constrictor M|Lung|Cochlear",
}


def block(cc):
    return Mask(Grid.from_spacing([1, 1, cc], [10, 10, 10], [0, 0, 0]), np.ones((1, 1, cc), bool))


def organs_by_volume(volumes_cc, dictionary=DICTIONARY):
    structures = [Structure(name, block(cc)) for name, cc in volumes_cc.items()]
    return [naming.organ for naming in name_structures(structures, dictionary)]


@pytest.mark.parametrize("organ", WORDINGS)
def test_each_wording_is_its_organ(organ):
    assert [name for name in WORDINGS[organ].split("|") if organs_of([name]) != [organ]] == []


@pytest.mark.parametrize("kind", OTHERS)
def test_looser_rules_let_nothing_else_in(kind):
    assert [name for name in OTHERS[kind].split("|") if organs_of([name]) != [None]] == []


def test_the_plainer_of_two_names_is_used():
    assert organs_of(["Larynx OAR", "Larynx"]) == [None, "Larynx"]
    assert organs_of(["Lung_L", "Lung_L_roi"]) == ["Lung_L", None]
    assert organs_of(["DL_Larynx", "Larynx OAR"]) == [None, "Larynx"]
    assert organs_of(["Tiroides", "Schildklier"]) == [None, None]


def test_a_tumour_named_after_its_site_is_not_that_organ():
    structures = [Structure("Tongue", block(9), roi_type="GTV"), Structure("Oropharynx", block(9))]
    assert [n.organ for n in name_structures(structures, DICTIONARY)] == [None, "Oropharynx"]


def test_an_orbit_is_told_from_the_eye_by_its_volume():
    assert organs_by_volume({"Orbit-Lt": 8, "R orbit": 27}) == ["Eye_L", "Orbit_R"]
    assert organs_by_volume({"Órbita derecha": 10, "Eye_L": 8}) == ["Eye_R", "Eye_L"]
    assert organs_by_volume({"Orbit_L": 27, "Eye_L": 8}) == ["Orbit_L", "Eye_L"]
    assert organs_by_volume({"Orbit_L": 8, "Occhio sx": 8}) == [None, "Eye_L"]


@pytest.mark.parametrize(
    ("text", "cc", "organ"),
    [
        ("", 8, "Eye_L"),
        ('[organs.Eye_L]\naliases = ["Lt Orbit"]', 27, "Eye_L"),
        ('[organs.Orbit_L]\nname = "ORBIT LT"', 8, "Orbit_L"),
        ('[organs.Orbits]\nunion = ["Orbit_L", "Orbit_R"]', 8, "Orbit_L"),
    ],
)
def test_a_site_has_the_last_word_on_the_orbit(tmp_path, text, cc, organ):
    assert organs_by_volume({"Orbit-Lt": cc}, site_from(tmp_path, text).dictionary) == [organ]


def test_what_a_site_calls_its_own_stays_so_though_it_is_standard(tmp_path):
    site = site_from(
        tmp_path,
        """
        [organs.Hyoid]
        aliases = ["Zungenbein"]
        [organs.lung_lt]
        [organs.Lung_R]
        name = "LUNG RT"
        [organs.Tiroides]
        [organs.Larynx_OAR]
        [organs.Larynx]
        [organs.Cavity_Oral-Tongue]
        [organs.Cochlea_L]
        aliases = ["Inner ear L", "Ear_Internal_L"]
        [organs.SpinalCord]
        aliases = ["Canal medular"]
        [organs.Lungs]
        union = ["lung_lt", "Lung_R"]
        """,
    )
    meant = {
        "zungenbein": "Hyoid",
        "Lung_L": "lung_lt",
        "Rt lung": "Lung_R",
        "TIROIDES": "Tiroides",
        "Thyroid": "Glnd_Thyroid",
        "larynx (OAR)": "Larynx_OAR",
        "Larynx": "Larynx",
        "Cavity_Oral-Tongue": "Cavity_Oral-Tongue",
        "Lt inner ear": "Cochlea_L",
        "Canal medular": "SpinalCord",
    }
    assert organs_of(meant, site.dictionary) == list(meant.values())
    assert site.dictionary["Lungs"].parts == ("lung_lt", "Lung_R")
    assert {"Lung_L", "Ear_Internal_L"}.isdisjoint(organ.name for organ in site.dictionary)


def test_a_union_may_be_of_further_organs(tmp_path):
    site = site_from(tmp_path, '[organs.Lungs]\nunion = ["Lung_L", "Rt lung"]')
    assert site.dictionary["Lungs"].parts == ("Lung_L", "Lung_R")
