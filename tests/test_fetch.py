"""Against a server of our own on loopback, which holds three upstream patients."""

import shutil
import tarfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import numpy as np
import pytest
from support import run

from atlasseg.formats.image_files import read_image
from atlasseg.formats.openkbp import read_manifest
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.workflows.fetch import fetch_openkbp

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

    def log_request(self, *_):
        self.server.asked.append(self.path)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(data, tmp_path):
    with tarfile.open(data / "openkbp" / "upstream-sample.tar.xz") as tar:
        tar.extractall(tmp_path / "served", filter="data")
    handler = partial(Handler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as made:
        made.asked, made.url = [], f"http://127.0.0.1:{made.server_port}"
        made.refusal = lambda: None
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
