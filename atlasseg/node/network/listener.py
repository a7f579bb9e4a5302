"""Answers C-ECHO and C-STORE from the listed callers.

pynetdicom runs each association, on a connection that we accept. Its own server would let one
silent peer hold up every TLS handshake, and sets no bound on what it reads into memory.
"""

import logging
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_ABORT, A_RELEASE
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation, AssociationSocket

from atlasseg.formats.dicom.writing import item
from atlasseg.node.board import Board
from atlasseg.node.config import Caller, Limits, Listen
from atlasseg.node.network.connections import (
    MAX_PDU_BYTES,
    acknowledge_at_once,
    application,
    tls_context,
    tune,
)
from atlasseg.node.spool.arrival import Arrival, RefusedError, Status
from atlasseg.node.spool.queue import Spool
from atlasseg.node.spool.transfer import Transfer
from atlasseg.runtime.errors import InputError

LOSSLESS = (
    uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLossless, uid.JPEGLosslessSV1,
    uid.JPEGLSLossless, uid.JPEG2000Lossless,
)  # fmt: skip
LOSSY = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000
_VERIFICATION = "1.2.840.10008.1.1"
# A scanner sends a study whole, and marks the job as failed if its dose report is turned away.
_CLASSES = {_VERIFICATION, *(each.abstract_syntax for each in AllStoragePresentationContexts)}
# The result, source and reason of a rejection (PS3.8, 9.3.4).
_UNKNOWN_CALLER, _UNKNOWN_CALLED, _BUSY = (1, 1, 3), (1, 1, 7), (2, 3, 2)
# So many connections more than the limit are kept long enough to be told why they are refused.
_SPARE_CONNECTIONS = 8
_GREETING_S = 10.0
_MAX_COMMENT = 64
_log = logging.getLogger(__name__)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64
    # On Windows this would let a second node take the same port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, listen: Listen, limits: Limits, spool: Spool, board: Board) -> None:
        self.listen, self.limits, self.spool, self.board = listen, limits, spool, board
        self.entity = application(listen.ae_title, limits.idle_s)
        self.entity.acse_timeout = min(_GREETING_S, limits.idle_s)
        self.associations = threading.Semaphore(limits.associations)
        # Counted apart, so that strangers cannot keep the callers out.
        most = limits.associations + _SPARE_CONNECTIONS
        self._of_callers = threading.Semaphore(most)
        self._of_strangers = threading.Semaphore(_SPARE_CONNECTIONS)
        self.entity.maximum_associations = most + _SPARE_CONNECTIONS
        self._tls = listen.tls and tls_context(listen.tls, listens=True)
        self.connections: set[socket.socket] = set()
        place = AddressInformation(listen.host, listen.port)
        self.address_family = place.address_family
        super().__init__(place.as_tuple, socketserver.BaseRequestHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        host = _plain(client_address[0])
        callers = [each for each in self.listen.callers if host in _addresses(each.host)]
        with ExitStack() as stack:
            if not _acquire(stack, self._of_callers if callers else self._of_strangers):
                self.board.refuse(f"a call from {host}: too many connections are open")
                return
            try:
                tune(request, _GREETING_S)
                if self._tls:
                    request = stack.enter_context(self._tls.wrap_socket(request, server_side=True))
            except OSError as error:
                self.board.refuse(f"a call from {host}: TLS failed ({error})")
                return
            self.connections.add(request)
            stack.callback(self.connections.discard, request)
            _Call(self, request, client_address, callers, stack).run()

    def handle_error(self, request: Any, client_address: Any) -> None:
        _log.debug("A call from %s ended in a fault", client_address[0], exc_info=True)


def _acquire(stack: ExitStack, places: threading.Semaphore) -> bool:
    if has_place := places.acquire(blocking=False):
        stack.callback(places.release)
    return has_place


def _plain(address: str) -> str:
    """A socket for IPv6 gives an IPv4 address in another form."""
    parsed = ip_address(address.partition("%")[0])
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def _addresses(host: str) -> set[str]:
    """Looked up at each call, since a name's address may change while the node runs."""
    try:
        return {_plain(str(found[4][0])) for found in socket.getaddrinfo(host, None)}
    except OSError:
        return set()


class _BoundedSocket(AssociationSocket):
    """Reads no more than one object's worth unanswered, and no part of it for ever."""

    def __init__(self, association: Association, connection: socket.socket, limits: Limits) -> None:
        super().__init__(association, client_socket=connection)
        self._connection, self._limits = connection, limits
        self.unanswered_bytes, self.is_overrun = 0, False

    def recv(self, nr_bytes: int) -> bytearray:
        self.unanswered_bytes += nr_bytes
        # With some slack, an object that is just too large still gets a status.
        allowed = self._limits.object_bytes if self.assoc.is_established else 0
        if self.unanswered_bytes > allowed + 4 * MAX_PDU_BYTES:
            self.is_overrun = True
            raise ConnectionAbortedError
        wait_s = self._limits.idle_s if self.assoc.is_established else _GREETING_S
        received, deadline = bytearray(), time.monotonic() + wait_s
        while (left := nr_bytes - len(received)) > 0:
            self._connection.settimeout(max(deadline - time.monotonic(), 1e-3))
            acknowledge_at_once(self._connection)
            if not (part := self._connection.recv(min(left, MAX_PDU_BYTES))):
                break
            received += part
        return received


class _Call:
    """One connection, from a host that has these `callers`."""

    def __init__(
        self,
        server: _Server,
        connection: socket.socket,
        address: Any,
        callers: list[Caller],
        stack: ExitStack,
    ) -> None:
        self._server, self._callers, self._stack = server, callers, stack
        self._host = self._who = _plain(address[0])
        self._transfer = Transfer(server.spool, "")
        self._good_ends: tuple[type, ...] = (A_RELEASE,)
        self._association = association = Association(server.entity, "acceptor")
        self._socket = _BoundedSocket(association, connection, server.limits)
        association.set_socket(self._socket)
        association.requestor.address_info = AddressInformation.from_tuple(address)
        ours, entity = association.acceptor, server.entity
        ours.address_info = AddressInformation.from_tuple(connection.getsockname())
        ours.ae_title, ours.maximum_length = entity.ae_title, entity.maximum_pdu_size
        ours.implementation_class_uid = entity.implementation_class_uid
        ours.implementation_version_name = entity.implementation_version_name
        # An idle caller that is alive agrees to this, and its series counts as finished.
        association.network_timeout_response = "A-RELEASE"

    def run(self) -> None:
        association = self._association
        association.bind(evt.EVT_REQUESTED, self._admit)
        association.bind(evt.EVT_C_ECHO, self._echo)
        association.bind(evt.EVT_C_STORE, self._store)
        association.bind(evt.EVT_ACSE_RECV, self._note_end)
        association.bind(evt.EVT_CONN_CLOSE, self._note_close)
        association.start()
        association.join()
        if self._socket.is_overrun:
            self._server.board.refuse(
                f"data from {self._who}: it is over limits.object, or no DICOM"
            )

    def _admit(self, event: Event) -> None:
        request: Any = event.assoc.requestor.primitive
        self._who = f"{request.calling_ae_title!r} at {self._host}"
        caller = next((c for c in self._callers if c.ae_title == request.calling_ae_title), None)
        if caller is None:
            self._reject(_UNKNOWN_CALLER, "it is not among listen.callers")
        elif request.called_ae_title != self._server.listen.ae_title:
            self._reject(_UNKNOWN_CALLED, f"it asked for {request.called_ae_title!r}")
        elif not _acquire(self._stack, self._server.associations):
            self._reject(_BUSY, "limits.associations are open already")
        else:
            self._transfer = Transfer(self._server.spool, caller.ae_title)
            self._good_ends += (A_ABORT,) * caller.ends_by_abort
            # Until here nothing is supported, so a fault above lets nobody in.
            offered = request.presentation_context_definition_list
            event.assoc.acceptor.supported_contexts = _supported(offered)

    def _reject(self, answer: tuple[int, int, int], reason: str) -> None:
        self._server.board.refuse(f"a call from {self._who}: {reason}")
        self._association.acse.send_reject(*answer)
        self._association.kill()

    def _echo(self, _: Event) -> int:
        """Some callers keep one association alive in this way, and never release it."""
        self._socket.unanswered_bytes = 0
        self._transfer.finish()
        return Status.SUCCESS

    def _store(self, event: Event) -> Dataset:
        self._socket.unanswered_bytes = 0
        try:
            self._transfer.store(
                Arrival.of(event.encoded_dataset(), self._server.limits.object_bytes)
            )
        except RefusedError as error:
            self._server.board.refuse(f"an object from {self._who}: {error}")
            return item(Status=int(error.status), ErrorComment=str(error)[:_MAX_COMMENT])
        return item(Status=int(Status.SUCCESS))

    def _note_end(self, event: Any) -> None:
        """Before the answer, so that a kill cannot come between it and the record."""
        if isinstance(event.primitive, self._good_ends) and event.assoc.dimse.message is None:
            self._transfer.finish()

    def _note_close(self, event: Any) -> None:
        """pynetdicom would go on waiting for a request, and a few port probes take every place."""
        if event.assoc.requestor.primitive is None:
            event.assoc.dul.to_user_queue.put(None)


def _supported(offered: list[PresentationContext]) -> list[PresentationContext]:
    """In the caller's order of preference, but lossy only if nothing else is offered."""
    syntaxes: dict[str, list[uid.UID]] = {}
    for context in offered:
        if context.abstract_syntax in _CLASSES:
            known = [each for each in context.transfer_syntax if each in (*LOSSLESS, *LOSSY)]
            syntaxes.setdefault(str(context.abstract_syntax), []).extend(known)
    return [
        build_context(name, [*sorted([*known, LOSSLESS[0]], key=LOSSY.__contains__)])
        for name, known in syntaxes.items()
    ]


def _warn_of_distant_callers(listen: Listen) -> None:
    for caller in listen.callers:
        if not any(ip_address(each).is_loopback for each in _addresses(caller.host)):
            _log.warning("%s cannot reach a node on loopback. Set listen.host", caller.host)


@contextmanager
def listening(listen: Listen, limits: Limits, spool: Spool, board: Board) -> Iterator[None]:
    """Serve until the block ends. Raises `InputError` if the port cannot be had."""
    try:
        server = _Server(listen, limits, spool, board)
    except OSError as error:
        raise InputError(
            f"listen: port {listen.port} of {listen.host} cannot be opened ({error.strerror}). "
            "Stop the program that has it, or change listen.port or listen.host"
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        _log.info("%s listens on %s, port %d", listen.ae_title, listen.host, listen.port)
        if ip_address(server.socket.getsockname()[0]).is_loopback:
            _warn_of_distant_callers(listen)
        try:
            yield
        finally:
            server.shutdown()
            for connection in server.connections.copy():
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
