"""The node's handle on the contouring process."""

import logging
import multiprocessing
import threading
import time
from contextlib import suppress

from atlasseg.contouring.results import CaseResult
from atlasseg.node.board import one_line
from atlasseg.node.config import Config
from atlasseg.node.engine.launch import launch
from atlasseg.node.engine.orders import GLANCE_S, GRACE_S, READY, Line, Order
from atlasseg.runtime.errors import AtlassegError

_MAX_CASE_S = 3600.0
# Not under the node's log, whose every line is printed.
_log = logging.getLogger("atlasseg.engine")


class Engine:
    """Each method raises `AtlassegError` if the process ends, or `stop` is set, while it waits."""

    def __init__(self, config: Config, stop: threading.Event) -> None:
        context, self._stop = multiprocessing.get_context("spawn"), stop
        their_orders, self._orders = context.Pipe(duplex=False)
        self._answers, their_answers = context.Pipe(duplex=False)
        self._process = context.Process(target=launch, args=(their_orders, their_answers))
        self._process.start()
        their_orders.close()
        their_answers.close()
        self._tell(config)

    def warm(self) -> None:
        """Wait until every library is open. Raises `InputError` if one is unusable."""
        while self._next() != READY:
            pass

    def rest(self) -> None:
        """Wait a moment."""
        self._next()

    def contour(self, order: Order) -> CaseResult:
        """Wait for the series' result."""
        self._tell(order)
        deadline = time.monotonic() + _MAX_CASE_S
        while not isinstance(answer := self._next(), CaseResult):
            if time.monotonic() > deadline:
                raise AtlassegError("contouring took over an hour")
        return answer

    def close(self) -> None:
        """End the process and its workers, whatever they are doing."""
        self._orders.close()
        self._answers.close()
        self._process.join(GRACE_S)
        self._process.kill()
        self._process.join()
        self._process.close()

    def _tell(self, message: Config | Order) -> None:
        """If the process has died, the wait for its answer says so."""
        with suppress(OSError):
            self._orders.send(message)

    def _next(self) -> object:
        if self._stop.is_set():
            raise AtlassegError("the node is stopping")
        try:
            answer = self._answers.recv() if self._answers.poll(GLANCE_S) else None
            if answer is None and not self._process.is_alive():
                raise EOFError
        except (EOFError, OSError) as error:
            raise AtlassegError(
                "the contouring process died, perhaps for lack of memory"
            ) from error
        if isinstance(answer, AtlassegError):
            raise answer
        if isinstance(answer, Line):
            _log.log(answer.level, "%s", "\n  ".join(map(one_line, answer.text.split("\n"))))
        return answer
