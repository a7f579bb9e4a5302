"""Reads a report's viewer in the browser, as a user sees it."""

import base64
import io

import numpy as np
import PIL.Image
from selenium.webdriver.common.by import By
from support import wait_until


def opened(browser, path):
    browser.get(path.as_uri())
    wait_until(lambda: browser.find_elements(By.CSS_SELECTOR, "#viewer.ready"), 20)
    return browser


def find(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def position_mm(browser, axis):
    return float(find(browser, f"figure:has([data-axis='{axis}']) output").text.split()[2])


def pixels(browser, axis=2):
    uri = browser.execute_script(
        f"return document.querySelector('[data-axis=\"{axis}\"]').toDataURL()"
    )
    return np.array(PIL.Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))))[
        ..., :3
    ].astype(int)


def in_colour(browser, rgb, axis=2):
    """The (row, column) of each pixel of this colour."""
    return np.argwhere((pixels(browser, axis) == rgb).all(axis=2))
