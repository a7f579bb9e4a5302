"""Downloads files of known checksums, and pauses when the server asks."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from threading import Event
from urllib.error import HTTPError
from urllib.request import urlopen

from atlasseg.runtime.errors import AtlassegError
from atlasseg.runtime.progress import Progress

_log = logging.getLogger(__name__)
_MAX_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 30
_WAITS_SECONDS = (0.0, 0.5, 2.0)
_CONNECTIONS = 4
_MAX_PAUSE_SECONDS = 300
_UNSTATED_PAUSE_SECONDS = 5
_MAX_PAUSES_IN_VAIN = 5


class BadFileError(AtlassegError):
    """The server answers, but not with this file. Other files may still be there."""


class _UnreachableError(AtlassegError):
    """The server does not answer, or breaks off."""


class _BusyError(Exception):
    """The server wants to be left alone for a while."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


@dataclass(frozen=True)
class Server:
    """`url` ends with a slash. `checksum` computes the kind that is published for its files."""

    url: str
    checksum: Callable[[Path], str]


def download(
    server: Server, checksums: Mapping[str, str], folder: Path, progress: Progress
) -> None:
    """Put the file at each path into `folder`, under its own name, unless it is there already.

    A pause is made here, where it holds every connection back and Ctrl-C can end it.
    """
    missing, in_vain = _missing(server, checksums, folder), 0
    while pause_seconds := _until_busy(server, missing, folder):
        before, missing = missing, _missing(server, missing, folder)
        in_vain = in_vain + 1 if missing == before else 0
        asked = f"{server.url} is busy, and asks for a pause of {pause_seconds:.0f} s"
        if pause_seconds > _MAX_PAUSE_SECONDS or in_vain > _MAX_PAUSES_IN_VAIN:
            raise AtlassegError(f"{asked}. Run again later to resume")
        progress.notice(f"{asked}. Waiting")
        time.sleep(pause_seconds)


def _missing(server: Server, checksums: Mapping[str, str], folder: Path) -> dict[str, str]:
    def is_there(path: str) -> bool:
        file = folder / PurePosixPath(path).name
        return file.exists() and server.checksum(file) == checksums[path]

    return {path: checksum for path, checksum in checksums.items() if not is_there(path)}


def _until_busy(server: Server, checksums: Mapping[str, str], folder: Path) -> float:
    """Fetch files until the server asks for a pause. Gives its seconds, or 0 if all are here."""
    pauses: list[float] = []
    stop = Event()

    def get(path: str) -> None:
        if pauses:
            return
        try:
            _get(server, path, checksums[path], folder / PurePosixPath(path).name, stop)
        except _BusyError as busy:
            pauses.append(busy.seconds)

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        try:
            list(pool.map(get, checksums))
        except KeyboardInterrupt:
            # Or the pool would wait for the rest of a large file.
            stop.set()
            raise
    return max(pauses, default=0)


def _get(server: Server, path: str, checksum: str, file: Path, stop: Event) -> None:
    url = server.url + path
    fault: AtlassegError = BadFileError(f"{url}: its checksum is not the published one")
    for wait in _WAITS_SECONDS:
        time.sleep(wait)
        try:
            _save(url, file, stop)
        except HTTPError as error:
            _log.info("%s: %s", url, error)
            if pause_seconds := _pause_seconds(error):
                raise _BusyError(pause_seconds) from error
            fault = BadFileError(f"{url}: the server answers {error.code} {error.reason}")
            if error.code == 404:
                break
        except _UnreachableError as error:
            fault = error
        else:
            if stop.is_set() or server.checksum(file) == checksum:
                return
    file.unlink(missing_ok=True)
    raise fault


def _save(url: str, file: Path, stop: Event) -> None:
    chunks = _chunks(url)
    # Nothing is made until the server answers.
    first = next(chunks, b"")
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        stream.write(first)
        for chunk in chunks:
            if stop.is_set() or stream.tell() > _MAX_BYTES:
                return
            stream.write(chunk)


def _chunks(url: str) -> Iterator[bytes]:
    """Apart from the writing, so that a full disk is not blamed on the server."""
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            while chunk := response.read(_CHUNK_BYTES):
                yield chunk
            if response.length:
                raise ConnectionError("the connection broke off")
    except HTTPError:
        raise
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise _UnreachableError(
            f"{url}: cannot be reached ({cause}). Run again to resume"
        ) from error


def _pause_seconds(answer: HTTPError) -> float:
    """What Retry-After asks for, as seconds or as a date. 0 if the answer asks for no pause."""
    if answer.code not in (429, 503):
        return 0
    asked = answer.headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return max(1, float(asked))
    if until := _http_date(asked):
        # By the server's clock, since ours may be wrong.
        now = _http_date(answer.headers.get("Date", "")) or datetime.now(UTC)
        return max(1, math.ceil((until - now).total_seconds()))
    return _UNSTATED_PAUSE_SECONDS if answer.code == 429 else 0


def _http_date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
