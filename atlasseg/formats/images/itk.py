"""NRRD and MetaImage files, through SimpleITK, with the tests that it leaves out."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from atlasseg.formats.images.header import (
    DISAGREE,
    NO_ORIENTATION,
    Header,
    Storage,
    checked_grid,
    not_one_volume,
    three_axes,
)
from atlasseg.formats.images.slicer import segments_of
from atlasseg.formats.images.stream import chunks
from atlasseg.formats.limits import MAX_VOXELS
from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.grid import translation
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.paths import check_is_file

if TYPE_CHECKING:
    import SimpleITK

NRRD_SUFFIXES, META_SUFFIXES = (".nrrd", ".nhdr"), (".mha", ".mhd")
DETACHED_SUFFIXES = ".nhdr", ".mhd"
_HEADER_BYTES = 1 << 20
_MAX_LAYERED_VOXELS = 4 * MAX_VOXELS
_NRRD_SPACE = re.compile(r"(?i)left|right|LPS|RAS|LAS")
_MM_PER_UNIT = {"": 1.0, "mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001}
_UNIT_WORDS = {"millimeter": "mm", "centimeter": "cm", "meter": "m", "micron": "um"}


def itk_header(path: Path) -> Header:
    """Call inside `reading`."""
    # Most runs never need ITK, and it is large to load in every worker.
    import SimpleITK

    is_nrrd = path.suffix.lower() in NRRD_SUFFIXES
    fields, end = _text_header(path)
    if (data := _data_file(fields, path)) is not None:
        check_is_file(data)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    # Where a header gives no orientation, ITK makes one up.
    if not _has_orientation(fields):
        raise InputError(f"{path}: {NO_ORIENTATION}")
    shape, layers = three_axes(reader.GetSize(), path), reader.GetNumberOfComponents()
    labels = segments_of(fields, layers)
    if (layers > 1 and not labels) or layers * np.prod(shape) > _MAX_LAYERED_VOXELS:
        raise not_one_volume((*shape, layers), path)
    affine = itk_affine(reader)
    affine[:3] *= _mm_per_unit(fields, path)[:, None]
    _check_handedness(fields, affine, path)
    dtype = SimpleITK.GetArrayViewFromImage(SimpleITK.Image([1] * 3, reader.GetPixelID())).dtype
    storage = _storage(fields, dtype, data, end if data == path else 0)
    read = partial(_voxels, reader, storage, (*shape, layers))
    return Header(
        checked_grid(shape, affine, path), layers, storage, read, labels, fields.get("descrip", "")
    )


def itk_affine(image: Any) -> Floats:
    """Of a SimpleITK image or file reader, whose world is LPS too."""
    directions = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
    affine = translation(image.GetOrigin()[:3])
    affine[:3, :3] = (directions * image.GetSpacing())[:3, :3]
    return affine


def data_file(path: Path) -> Path | None:
    """The file that has a header's voxels, unless they are spread over several."""
    return _data_file(_text_header(path)[0], path)


def data_files(path: Path) -> list[Path]:
    """All that may have a header's voxels. If they are spread over several, all beside it."""
    return (
        [file] if (file := data_file(path)) else sorted(filter(Path.is_file, path.parent.iterdir()))
    )


def _text_header(path: Path) -> tuple[dict[str, str], int]:
    """The header's fields, and where it ends. NRRD's own names are in lower case."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    is_nrrd = path.suffix.lower() in NRRD_SUFFIXES
    found = re.search(rb"\r?\n\r?\n" if is_nrrd else rb"ElementDataFile[^\n]*\n", start)
    end = found.end() if found else len(start)
    field = r"(?m)^([^:#\n]+):(=?) ?(.*?)\r?$" if is_nrrd else r"(?m)^\s*(\w+)\s*(=)\s*(.*?)\s*$"
    pairs = re.findall(field, start[:end].decode(errors="replace"))
    return {key if is_custom else key.lower(): value for key, is_custom, value in pairs}, end


def _data_file(fields: dict[str, str], path: Path) -> Path | None:
    keys = "data file", "datafile", "ElementDataFile"
    name = next((fields[key].strip() for key in keys if key in fields), "LOCAL")
    if name.upper() == "LOCAL":
        return path
    return None if name.startswith("LIST") or re.search(r"%\d*d", name) else path.parent / name


def _has_orientation(fields: dict[str, str]) -> bool:
    in_space = "space directions" in fields and _NRRD_SPACE.match(fields.get("space", "").strip())
    return bool(in_space or fields.keys() & {"TransformMatrix", "Orientation", "Rotation"})


def _mm_per_unit(fields: dict[str, str], path: Path) -> Floats:
    units = re.findall(r'"([^"]*)"', fields.get("space units", "")) or [""] * 3
    words = (unit.lower().removesuffix("s").replace("metre", "meter") for unit in units)
    factors = [_MM_PER_UNIT.get(_UNIT_WORDS.get(word, word)) for word in words]
    if None in factors:
        raise InputError(f"{path}: its space units are {units}. Export it in millimetres")
    return np.array(factors[:3])


def _check_handedness(fields: dict[str, str], affine: Floats, path: Path) -> None:
    """MetaImage also names its axes. Many programs write RAI there whatever the matrix."""
    if re.fullmatch(r"(?!RAI)[RLAPIS]{3}", letters := fields.get("AnatomicalOrientation", "")):
        places = np.array(["RLAPIS".index(letter) for letter in letters])
        named = np.eye(3)[places // 2] * np.where(places % 2, -1, 1)[:, None]
        if np.linalg.det(named) * np.linalg.det(affine) < 0:
            raise InputError(f"{path}: its matrix and AnatomicalOrientation {DISAGREE}")


def _storage(
    fields: dict[str, str], dtype: np.dtype, data: Path | None, offset: int
) -> Storage | None:
    said = {key: value.strip().lower() for key, value in fields.items()}
    encoding = said.get("encoding", "gzip" if said.get("CompressedData") == "true" else "raw")
    skips = (said.get(key, "0") for key in ("byte skip", "line skip", "HeaderSize"))
    if data is None or encoding not in ("raw", "gzip", "gz") or set(skips) != {"0"}:
        return None
    orders = (said.get(key) for key in ("endian", "BinaryDataByteOrderMSB", "ElementByteOrderMSB"))
    order = dtype.newbyteorder(">" if {"big", "true"} & set(orders) else "<")
    return Storage(data, order, is_compressed=encoding != "raw", offset=offset)


def _voxels(
    reader: "SimpleITK.ImageFileReader", storage: Storage | None, shape: tuple[int, ...]
) -> Array:
    import SimpleITK

    if storage:
        _check_whole(storage, int(np.prod(shape)) * storage.dtype.itemsize)
    voxels = SimpleITK.GetArrayFromImage(reader.Execute())
    return np.asarray(voxels.reshape(*shape[2::-1], shape[3]).transpose(2, 1, 0, 3))


def _check_whole(storage: Storage, size_bytes: int) -> None:
    """ITK does not test the checksum of compressed voxels."""
    if storage.is_compressed:
        found = 0
        for chunk in chunks(storage):
            if (found := found + len(chunk)) > 2 * size_bytes:
                raise ValueError("it holds more voxels than its header says")
    else:
        found = storage.file.stat().st_size - storage.offset
    if found < size_bytes:
        raise ValueError("its voxels are cut short")
