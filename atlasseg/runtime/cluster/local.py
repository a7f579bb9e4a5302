"""A Dask cluster on this machine that only its own run can use."""

import logging
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask.config
from distributed import Client, Nanny, Scheduler, SpecCluster, Worker
from distributed.comm import inproc
from threadpoolctl import threadpool_limits

from atlasseg.runtime.cluster.run_key import RunKey
from atlasseg.runtime.errors import AtlassegError
from atlasseg.runtime.garbage import collect_seldom

_THREAD_LIMITS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)  # fmt: skip
_SETTINGS = {
    "distributed.admin.low-level-log-length": 10,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "500ms",
    # On a machine that is short of memory, a killed worker is slow to start again.
    "distributed.deploy.lost-worker-timeout": "10 minutes",
    "distributed.worker.multiprocessing-method": "spawn",
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's own value makes glibc give back, and fault in again, every temporary array.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 256 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
    **{f"distributed.nanny.pre-spawn-environ.{name}": 1 for name in _THREAD_LIMITS},
}


class _Scheduler(Scheduler):
    def start_http_server(self, *_: object, **__: object) -> None:
        """Dask has no setting that closes this port, which asks for no key."""


class _Worker(Worker):
    def start_http_server(self, *_: object, **__: object) -> None:
        """As for the scheduler."""


@contextmanager
def local_client(workers: int, *, as_threads: bool = False) -> Iterator[Client]:
    """Start single-threaded workers, each in a process that is restarted if it dies.

    `as_threads` of this process they start at once, but share one interpreter.
    """
    with ExitStack() as stack:
        # The user's Dask settings are meant for their own clusters. The workers inherit ours.
        stack.enter_context(dask.config.set(dask.config.merge(*dask.config.defaults)))
        stack.enter_context(dask.config.set(_SETTINGS))
        try:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="atlasseg-"))
            if as_threads:
                stack.enter_context(threadpool_limits(1))
            cluster = stack.enter_context((_threads if as_threads else _cluster)(workers, scratch))
            client = stack.enter_context(Client(cluster, set_as_default=False))
        except (OSError, RuntimeError) as error:
            raise AtlassegError(f"the local workers could not start ({error})") from error
        yield client


def _cluster(workers: int, scratch: str) -> SpecCluster:
    key = RunKey()
    private = {"host": "127.0.0.1", "protocol": "tls://", "security": key}
    scheduler = {**private, "port": 0, "dashboard": False, "local_directory": scratch}
    worker = {
        **private,
        "worker_class": _Worker,
        "nthreads": 1,
        # No limit, since with one Dask would spill patients' images to disk.
        "memory_limit": 0,
        "local_directory": scratch,
        "silence_logs": logging.CRITICAL,
        "preload": [__name__],
    }
    return SpecCluster(
        scheduler={"cls": _Scheduler, "options": scheduler},
        workers={n: {"cls": Nanny, "options": worker} for n in range(workers)},
        security=key,
        silence_logs=logging.CRITICAL,
    )


def _threads(count: int, scratch: str) -> SpecCluster:
    """No port is opened."""
    # Dask would name this process after its route to the internet, and has no setting against that.
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    shared = {"protocol": "inproc://", "dashboard": False, "local_directory": scratch}
    worker = {**shared, "nthreads": count, "memory_limit": 0}
    return SpecCluster(
        scheduler={"cls": _Scheduler, "options": shared},
        workers={0: {"cls": _Worker, "options": worker}},
        silence_logs=logging.CRITICAL,
    )


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. Ctrl-C is for the client, which then closes them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_seldom()
