"""The connection to a Dask cluster that the user runs."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from distributed import Client
from distributed.utils import silence_logging_cmgr

from atlasseg.runtime.errors import InputError
from atlasseg.runtime.progress import Progress

_CONNECT_SECONDS = 20
_CLOSE_SECONDS = 5
_ENCRYPTED_OR_IN_PROCESS = ("tls", "wss", "inproc")
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


@contextmanager
def named_client(address: str) -> Iterator[Client]:
    """Connect with the user's own Dask settings, which may hold the cluster's keys."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except FileNotFoundError as error:
        raise InputError(
            f"--scheduler {address}: a file named under distributed.comm.tls in your Dask "
            "settings is missing. Give each its full path"
        ) from error
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"--scheduler {address}: cannot connect ({error})") from error
    # Dask would bury our word on a lost scheduler under its tracebacks.
    with silence_logging_cmgr(logging.CRITICAL):
        try:
            yield client
        finally:
            # A dead scheduler answers no farewell, and that must not hide why the run ends.
            with suppress(OSError):
                client.close(timeout=_CLOSE_SECONDS)


def notice_if_in_clear(addresses: Iterable[str], progress: Progress) -> None:
    """Only whoever starts a cluster can give it TLS, so the most that a client can do is say so."""
    for address in addresses:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme not in _ENCRYPTED_OR_IN_PROCESS and parts.hostname not in _LOOPBACK:
            progress.notice(
                f"{address} has no TLS: patients' images travel to it unencrypted, and whoever "
                "can reach it can read them. docs/batches.md shows how to start a cluster with TLS"
            )
            return
