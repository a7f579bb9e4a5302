import os
import shutil
import tarfile
from functools import cache
from pathlib import Path

import commands
import pytest
from filelock import FileLock
from selenium import webdriver
from support import files_in, phantom
from threadpoolctl import threadpool_limits

from atlasseg.formats.cases import write_nifti_case
from atlasseg.workflows.demo import write_dicom_phantom


def pytest_collection_modifyitems(items):
    """The slow folders go first, so that neither process ends long after the other."""
    slow = "workflows", "validation", "ceph", "stored", "grading"
    items.sort(key=lambda item: item.path.parent.name not in slow)


@pytest.fixture(scope="session", autouse=True)
def _session(tmp_path_factory):
    """Idle BLAS threads would spin on cores that other tests need. The user's cache is spared."""
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(1), commands.AT_THE_END:
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        for variable in "XDG_CACHE_HOME", "LOCALAPPDATA":
            patch.setenv(variable, str(tmp_path_factory.getbasetemp()))
        yield


@pytest.fixture
def shared_worker():
    """For a test that calls a workflow itself, and is not about the cluster."""
    with commands.shared_worker():
        yield


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a folder that `make` has filled, in whichever of pytest's processes asked first."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def made(name, make):
        folder, done = base / "once" / name / name, base / f"{name}.done"
        with FileLock(base / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.parent.mkdir(parents=True, exist_ok=True)
                make(folder)
                done.touch()
        return folder

    return made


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
def library(made_once):
    """Four synthetic atlases. Copy it before changing it."""

    def make(folder):
        for seed in range(1, 5):
            write_nifti_case(folder / f"atlas_{seed}", phantom(seed).ct, phantom(seed).masks)

    return made_once("library", make)


@pytest.fixture(scope="session")
def patient(made_once):
    """A synthetic DICOM case with its true organs. Copy it before changing it."""
    return made_once("patient", lambda folder: write_dicom_phantom(phantom(100), folder))


@pytest.fixture(scope="session")
def contoured(library, patient, made_once):
    """What `segment` wrote for the patient, on two workers. Copy it before changing it."""

    def make(out):
        before = files_in(patient) | files_in(library)
        commands.run_apart("segment", patient, "--atlases", library, "--out", out, "--workers", 2)
        assert files_in(patient) | files_in(library) == before

    return made_once("out", make) / "patient"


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
