"""Sends structure sets to one destination, and tries until it has stored each."""

import logging
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, uid
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.status import code_to_category

from atlasseg.formats.dicom.files import DicomFile, read_header, read_headers, read_whole, text
from atlasseg.node.board import Board, one_line
from atlasseg.node.config import Config, Destination
from atlasseg.node.network.connections import (
    acknowledge_at_once,
    application,
    guard_answers,
    tls_context,
    tune,
)
from atlasseg.node.spool.arrival import Status
from atlasseg.node.spool.queue import Spool
from atlasseg.node.spool.records import Series, Stage
from atlasseg.runtime.errors import AtlassegError, explained

_PLAIN = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian
# pydicom leaves these as bytes, in the order in which they came.
_WORD_BYTES = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}
# What a destination may say of an object that an earlier try left there.
_DUPLICATE = 0x0111
_CONNECT_S = 10.0
_GLANCE_S = 0.1
# The longest pauses between tries, at a destination that is down and at one that says no.
_MAX_DOWN_S, _MAX_REFUSED_S = 5.0, 60.0
_log = logging.getLogger(__name__)


class _DownError(AtlassegError):
    """The destination takes nothing at present."""


@dataclass(frozen=True)
class _Pause:
    """It doubles with each failure in a row."""

    seconds: float = 0.5
    until: float = 0.0

    def longer(self, now: float, most_s: float) -> "_Pause":
        seconds = min(2 * self.seconds, most_s)
        return _Pause(seconds, now + seconds)


class Sender:
    """Each has a thread of its own, so a destination that hangs holds up nothing else."""

    def __init__(
        self, destination: Destination, spool: Spool, config: Config, board: Board
    ) -> None:
        self._destination, self._name = destination, str(destination)
        self._spool, self._board, self._timeout_s = spool, board, config.limits.idle_s
        own_title = config.listen.ae_title if config.listen else "ATLASSEG"
        self._entity = application(destination.calling_ae_title or own_title, self._timeout_s)
        self._entity.connection_timeout = _CONNECT_S
        self._tls = destination.tls and tls_context(destination.tls, listens=False)
        self._connection: socket.socket | None = None
        self._down, self._refused = _Pause(), dict[str, tuple[_Pause, str]]()

    def run(self, stop: threading.Event) -> None:
        """Send what is due, until told to stop."""
        while not stop.wait(_GLANCE_S):
            self.send_due(time.monotonic(), stop)

    def hang_up(self) -> None:
        """End any wait for the destination, from another thread."""
        if connection := self._connection:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def send_due(self, now: float, stop: threading.Event) -> None:
        """One round. A series that is refused does not hold up those behind it."""
        if now < self._down.until:
            return
        owed = {
            s.key: s for s in self._spool.listed(Stage.SENDING) if not s.has_reached(self._name)
        }
        self._refused = {key: each for key, each in self._refused.items() if key in owed}
        for key, series in owed.items():
            pause, _ = self._refused.get(key, (_Pause(), ""))
            if now < pause.until or stop.is_set():
                continue
            try:
                self._send(series)
                self._refused.pop(key, None)
            except _DownError as error:
                self._down = self._down.longer(time.monotonic(), _MAX_DOWN_S)
                self._board.set_fault(self._name, f"{error}. It is tried again")
                return
            except Exception as error:
                _log.debug("%s was not sent", series.name, exc_info=error)
                fault = f"{series.name} is tried again: {explained(error)}"
                self._refused[key] = pause.longer(time.monotonic(), _MAX_REFUSED_S), fault
            self._down = _Pause()
        self._board.set_fault(self._name, "; ".join(fault for _, fault in self._refused.values()))

    def _send(self, series: Series) -> None:
        folders = self._spool.folders
        images = read_headers(folders.images(series.key)) if self._destination.images else []
        if not (structure_set := read_header(folders.structure_set(series.key))):
            raise AtlassegError("its structure set has gone from the spool")
        files = [*(each for each in images if each.is_ct), structure_set]
        with self._association(files) as association:
            for file in files:
                dataset = read_whole(file.path)
                if not self._spool.is_current(series):
                    return
                warning = _store(association, dataset)
            self._spool.add_receipt(series, self._name, text(dataset, "SOPInstanceUID"), warning)

    @contextmanager
    def _association(self, files: Sequence[DicomFile]) -> Iterator[Association]:
        to, self._connection = self._destination, None
        kinds = {(file.sop_class, each) for file in files for each in (_syntax(file), *_PLAIN)}
        try:
            association = self._entity.associate(
                to.host,
                to.port,
                [build_context(*kind) for kind in sorted(kinds)],
                to.ae_title,
                tls_args=(self._tls, to.host) if self._tls else None,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, self._connected),
                    (evt.EVT_DATA_SENT, self._sent),
                ],
            )
        except OSError as error:
            raise _DownError(f"it cannot be reached ({error.strerror})") from error
        if not association.is_established:
            raise self._why_not(association)
        guard_answers(association)
        try:
            yield association
        finally:
            association.release()

    def _connected(self, event: Event) -> None:
        if event.assoc.dul.socket and (connection := event.assoc.dul.socket.socket):
            tune(connection, self._timeout_s)
            self._connection = connection

    def _sent(self, _: Event) -> None:
        if self._connection:
            acknowledge_at_once(self._connection)

    def _why_not(self, association: Association) -> AtlassegError:
        if association.is_rejected and (answer := association.acceptor.primitive):
            return _DownError(f"it rejects {self._entity.ae_title}: {answer.reason_str}")
        if association.rejected_contexts:
            return AtlassegError("it does not take structure sets")
        cause = "does not answer" if self._connection else "cannot be reached"
        return _DownError(f"it {cause}{', or a certificate is not trusted' if self._tls else ''}")


def _syntax(file: DicomFile) -> str:
    return str(file.header.file_meta.get("TransferSyntaxUID") or _PLAIN[0])


def _store(association: Association, dataset: Dataset) -> str:
    """Returns the destination's warning, if it has one."""
    kind, syntax = dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID
    taken = [
        c.transfer_syntax[0] for c in association.accepted_contexts if c.abstract_syntax == kind
    ]
    if not (syntax in taken or set(taken) & set(_PLAIN)):
        raise AtlassegError(f"it does not take {kind.name}")
    if syntax not in taken:
        _make_plain(dataset)
    answer = association.send_c_store(dataset) if association.is_established else Dataset()
    if "Status" not in answer:
        raise AtlassegError("it broke off, or did not answer")
    if answer.Status in (Status.SUCCESS, _DUPLICATE):
        return ""
    said = f"it answered with the status 0x{answer.Status:04X} {text(answer, 'ErrorComment')}"
    if code_to_category(answer.Status) != "Warning":
        raise AtlassegError(said.strip())
    return one_line(said.strip())


def _make_plain(dataset: Dataset) -> None:
    """Uncompressed and little endian, with the same values and the same UID."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_compressed:
        dataset.decompress(generate_instance_uid=False)
    elif not syntax.is_little_endian:
        for element in dataset.iterall():
            if element.VR in _WORD_BYTES and element.value:
                words = np.frombuffer(element.value, f"u{_WORD_BYTES[element.VR]}")
                element.value = words.byteswap().tobytes()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.set_original_encoding(is_implicit_vr=False, is_little_endian=True)
