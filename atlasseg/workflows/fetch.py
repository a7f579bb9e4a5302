"""Downloads a public atlas library."""

import hashlib
import logging
import math
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError
from urllib.request import urlopen

from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.openkbp import Manifest, read_manifest, read_patient
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.output import OutputFolder, output_folder
from atlasseg.runtime.progress import SILENT, Progress

_log = logging.getLogger(__name__)
_STAGE = "Patients"
_DOWNLOADS = ".downloads"
_MAX_BYTES = 64 << 20
_TIMEOUT_SECONDS = 30
_WAITS_SECONDS = (0.0, 0.5, 2.0)
_CONNECTIONS = 4
_MAX_PAUSE_SECONDS = 300
_UNSTATED_PAUSE_SECONDS = 5
_MAX_PAUSES_IN_VAIN = 5


class _BadFileError(AtlassegError):
    """The server answers, but not with this file. Other patients may still be there."""


class _BusyError(Exception):
    """The server wants to be left alone for a while."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


@dataclass(frozen=True)
class Fetched:
    credit: str
    patients: tuple[str, ...]
    failures: Mapping[str, str]


def fetch_openkbp(
    out: Path, patients: Sequence[str] = (), mirror: str | None = None, progress: Progress = SILENT
) -> Fetched:
    """Build the library in `out`. Run again, it fetches only the files that it lacks."""
    manifest = read_manifest()
    if unknown := set(patients) - manifest.patients.keys():
        raise InputError(f"{min(unknown)!r} is not in the manifest, whose names are like pt_002")
    url = (mirror or manifest.url).rstrip("/") + "/"
    if not url.startswith(("https://", "http://")):
        raise InputError(f"--mirror must be an http or https address, got {mirror!r}")
    names = [name for name in manifest.patients if name in patients or not patients]
    failures = {}
    progress.start(_STAGE, len(names))
    with output_folder(out) as output:
        for name in names:
            try:
                if not output.is_whole(name):
                    _fetch_patient(output, name, manifest, url, progress)
            except (_BadFileError, InputError) as error:
                failures[name] = str(error)
            progress.advance(_STAGE)
        if not failures:
            shutil.rmtree(out / _DOWNLOADS, ignore_errors=True)
    return Fetched(manifest.credit, tuple(name for name in names if name not in failures), failures)


def _fetch_patient(
    output: OutputFolder, name: str, manifest: Manifest, url: str, progress: Progress
) -> None:
    downloads = output.path / _DOWNLOADS / name
    with output.folder(name) as folder:
        _download_politely(url, downloads, manifest.patients[name], progress)
        write_nifti_case(folder, *read_patient(downloads))
        (folder / "SOURCE.txt").write_text(manifest.credit, encoding="utf-8")
    shutil.rmtree(downloads)


def _download_politely(
    url: str, folder: Path, checksums: Mapping[str, str], progress: Progress
) -> None:
    """A pause is made here, where it holds every connection back and Ctrl-C can end it."""
    missing, in_vain = _missing(folder, checksums), 0
    while pause_seconds := _download(url, folder, missing):
        before, missing = missing, _missing(folder, missing)
        in_vain = in_vain + 1 if missing == before else 0
        asked = f"{url} is busy, and asks for a pause of {pause_seconds:.0f} s"
        if pause_seconds > _MAX_PAUSE_SECONDS or in_vain > _MAX_PAUSES_IN_VAIN:
            raise AtlassegError(f"{asked}. Run again later to resume")
        progress.notice(f"{asked}. Waiting")
        time.sleep(pause_seconds)


def _missing(folder: Path, checksums: Mapping[str, str]) -> dict[str, str]:
    def is_there(path: str) -> bool:
        file = folder / PurePosixPath(path).name
        return file.exists() and hashlib.sha256(file.read_bytes()).hexdigest() == checksums[path]

    return {path: checksum for path, checksum in checksums.items() if not is_there(path)}


def _download(url: str, folder: Path, checksums: Mapping[str, str]) -> float:
    """Fetch files until the server asks for a pause. Gives its seconds, or 0 if all are here."""
    pauses: list[float] = []

    def download(path: str) -> None:
        if pauses:
            return
        try:
            content = _get(url + path, checksums[path])
        except _BusyError as busy:
            pauses.append(busy.seconds)
        else:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / PurePosixPath(path).name).write_bytes(content)

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        list(pool.map(download, checksums))
    return max(pauses, default=0)


def _get(url: str, checksum: str) -> bytes:
    fault: AtlassegError = _BadFileError(f"{url}: its checksum is not the published one")
    for wait in _WAITS_SECONDS:
        time.sleep(wait)
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                content: bytes = response.read(_MAX_BYTES)
        except HTTPError as error:
            _log.info("%s: %s", url, error)
            if pause_seconds := _pause_seconds(error):
                raise _BusyError(pause_seconds) from error
            fault = _BadFileError(f"{url}: the server answers {error.code} {error.reason}")
            if error.code == 404:
                break
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            fault = AtlassegError(f"{url}: cannot be reached ({cause}). Run again to resume")
        else:
            if hashlib.sha256(content).hexdigest() == checksum:
                return content
    raise fault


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
