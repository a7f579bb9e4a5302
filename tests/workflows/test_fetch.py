"""Against a server of our own on loopback, which holds upstream's files or made-up ones."""

import hashlib
import shutil
import tarfile
import threading
import time
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from unittest.mock import Mock

import numpy as np
import pytest
import SimpleITK
from support import run

from atlasseg.formats.images.files import read_image, read_mask
from atlasseg.formats.public import deepmind
from atlasseg.formats.public.openkbp import read_manifest
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.workflows.fetch import fetch_deepmind, fetch_openkbp

BOTH = "pt_002", "pt_059"


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if not (refusal := self.server.refusal()):
            return super().do_GET()
        self.server.asked.append(self.path)
        self.send_response_only(refusal[0])
        self.send_header("Date", "Sun, 06 Nov 1994 08:49:37 GMT")
        self.send_header("Retry-After", refusal[1])
        return self.end_headers()

    def copyfile(self, source, destination):
        destination.write(source.read(self.server.most_bytes))

    def log_request(self, *_):
        self.server.asked.append(self.path)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(data, empty_server, tmp_path):
    with tarfile.open(data / "openkbp" / "upstream-sample.tar.xz") as tar:
        tar.extractall(tmp_path / "served", filter="data")
    return empty_server


@pytest.fixture
def empty_server(tmp_path):
    handler = partial(Handler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as made:
        made.asked, made.url = [], f"http://127.0.0.1:{made.server_port}"
        made.refusal, made.most_bytes = lambda: None, None
        made.patients = tmp_path / "served" / "provided-data" / "train-pats"
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        yield made
        made.shutdown()


def test_the_manifest_lists_91_patients_each_with_a_ct():
    patients = read_manifest().patients
    assert len(patients) == 91
    assert all(any(path.endswith("/ct.csv") for path in files) for files in patients.values())


def test_the_library_is_the_published_one(server, openkbp, tmp_path):
    asked = "--patient", BOTH[0], "--patient", BOTH[1]
    done = run("fetch", "openkbp", "--out", tmp_path / "lib", "--mirror", server.url, *asked)
    assert "Babier" in done.stdout
    assert list(read_manifest().patients) == sorted(path.name for path in openkbp.iterdir())
    for name in BOTH:
        ours, theirs = (
            {path.relative_to(root): read_image(path) for path in root.rglob("*.nii.gz")}
            for root in (tmp_path / "lib" / name, openkbp / name)
        )
        assert ours.keys() == theirs.keys()
        for path, image in theirs.items():
            assert ours[path].grid.matches(image.grid, 1e-3)
            assert np.array_equal(ours[path].voxels, image.voxels)


def test_a_wrong_file_is_refused_and_a_second_run_fetches_only_that(server, tmp_path):
    path = server.patients / "pt_2" / "Mandible.csv"
    shutil.copy(path, tmp_path / "right")
    path.write_bytes(path.read_bytes()[:-8])
    fetched = fetch_openkbp(tmp_path / "lib", [*BOTH, "pt_004"], server.url)
    assert "checksum" in fetched.failures["pt_002"]
    assert "404" in fetched.failures["pt_004"]
    assert [path.name for path in (tmp_path / "lib").glob("pt_*")] == ["pt_059"]
    shutil.copy(tmp_path / "right", path)
    server.asked.clear()
    assert fetch_openkbp(tmp_path / "lib", BOTH, server.url).patients == BOTH
    assert server.asked == ["/provided-data/train-pats/pt_2/Mandible.csv"]


@pytest.mark.usefixtures("slept")
def test_a_server_that_is_down_stops_the_run(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(AtlassegError, match="Run again to resume"):
        fetch_openkbp(tmp_path / "lib", (), server.url)
    with pytest.raises(InputError, match="not in the manifest"):
        fetch_openkbp(tmp_path / "lib", ["pt_001"], server.url)


@pytest.fixture
def slept(monkeypatch):
    """The waits, which take no time here."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.mark.parametrize(
    ("refusal", "seconds"),
    [
        ((429, "40"), 40),
        ((503, "Sun, 06 Nov 1994 08:51:07 GMT"), 90),
        ((429, "Sun Nov  6 08:00:00 1994"), 1),
        ((429, "soon"), 5),
    ],
)
def test_a_busy_server_is_left_alone_as_long_as_it_asks(server, slept, tmp_path, refusal, seconds):
    server.refusal = lambda: refusal if sum(slept) < seconds else None
    fetched = fetch_openkbp(tmp_path / "lib", BOTH[:1], server.url, heard := Mock())
    assert (fetched.patients, sum(slept)) == (BOTH[:1], seconds)
    assert f"pause of {seconds} s" in heard.notice.call_args.args[0]
    assert len(server.asked) <= len(read_manifest().patients[BOTH[0]]) + 4


@pytest.mark.parametrize(("asked", "waited"), [("86400", 0), ("60", 300)])
def test_a_server_that_stays_busy_stops_the_run(server, slept, tmp_path, asked, waited):
    server.refusal = lambda: (503, asked)
    with pytest.raises(AtlassegError, match="Run again later"):
        fetch_openkbp(tmp_path / "lib", BOTH, server.url)
    assert sum(slept) == waited
    assert not any("pt_59" in path for path in server.asked)


# One has hyphens in its files' names and one underscores. The last two are one patient.
SCANS = "0522c0017", "0522c0659", "0522c0727a", "0522c0727b"
PAIRS = "Cochlea", "Eye", "Glnd_Lacrimal", "Glnd_Submand", "Lens", "Lung", "OpticNrv", "Parotid"
DEEPMIND_ORGANS = {"Bone_Mandible", "Brain", "Brainstem", "SpinalCanal", "SpinalCord"} | {
    f"{stem}_{side}" for stem in PAIRS for side in "LR"
}


def made_up_nrrd(path):
    """A CT in doubles, or a mask of one voxel on the side that its name gives. No right lung."""
    voxels = np.zeros((3, 4, 5), np.uint8)
    voxels[1, 2, {"Lt": 4, "Rt": 0}.get(path.stem[-2:], 2)] = path.stem != "Lung-Rt"
    if path.stem == "CT_IMAGE":
        voxels = np.arange(60.0).reshape(voxels.shape) * 50 - 1000
    image = SimpleITK.GetImageFromArray(voxels)
    image.SetSpacing((1, 1, 2.5))
    image.SetOrigin((-2, 150, -400))
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, path, useCompression=True)
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@pytest.fixture
def mirror(empty_server, tmp_path, monkeypatch):
    """Made-up files at DeepMind's paths, and a manifest of them."""
    real = deepmind.read_manifest()
    patients = {
        name: {path: made_up_nrrd(tmp_path / "served" / path) for path in real.patients[name]}
        for name in SCANS
    }
    monkeypatch.setattr(deepmind, "read_manifest", lambda: replace(real, patients=patients))
    return empty_server


def test_each_of_deepminds_35_scans_has_the_oncologists_21_organs():
    patients = deepmind.read_manifest().patients
    assert len(patients) == 35
    for paths in patients.values():
        assert len(paths) == 22
        assert all("/oncologist/" in path for path in paths)
        organs = {deepmind.organ_of(PurePosixPath(path).stem) for path in paths}
        assert organs == DEEPMIND_ORGANS | {None}


def test_deepmind_is_a_library_of_one_scan_a_patient(mirror, tmp_path):
    library = tmp_path / "lib"
    fetched = fetch_deepmind(library, (), mirror.url, heard := Mock())
    assert (fetched.patients, fetched.failures) == (SCANS[:3], {})
    assert "0522c0727b is left out" in heard.notice.call_args.args[0]
    for name, lacking in (SCANS[0], {"Lung_R"}), (SCANS[1], set()):
        files = (library / name / "structures").iterdir()
        masks = {path.name.removesuffix(".nii.gz"): read_mask(path) for path in files}
        assert masks.keys() == DEEPMIND_ORGANS - lacking
        assert masks["Eye_L"].centre_mm() == pytest.approx((2, 152, -397.5))
        assert masks["Eye_R"].centre_mm() == pytest.approx((-2, 152, -397.5))
        ct = read_image(library / name / "ct.nii.gz")
        assert ct.voxels.dtype == np.int16
        assert ct.voxels.T.ravel().tolist() == list(range(-1000, 2000, 50))
        assert "CC BY 4.0" in (library / name / "SOURCE.txt").read_text()
    assert not list(library.rglob("*.nrrd"))
    with pytest.raises(InputError, match="one patient"):
        fetch_deepmind(library, SCANS[3:], mirror.url)
    assert fetch_deepmind(tmp_path / "second", SCANS[3:], mirror.url).patients == SCANS[3:]


@pytest.mark.usefixtures("slept")
def test_deepmind_resumes_after_a_broken_connection_and_a_wrong_file(mirror, tmp_path):
    fetch = partial(fetch_deepmind, tmp_path / "lib", SCANS[:1], mirror.url)
    mirror.most_bytes = 100
    with pytest.raises(AtlassegError, match=r"broke off.*Run again to resume"):
        fetch()
    mirror.most_bytes = None
    path = "nrrds/test/oncologist/0522c0017/segmentations/Submandibular-Rt.nrrd"
    (tmp_path / "served" / path).write_text("version https://git-lfs.github.com/spec/v1")
    assert "checksum" in fetch().failures[SCANS[0]]
    assert not (tmp_path / "lib" / SCANS[0]).exists()
    made_up_nrrd(tmp_path / "served" / path)
    mirror.asked.clear()
    assert fetch().patients == fetch().patients == SCANS[:1]
    assert mirror.asked == [f"/{path}"]


def test_deepminds_own_masks_have_the_published_checksums_and_its_orbit_is_an_eye(data, tmp_path):
    with tarfile.open(data / "deepmind" / "upstream-sample.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    manifest, files = deepmind.read_manifest(), sorted(tmp_path.rglob("*.nrrd"))
    for file in files:
        published = manifest.patients[SCANS[0]][file.relative_to(tmp_path).as_posix()]
        assert manifest.checksum(file) == published
    made_up_nrrd(files[0].with_stem("CT_IMAGE"))
    _, masks = deepmind.read_patient(files[0].parent)
    assert masks.keys() == {"Eye_L", "Lens_L", "OpticNrv_L", "Parotid_L"}
    assert 6 < masks["Eye_L"].volume_cc < 11
    assert masks["Parotid_L"].centre_mm()[0] > masks["Eye_L"].centre_mm()[0]
