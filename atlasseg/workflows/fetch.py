"""Downloads a public atlas library."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.public import deepmind, openkbp
from atlasseg.formats.public.manifests import Manifest
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_folder
from atlasseg.runtime.paths import AnyPath
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.workflows.downloads import BadFileError, Server, download

_Reader: TypeAlias = Callable[[Path], tuple[Image, dict[str, Mask]]]
_STAGE = "Patients"
_DOWNLOADS = ".downloads"


@dataclass(frozen=True)
class Fetched:
    """The patients that are in the library, and why each of the others is not."""

    credit: str
    patients: tuple[str, ...]
    failures: Mapping[str, str]


def fetch_openkbp(
    out: AnyPath,
    patients: Sequence[str] = (),
    mirror: str | None = None,
    progress: Progress = SILENT,
) -> Fetched:
    """Build the library in `out`. Run again, it fetches only the files that it lacks."""
    return _fetch(
        openkbp.read_manifest(), openkbp.read_patient, Path(out), patients, mirror, progress
    )


def fetch_deepmind(
    out: AnyPath,
    patients: Sequence[str] = (),
    mirror: str | None = None,
    progress: Progress = SILENT,
) -> Fetched:
    """As `fetch_openkbp`. A patient's second scan comes only by name, and into another folder."""
    return _fetch(
        deepmind.read_manifest(), deepmind.read_patient, Path(out), patients, mirror, progress
    )


def _fetch(
    manifest: Manifest,
    read_patient: _Reader,
    out: Path,
    patients: Sequence[str],
    mirror: str | None,
    progress: Progress,
) -> Fetched:
    names = _chosen(manifest, patients, out)
    server = Server((mirror or manifest.url).rstrip("/") + "/", manifest.checksum)
    if not server.url.startswith(("https://", "http://")):
        raise InputError(f"--mirror must be an http or https address, got {mirror!r}")
    for second, first in manifest.second_scans.items():
        if not patients:
            progress.notice(f"{second} is left out, as a second scan of the patient of {first}")
    failures = {}
    progress.start(_STAGE, len(names))
    with output_folder(out) as output:
        for name in names:
            downloads = out / _DOWNLOADS / name
            try:
                if not output.is_whole(name):
                    with output.folder(name) as folder:
                        download(server, manifest.patients[name], downloads, progress)
                        write_nifti_case(folder, *read_patient(downloads))
                        (folder / "SOURCE.txt").write_text(manifest.credit, encoding="utf-8")
                    shutil.rmtree(downloads)
            except (BadFileError, InputError) as error:
                failures[name] = str(error)
            progress.advance(_STAGE)
        if not failures:
            shutil.rmtree(out / _DOWNLOADS, ignore_errors=True)
    return Fetched(manifest.credit, tuple(name for name in names if name not in failures), failures)


def _chosen(manifest: Manifest, patients: Sequence[str], out: Path) -> list[str]:
    """Never two scans of one patient, since NIfTI files cannot show that they are."""
    if unknown := set(patients) - manifest.patients.keys():
        like = min(manifest.patients)
        raise InputError(f"{min(unknown)!r} is not in the manifest, whose names are like {like}")
    names = sorted(set(patients) or manifest.patients.keys() - manifest.second_scans.keys())
    for second, first in manifest.second_scans.items():
        if all(name in names or (out / name).exists() for name in (first, second)):
            raise InputError(
                f"{out}: would hold {first} and {second}, which are one patient, so each would "
                f"flatter the other's score. Keep {second} in a folder of its own"
            )
    return names
