"""The contouring process: it opens the libraries, and then takes orders until its pipe closes."""

import _thread
import logging
import os
import queue
import signal
import threading
import time
from contextlib import suppress
from typing import Any

from atlasseg.node.config import Config
from atlasseg.node.engine.methods import WarmMethod
from atlasseg.node.engine.orders import GLANCE_S, GRACE_S, READY, Line, Order
from atlasseg.runtime.cluster.tasks import Compute
from atlasseg.runtime.errors import AtlassegError, InputError, explained
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.progress import Progress
from atlasseg.workflows.batch.session import open_workers

_log = logging.getLogger("atlasseg.engine")


class _Answers(logging.Handler):
    """The way back to the node, which alone writes the log."""

    def __init__(self, pipe: Any) -> None:
        super().__init__()
        self._pipe, self._sending = pipe, threading.Lock()

    def send(self, answer: object) -> None:
        with self._sending, suppress(OSError):
            self._pipe.send(answer)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(Line(record.levelno, self.format(record)))


class _Notices(Progress):
    def notice(self, text: str) -> None:
        _log.warning("%s", text)


def work(orders: Any, pipe: Any) -> None:
    """The first thing in `orders` is the node's settings."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    answers, inbox = _Answers(pipe), queue.SimpleQueue[Order]()
    logging.getLogger("atlasseg").addHandler(answers)
    logging.getLogger("atlasseg").setLevel(logging.DEBUG)
    try:
        config = orders.recv()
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
    time.sleep(GRACE_S)
    os._exit(1)


def _serve(config: Config, inbox: "queue.SimpleQueue[Order]", answers: _Answers) -> None:
    progress = _Notices()
    with open_workers(Compute(config.workers), progress) as workers:
        methods = {method: WarmMethod(method, workers, progress) for method in config.methods}
        output = OutputFolder(config.out)
        answers.send(READY)
        while True:
            try:
                order = inbox.get(timeout=GLANCE_S)
            except queue.Empty:
                continue
            answers.send(methods[order.method].contour(order, output))
