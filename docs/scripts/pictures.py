"""Draws the manual's pictures from the demo's synthetic patients.

Usage: python docs/scripts/pictures.py DEMO, where DEMO is the output of `atlasseg demo`.
"""

import io
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import PIL.Image
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import atlasseg
from atlasseg import Case, Grid, Image, Library, Mask, Result
from atlasseg.imaging.resample import resample, resample_mask

IMAGES = Path(__file__).parents[1] / "images"
COLOURS = {"SpinalCord": "#ffd43b", "Parotid_L": "#4dabf7", "Parotid_R": "#69db7c"}
WINDOW_HU = -160, 240
PIXEL_MM = 0.5


def axial_plane(centre_mm: np.ndarray, side_mm: float) -> Grid:
    """A square of one slice, centred on the point."""
    count = round(side_mm / PIXEL_MM)
    corner_mm = centre_mm - [side_mm / 2, side_mm / 2, 0]
    return Grid.from_spacing((count, count, 1), (PIXEL_MM, PIXEL_MM, 1.0), corner_mm)


def through_the_parotids(masks: Mapping[str, Mask], side_mm: float) -> Grid:
    """The plane through the middle of the two parotids."""
    middle_mm = (masks["Parotid_L"].centre_mm() + masks["Parotid_R"].centre_mm()) / 2
    return axial_plane(middle_mm - [0, 10, 0], side_mm)


def show(axes: Axes, ct: Image, plane: Grid, title: str) -> None:
    """The CT on the plane, seen from the feet."""
    low, high = WINDOW_HU
    axes.imshow(resample(ct, plane).voxels[..., 0].T, cmap="gray", vmin=low, vmax=high)
    axes.set_title(title, fontsize=11)
    axes.set_axis_off()


def on_plane(mask: Mask, plane: Grid) -> np.ndarray:
    """The mask as a picture of the plane."""
    return resample_mask(mask, plane).voxels[..., 0].T


def outline(axes: Axes, mask: Mask, plane: Grid, colour: str, style: str = "solid") -> None:
    """Draw the mask's edge on the plane."""
    axes.contour(on_plane(mask, plane), [0.5], colors=colour, linewidths=1.2, linestyles=style)


def as_png(figure: Figure) -> bytes:
    """The figure as a PNG file's bytes."""
    file = io.BytesIO()
    figure.savefig(file, dpi=100)
    return file.getvalue()


def save(png: bytes, name: str) -> None:
    """Write the picture with a palette, which keeps it small. The CT gets 63 pure greys of it."""
    image = PIL.Image.open(io.BytesIO(png)).convert("RGB")
    palette = image.quantize(192, PIL.Image.Quantize.MAXCOVERAGE)
    greys = np.repeat([*range(0, 248, 4), 255], 3).tolist()
    palette.putpalette(greys + palette.getpalette()[: 3 * 192])
    image.quantize(palette=palette, dither=PIL.Image.Dither.NONE).save(IMAGES / name, optimize=True)


def draw_library(case: Case, library: Library) -> None:
    """Three atlases with their contours, and the patient without."""
    figure = Figure((9, 2.5), layout="constrained")
    *panels, last = figure.subplots(1, 4)
    for n, axes in enumerate(panels):
        atlas = library[n]
        plane = through_the_parotids(atlas.structures, 220)
        show(axes, atlas.ct, plane, f"Atlas {n + 1}")
        for organ, colour in COLOURS.items():
            outline(axes, atlas.structures[organ], plane, colour)
    show(last, case.ct, through_the_parotids(case.structures, 220), "The new patient")
    save(as_png(figure), "library.png")


def draw_contours(case: Case, result: Result) -> None:
    """The automatic contours over the true ones."""
    figure = Figure((6.4, 4.6), layout="constrained")
    axes, plane = figure.subplots(), through_the_parotids(case.structures, 190)
    show(axes, case.ct, plane, "")
    for organ, colour in COLOURS.items():
        outline(axes, result.organs[organ].mask, plane, colour)
        outline(axes, case.structures[organ], plane, "red", "dotted")
    keys = [Line2D([], [], color=colour, label=organ) for organ, colour in COLOURS.items()]
    keys.append(Line2D([], [], color="red", linestyle="dotted", label="True outlines"))
    figure.legend(handles=keys, loc="outside right center", frameon=False)
    save(as_png(figure), "contours.png")


def draw_method(case: Case, library: Library, result: Result, organ: str = "Parotid_R") -> None:
    """The atlases' propagated labels, their vote, and the consensus."""
    plane = axial_plane(case.structures[organ].centre_mm(), 60)
    labels = [
        atlasseg.register(case.ct, atlas.ct).warp(atlas.structures[organ]) for atlas in library
    ]
    figure = Figure((9, 3.2), layout="constrained")
    each, vote, consensus = figure.subplots(1, 3)
    show(each, case.ct, plane, "Each atlas's propagated label")
    for n, label in enumerate(labels):
        outline(each, label, plane, f"C{n}")
    show(vote, case.ct, plane, "Share of atlases that say parotid")
    share = np.mean([on_plane(label, plane) for label in labels], axis=0)
    figure.colorbar(vote.imshow(np.ma.masked_equal(share, 0), vmin=0, vmax=1), shrink=0.8)
    show(consensus, case.ct, plane, "Consensus, and the truth (dotted)")
    outline(consensus, result.organs[organ].mask, plane, COLOURS[organ])
    outline(consensus, case.structures[organ], plane, "red", "dotted")
    save(as_png(figure), "method.png")


def photograph_report(report: Path) -> None:
    """The top of the report as Chromium shows it, after a click on a parotid."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # The page is our own, and Chromium's sandbox cannot start in a container.
    quiet = "no-sandbox", "disable-background-networking"
    for flag in "headless", "hide-scrollbars", "window-size=1100,934", *quiet:
        options.add_argument(f"--{flag}")
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        browser.get(report.resolve().as_uri())
        WebDriverWait(browser, 60).until(lambda _: browser.find_element(By.CLASS_NAME, "ready"))
        browser.find_element(By.CSS_SELECTOR, "button[data-organ=Parotid_L]").click()
        browser.execute_script("document.activeElement.blur(); scrollTo(0, 0)")
        save(browser.get_screenshot_as_png(), "report.png")


def main(demo: Path) -> None:
    """Draw every picture into docs/images."""
    case, library = atlasseg.read_case(demo / "patient"), atlasseg.Library.open(demo / "library")
    result = atlasseg.contour(case.ct, library, organs=list(COLOURS))
    draw_library(case, library)
    draw_contours(case, result)
    draw_method(case, library, result)
    photograph_report(demo / "results" / "patient" / "report.html")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
