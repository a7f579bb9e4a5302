"""Runs tasks on a Dask cluster: a private one on this machine, or one that the user names."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar, cast
from uuid import uuid4

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, as_completed, get_worker
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits

from atlasseg.runtime.cluster.cgroups import cgroup_limits
from atlasseg.runtime.cluster.local import local_client
from atlasseg.runtime.cluster.named import named_client, notice_if_in_clear
from atlasseg.runtime.cluster.sizes import register_sizes
from atlasseg.runtime.cluster.watch import ClusterLost, Watch
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.scheduling import Pending, Portable, Runner, value_of
from atlasseg.runtime.version import build

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

_log = logging.getLogger(__name__)
_WORKER_BYTES = 2 << 30
_GLANCE_SECONDS = 0.02
_NAMED_ADVICE = "The cluster's logs say why; a common cause is a lack of memory"
_LOCAL_ADVICE = "The likely cause is a lack of memory: close other programs, or lower --workers"
# An image goes up in the graph on purpose, and only once.
_CLIENT_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1GB"}

# Every task is a call of `_in_build`, so every worker imports this module.
register_sizes()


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
    """Dask's two figures follow the machine and CPU affinity, but miss a nested cgroup."""
    limits = cgroup_limits()
    cores, memory_bytes = min(CPU_COUNT, limits.cores), min(MEMORY_LIMIT, limits.memory_bytes)
    return int(max(1, min(cores, memory_bytes // _WORKER_BYTES - 1)))


@dataclass(frozen=True, eq=False)
class _OnWorker(Pending[_T_co]):
    """A value that is, or will be, on a worker."""

    future: "Future[Any]"
    watch: Watch

    @property
    def is_done(self) -> bool:
        return bool(self.future.done())

    def result(self) -> _T_co:
        self.watch.check()
        try:
            return cast("_T_co", self.watch.wait_for(self.future))
        except KilledWorker as error:
            raise AtlassegError(
                f"{error.allowed_failures + 1} workers in turn died on the same step. "
                f"{self.watch.advice}"
            ) from error
        except (CancelledError, OSError) as error:
            if self.future.status == "error":
                raise
            raise self.watch.cut_off() from error


class Cluster(Runner):
    """Runs each step as a Dask task."""

    def __init__(self, watch: Watch, *, sees_files: bool) -> None:
        self.client, self._watch, self._sees_files = watch.client, watch, sees_files
        self._sent: dict[str, Pending[object]] = {}

    @property
    def worker_count(self) -> int:
        """As it was a moment ago."""
        return len(self._watch.workers)

    def run(self, function: Callable[..., _T], *arguments: object, rank: int = 0) -> Pending[_T]:
        """Submit a task, which a worker refuses if it runs another version."""
        self._watch.check()
        key = f"{function.__name__.strip('_')}-{uuid4().hex}"
        unwrapped = map(self._unwrapped, arguments)
        future = self.client.submit(
            _in_build, build(), function, *unwrapped, key=key, priority=-rank
        )
        return _OnWorker(future, self._watch)

    def send(self, value: _T, rank: int = 0) -> Pending[_T]:
        """Upload once. The scheduler keeps a copy, so that a lost worker loses nothing."""
        return self.run(_opened, _Parcel(value), rank=rank)

    def read(self, function: Callable[..., _T], *arguments: object) -> Pending[_T]:
        """Run a function that opens the user's files wherever they can be seen."""
        if self._sees_files:
            return self.run(function, *arguments)
        try:
            # As on a worker, since sums that are split over threads round differently.
            with threadpool_limits(1):
                return self.send(function(*map(value_of, arguments)))
        except InputError as error:
            # As from a worker, it is raised when the value is asked for.
            return self.run(_raise, error)

    def as_done(self, pending: Iterable[Pending[object]]) -> Iterator[object]:
        """Yields once for each value, as it becomes ready or fails."""
        completed = as_completed(self._unwrapped(list(pending)), loop=self.client.loop)
        while not completed.is_empty():
            self._watch.check()
            if completed.has_ready():
                yield next(completed)
            else:
                time.sleep(_GLANCE_SECONDS)

    def _unwrapped(self, argument: object) -> Any:
        if isinstance(argument, list):
            return [self._unwrapped(element) for element in argument]
        if isinstance(argument, Portable) and not self._sees_files:
            if (name := repr(argument)) not in self._sent:
                self._sent[name] = self.send(argument.result())
            argument = self._sent[name]
        return argument.future if isinstance(argument, _OnWorker) else argument


class _Parcel(Generic[_T]):
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: _T) -> None:
        self.value = value


def _raise(error: Exception) -> NoReturn:
    raise error


def _opened(parcel: _Parcel[_T]) -> _T:
    """A worker keeps a task's arguments, so it can spill the value only once the parcel is empty.

    A worker inside the scheduler's process has no parcel of its own to empty.
    """
    value = parcel.value
    if not get_worker().address.startswith("inproc://"):
        del parcel.value
    return value


@contextmanager
def start_cluster(
    compute: Compute, progress: Progress = SILENT, *, is_brief: bool = False
) -> Iterator[Cluster]:
    """If the cluster is lost, the whole block ends with an `AtlassegError`.

    A job `is_brief` if it would be done before new processes had loaded their libraries.
    """
    if compute.scheduler:
        with named_client(compute.scheduler) as client, on_cluster():
            yield users_cluster(client, progress)
    else:
        workers = compute.workers or default_workers()
        with local_client(workers, as_threads=is_brief) as client, on_cluster():
            yield Cluster(_watched(client, _LOCAL_ADVICE, progress), sees_files=True)


@contextmanager
def on_cluster() -> Iterator[None]:
    """A block that gives work to a cluster, and ends with an `AtlassegError` if that is lost."""
    with dask.config.set(_CLIENT_SETTINGS):
        try:
            yield
        except ClusterLost as error:
            raise AtlassegError(f"{error}. Run again to resume") from error


def users_cluster(client: Client, progress: Progress = SILENT) -> Cluster:
    """A cluster that the user started, whose workers may not see the files."""
    watch = _watched(client, _NAMED_ADVICE, progress)
    notice_if_in_clear([watch.address, *watch.workers], progress)
    _check_build(watch)
    return Cluster(watch, sees_files=False)


def _watched(client: Client, advice: str, progress: Progress) -> Watch:
    watch = Watch(client, advice, progress)
    watch.wait_for_first_worker()
    _log.info("%s has %d workers", watch.address, len(watch.workers))
    return watch


def _check_build(watch: Watch) -> None:
    async def ask_every_worker() -> None:
        await watch.client.run(_in_build, build(), build)

    try:
        watch.wait_for(ask_every_worker())
    except ImportError as error:
        raise InputError("the cluster's workers need atlasseg installed") from error
    except OSError as error:
        raise ClusterLost(f"the workers of {watch.address} cannot be reached ({error})") from error


def _in_build(expected: str, function: Callable[..., _T], *arguments: object) -> _T:
    """Another version would give other contours under this one's name, and may join at any time."""
    if build() != expected:
        raise InputError(f"a worker runs atlasseg {build()}, and the command is {expected}")
    return function(*map(value_of, arguments))
