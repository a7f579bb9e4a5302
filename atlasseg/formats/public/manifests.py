"""Where a public data set is published, whom to credit, and its files' checksums."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path, PurePosixPath

from atlasseg.formats.text.toml import read_table


@dataclass(frozen=True)
class Manifest:
    """`patients` maps each name in our library to its upstream paths and their `checksum`.

    `second_scans` maps such a name to that of the same patient's first scan.
    """

    url: str
    credit: str
    patients: Mapping[str, Mapping[str, str]]
    checksum: Callable[[Path], str]
    second_scans: Mapping[str, str] = field(default_factory=dict)


def read_manifest(listing: str, patient_of: Callable[[PurePosixPath], str]) -> Manifest:
    """From a list of checksums, whose suffix gives their kind, and the TOML file beside it."""
    folder, (stem, kind) = files("atlasseg_data_manifest"), listing.split(".")
    table = read_table(folder / f"{stem}.toml")
    patients: dict[str, dict[str, str]] = defaultdict(dict)
    for line in (folder / listing).read_text(encoding="ascii").splitlines():
        checksum, path = line.split()
        patients[patient_of(PurePosixPath(path))][path] = checksum
    return Manifest(
        table["url"],
        "{title}\n{citation}\n{home}\nLicence: {licence}\n".format_map(table),
        dict(sorted(patients.items())),
        {"sha256": _sha256, "git-sha1": _git_sha1}[kind],
        table.get("second_scans", {}),
    )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _git_sha1(path: Path) -> str:
    header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()
