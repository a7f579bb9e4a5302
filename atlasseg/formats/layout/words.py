"""What the names of files say of which belong together."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

from atlasseg.formats.image_files import image_stem

Key: TypeAlias = tuple[str, ...]
_T = TypeVar("_T")

# These say what a file is, and nothing of whose it is.
_FOR_SCANS = frozenset({
    "ct", "data", "image", "images", "imagestr", "imagests", "img", "nifti", "nii", "nrrd", "raw",
    "scan", "scans", "vol", "volume",
})  # fmt: skip
FOR_CONTOURS = frozenset({
    "annotation", "contours", "gt", "label", "labelmap", "labels", "labelstr", "labelsts", "mask",
    "masks", "oar", "oars", "organs", "seg", "segmentation", "segmentations", "segs", "structures",
})  # fmt: skip
_FOR_CONTRAST = frozenset(["ce", "cect", "contrast", "enhanced", "iv", "km"])
# nnU-Net ends a scan's name with its channel.
_CHANNEL = re.compile(r"(.*\d.*)_000(\d)")


def stem_of(path: Path) -> str:
    """A file's name without its suffix, or a folder's whole name."""
    return image_stem(path) or (path.stem if path.suffix.lower() == ".zip" else path.name)


def without_channel(stem: str) -> str:
    """`hn_001_0000` is the case `hn_001`."""
    return found[1] if (found := _CHANNEL.fullmatch(stem)) and found[2] == "0" else stem


def words_of(name: str) -> list[str]:
    """Runs of letters and of digits, in lower case."""
    return re.findall(r"\d+|[^\W\d_]+", name.casefold())


def key_of(name: str) -> Key:
    """The words that tell one case from another. `image` and `label` have none."""
    return tuple(word for word in words_of(name) if word not in _FOR_SCANS | FOR_CONTOURS)


def case_key(path: Path) -> Key:
    """Of a scan's file or a case's folder."""
    return key_of(without_channel(stem_of(path)))


def is_named_ct(path: Path) -> bool:
    """Such a file is the CT, whatever it holds."""
    return (image_stem(path) or "").lower() == "ct"


def is_structures(folder: Path) -> bool:
    """Such a folder has the contours, whatever else the case holds."""
    return folder.name.lower() == "structures"


def owner_of(file: Path, top: Path, cases: Mapping[Key, _T]) -> _T | None:
    """The case whose name the file's begins with, or that a folder below `top` is named for."""
    own = key_of(stem_of(file))
    keys = [own[:n] for n in range(len(own), 0, -1)]
    keys += (key_of(name) for name in reversed(file.relative_to(top).parts[:-1]))
    return next((cases[key] for key in keys if key and key in cases), None)


def main_scans(scans: Sequence[Path]) -> list[Path]:
    """Without those whose names make them another's contrast scan or further channel."""
    keys = set(map(case_key, scans))
    return [scan for scan in scans if not keys & set(_main_keys(scan))]


def _main_keys(scan: Path) -> Iterable[Key]:
    key = case_key(scan)
    if _FOR_CONTRAST & set(key):
        yield tuple(word for word in key if word not in _FOR_CONTRAST)
    if (found := _CHANNEL.fullmatch(stem_of(scan))) and found[2] != "0":
        yield key_of(found[1])
