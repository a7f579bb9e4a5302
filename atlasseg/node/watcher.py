"""Copies new DICOM files from the watched folder to the spool. It changes nothing in the folder."""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Literal

from pydantic import BaseModel

from atlasseg.formats.dicom.files import is_document, starts_as_dicom, walk
from atlasseg.imaging.cases import joint_digest
from atlasseg.node.board import Board, one_line
from atlasseg.node.config import Config
from atlasseg.node.spool.arrival import DIGITS, Arrival, RefusedError, Status, check_size
from atlasseg.node.spool.queue import Spool
from atlasseg.node.spool.transfer import Transfer
from atlasseg.runtime.output.records import read_record

_PART = "The watched folder"
_LOOK_S = 2.0
# A large folder is listed less often, so that listing takes a tenth of the time at most.
_REST_RATIO = 9
_log = logging.getLogger(__name__)


class _NotYetError(Exception):
    """The file is tried again at the next look."""


class _Taken(BaseModel):
    """The states of the files that have been dealt with, so that a restart reads none again."""

    format_version: Literal[1] = 1
    states: frozenset[str]


class Watcher:
    """A file is read once its size and times are the same at two looks in a row."""

    def __init__(self, folder: Path, spool: Spool, config: Config, board: Board) -> None:
        self._folder, self._spool, self._config, self._board = folder, spool, config, board
        self._record = spool.folders.root / "watched.json"
        stored = read_record(self._record, _Taken)
        self._stored = stored.states if stored else frozenset()
        self._taken, self._seen = set(self._stored), set[str]()
        self._transfers: dict[Path, Transfer] = defaultdict(
            lambda: Transfer(spool, "", interleaves=True)
        )

    def run(self, stop: Event) -> None:
        """Look again and again, until told to stop."""
        least_s = rest_s = min(_LOOK_S, self._config.quiet_s / 2)
        while not stop.wait(rest_s):
            rest_s = max(least_s, _REST_RATIO * self.look(stop))

    def look(self, stop: Event) -> float:
        """Take the files that have settled. Returns the seconds that listing them took."""
        began_at, taking_s = time.monotonic(), 0.0
        seen, errors = set[str](), list[OSError]()
        for paths in walk(self._folder, errors.append):
            states = {state: p for p in paths if not _is_stray(p) and (state := _state(p))}
            seen |= states.keys()
            listed_at = time.monotonic()
            if states:
                self._take_folder(paths[0].parent, states, stop)
            taking_s += time.monotonic() - listed_at
            if stop.is_set():
                return 0
        faults = (f"{error.filename} cannot be listed ({error.strerror})" for error in errors)
        self._board.set_fault(_PART, "; ".join(faults))
        self._seen = seen
        # What is out of reach for a while, as on a share, must not be read again afterwards.
        if not errors:
            self._taken &= seen
        self._finish_idle()
        self._remember()
        return time.monotonic() - began_at - taking_s

    def _take_folder(self, folder: Path, states: dict[str, Path], stop: Event) -> None:
        """The series in a folder are finished when it has no file that is still to be taken."""
        for state, path in states.items():
            if state in self._seen and state not in self._taken and not stop.is_set():
                self._take(path, state)
        if states.keys() <= self._taken and (transfer := self._transfers.pop(folder, None)):
            transfer.finish()

    def _finish_idle(self) -> None:
        """Some file may never settle, such as another program's database."""
        for folder, transfer in list(self._transfers.items()):
            if time.monotonic() - transfer.stored_at > self._config.limits.idle_s:
                self._transfers.pop(folder).finish()

    def _take(self, path: Path, state: str) -> None:
        try:
            if starts_as_dicom(path):
                self._store(path, state)
            elif path.suffix.lower() == ".dcm":
                raise _NotYetError("one is not DICOM, or its copy has stalled")
            else:
                _log.info("Passed over, as it is not DICOM: %s", one_line(path))
        except (OSError, _NotYetError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            self._board.refuse(f"files in {path.parent}, for now: {reason}")
            return
        except RefusedError as error:
            self._board.refuse(f"{path}: {error}")
        self._taken.add(state)

    def _store(self, path: Path, state: str) -> None:
        most_bytes = self._config.limits.object_bytes
        check_size(path.stat().st_size, most_bytes)
        content = path.read_bytes()
        if _state(path) == state:
            arrival = Arrival.of(content, most_bytes)
            try:
                self._transfers[path.parent].store(arrival)
            except RefusedError as error:
                is_for_room = error.status is Status.OUT_OF_RESOURCES
                raise (_NotYetError(error) if is_for_room else error) from None

    def _remember(self) -> None:
        """After a kill, the files of an unfinished series are read again, and so finish it."""
        if self._taken != self._stored and not self._transfers:
            with suppress(OSError):
                self._spool.folders.write(self._record, _Taken(states=frozenset(self._taken)))
                self._stored = frozenset(self._taken)


def _is_stray(path: Path) -> bool:
    return is_document(path) or path.name.upper() == "DICOMDIR"


def _state(path: Path) -> str:
    """Empty if the file has gone."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return joint_digest(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)[:DIGITS]
