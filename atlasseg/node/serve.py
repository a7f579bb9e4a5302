"""Runs the node's parts side by side, until it is interrupted."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event

from atlasseg.formats.dicom.files import lenient
from atlasseg.node.board import Board
from atlasseg.node.config import Config, read_config
from atlasseg.node.engine.foreman import Foreman
from atlasseg.node.engine.orders import options_of
from atlasseg.node.network.listener import listening
from atlasseg.node.network.sender import Sender
from atlasseg.node.page import Page
from atlasseg.node.sorting import Sorter
from atlasseg.node.spool.folders import open_folders
from atlasseg.node.spool.queue import Spool
from atlasseg.node.spool.records import now
from atlasseg.node.watcher import Watcher
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_folder

_GLANCE_S = 0.1
_PURGE_S = 60.0
_log = logging.getLogger(__name__)


def serve(config_file: Path) -> None:
    """Returns after Ctrl-C. Raises `InputError` if the file, a library or the port is unusable."""
    config = read_config(config_file)
    for method in config.methods:
        options_of(method)
    if config.watch and not config.watch.is_dir():
        raise InputError(f"watch: {config.watch}: no such folder")
    with ExitStack() as stack:
        # Threads that read DICOM share Python's warning filters, and would undo each other's.
        stack.enter_context(lenient())
        folders = stack.enter_context(open_folders(config.spool))
        stack.enter_context(output_folder(config.out, command="serve"))
        try:
            _run(Spool(folders, config), config)
        except KeyboardInterrupt:
            _log.info("The node has stopped")


def _run(spool: Spool, config: Config) -> None:
    board, stop = Board(), Event()
    page = Page(spool, config, board)
    senders = [Sender(destination, spool, config, board) for destination in config.send]
    parts: list[Callable[[Event], None]] = [sender.run for sender in senders]
    parts += [Foreman(spool, config, board).run, partial(_keep_order, spool, config)]
    if config.watch:
        parts.append(Watcher(config.watch, spool, config, board).run)
    # What is entered here ends in the opposite order: the listening first, and the page last.
    with ExitStack() as stack:
        last = stack.enter_context(ExitStack())
        threads = stack.enter_context(ThreadPoolExecutor(len(parts)))
        for sender in senders:
            stack.callback(sender.hang_up)
        stack.callback(stop.set)
        if config.listen:
            stack.enter_context(listening(config.listen, config.limits, spool, board))
        page.write(is_running=True)
        last.callback(page.try_write, is_running=False)
        _log.info("The node's page is %s", page.path)
        running = [threads.submit(part, stop) for part in parts]
        # A part ends only by a fault. The node then ends too, rather than seem to work without it.
        while not (ended := [each for each in running if each.done()]):
            page.refresh()
            time.sleep(_GLANCE_S)
        ended[0].result()


def _keep_order(spool: Spool, config: Config, stop: Event) -> None:
    """Sort the series that have gone quiet, and delete the old ones."""
    sorter, purge_at = Sorter(spool, config), 0.0
    while not stop.wait(_GLANCE_S):
        sorter.sort_due(time.monotonic())
        if time.monotonic() > purge_at:
            spool.purge(now())
            purge_at = time.monotonic() + min(_PURGE_S, config.keep_s)
