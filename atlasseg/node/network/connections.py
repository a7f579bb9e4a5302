"""What listening and sending share: TLS, the sockets' settings and the node's own name."""

import socket
import ssl
import sys

from pynetdicom import AE, _config
from pynetdicom.association import Association

from atlasseg.formats.dicom.writing import IMPLEMENTATION_NAME, IMPLEMENTATION_UID
from atlasseg.node.config import Tls
from atlasseg.runtime.errors import reading

MAX_PDU_BYTES = 1 << 20

# pynetdicom would spell out each message for a log that is not kept.
_config.LOG_HANDLER_LEVEL = "none"


def application(title: str, timeout_s: float) -> AE:
    """The node as its peers know it. It waits no longer than this for any of them."""
    entity = AE(title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = IMPLEMENTATION_NAME
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = timeout_s
    return entity


def tune(connection: socket.socket, timeout_s: float) -> None:
    """Each message is waited for, so holding its end back for more would cost 40 ms an image."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(timeout_s)


def acknowledge_at_once(connection: socket.socket) -> None:
    """Before each read. Many peers hold a message's end back until its start is acknowledged."""
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def guard_answers(association: Association) -> None:
    """For a caller. On a busy machine, pynetdicom's idle loop may take an answer and drop it."""
    take = association.dimse.get_msg
    association.dimse.get_msg = (  # type: ignore[method-assign]
        lambda block=False: take(block) if block else (None, None)
    )


def tls_context(tls: Tls, *, listens: bool) -> ssl.SSLContext:
    """TLS 1.2 or later, with a peer whose certificate is signed by one that is trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listens else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    with reading(tls.trust, "tls.trust must be a PEM file of certificates"):
        context.load_verify_locations(tls.trust)
    if tls.certificate:
        remedy = "tls.certificate and tls.key must be PEM files that match, with no password"
        with reading(tls.certificate, remedy):
            context.load_cert_chain(tls.certificate, tls.key, password="")
    return context
