"""What the program needs of the machine: its libraries, a place for compiled code, its limits."""

import ast
import os
import runpy
import subprocess
import sys
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path

import numba
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import atlasseg
from atlasseg.runtime.cluster import tasks as cluster

PACKAGE = Path(atlasseg.__file__).parent
GIB = 1 << 30
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def declared():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["project"]
    return {each.name: each.specifier for each in map(Requirement, project["dependencies"])}


@pytest.mark.parametrize(
    ("name", "version"),
    [
        pytest.param("contourpy", "1.2.0", id="contourpy needs NumPy 1"),
        pytest.param("distributed", "2026.7.1", id="dask hangs after a worker dies as it starts"),
        pytest.param("matplotlib", "3.10.9", id="matplotlib needs a home folder"),
        pytest.param("pydicom", "3.0.0", id="pydicom downloads files on import"),
        pytest.param("python-gdcm", "3.0.24.1", id="gdcm gives pixels for a garbled slice"),
        pytest.param("shapely", "2.0.3", id="shapely needs NumPy 1"),
        pytest.param("shapely", "2.0.4", id="shapely erases a contour that is stored twice"),
    ],
)
def test_a_version_that_is_known_to_fail_is_ruled_out(name, version):
    assert version not in declared()[name]


def test_all_that_is_imported_is_declared():
    imported = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    makers = metadata.packages_distributions()
    others = imported - sys.stdlib_module_names - {"atlasseg"}
    assert {canonicalize_name(makers[name][0]) for name in others} - declared().keys() == set()


@pytest.fixture
def compile_homeless(tmp_path, monkeypatch):
    """Runs a kernel whose package and home cannot be written, and says where it was cached.

    A file stands where each folder would be, since permissions do not stop root.
    """
    for name in "install", "tmp":
        (tmp_path / name).mkdir()
    (tmp_path / "install" / "__pycache__").touch()
    source = tmp_path / "install" / "adding.py"
    source.write_text("from atlasseg.runtime.jit import kernel\n@kernel\ndef add(x): return x + 1")
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.chdir(tmp_path)

    def compiled():
        assert runpy.run_path(str(source))["add"](1) == 2
        assert numba.config.CACHE_DIR == ""
        return [path.relative_to(tmp_path).parts[:2] for path in tmp_path.rglob("*.nbi")]

    return compiled


@posix
@pytest.mark.parametrize("home", ["none", "relative", "open to all"])
def test_without_a_home_kernels_go_to_a_private_folder(
    compile_homeless, tmp_path, monkeypatch, home
):
    if home == "relative":
        monkeypatch.setenv("HOME", "install")
    if home == "open to all":
        (tmp_path / "home").mkdir()
        (tmp_path / "home").chmod(0o777)
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
    [(place, folder)] = compile_homeless()
    assert (place, (tmp_path / place / folder).stat().st_mode & 0o777) == ("tmp", 0o700)


