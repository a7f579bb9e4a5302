"""Resuming, interruptions and real clusters, with real processes on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from unittest.mock import Mock

import psutil
import pytest
from commands import run_apart
from distributed import Client
from support import command, files_in, phantom, result_of, run, summary_of, wait_until

from atlasseg.formats.cases import write_masks, write_nifti_case
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.cluster import tasks as cluster
from atlasseg.runtime.cluster.tasks import Compute
from atlasseg.runtime.errors import AtlassegError
from atlasseg.workflows.batch import run as batch
from atlasseg.workflows.options import Options
from atlasseg.workflows.segment import segment

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
QUICK = "--pipeline", "fast", "--organ", "Parotid_L"
NAMES = [f"case_{n}" for n in range(5)]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, ct = tmp_path_factory.mktemp("batch"), phantom(100).ct
    for n, name in enumerate(NAMES):
        write_nifti_case(folder / name, Image(ct.grid, ct.voxels + 3 * n), {})
    return folder


@pytest.fixture(scope="module")
def expected(cases, library, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    run("segment", cases, "--atlases", library, "--out", out, *QUICK, "--workers", 1)
    return out


def masks_in(out):
    return {p.relative_to(out): p.read_bytes() for p in out.glob("[!.]*/structures/*")}


def written_at(out):
    return {p.parent.name: p.stat().st_mtime_ns for p in out.glob("[!.]*/result.json")}


@contextmanager
def started(call, **settings):
    # A test run in the background would pass on that Ctrl-C is ignored.
    settings["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(call, start_new_session=True, **settings) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def all_ended(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_until(lambda: all(map(ended, processes)), 30)


def test_only_what_changed_is_done_again(cases, library, expected, tmp_path):
    out = shutil.copytree(expected, tmp_path / "out")
    atlases = shutil.copytree(library, tmp_path / "library")
    some = shutil.copytree(cases, tmp_path / "cases", ignore=shutil.ignore_patterns("case_[234]"))

    def redone(*options):
        before = written_at(out)
        run("segment", some, "--atlases", atlases, "--out", out, "--workers", 1, *options)
        return [name for name, when in sorted(written_at(out).items()) if when != before.get(name)]

    (out / "case_1" / "structures" / "Parotid_L.nii.gz").unlink()
    assert redone(*QUICK) == ["case_1"]
    write_nifti_case(some / "case_1", phantom(5).ct, {})
    [another] = redone(*QUICK)
    assert another.startswith("case_1_")
    write_masks(atlases / "atlas_1", phantom(1).ct.grid, {"Larynx": phantom(1).masks["Eye_L"]})
    assert redone(*QUICK) == ["case_0", another]
    assert redone(*QUICK, "--pipeline", "vote") == ["case_0", another]
    assert [row["case"] for row in summary_of(out)] == sorted([*NAMES, another])


@pytest.mark.usefixtures("shared_worker")
def test_another_build_and_an_unexpected_fault(cases, library, tmp_path, monkeypatch):
    options = Options(organs=("Parotid_L",), compute=Compute(1))
    [first] = segment([cases / "case_0"], library, tmp_path, options)
    monkeypatch.setattr("atlasseg.workflows.batch.reuse.software", lambda: "another")
    write_case = batch.write_case

    def flaky(folder, case, *rest):
        return 1 / 0 if case.source.name == "case_1" else write_case(folder, case, *rest)

    monkeypatch.setattr(batch, "write_case", flaky)
    bad, second = segment([cases / "case_1", cases / "case_0"], library, tmp_path, options)
    assert "ZeroDivisionError" in bad.error
    assert second.inputs_digest != first.inputs_digest
    assert (second.organs, (tmp_path / "case_1").exists()) == (first.organs, False)


def test_a_namesake_from_elsewhere_gets_a_longer_name(library, expected, tmp_path):
    out = shutil.copytree(expected, tmp_path / "out")
    write_nifti_case(tmp_path / "tuesday" / "case_0", phantom(5).ct, {})
    (tmp_path / "tuesday" / "case_1").mkdir()
    (out / "case_0" / "report.html").unlink()
    run("segment", tmp_path / "tuesday", "--atlases", library, "--out", out, *QUICK, expect=1)
    assert masks_in(out).items() > masks_in(expected).items()
    run("segment", tmp_path / "tuesday" / "case_0", "--atlases", library, "--out", out, *QUICK)
    rows = [(row["case"], row["status"] == "failed") for row in summary_of(out)]
    assert rows == [(n, False) for n in (*NAMES[1:], "tuesday_case_0")] + [("tuesday_case_1", True)]
    assert "output of `atlasseg segment`" in run("audit", library, "--out", out, expect=2).stderr


def test_an_edited_rtstruct_is_never_replaced(contoured, patient, library, tmp_path):
    out = shutil.copytree(contoured.parent, tmp_path / "out")
    with (out / "patient" / "rtstruct.dcm").open("ab") as file:
        file.write(b"\0\0")
    before, call = (
        files_in(out / "patient"),
        ("segment", patient, "--atlases", library, "--out", out),
    )
    assert "left as it is" in run(*call).stderr
    assert "has been changed" in run(*call, *QUICK, expect=2).stderr
    assert files_in(out / "patient") == before


@pytest.mark.parametrize(("stop", "to_group"), [(signal.SIGINT, True), (signal.SIGKILL, False)])
def test_an_interrupted_run_leaves_no_worker_and_resumes(
    cases, library, expected, tmp_path, stop, to_group
):
    call = "segment", cases, "--atlases", library, "--out", tmp_path, *QUICK, "--workers", 2
    with started(command(*call), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        wait_until(lambda: written_at(tmp_path))
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
        listening = {
            c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"
        }
        (os.killpg if to_group else os.kill)(process.pid, stop)
        assert all_ended(family)
        assert process.wait() != 0
        assert b"Traceback" not in process.stderr.read() or stop == signal.SIGKILL
    assert listening == {"127.0.0.1"}
    done = written_at(tmp_path)
    assert masks_in(tmp_path).keys() == {p for p in masks_in(expected) if p.parts[0] in done}
    run(*call)
    assert written_at(tmp_path).items() > done.items()
    assert masks_in(tmp_path) == masks_in(expected)


@pytest.mark.usefixtures("expected")  # which has compiled the kernels
def test_a_full_disk_leaves_no_part_of_a_case(cases, library, tmp_path):
    import resource

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    call = command("segment", cases / "case_0", "--atlases", library, "--out", tmp_path, *QUICK)
    call += "--workers", "1"
    done = subprocess.run(call, preexec_fn=small_files, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "cannot be written" in summary_of(tmp_path)[0]["reasons"]
    assert not (tmp_path / "case_0").exists()


@contextmanager
def dask_cluster(folder, workers, protocol="tcp", environment=None):
    """Its processes start in an empty folder, where the client's relative paths mean nothing.

    Gives the address, and the workers with the scheduler last.
    """
    folder.mkdir()
    dask = sys.executable, "-m", "dask"
    common = (
        "--host",
        "127.0.0.1",
        "--protocol",
        protocol,
        "--dashboard-address",
        "127.0.0.1:0",
        "--no-dashboard",
    )
    common += "--scheduler-file", "address.json"
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | (environment or {})
    settings = {"cwd": folder, "stderr": subprocess.DEVNULL, "env": one_thread}
    with ExitStack() as stack:
        call = [*dask, "scheduler", "--port", "0", *common]
        scheduler = stack.enter_context(started(call, **settings))
        call = [*dask, "worker", "--no-nanny", "--nthreads", "1", *common]
        processes = [stack.enter_context(started(call, **settings)) for _ in range(workers)]
        file = folder / "address.json"
        yield (
            json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"],
            [*processes, scheduler],
        )


def test_a_killed_worker_and_a_killed_client_change_no_mask(cases, library, expected, tmp_path):
    out = tmp_path / "out"
    (tmp_path / "cases").symlink_to(cases)
    (tmp_path / "library").symlink_to(library)
    with dask_cluster(tmp_path / "cluster", workers=2) as (address, workers):
        with Client(address) as client:
            client.wait_for_workers(2)
        call = command(
            "segment", "cases", "--atlases", "library", "--out", out, *QUICK, "--scheduler", address
        )
        with started(call, cwd=tmp_path) as process:
            wait_until(lambda: written_at(out))
            workers[0].kill()
            wait_until(lambda: len(written_at(out)) >= 3)
            process.kill()
        done = written_at(out)
        subprocess.run(call, cwd=tmp_path, check=True)
    assert written_at(out).items() > done.items()
    assert masks_in(out) == masks_in(expected)
    assert all(
        atlas["used"] for name in NAMES for atlas in result_of(out / name)["atlases"].values()
    )


@pytest.mark.usefixtures("shared_worker")
def test_a_batch_that_loses_every_worker_ends_once_and_resumes(
    cases, library, tmp_path, monkeypatch
):
    monkeypatch.setattr("atlasseg.runtime.cluster.watch._PATIENCE_SECONDS", 1)
    out, heard = tmp_path / "out", Mock()
    with dask_cluster(tmp_path / "cluster", workers=1) as (address, (worker, _)):
        options = Options(read_recipe("fast"), ("Parotid_L",), compute=Compute(scheduler=address))
        with pytest.raises(AtlassegError, match=r"after 1 s: no worker is left.*Run again"):
            segment([cases], library, out, options, heard, lambda _: worker.kill())
    assert str(heard.notice.mock_calls).count("Waiting up to 1 s") == 1
    assert [(row["case"], row["status"] == "failed") for row in summary_of(out)] == [
        ("case_0", False)
    ]
    done = written_at(out)
    segment(
        [cases / "case_0", cases / "case_1"], library, out, replace(options, compute=Compute(1))
    )
    assert written_at(out).items() > done.items()


@pytest.mark.parametrize(
    ("stop", "why"), [(signal.SIGKILL, "is lost"), (signal.SIGSTOP, "does not answer")]
)
def test_a_dead_scheduler_is_no_fault_of_one_case(tmp_path, monkeypatch, stop, why):
    for name in "watch._PATIENCE_SECONDS", "named._CLOSE_SECONDS":
        monkeypatch.setattr(f"atlasseg.runtime.cluster.{name}", 0.2)

    def work(address, scheduler):
        with cluster.start_cluster(Compute(scheduler=address)) as running:
            monkeypatch.setattr("atlasseg.runtime.cluster.watch._ANSWER_SECONDS", 0.2)
            pending = running.run(time.sleep, 600)
            scheduler.send_signal(stop)
            with suppress(Exception):
                pending.result()

    with (
        dask_cluster(tmp_path / "cluster", workers=1) as (address, (_, scheduler)),
        pytest.raises(AtlassegError, match=f"the scheduler at .* {why}. Run again"),
    ):
        work(address, scheduler)


def test_a_cluster_behind_tls(cases, library, expected, tmp_path, program, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=atlasseg"
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", certificate], check=True)
    lines = [
        f"{role}: {{key: {key}, cert: {certificate}}}" for role in ("scheduler", "worker", "client")
    ]
    tls = f"{{ca-file: {certificate}, {', '.join(lines)}}}"
    (tmp_path / "tls.yaml").write_text(
        f"distributed: {{comm: {{require-encryption: true, tls: {tls}}}}}"
    )
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "tls.yaml"))
    with dask_cluster(tmp_path / "cluster", 1, "tls") as (address, _):
        assert address.startswith("tls://127.0.0.1")
        options = "--atlases", library, "--out", tmp_path / "out", *QUICK, "--scheduler", address
        run_apart("segment", cases / "case_0", *options)
    assert masks_in(tmp_path / "out").items() < masks_in(expected).items()
    assert masks_in(tmp_path / "out")
