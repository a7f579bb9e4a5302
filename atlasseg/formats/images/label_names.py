"""The names of a label map's numbers, from a data set's dataset.json."""

import json
from pathlib import Path

from atlasseg.formats.images.header import Label
from atlasseg.formats.text.files import read_text
from atlasseg.runtime.errors import reading

DESCRIPTION = "dataset.json"
_MAX_BYTES = 8_000_000
_LEVELS_UP = 3
_REMEDY = 'Its "labels" must pair each name with a number, as nnU-Net has them'


def dataset_labels(label_map: Path) -> list[Label]:
    """From the nearest description, beside the file or above it; none if there is none."""
    for path in description_paths(label_map):
        if path.is_file():
            with reading(path, _REMEDY):
                labels = json.loads(read_text(path, _MAX_BYTES, _REMEDY)).get("labels", {})
                return [_label(key, value) for key, value in labels.items()]
    return []


def description_paths(label_map: Path) -> list[Path]:
    """Where a description may lie, the nearest first."""
    return [folder / DESCRIPTION for folder in label_map.absolute().parents[:_LEVELS_UP]]


def _label(key: str, value: str | int | list[int]) -> Label:
    """nnU-Net's first version has the number first. Its second may give a name several numbers."""
    if key.isdecimal() and isinstance(value, str):
        return Label(value, (int(key),))
    return Label(key, tuple(map(int, value if isinstance(value, list) else [value])))
