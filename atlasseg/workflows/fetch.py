"""Downloads a public atlas library."""

import hashlib
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError
from urllib.request import urlopen

from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.openkbp import Manifest, read_manifest, read_patient
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.output import OutputFolder, output_folder
from atlasseg.runtime.progress import SILENT, Progress

_STAGE = "Patients"
_DOWNLOADS = ".downloads"
_MAX_BYTES = 64 << 20
_TIMEOUT_SECONDS = 30
_WAITS_SECONDS = (0.0, 0.5, 2.0)
_CONNECTIONS = 4


class _BadFileError(AtlassegError):
    """The server answers, but not with this file. Other patients may still be there."""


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
                    _fetch_patient(output, name, manifest, url)
            except (_BadFileError, InputError) as error:
                failures[name] = str(error)
            progress.advance(_STAGE)
        if not failures:
            shutil.rmtree(out / _DOWNLOADS, ignore_errors=True)
    return Fetched(manifest.credit, tuple(name for name in names if name not in failures), failures)


def _fetch_patient(output: OutputFolder, name: str, manifest: Manifest, url: str) -> None:
    downloads, checksums = output.path / _DOWNLOADS / name, manifest.patients[name]
    with output.folder(name) as folder:
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            list(pool.map(partial(_download, url, downloads), checksums, checksums.values()))
        write_nifti_case(folder, *read_patient(downloads))
        (folder / "SOURCE.txt").write_text(manifest.credit, encoding="utf-8")
    shutil.rmtree(downloads)


def _download(url: str, folder: Path, path: str, checksum: str) -> None:
    file = folder / PurePosixPath(path).name
    if not (file.exists() and hashlib.sha256(file.read_bytes()).hexdigest() == checksum):
        content = _get(url + path, checksum)
        folder.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def _get(url: str, checksum: str) -> bytes:
    fault: AtlassegError = _BadFileError(f"{url}: its checksum is not the published one")
    for wait in _WAITS_SECONDS:
        time.sleep(wait)
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                content: bytes = response.read(_MAX_BYTES)
        except HTTPError as error:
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
