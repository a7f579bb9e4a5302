"""The Dask cluster: one of our own on loopback, or one that the user names."""

import logging
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast
from uuid import uuid4

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed
from distributed.comm.core import CommClosedError
from distributed.system import MEMORY_LIMIT

from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.version import build

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

_WORKER_BYTES = 2 << 30
_CONNECT_SECONDS = 20
_THREAD_LIMITS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)  # fmt: skip
# An image goes up in the graph on purpose, and only once.
_CLIENT_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1GB"}
_LOCAL_SETTINGS = {
    "distributed.admin.low-level-log-length": 10,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.multiprocessing-method": "spawn",
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's own value makes glibc give back, and fault in again, every temporary array.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 256 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
    **{f"distributed.nanny.pre-spawn-environ.{name}": 1 for name in _THREAD_LIMITS},
}


@dataclass(frozen=True)
class Compute:
    """Where the work runs. With neither, on as many local workers as fit."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be 1 or more, got {self.workers}")
        if self.workers is not None and self.scheduler:
            raise InputError("--workers sizes a local cluster; leave it out with --scheduler")


def default_workers() -> int:
    """Dask's two figures follow CPU affinity and the limits of the process's cgroup."""
    return int(max(1, min(CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES - 1)))


@dataclass(frozen=True, eq=False)
class Pending(Generic[_T_co]):
    """A value that is, or will be, on a worker."""

    future: "Future[Any]"

    def result(self) -> _T_co:
        return cast("_T_co", self.future.result())


class Cluster:
    def __init__(self, client: Client, *, sees_files: bool) -> None:
        self.client, self._sees_files = client, sees_files

    @property
    def worker_count(self) -> int:
        return len(self.client.nthreads())

    def run(self, function: Callable[..., _T], *arguments: object, rank: int = 0) -> Pending[_T]:
        """A `Pending` among the arguments, or in a list there, arrives as its value.

        Of two tasks that are ready, the one with the lower rank goes first.
        """
        key = f"{function.__name__.strip('_')}-{uuid4().hex}"
        unwrapped = map(_unwrapped, arguments)
        return Pending(
            self.client.submit(_in_build, build(), function, *unwrapped, key=key, priority=-rank)
        )

    def send(self, value: _T, rank: int = 0) -> Pending[_T]:
        """Upload once. The scheduler keeps a copy, so that a lost worker loses nothing."""
        return self.run(_opened, _Parcel(value), rank=rank)

    def read(self, function: Callable[..., _T], *arguments: object) -> Pending[_T]:
        """Run a function that opens the user's files wherever they can be seen."""
        if self._sees_files:
            return self.run(function, *arguments)
        return self.send(function(*arguments))

    def as_done(self, pending: Iterable[Pending[object]]) -> Iterator[object]:
        """Yields once for each value, as it becomes ready or fails."""
        yield from as_completed([each.future for each in pending], loop=self.client.loop)


class _Parcel(Generic[_T]):
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: _T) -> None:
        self.value = value


def _opened(parcel: _Parcel[_T]) -> _T:
    return parcel.value


def _unwrapped(argument: object) -> Any:
    if isinstance(argument, list):
        return [_unwrapped(element) for element in argument]
    return argument.future if isinstance(argument, Pending) else argument


@contextmanager
def start_cluster(compute: Compute, progress: Progress = SILENT) -> Iterator[Cluster]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_CLIENT_SETTINGS))
        if compute.scheduler:
            client = stack.enter_context(_connect(compute.scheduler))
            if not client.nthreads():
                progress.notice(f"Waiting for a worker to join {compute.scheduler}")
                client.wait_for_workers(1)
            _check_build(client)
        else:
            stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="atlasseg-"))
            cluster = stack.enter_context(
                _local_cluster(compute.workers or default_workers(), scratch)
            )
            client = stack.enter_context(Client(cluster, set_as_default=False))
        try:
            yield Cluster(client, sees_files=not compute.scheduler)
        except (KilledWorker, CancelledError, CommClosedError) as error:
            raise AtlassegError(f"the cluster failed ({error}). Run again to resume") from error


def _local_cluster(workers: int, scratch: str) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # No limit, since with one Dask would spill patients' images to disk.
        memory_limit=0,
        local_directory=scratch,
        silence_logs=logging.CRITICAL,
        preload=[__name__],
    )


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. Ctrl-C is for the client, which then closes them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"--scheduler {address}: cannot connect ({error})") from error


def _check_build(client: Client) -> None:
    try:
        client.run(_in_build, build(), build)
    except ImportError as error:
        raise InputError("the cluster's workers need atlasseg installed") from error


def _in_build(expected: str, function: Callable[..., _T], *arguments: object) -> _T:
    """Another version would give other contours under this one's name, and may join at any time."""
    if build() != expected:
        raise InputError(f"a worker runs atlasseg {build()}, and the command is {expected}")
    return function(*arguments)
