"""NIfTI, NRRD and MetaImage files. One that does not say which way is left is refused."""

import gzip
import re
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.openers import ImageOpener

from atlasseg.formats.limits import check_grid, check_shape
from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.volumes import Image, Mask, Volume
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.paths import check_is_file
from atlasseg.runtime.text import as_text

SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
_FLIP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_HEADER_BYTES = 1 << 16
_ORIENTATION_FIELD = {
    ".nrrd": rb"(?ims)\A(?=.*^space directions:)(?=.*^space: *(left|right|LPS|RAS|LAS))",
    ".mha": rb"(?m)^\s*(TransformMatrix|Orientation|Rotation)\s*=",
}
_HEADER_END = {".nrrd": rb"\r?\n\r?\n", ".mha": rb"ElementDataFile[^\n]*\n"}
_DISAGREE = "disagree in handedness or direction, so left and right are unknown. Export it again"
_NO_ORIENTATION = "has no orientation, so left and right are unknown. Export it again with one"


def image_stem(path: Path) -> str | None:
    """The name without its suffix, or None if this is not an image file."""
    suffix = next((s for s in SUFFIXES if path.name.lower().endswith(s)), None)
    return as_text(path.name[: -len(suffix)]) if suffix else None


def read_image(path: Path) -> Image:
    with reading(path):
        check_is_file(path)
        grid, voxels = (
            _read_itk(path) if path.suffix.lower() in _ORIENTATION_FIELD else _nifti(path)
        )
    if voxels.dtype.kind not in "biuf":
        raise InputError(f"{path}: voxels must be plain numbers, got {voxels.dtype}")
    if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
        raise InputError(f"{path}: holds NaN or infinite values. Replace them or export it again")
    return Image(grid, voxels)


def read_mask(path: Path) -> Mask:
    """The smallest window that holds the mask."""
    image = read_image(path)
    mask = Mask(image.grid, image.voxels != 0)
    values = image.voxels[mask.voxels]
    if values.size and (values.min() != values.max() or values.min() < 0):
        raise InputError(
            f"{path}: a mask must hold zero and one value above it, got {values.min():g} to "
            f"{values.max():g}. Threshold it, or split a label map into a file for each organ"
        )
    return mask.trimmed()


def read_description(path: Path) -> str:
    """The free text in a NIfTI file's header; empty for any other kind."""
    if path.suffix.lower() in _ORIENTATION_FIELD:
        return ""
    with reading(path), ImageOpener(str(path)) as stream:
        header = nib.Nifti1Header(stream.read(nib.Nifti1Header.sizeof_hdr), check=False)
    return str(header["descrip"].item().decode(errors="replace"))


def write_nifti(volume: Volume, path: Path, description: str = "") -> None:
    """A .nii.gz whose bytes depend on nothing but the arguments."""
    voxels = volume.voxels.view(np.uint8) if isinstance(volume, Mask) else volume.voxels
    affine = _FLIP_RAS_LPS @ volume.grid.affine
    image = nib.Nifti1Image(voxels, affine, dtype=voxels.dtype)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description
    path.write_bytes(gzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


def _nifti(path: Path) -> tuple[Grid, Array]:
    image = nib.load(path, mmap=False)
    if not isinstance(image, nib.Nifti1Image):
        raise InputError(f"{path}: is not a NIfTI volume. Export it again")
    shape = _three_axes(image.shape, path)
    forms = [form for form, code in (image.get_sform(True), image.get_qform(True)) if code]
    if not forms:
        raise InputError(f"{path}: {_NO_ORIENTATION}")
    first, last = forms[0][:3, :3], forms[-1][:3, :3]
    if np.linalg.det(first @ last) < 0 or _least_cosine(first, last) < 0.7:
        raise InputError(f"{path}: its sform and qform {_DISAGREE}")
    mm = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    grid = _grid(shape, np.diag([mm, mm, mm, 1]) @ _FLIP_RAS_LPS @ forms[0], path)
    with ImageOpener(str(path)) as stream:
        files = image.make_file_map({"image": stream.fobj})
        voxels = np.asanyarray(image.from_file_map(files, mmap=False).dataobj)
        # Only at the end of a compressed stream is its checksum tested.
        if len(stream.read(_HEADER_BYTES)) == _HEADER_BYTES:
            raise ValueError("it holds more voxels than its header says")
    return grid, voxels.reshape(shape)


def _least_cosine(first: Floats, second: Floats) -> float:
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return float(((first * second).sum(axis=0) / np.maximum(lengths, 1e-30)).min())


def _read_itk(path: Path) -> tuple[Grid, Array]:
    # Most runs never need ITK, and it is large to load in every worker.
    import SimpleITK

    suffix = path.suffix.lower()
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if suffix == ".nrrd" else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    with path.open("rb") as file:
        header = re.split(_HEADER_END[suffix], file.read(_HEADER_BYTES), maxsplit=1)[0]
    # Where a header gives no orientation, ITK makes one up.
    if not re.search(_ORIENTATION_FIELD[suffix], header):
        raise InputError(f"{path}: {_NO_ORIENTATION}")
    components = reader.GetNumberOfComponents()
    shape = _three_axes((*reader.GetSize(), components), path)
    directions = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))
    affine = translation(reader.GetOrigin()[:3])
    affine[:3, :3] = (directions * reader.GetSpacing())[:3, :3]
    grid = _grid(shape, affine, path)
    _check_handedness(header, affine, path)
    _check_stream(header, path)
    return grid, SimpleITK.GetArrayFromImage(reader.Execute()).T.reshape(shape)


def _check_handedness(header: bytes, affine: Floats, path: Path) -> None:
    """MetaImage also names its axes. Many programs write RAI there whatever the matrix."""
    if match := re.search(rb"AnatomicalOrientation\s*=\s*(?!RAI)([RLAPIS]{3})", header):
        places = np.array([b"RLAPIS".index(letter) for letter in match[1]])
        named = np.eye(3)[places // 2] * np.where(places % 2, -1, 1)[:, None]
        if np.linalg.det(named) * np.linalg.det(affine) < 0:
            raise InputError(f"{path}: its matrix and AnatomicalOrientation {_DISAGREE}")


def _check_stream(header: bytes, path: Path) -> None:
    """ITK does not test the checksum of compressed voxels."""
    if re.search(rb"(?im)^(encoding: *gz|CompressedData *= *True)", header):
        _, *body = re.split(_HEADER_END[path.suffix.lower()], path.read_bytes(), maxsplit=1)
        stream, left = zlib.decompressobj(zlib.MAX_WBITS | 32), b"".join(body)
        while not stream.eof and stream.decompress(left, 1 << 26):
            left = stream.unconsumed_tail
        if not stream.eof:
            raise ValueError("its compressed voxels are cut short")


def _three_axes(shape: tuple[int, ...], path: Path) -> tuple[int, ...]:
    if len(shape) < 3 or any(size != 1 for size in shape[3:]):
        raise InputError(f"{path}: must be one 3-D volume, got shape {shape}. Export a single CT")
    check_shape(shape[:3], path)
    return shape[:3]


def _grid(shape: tuple[int, ...], affine: Floats, path: Path) -> Grid:
    grid = Grid(shape, affine)
    check_grid(grid, path)
    return grid
