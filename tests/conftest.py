import os
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest
from support import phantom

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