@posix
def test_with_a_home_kernels_go_there(compile_homeless, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert compile_homeless() == [(".cache", "atlasseg")]


@posix
@pytest.mark.parametrize("trap", ["open", "link", "another's", "in an open folder"])
def test_a_cache_that_another_user_could_fill_is_not_used(
    compile_homeless, tmp_path, monkeypatch, trap
):
    if trap == "another's":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    folder = tmp_path / "tmp" / f"atlasseg-cache-{os.geteuid()}"
    folder.mkdir(0o700)
    if trap == "open":
        folder.chmod(0o777)
    if trap == "link":
        folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    if trap == "in an open folder":
        folder.parent.chmod(0o777)
    assert compile_homeless() == []


SIMILARITY = """
import numpy as np
from atlasseg.imaging.transforms import spline_basis
from atlasseg.registration.deformable.similarity import Similarity
bases = [spline_basis(np.linspace(1, 4, size), 6, False) for size in (9, 21, 23)]
for seed in range(20):
    random = np.random.default_rng(seed)
    target, atlas = random.random((2, 9, 21, 23), np.float32)
    nodes = 9 * random.random((3, 6, 6, 6), np.float32)
    value, gradient = Similarity(target, atlas, bases, nodes, 0.003)(nodes)
    print(value, hash(tuple(gradient.ravel().tolist())))
"""


def test_a_kernel_gives_the_same_bits_fresh_and_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    fresh, cached = (subprocess.check_output([sys.executable, "-c", SIMILARITY]) for _ in range(2))
    assert list(tmp_path.rglob("*.nbi"))
    assert fresh == cached


V2 = "0::/slurm/job/step", "1 0 0:1 / {} rw shared:4 - cgroup2 cgroup2 rw"
V1 = (
    "4:memory:/slurm/job\n2:cpu,cpuacct:/other/job\n0::/",
    "1 0 0:1 / {0}/m rw - cgroup cgroup rw,memory\n2 0 0:2 / {0}/c rw - cgroup none rw,cpu,cpuacct",
)
CONTAINER = "4:memory:/docker/a/inner", "1 0 0:1 /docker/a {} rw - cgroup cgroup rw,memory"
PERIODS = {"c/other/cpu.cfs_period_us": 100000, "c/other/job/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("tree", "files", "workers"),
    [
        (V2, {"slurm/job/step/memory.max": "max", "slurm/job/step/cpu.max": "max 100000"}, 64),
        (V2, {"slurm/job/step/memory.max": 64 * GIB, "slurm/job/memory.max": 9 * GIB}, 3),
        (V2, {"slurm/job/step/memory.high": 6 * GIB, "slurm/other/memory.max": GIB}, 2),
        (V2, {"slurm/job/step/cpu.max": "800000 100000", "slurm/cpu.max": "125000 50000"}, 3),
        (V1, {"m/slurm/job/memory.limit_in_bytes": 2**63 - 4096}, 64),
        (V1, {"m/slurm/memory.limit_in_bytes": 10 * GIB}, 4),
        (V1, {"c/other/job/cpu.cfs_quota_us": -1, "c/other/cpu.cfs_quota_us": 500000} | PERIODS, 5),
        (CONTAINER, {"inner/memory.limit_in_bytes": GIB}, 1),
        (("", ""), {}, 64),
    ],
)
def test_the_tightest_cgroup_sets_the_worker_count(tmp_path, monkeypatch, tree, files, workers):
    for name, text in (files | {"cgroup": tree[0], "mountinfo": tree[1].format(tmp_path)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    on_machine(monkeypatch, tmp_path, cores=64, gib=1024)
    assert cluster.default_workers() == workers


@pytest.mark.parametrize(("cores", "gib", "workers"), [(64, 9, 3), (2, 64, 2), (8, 1, 1)])
def test_the_default_worker_count_without_cgroups(tmp_path, monkeypatch, cores, gib, workers):
    on_machine(monkeypatch, tmp_path, cores, gib)
    assert cluster.default_workers() == workers


def on_machine(monkeypatch, proc, cores, gib):
    """The files in `proc` stand in for the kernel's account of this process."""
    opened = Path.open

    def redirected(path, *arguments, **options):
        is_ours = path.parent == Path("/proc/self")
        return opened(proc / path.name if is_ours else path, *arguments, **options)

    monkeypatch.setattr(Path, "open", redirected)
    monkeypatch.setattr(cluster, "CPU_COUNT", cores)
    monkeypatch.setattr(cluster, "MEMORY_LIMIT", gib * GIB)


def test_a_kernel_is_compiled_anew_when_one_that_it_imports_has_changed(tmp_path):
    head = "from atlasseg.runtime.jit import kernel\n"
    outer = "from inner import one\n@kernel\ndef two(): return 2 * one()\nprint(two())"
    (tmp_path / "outer.py").write_text(head + outer)
    for value in 1, 50:
        (tmp_path / "inner.py").write_text(f"{head}@kernel\ndef one(): return {value}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "outer.py"])) == 2 * value
    assert len(list(tmp_path.rglob("outer*.nbi"))) == 2
