"""What the names of files say of which belong together."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

from atlasseg.formats.images.files import image_stem

Key: TypeAlias = tuple[str, ...]
_T = TypeVar("_T")

# These say what a file is, and nothing of whose it is.
_FOR_SCANS = frozenset({
    "ct", "data", "dcm", "dicom", "image", "images", "imagestr", "imagests", "img", "nifti", "nii",
    "nrrd", "raw", "scan", "scans", "vol", "volume",
})  # fmt: skip
_FOR_CONTOURS = frozenset({
    "annotation", "contours", "gt", "label", "labelmap", "labels", "labelstr", "labelsts", "mask",
    "masks", "oar", "oars", "organs", "roi", "rois", "seg", "segmentation", "segmentations", "segs",
    "structures",
})  # fmt: skip
_FOR_CONTRAST = frozenset(["ce", "cect", "contrast", "enhanced", "iv", "km"])
# nnU-Net ends a scan's name with its channel.
_CHANNEL = re.compile(r"(.*\d.*)_000(\d)")
_PREDICTED = re.compile(r"(?i)predict|infer")


def stem_of(path: Path) -> str:
    """A file's name without its suffix, or a folder's whole name."""
    return image_stem(path) or (path.stem if path.suffix.lower() == ".zip" else path.name)


def case_name(path: Path) -> str:
    """Of a scan's file or a case's folder. `imagesTr/hn_001_0000` is the case `hn_001`."""
    name, channel = _with_channel(path)
    return stem_of(path) if channel else name


def _with_channel(path: Path) -> tuple[str, int]:
    found = _CHANNEL.fullmatch(stem_of(path))
    if found and path.absolute().parent.name.casefold().startswith("images"):
        return found[1], int(found[2])
    return stem_of(path), 0


def words_of(name: str) -> list[str]:
    """Runs of letters and of digits, in lower case."""
    return re.findall(r"\d+|[^\W\d_]+", name.casefold())


def key_of(name: str) -> Key:
    """The words that tell one case from another. `image` and `label` have none."""
    return tuple(word for word in words_of(name) if word not in _FOR_SCANS | _FOR_CONTOURS)


def case_key(path: Path) -> Key:
    """Of a scan's file or a case's folder."""
    return key_of(case_name(path))


def is_named_ct(path: Path) -> bool:
    """Such a file is the CT, whatever it holds."""
    return (image_stem(path) or "").lower() == "ct"


def is_structures(folder: Path) -> bool:
    """Such a folder has the contours, whatever else the case holds."""
    return folder.name.lower() == "structures"


def owner_of(file: Path, top: Path, cases: Mapping[Key, _T]) -> _T | None:
    """The case whose name begins or ends the file's, or that a folder below `top` is named for.

    A network's predictions are nobody's contours.
    """
    if is_prediction(file, top):
        return None
    own, folders = key_of(stem_of(file)), file.relative_to(top).parts[:-1]
    keys = [own[:n] for n in range(len(own), 0, -1) if not names_another(file, [own[:n]])]
    # A bare number at the end is as likely a structure's as a case's.
    keys += (own[n:] for n in range(1, len(own) - 1))
    keys += map(key_of, reversed(folders))
    return next((cases[key] for key in keys if key and key in cases), None)


def is_prediction(file: Path, top: Path) -> bool:
    """Whether a folder between `top` and the file is named as a network's output."""
    return top in file.parents and any(map(_PREDICTED.search, file.relative_to(top).parts[:-1]))


def names_another(name: Path, case_keys: Sequence[Key]) -> bool:
    """Whether a file or folder is named as the case is, but for a number: `pt_02` or `pt_01_2`."""
    own = key_of(_with_channel(name)[0])
    alike = [key for key in case_keys if _is_numbered(key) and _form(own[: len(key)]) == _form(key)]
    return bool(alike) and not any(
        own[: len(key)] == key and _form(own[len(key) :][:1]) != ("#",) for key in alike
    )


def _form(key: Key) -> Key:
    return tuple("#" if word.isdecimal() else word for word in key)


def _is_numbered(key: Key) -> bool:
    """A bare number does not count, since `1_Brainstem` may be a numbered structure."""
    return len(key) > 1 and "#" in _form(key)


def main_scans(scans: Sequence[Path]) -> list[Path]:
    """Without those whose names make them another's contrast scan or further channel."""
    keys = set(map(case_key, scans))
    return [scan for scan in scans if not keys & set(_main_keys(scan))]


def _main_keys(scan: Path) -> Iterable[Key]:
    key = case_key(scan)
    if _FOR_CONTRAST & set(key):
        yield tuple(word for word in key if word not in _FOR_CONTRAST)
    name, channel = _with_channel(scan)
    if channel:
        yield key_of(name)
