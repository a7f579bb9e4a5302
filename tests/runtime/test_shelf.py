"""Whatever happens to the cache costs time, and nothing else."""

import errno
import os
import shutil
import time
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from notices import Notices

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.cache import shelf
from atlasseg.runtime.cache.shelf import DiskShelf
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.scheduling import InProcess

CALLS = []
SMALL, MAPPED = 10, 400_000


@dataclass(frozen=True)
class Ramp:
    values: Floats
    names: frozenset[str]
    sizes: dict[float, tuple[int, ...]]


def ramp(count: int) -> Ramp:
    CALLS.append(count)
    return Ramp(np.arange(count, dtype=np.float32), frozenset(["Müller", "<b>"]), {0.5: (count,)})


def total(made: Ramp) -> float:
    return float(made.values.sum(dtype=float))


def refused(count: int) -> Ramp:
    CALLS.append(count)
    raise InputError("not today")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for variable in "XDG_CACHE_HOME", "LOCALAPPDATA":
        monkeypatch.setenv(variable, str(tmp_path))
    CALLS.clear()
    return tmp_path / "atlasseg" / "prepared"


def kept(count, function=ramp, progress=None):
    return DiskShelf(InProcess(), progress or Notices()).keep(function, count)


def assert_whole(made, count):
    assert np.array_equal(made.values, np.arange(count))
    assert (made.names, made.sizes) == ({"Müller", "<b>"}, {0.5: (count,)})


@pytest.mark.parametrize("count", [0, SMALL, MAPPED])
def test_a_value_is_made_once_in_private_and_no_use_of_it_changes_the_file(folder, count):
    kept(count).result().values[:] = -1
    assert_whole(kept(count).result(), count)
    assert [count] == CALLS
    assert os.name == "nt" or not any(p.stat().st_mode & 0o077 for p in (folder, *folder.iterdir()))


@pytest.mark.parametrize("count", [SMALL, MAPPED])
@pytest.mark.parametrize("damage", ["head", "text", "array", "cut", "empty", "file", "folder"])
def test_a_damaged_or_lost_file_is_made_again_even_after_it_was_used(folder, count, damage):
    handle = kept(count)
    assert_whole(handle.result(), count)
    [path] = folder.iterdir()
    content = bytearray(path.read_bytes())
    if place := {"head": 5, "text": 40, "array": -30}.get(damage):
        content[place] ^= 1
    path.write_bytes({"cut": content[:-64], "empty": b""}.get(damage, content))
    # The file system's clock may not have moved yet.
    os.utime(path, (time.time() - 5,) * 2)
    if damage in ("file", "folder"):
        path.unlink() if damage == "file" else shutil.rmtree(folder.parent)
    for _ in range(2):
        assert_whole(handle.result(), count)
    assert [count, count] == CALLS


@pytest.mark.parametrize("trouble", ["full", "nearly full", "no folder"])
def test_a_cache_that_takes_nothing_leaves_the_value_in_memory(folder, monkeypatch, trouble):
    if trouble == "full":
        monkeypatch.setattr(shelf, "write_private", Mock(side_effect=OSError(errno.ENOSPC, "")))
    elif trouble == "nearly full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    else:
        monkeypatch.setattr(shelf, "private_cache", lambda: None)
    heard = Notices()
    one = DiskShelf(InProcess(), heard)
    handle = one.keep(ramp, SMALL)
    assert one.keep(total, handle).result() == 45
    assert_whole(handle.result(), SMALL)
    assert [SMALL] == CALLS
    assert not list(folder.glob("*"))
    assert len([text for text in heard.texts if "cannot be kept" in text]) == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows takes the pages back by itself")
def test_a_crop_of_a_kept_image_leaves_the_rest_out_of_memory():
    values, process = kept(10_000_000).result().values, psutil.Process()
    image = Image(Grid.from_spacing((100, 100, 1000), 1), values.reshape(100, 100, 1000))
    before = process.memory_info().rss
    part = image.mirrored().cropped((slice(None), slice(None), slice(0, 2)))
    assert process.memory_info().rss - before < values.nbytes / 4
    assert part.voxels[-1, 1, 1] == values[1001] == 1001


def test_a_failure_is_not_kept_and_is_no_fault_of_the_cache():
    heard = Notices()
    for _ in range(2):
        with pytest.raises(InputError, match="not today"):
            kept(SMALL, refused, heard).result()
    assert len(CALLS) == 2
    assert not heard.texts


def test_other_software_makes_it_again(monkeypatch):
    kept(SMALL)
    monkeypatch.setattr(shelf, "software", lambda: "another build")
    kept(SMALL)
    assert [SMALL, SMALL] == CALLS


def test_what_has_been_unused_for_a_month_goes(folder):
    for count in 1, 2:
        kept(count)
    for path in folder.iterdir():
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    kept(1)
    DiskShelf(InProcess()).tidy()
    assert len(list(folder.iterdir())) == 1
    kept(1)
    assert CALLS == [1, 2]


def test_a_cache_that_is_deleted_while_it_fills_loses_no_value(folder):
    class Deleting(Notices):
        def advance(self, stage, steps=1):
            shutil.rmtree(folder)

    heard = Deleting()
    made = DiskShelf(InProcess(), heard).keep_each(ramp, {"a": (1,), "b": (2,)}, "Ramps")
    assert_whole(made["a"].result(), 1)
    assert_whole(made["b"].result(), 2)
    assert not heard.texts
