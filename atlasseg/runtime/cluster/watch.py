"""Keeps an eye on a cluster while the run waits for it, so that no wait is silent."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable
from concurrent import futures
from typing import Any, TypeVar, cast

from distributed import Client

from atlasseg.runtime.progress import Progress

_T = TypeVar("_T")

_log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 120.0
_REMINDER_SECONDS = 60.0
_ANSWER_SECONDS = 15.0
_LOOK_SECONDS = 1.0


class ClusterLost(BaseException):
    """Nothing more can be run.

    Like Ctrl-C it is no `Exception`, so that no handler takes it for one case's fault and goes on
    to the next. `start_cluster` turns it into an `AtlassegError`.
    """


class Watch:
    """Tells the user when workers go, and ends the run when the cluster stays unable to work.

    `advice` says what to do about a worker that died.
    """

    def __init__(self, client: Client, advice: str, progress: Progress) -> None:
        self.client, self.advice, self._progress = client, advice, progress
        self._scheduler = cast("Any", client.scheduler)
        self._loop = cast("Any", client.loop)
        self.address = str(self._scheduler.address)
        self.workers: dict[str, str] = {}
        self._has_had_workers = False
        self._looked_at = self._reminded_at = -math.inf
        self._stalled_at: float | None = None

    def wait_for_first_worker(self) -> None:
        """While the scheduler answers, this has no limit: a job may sit in a queue for hours."""
        self.check()
        while not self.workers:
            if self._stalled_at is None:
                self._remind(f"Waiting for a worker to join {self.address}. Ctrl-C ends the wait")
            time.sleep(_LOOK_SECONDS)
            self.check()
        self._reminded_at = -math.inf

    def wait_for(self, work: Awaitable[_T]) -> _T:
        """Await something on the client's loop. Dask's own timeouts would cut a transfer short."""

        async def awaited() -> _T:
            return await work

        running = asyncio.run_coroutine_threadsafe(awaited(), self._loop.asyncio_loop)
        try:
            while not futures.wait([running], _LOOK_SECONDS).done:
                self.check()
            return running.result()
        finally:
            running.cancel()

    def check(self) -> None:
        """Raise `ClusterLost` if there is no more hope. It is cheap enough to call often."""
        if self.client.status != "running":
            raise self.cut_off()
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        if not self._look():
            self._stalled(f"the scheduler at {self.address} does not answer")
        elif self._has_had_workers and not self.workers:
            self._stalled(f"no worker is left at {self.address}")
        elif set(self.workers.values()) == {"paused"}:
            self._stalled(f"every worker at {self.address} has paused for lack of memory")
        elif self._stalled_at is not None:
            self._stalled_at, self._reminded_at = None, -math.inf
            self._progress.notice("The cluster is at work again")

    def cut_off(self) -> ClusterLost:
        """A scheduler forgets the tasks of a client that it has lost, so waiting is of no use."""
        return ClusterLost(f"the connection to the scheduler at {self.address} is lost")

    def _look(self) -> bool:
        """Note each worker's status. False if the scheduler does not answer."""
        try:
            cluster = self.client.sync(
                self._scheduler.identity, n_workers=-1, callback_timeout=_ANSWER_SECONDS
            )
        except TimeoutError:
            return False
        except OSError as error:
            raise self.cut_off() from error
        finally:
            self._looked_at = time.monotonic()
        workers = {address: worker["status"] for address, worker in cluster["workers"].items()}
        if gone := self.workers.keys() - workers.keys():
            _log.info("Workers gone: %s", ", ".join(sorted(gone)))
            self._progress.notice(
                f"Lost {len(gone)} of {len(self.workers)} workers; their work will be done again. "
                f"{self.advice}"
            )
        self.workers = workers
        self._has_had_workers |= bool(workers)
        return True

    def _stalled(self, why: str) -> None:
        if self._stalled_at is None:
            self._stalled_at = time.monotonic()
        left_seconds = self._stalled_at + _PATIENCE_SECONDS - time.monotonic()
        if left_seconds <= 0:
            raise ClusterLost(f"gave up after {_PATIENCE_SECONDS:g} s: {why}")
        self._remind(f"Waiting up to {math.ceil(left_seconds)} s: {why}")

    def _remind(self, text: str) -> None:
        if time.monotonic() - self._reminded_at >= _REMINDER_SECONDS:
            self._reminded_at = time.monotonic()
            self._progress.notice(text)
