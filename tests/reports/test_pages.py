"""The reports in a real browser."""

import base64

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from support import phantom, reordered, result_of, rows_of, run, wait_until
from viewing import find, in_colour, opened, pixels, position_mm

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.formats.cases import write_nifti_case

HOSTILE = "=<script>document.title='run'<!-- #?%\"'"


@pytest.fixture(scope="module")
def out(library, tmp_path_factory):
    """A whole scan stored back to front, one cut through the parotids, and an empty folder."""
    folder, ct = tmp_path_factory.mktemp("pages"), phantom(100).ct
    top = int(ct.grid.to_index(phantom(100).masks["Parotid_L"].centre_mm())[2])
    short = ct.cropped((*(slice(0, n) for n in ct.grid.shape[:2]), slice(0, top)))
    write_nifti_case(folder / "cases" / "a whole one", reordered(ct, (1, 2, 0), [0, 2]), {})
    write_nifti_case(folder / "cases" / HOSTILE, short, {})
    (folder / "cases" / "empty").mkdir()
    run(
        "segment",
        folder / "cases",
        "--atlases",
        library,
        "--out",
        folder / "out",
        "--pipeline",
        "fast",
        expect=1,
    )
    return folder / "out"


def drawn(browser, organ, axis=2):
    """The (row, column) of each pixel in the organ's colour."""
    return in_colour(browser, standard_dictionary()[organ].rgb, axis)


def test_the_patients_left_is_drawn_by_the_label_l(browser, out):
    opened(browser, out / "a whole one" / "report.html")
    find(browser, "button[data-organ=Parotid_L]").click()
    truth_mm = phantom(100).masks["Parotid_L"].centre_mm()
    assert [position_mm(browser, axis) for axis in range(3)] == pytest.approx(truth_mm, abs=4)
    for axis in 2, 1:
        labels = browser.find_elements(By.CSS_SELECTOR, f"[data-axis='{axis}'] ~ b")
        assert max(labels, key=lambda label: label.rect["x"]).text == "L"
        assert (
            drawn(browser, "Parotid_R", axis)[:, 1].max()
            < 400
            < drawn(browser, "Parotid_L", axis)[:, 1].min()
        )
    find(browser, "button[data-organ=Brainstem]").click()
    stem, jaw = (drawn(browser, organ, 0).mean(axis=0) for organ in ("Brainstem", "Bone_Mandible"))
    assert stem[0] < jaw[0]
    assert stem[1] > jaw[1]


def test_wheel_keys_and_clicks_move_through_the_slices(browser, out):
    opened(browser, out / "a whole one" / "report.html")
    axial, start_mm = find(browser, "[data-axis='2']"), position_mm(browser, 2)
    ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(axial), 0, 100).perform()
    wait_until(lambda: position_mm(browser, 2) == pytest.approx(start_mm - 3), 10)
    axial.send_keys(Keys.ARROW_UP, Keys.ARROW_UP, Keys.PAGE_DOWN)
    assert position_mm(browser, 2) == pytest.approx(start_mm - 12)
    ActionChains(browser).move_to_element_with_offset(axial, -50, 0).click().perform()
    right_mm = position_mm(browser, 0)
    ActionChains(browser).move_to_element_with_offset(axial, 50, 0).click().perform()
    assert position_mm(browser, 0) > right_mm + 30


def test_windows_organs_and_disagreement_switch(browser, out):
    opened(browser, out / "a whole one" / "report.html")
    find(browser, "button[data-organ=Parotid_L]").click()
    soft, size = pixels(browser), np.ptp(drawn(browser, "Parotid_L"), axis=0)
    find(browser, "#zoom").send_keys(Keys.ARROW_RIGHT * 4)
    assert np.ptp(drawn(browser, "Parotid_L"), axis=0) == pytest.approx(3 * size, rel=0.1)
    find(browser, "#zoom").send_keys(Keys.HOME)
    find(browser, "input[value=bone]").click()
    assert (pixels(browser) == 255).all(axis=2).sum() < (soft == 255).all(axis=2).sum() / 2
    assert len(drawn(browser, "Parotid_L"))
    find(browser, "input[data-organ=Parotid_L]").click()
    assert not len(drawn(browser, "Parotid_L"))
    before = pixels(browser)
    find(browser, "#doubt").click()
    changed = np.argwhere((pixels(browser) != before).any(axis=2))
    assert 0 < len(changed) < 0.1 * 800**2


def test_a_warning_leads_to_its_slice(browser, out):
    opened(browser, out / HOSTILE / "report.html")
    find(browser, "button[data-organ=SpinalCord]").click()
    find(browser, "button[data-organ=Parotid_R][data-z]").click()
    [z_mm] = result_of(out / HOSTILE)["organs"]["Parotid_R"]["findings"][0]["z_mm"]
    assert position_mm(browser, 2) == pytest.approx(z_mm, abs=0.06)
    assert len(drawn(browser, "Parotid_R"))


def test_the_index_is_worst_first_and_names_stay_text(browser, out):
    browser.get((out / "index.html").as_uri())
    cells = browser.find_elements(By.CSS_SELECTOR, "td:first-child")
    assert [cell.text for cell in cells] == ["empty", HOSTILE, "a whole one"]
    find(browser, "a").click()
    wait_until(lambda: browser.find_elements(By.CSS_SELECTOR, "#viewer.ready"), 20)
    assert (find(browser, "h1").text, browser.title) == (HOSTILE, f"{HOSTILE}: automatic contours")
    assert rows_of(out / "summary.csv")[0]["case"] == f"'{HOSTILE}"
    assert browser.get_log("browser") == []


def test_a_report_is_one_small_file_that_prints(browser, out):
    path = out / "a whole one" / "report.html"
    opened(browser, path)
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert path.stat().st_size < 3e6
    assert base64.b64decode(browser.print_page()).count(b"/Subtype /Image") >= 5
