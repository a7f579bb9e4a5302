"""The cluster by itself. Every port that is tried here belongs to a cluster of the test's own."""

import gc
import operator
import os
import pickle
import socket
import ssl
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import dask.config
import numpy as np
import psutil
import pytest
import yaml
from dask.sizeof import sizeof
from distributed import LocalCluster, Security
from distributed.core import Status
from support import phantom, wait_until

from atlasseg.ceph.engine.pyramid import Pyramid
from atlasseg.contouring.atlases.atlas import Atlas, AtlasEntry
from atlasseg.runtime.cluster.tasks import Compute, start_cluster
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.progress import Progress

MANUAL = Path(__file__).parents[2] / "docs" / "batches.md"


class Heard(Progress):
    def __init__(self):
        self.notices = []

    def notice(self, text):
        self.notices.append(text)

    def count(self, words):
        return sum(words in text for text in self.notices)


def listening():
    family = psutil.Process(), *psutil.Process().children(recursive=True)
    return {
        tuple(each.laddr)
        for process in family
        if process.status() != psutil.STATUS_ZOMBIE
        for each in process.net_connections()
        if each.status == "LISTEN"
    }


def answer(address, context):
    """Dask greets whoever it lets in, and a web server answers the request."""
    with socket.create_connection(address, timeout=30) as plain:
        try:
            with context.wrap_socket(plain) if context else plain as line:
                line.sendall(b"GET /sitemap.json HTTP/1.0\r\n\r\n")
                return line.recv(100)
        except (ssl.SSLError, ConnectionError):
            return b""


def trusting(context):
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def test_the_local_cluster_lets_no_stranger_in_and_shows_no_key(monkeypatch):
    no_key = trusting(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    other_key = trusting(Security.temporary().get_connection_args("client")["ssl_context"])
    key_files, load = [], ssl.SSLContext.load_cert_chain

    def noting(context, *files, **options):
        key_files.extend(Path(file).read_text() for file in files)
        load(context, *files, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", noting)
    before = listening()
    with start_cluster(Compute(1)) as cluster:
        ports = listening() - before
        assert {host for host, _ in ports} == {"127.0.0.1"}
        for context in None, no_key, other_key:
            assert {answer(port, context) for port in ports} == {b""}
        assert cluster.run(operator.neg, 1).result() == -1
        worker = psutil.Process(cluster.run(os.getpid).result())
        assert "PRIVATE KEY" not in str([worker.cmdline(), worker.environ()])
    assert key_files
    assert all("BEGIN ENCRYPTED PRIVATE KEY" in text for text in key_files)


def test_the_users_dask_settings_do_not_reach_a_local_run(tmp_path, monkeypatch):
    """The manual's TLS file, whose keys are not here, and others that would each break a run."""
    settings = yaml.safe_load(MANUAL.read_text("utf-8").split("```yaml")[1].split("```")[0])
    settings["distributed"] |= {
        "scheduler": {"blocked-handlers": ["gather"], "preload": ["absent_module"]},
        "nanny": {"preload": ["absent_module"], "environ": {"SITE_SETTING": "1"}},
        "client": {"preload": ["absent_module"]},
        "worker": {"lifetime": {"duration": "1 ms"}, "memory": {"target": 1e-9}},
    }
    settings |= {"temporary-directory": os.devnull, "scheduler-address": "nonsense://"}
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(settings))
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path))
    with dask.config.set(dask.config.merge(dask.config.config, settings)):
        with start_cluster(Compute(1)) as cluster:
            assert cluster.run(os.getenv, "SITE_SETTING").result() is None
            # A worker that can spill keeps its values in something else.
            stores = cluster.client.run(lambda dask_worker: type(dask_worker.data))
            assert list(stores.values()) == [dict]
        assert dask.config.get("distributed.comm.require-encryption")


def test_a_local_worker_that_is_killed():
    def killed():
        psutil.Process().kill()

    heard = Heard()
    with start_cluster(Compute(1), heard) as cluster:
        with pytest.raises(AtlassegError, match=r"4 workers.*lack of memory.*--workers"):
            cluster.run(killed).result()
        assert cluster.run(operator.neg, 1).result() == -1
        with pytest.raises(FileNotFoundError):
            cluster.run(os.stat, "a task's own fault").result()
    assert heard.count("lack of memory")


@pytest.fixture
def theirs(tmp_path):
    """A user's cluster, as yet without a worker. It runs in this process, over real sockets."""
    with LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path,
        memory_limit="1 TB",
    ) as made:
        yield made


@pytest.fixture
def impatient(monkeypatch):
    for name, seconds in {"PATIENCE": 0.5, "REMINDER": 0.1, "LOOK": 0.05}.items():
        monkeypatch.setattr(f"atlasseg.runtime.cluster.watch._{name}_SECONDS", seconds)


