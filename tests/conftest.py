import os
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest
from selenium import webdriver
from support import files_in, phantom, run

from atlasseg.formats.cases import write_nifti_case
from atlasseg.workflows.demo import write_dicom_phantom


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("ATLASSEG_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set ATLASSEG_TEST_DATA")
    assert Path(folder).is_dir(), f"ATLASSEG_TEST_DATA names no folder: {folder}"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def openkbp(data):
    return data / "openkbp" / "library"


@pytest.fixture(scope="session")
def archive(data, tmp_path_factory):
    """Unpacks a DICOM archive once, and gives its folder."""

    @cache
    def unpacked(name):
        folder = tmp_path_factory.mktemp("archive")
        with tarfile.open(data / "dicom" / f"{name}.tar.xz") as tar:
            tar.extractall(folder, filter="data")
        return folder / name

    return unpacked


@pytest.fixture(scope="session")
def program():
    """Finds another maker's program. Where CI has installed them, a missing one is a failure."""

    def found(name):
        if path := shutil.which(name):
            return path
        assert not os.environ.get("ATLASSEG_REQUIRE_PROGRAMS"), f"{name} is not installed"
        return pytest.skip(f"needs the program {name}")

    return found


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Four synthetic atlases. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("synthetic") / "library"
    for seed in range(1, 5):
        write_nifti_case(folder / f"atlas_{seed}", phantom(seed).ct, phantom(seed).masks)
    return folder


@pytest.fixture(scope="session")
def patient(tmp_path_factory):
    """A synthetic DICOM case with its true organs. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("synthetic") / "patient"
    write_dicom_phantom(phantom(100), folder)
    return folder


@pytest.fixture(scope="session")
def contoured(library, patient, tmp_path_factory):
    """What `segment` wrote for the synthetic patient. Copy it before changing it."""
    out = tmp_path_factory.mktemp("run") / "out"
    before = files_in(patient) | files_in(library)
    run("segment", patient, "--atlases", library, "--out", out)
    assert files_in(patient) | files_in(library) == before
    return out / "patient"


@pytest.fixture(scope="session")
def browser(program, tmp_path_factory):
    """Headless Chromium. Downloads go to `browser.downloads`."""
    options, downloads = webdriver.ChromeOptions(), tmp_path_factory.mktemp("downloads")
    options.binary_location = program("chromium")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    quiet = "background-networking", "component-update", "sync", "gpu", "quic", "dev-shm-usage"
    for flag in (
        "headless",
        "no-first-run",
        "window-size=1300,1000",
        *(f"disable-{q}" for q in quiet),
        *["no-sandbox"] * as_root,
    ):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        driver.downloads = downloads
        yield driver
