"""The viewer's keys, links, outlines, zoom and pan, on scans made by hand."""

import io

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from support import random_grid
from viewing import find, in_colour, opened, pixels, position_mm

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.results import CaseResult
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.judge import Contoured, verdict
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.reports.case_report import case_report
from atlasseg.reports.viewer import links

RED, PALE_RED, NAVY, PALE_NAVY = (255, 0, 0), (255, 127, 127), (0, 0, 64), (127, 127, 159)
GREY_HU, BRIGHT_HU = 0, 1000
MARKED_SLICE = 22


def block(grid, *window):
    voxels = np.zeros(grid.shape, bool)
    voxels[window] = True
    return Mask(grid, voxels).trimmed()


def organ(name, rgb, mask, *findings):
    named = Organ(name, name, f"#{bytes(rgb).hex()}")
    return Contoured(named, verdict(named, mask, findings), mask)


def write_page(path, ct, own, automatic):
    result = CaseResult(case="made up", command="check", recipe={"name": "none"})
    path.write_text(case_report(result, ct, own, automatic), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def tilted(tmp_path_factory):
    """Oblique slices, of which one is bright. The navy organ's two contours coincide."""
    affine = np.diag([2.0, 2.0, 2.5, 1])
    affine[:3, :3] = Rotation.from_euler("xy", [20, 8], degrees=True).as_matrix() @ affine[:3, :3]
    grid = Grid((90, 90, 40), affine)
    hu = np.full(grid.shape, GREY_HU, np.int16)
    hu[..., MARKED_SLICE] = BRIGHT_HU
    red, other_red, navy = (
        block(grid, *window)
        for window in (
            np.s_[10:20, 10:20, 15:30],
            np.s_[6:24, 6:24, 15:30],
            np.s_[60:80, 60:80, 5:35],
        )
    )
    found = finding(Code.METAL, red, [MARKED_SLICE - 15]), finding(Code.METAL, navy, range(9))
    own = [organ("Red", RED, red, found[0]), organ("Navy", NAVY, navy, found[1])]
    automatic = [organ("Red", RED, other_red), organ("Navy", NAVY, navy)]
    path = tmp_path_factory.mktemp("viewer") / "tilted.html"
    return write_page(path, Image(grid, hu), own, automatic)


@pytest.fixture
def page(browser, tilted):
    yield opened(browser, tilted)
    assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []


def press(page, *keys):
    ActionChains(page, duration=0).send_keys(*keys).perform()


def wheel(page, delta, times=1, at=(200, 200), **held):
    """As a touchpad sends it, at so many pixels from the axial plane's corner."""
    script = """
        const [deltaY, times, [x, y], held] = arguments, view = document.querySelector("canvas");
        const { left, top } = view.getBoundingClientRect();
        const event = { deltaY, clientX: left + x, clientY: top + y, ...held };
        for (let n = 0; n < times; n++) view.dispatchEvent(new WheelEvent("wheel", event))"""
    page.execute_script(script, delta, times, at, held)


def extent(points):
    return np.array([points.min(axis=0), points.max(axis=0)])


def test_the_arrows_change_the_slice_whatever_was_clicked(page):
    values = "return [...document.querySelectorAll('input')].map(i => [i.checked, i.value])"
    for control in "[value=bone]", "#doubt", "#zoom", "#dashed", "td input", "[data-z]", "summary":
        find(page, control).click()
        before_mm, before = position_mm(page, 2), page.execute_script(values)
        press(page, Keys.ARROW_UP, Keys.ARROW_UP, Keys.ARROW_DOWN)
        assert position_mm(page, 2) - before_mm == pytest.approx(2.33, abs=0.1), control
        assert page.execute_script(values) == before


def test_the_keyboard_alone_works_the_controls_and_each_plane(page):
    press(page, Keys.TAB, Keys.ARROW_RIGHT, Keys.TAB, Keys.SPACE, Keys.TAB, Keys.ARROW_RIGHT)
    assert find(page, "[value=bone]").is_selected()
    assert find(page, "#doubt").is_selected()
    assert find(page, "#times").text == "× 1.5"
    before_mm = position_mm(page, 1)
    press(page, Keys.TAB * 7, Keys.ARROW_UP)
    assert position_mm(page, 1) > before_mm + 1


def test_a_link_finds_its_tilted_slice_and_shows_the_organ_in_all_planes(page):
    for selector in "#none", "#solid", "[data-organ=Navy][data-z]":
        find(page, selector).click()
    for selector in "#solid", "#dashed":
        find(page, selector).click()
    wheel(page, -100, 9, at=(380, 380), ctrlKey=True)
    link = find(page, "[data-organ=Red][data-z]")
    page.execute_script("scrollTo(0, 1e4); arguments[0].click()", link)
    assert np.median(pixels(page)) == 255
    assert find(page, "output").text == f"{link.text} mm at the cross (tilted)"
    assert page.execute_script("return views[0].getBoundingClientRect().top") >= 0
    assert all(len(in_colour(page, each, axis)) for each in (RED, PALE_RED) for axis in range(3))
    assert 0 < extent(in_colour(page, RED)).min() < extent(in_colour(page, RED)).max() < 799


@pytest.mark.parametrize("seed", range(10))
def test_a_link_is_on_the_organ_and_on_its_slice_on_any_grid(seed):
    random = np.random.default_rng(seed)
    grid = random_grid(random, (20, 20, 20)).reoriented()
    voxels = random.random(grid.shape) < 0.05
    found = finding(Code.METAL, Mask(grid, voxels).cropped(np.s_[2:9, 8:20, 3:20]), range(17))
    each = links(grid, found)
    assert [link.at[2] for link in each] == list(range(3, 20))
    assert [link.z_mm for link in each] == pytest.approx(found.z_mm, abs=0.02)
    for i, j, k in np.rint([link.at for link in each]).astype(int):
        assert voxels[i, j, k] or not voxels[2:9, 8:, k].any()


def test_a_long_list_of_slices_says_how_many_more_there_are(page):
    slices = page.find_elements(By.CSS_SELECTOR, "[data-organ=Navy][data-z]")
    assert sum(link.is_displayed() for link in slices) == 6
    assert find(page, "summary").text == "and 3 more"
    page.print_page()
    assert [link.is_displayed() for link in slices] == [True] * 9


@pytest.mark.parametrize("zooming", ["", "+" * 6])
def test_two_dark_contours_that_coincide_both_show_and_each_has_a_switch(page, zooming):
    find(page, "button[data-organ=Navy]").click()
    press(page, Keys.ARROW_DOWN + zooming)
    solid, dashed = (len(in_colour(page, colour)) for colour in (NAVY, PALE_NAVY))
    assert min(solid, dashed) > 200
    find(page, "#solid").click()
    assert not len(in_colour(page, NAVY))
    dashes = (pixels(page) == PALE_NAVY).all(axis=2)
    assert ndimage.label(dashes, np.ones((3, 3)))[1] > 20
    for switch in "#solid", "#dashed":
        find(page, switch).click()
    assert len(in_colour(page, NAVY)) > 1.5 * solid
    assert not len(in_colour(page, PALE_NAVY))


def test_the_printed_stills_tell_the_contours_apart(page):
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    try:
        legend = " ".join(find(page, ".legend").text.split())
        page.execute_script("document.body.replaceChildren(document.querySelector('.pictures'))")
        png = page.get_screenshot_as_png()
    finally:
        page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert legend.startswith("Solid: the case's own Dashed: automatic")
    still = np.array(PIL.Image.open(io.BytesIO(png)))[..., :3]
    for colour in RED, PALE_RED, NAVY, PALE_NAVY:
        assert (np.abs(still - np.array(colour)).max(axis=2) < 30).sum() > 20, colour


def test_zoom_keeps_what_is_under_the_pointer_and_a_drag_pans_without_a_click(page):
    find(page, "#dashed").click()
    whole, before, axial = pixels(page), extent(in_colour(page, RED)), find(page, "canvas")
    pixel, cross_mm = 800 / axial.rect["width"], [position_mm(page, axis) for axis in range(3)]
    wheel(page, -5, 20, at=(50, 60), ctrlKey=True)
    pointer, zoomed = pixel * np.array([60, 50]), extent(in_colour(page, RED))
    assert zoomed == pytest.approx(pointer + 2 * (before - pointer), abs=5)
    ActionChains(page, duration=0).drag_and_drop_by_offset(axial, 60, 30).perform()
    assert extent(in_colour(page, RED)) == pytest.approx(zoomed + pixel * np.array([30, 60]), abs=2)
    find(page, "#doubt").send_keys(Keys.SHIFT, Keys.ARROW_RIGHT)
    assert extent(in_colour(page, RED)) == pytest.approx(zoomed + pixel * np.array([30, 20]), abs=2)
    assert [position_mm(page, axis) for axis in range(3)] == cross_mm
    find(page, "#whole").click()
    assert (pixels(page) == whole).all()


def test_a_touchpads_many_small_turns_move_few_slices(page):
    before_mm = position_mm(page, 2)
    wheel(page, 4, 25)
    assert 0 < before_mm - position_mm(page, 2) < 10


def test_a_small_organ_is_shown_on_the_scans_own_pixels(browser, tmp_path):
    grid = Grid.from_spacing((160, 160, 5), (0.4, 0.4, 2))
    stripes = np.broadcast_to(np.resize([-160, 260], (160,))[:, None, None], grid.shape)
    lens = [organ("Lens", RED, block(grid, *np.s_[70:91, 70:91, 1:4]))]
    opened(browser, write_page(tmp_path / "fine.html", Image(grid, stripes), lens, lens))
    press(browser, "+" * 7)
    inside = pixels(browser)[360, 200:600, 1] > 128
    assert np.count_nonzero(np.diff(inside)) == pytest.approx(400 / (5 * 1.25**7), abs=1)
    assert np.ptp(in_colour(browser, RED)[:, 1]) == pytest.approx(21 * 5 * 1.25**7, abs=4)