@pytest.mark.usefixtures("impatient")
def test_the_first_worker_is_awaited_aloud_and_without_limit(theirs):
    heard = Heard()

    def join_late():
        wait_until(lambda: heard.count("Waiting for a worker") > 8)
        theirs.scale(1)

    threading.Thread(target=join_late, daemon=True).start()
    with start_cluster(Compute(scheduler=theirs.scheduler_address), heard) as cluster:
        assert cluster.run(operator.neg, 1).result() == -1
    assert heard.count("Waiting for a worker") > 8
    assert not heard.count("TLS")


def test_a_worker_that_comes_in_time_saves_the_run(theirs, monkeypatch):
    class Rescuer(Heard):
        def notice(self, text):
            super().notice(text)
            if text.startswith("Waiting up to 120 s: no worker is left"):
                theirs.scale(1)

    monkeypatch.setattr("atlasseg.runtime.cluster.watch._LOOK_SECONDS", 0.05)
    theirs.scale(1)
    with start_cluster(Compute(scheduler=theirs.scheduler_address), heard := Rescuer()) as cluster:
        sent = cluster.send(np.arange(5))
        assert sent.result().sum() == 10
        theirs.scale(0)
        wait_until(lambda: not theirs.workers)
        assert cluster.run(np.sum, sent).result() == 10
    assert heard.count("Lost 1 of 1 workers") == 1


@pytest.mark.usefixtures("impatient")
def test_workers_that_stay_paused_end_the_run(theirs):
    def work():
        with start_cluster(Compute(scheduler=theirs.scheduler_address)) as cluster:
            cluster.client.run(lambda dask_worker: setattr(dask_worker, "status", Status.paused))
            wait_until(lambda: not theirs.scheduler.running)
            cluster.run(operator.neg, 1).result()

    with dask.config.set({"distributed.worker.memory.pause": False}):
        theirs.scale(1)
        with pytest.raises(AtlassegError, match=r"paused for lack of memory\. Run again"):
            work()


def test_a_users_worker_spills_an_atlas_and_is_rid_of_it(theirs):
    theirs.scale(1)
    with start_cluster(Compute(scheduler=theirs.scheduler_address)) as cluster:
        atlas = Atlas(AtlasEntry("a"), {}, {"Eye_L": phantom(1).masks["Eye_L"]})
        sent = cluster.send(atlas)
        list(cluster.as_done([sent]))
        [worker] = wait_until(lambda: theirs.workers).values()
        in_memory = weakref.ref(worker.data[sent.future.key])
        assert worker.data.fast.weights[sent.future.key] > atlas.masks["Eye_L"].voxels.nbytes
        cluster.client.run(lambda dask_worker: dask_worker.data.evict())
        gc.collect()
        assert in_memory() is None
        assert np.array_equal(sent.result().masks["Eye_L"].voxels, atlas.masks["Eye_L"].voxels)


def test_dask_weighs_our_values_and_leaves_others_alone():
    ct, masks = phantom(1).ct, phantom(1).masks
    film = Pyramid.of(np.random.default_rng(0).random((500, 400)), 1.0)
    atlas = Atlas(AtlasEntry("a"), {}, {"Eye_L": masks["Eye_L"]})
    assert sizeof(ct) == pytest.approx(ct.voxels.nbytes, abs=5000)
    assert sizeof(film) == pytest.approx(len(pickle.dumps(film)), rel=0.05)
    assert sizeof(atlas) > sizeof(masks["Eye_L"]) > masks["Eye_L"].voxels.nbytes
    other = Heard()
    other.notices = ct.voxels
    assert sizeof(other) == sys.getsizeof(other)


def test_missing_keys_for_a_named_cluster_are_called_so(theirs):
    keys = {"ca-file": "absent.pem", "client": {"key": "absent.key", "cert": "absent.pem"}}
    settings = {f"distributed.comm.tls.{name}": value for name, value in keys.items()}
    with (
        dask.config.set(settings),
        pytest.raises(InputError, match=r"distributed\.comm\.tls"),
        start_cluster(Compute(scheduler=theirs.scheduler_address)),
    ):
        pass


@pytest.mark.parametrize(
    ("addresses", "notices"),
    [
        (["tcp://node1:8786", "tcp://node2:1"], 1),
        (["tcp://127.0.0.1:8786", "tcp://node2:1"], 1),
        (["node1:8786"], 1),
        (["tls://node1:8786", "tls://node2:1"], 0),
        (["localhost:8786", "tcp://[::1]:1"], 0),
    ],
)
def test_images_never_cross_a_network_in_clear_unannounced(addresses, notices):
    """The addresses are only read."""
    from atlasseg.runtime.cluster.named import notice_if_in_clear

    notice_if_in_clear(addresses, heard := Heard())
    assert heard.count("unencrypted") == notices


THREADS = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.bind") and sys.platform != "win32":
        os._exit(3)
import distributed
from atlasseg.runtime.cluster.tasks import Compute, start_cluster
sys.addaudithook(refuse)
with start_cluster(Compute(2), is_brief=True) as cluster:
    assert cluster.run(os.getpid).result() == os.getpid()
"""


def test_a_brief_job_runs_on_threads_and_opens_no_socket():
    done = subprocess.run([sys.executable, "-c", THREADS], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
