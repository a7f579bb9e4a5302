"""The contouring process, and the node's handle on it."""

import _thread
import logging
import multiprocessing
import os
import queue
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from atlasseg.contouring.results import CaseResult
from atlasseg.node.board import one_line
from atlasseg.node.config import Config
from atlasseg.node.engine.methods import WarmMethod
from atlasseg.node.engine.orders import Order
from atlasseg.runtime.cluster.tasks import Compute
from atlasseg.runtime.errors import AtlassegError, InputError, explained
from atlasseg.runtime.garbage import collect_seldom
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.progress import Progress
from atlasseg.workflows.batch.session import open_workers

_GLANCE_S = 0.1
_GRACE_S = 10.0
_MAX_CASE_S = 3600.0
_READY = "ready"
_log = logging.getLogger("atlasseg.engine")


@dataclass(frozen=True)
class _Line:
    level: int
    text: str


class Engine:
    """Each method raises `AtlassegError` if the process ends, or `stop` is set, while it waits."""

    def __init__(self, config: Config, stop: threading.Event) -> None:
        context, self._stop = multiprocessing.get_context("spawn"), stop
        their_orders, self._orders = context.Pipe(duplex=False)
        self._answers, their_answers = context.Pipe(duplex=False)
        self._process = context.Process(target=_main, args=(config, their_orders, their_answers))
        self._process.start()
        their_orders.close()
        their_answers.close()

    def warm(self) -> None:
        """Wait until every library is open. Raises `InputError` if one is unusable."""
        while self._next() != _READY:
            pass

    def rest(self) -> None:
        """Wait a moment."""
        self._next()

    def contour(self, order: Order) -> CaseResult:
        """Wait for the series' result."""
        with suppress(OSError):
            self._orders.send(order)
        deadline = time.monotonic() + _MAX_CASE_S
        while not isinstance(answer := self._next(), CaseResult):
            if time.monotonic() > deadline:
                raise AtlassegError("contouring took over an hour")
        return answer

    def close(self) -> None:
        """End the process and its workers, whatever they are doing."""
        self._orders.close()
        self._answers.close()
        self._process.join(_GRACE_S)
        self._process.kill()
        self._process.join()
        self._process.close()

    def _next(self) -> object:
        if self._stop.is_set():
            raise AtlassegError("the node is stopping")
        try:
            answer = self._answers.recv() if self._answers.poll(_GLANCE_S) else None
            if answer is None and not self._process.is_alive():
                raise EOFError
        except (EOFError, OSError) as error:
            raise AtlassegError(
                "the contouring process died, perhaps for lack of memory"
            ) from error
        if isinstance(answer, AtlassegError):
            raise answer
        if isinstance(answer, _Line):
            _log.log(answer.level, "%s", "\n  ".join(map(one_line, answer.text.split("\n"))))
        return answer


class _Answers(logging.Handler):
    """The way back to the node, which alone writes the log."""

    def __init__(self, pipe: Any) -> None:
        super().__init__()
        self._pipe, self._sending = pipe, threading.Lock()

    def send(self, answer: object) -> None:
        with self._sending, suppress(OSError):
            self._pipe.send(answer)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(_Line(record.levelno, self.format(record)))


class _Notices(Progress):
    def notice(self, text: str) -> None:
        _log.warning("%s", text)


def _main(config: Config, orders: Any, pipe: Any) -> None:
    # Ctrl-C reaches every process of a terminal, and is for the node, which then closes this one.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    collect_seldom()
    answers, inbox = _Answers(pipe), queue.SimpleQueue[Order]()
    logging.getLogger("atlasseg").addHandler(answers)
    logging.getLogger("atlasseg").setLevel(logging.DEBUG)
    try:
        threading.Thread(target=_take_orders, args=(orders, inbox), daemon=True).start()
        _serve(config, inbox, answers)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        _log.debug("The contouring process ends", exc_info=error)
        kind = InputError if isinstance(error, InputError) else AtlassegError
        answers.send(kind(explained(error)))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _take_orders(orders: Any, inbox: "queue.SimpleQueue[Order]") -> None:
    """The pipe also closes when the node is killed, so this process never outlives it for long."""
    with suppress(EOFError, OSError):
        while True:
            inbox.put(orders.recv())
    _thread.interrupt_main(signal.SIGTERM)
    time.sleep(_GRACE_S)
    os._exit(1)


def _serve(config: Config, inbox: "queue.SimpleQueue[Order]", answers: _Answers) -> None:
    progress = _Notices()
    with open_workers(Compute(config.workers), progress) as workers:
        methods = {method: WarmMethod(method, workers, progress) for method in config.methods}
        output = OutputFolder(config.out)
        answers.send(_READY)
        while True:
            try:
                order = inbox.get(timeout=_GLANCE_S)
            except queue.Empty:
                continue
            answers.send(methods[order.method].contour(order, output))
