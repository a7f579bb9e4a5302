"""NIfTI files, through nibabel."""

import gzip
import html
import re
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.openers import ImageOpener

from atlasseg.formats.images.header import (
    DISAGREE,
    NO_ORIENTATION,
    Header,
    Label,
    Storage,
    checked_grid,
    three_axes,
)
from atlasseg.imaging.arrays import Array, Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask, Volume
from atlasseg.runtime.errors import InputError

_FLIP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_SAME_SIZE = 0.01
_SPARE_BYTES = 1 << 16
# A label table as Caret and TotalSegmentator put it in a header extension.
_LABEL = re.compile(r'<Label\b[^>]*\bKey="(\d+)"[^>]*>(?:<!\[CDATA\[(.*?)\]\]>|([^<]*))</Label>')


def nifti_header(path: Path) -> Header:
    """Call inside `reading`."""
    image = nib.load(path, mmap=False)
    if not isinstance(image, nib.Nifti1Image):
        raise InputError(f"{path}: is not a NIfTI volume. Export it again")
    shape, header = three_axes(image.shape, path), image.header
    grid = nifti_grid(image, shape, path)
    proxy = image.dataobj
    assert isinstance(proxy, nib.arrayproxy.ArrayProxy)
    storage = Storage(
        path,
        header.get_data_dtype(),
        is_compressed=path.suffix.lower() == ".gz",
        skip=proxy.offset,
        slope=float(proxy.slope),
        intercept=float(proxy.inter),
    )
    text = "".join(each.content.decode(errors="replace") for each in header.extensions)
    labels = [
        Label(verbatim or html.unescape(escaped), (int(key),))
        for key, verbatim, escaped in _LABEL.findall(text)
    ]
    description = header["descrip"].item().decode(errors="replace")
    return Header(grid, 1, storage, partial(_voxels, image, path, shape), labels, description)


def nifti_grid(image: nib.Nifti1Image, shape: tuple[int, ...], source: object) -> Grid:
    """In LPS millimetres, whatever the header's unit."""
    mm = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    affine = np.diag([mm, mm, mm, 1]) @ _FLIP_RAS_LPS @ _form(image, source)
    return checked_grid(shape, affine, source)


def _form(image: nib.Nifti1Image, source: object) -> Floats:
    """The sform, or else the qform. Other programs prefer the qform, so the two must agree."""
    forms = [form for form, code in (image.get_sform(True), image.get_qform(True)) if code]
    if not forms:
        raise InputError(f"{source}: {NO_ORIENTATION}")
    first, last = forms[0][:3, :3], forms[-1][:3, :3]
    sides, other_sides = np.linalg.norm(first, axis=0), np.linalg.norm(last, axis=0)
    cosines = (first * last).sum(axis=0) / np.maximum(sides * other_sides, 1e-30)
    if np.linalg.det(first @ last) < 0 or cosines.min() < 0.7:
        raise InputError(f"{source}: its sform and qform {DISAGREE}")
    # With no qform, pixdim is often left at 1, and then says nothing.
    pixdim = np.array(image.header.get_zooms()[:3])
    if (len(forms) > 1 or (pixdim != 1).any()) and not np.allclose(sides, pixdim, _SAME_SIZE):
        raise InputError(
            f"{source}: its sform has voxels of {_sizes(sides)}, but its qform and pixdim have "
            f"{_sizes(pixdim)}. Export it again"
        )
    return np.asarray(forms[0])


def _sizes(sides: Floats) -> str:
    return " × ".join(f"{side:.4g}" for side in sides)


def _voxels(image: nib.Nifti1Image, path: Path, shape: tuple[int, ...]) -> Array:
    with ImageOpener(str(path)) as stream:
        files = image.make_file_map({"image": stream.fobj})
        voxels = np.asanyarray(image.from_file_map(files, mmap=False).dataobj)
        # Only at the end of a compressed stream is its checksum tested.
        if len(stream.read(_SPARE_BYTES)) == _SPARE_BYTES:
            raise ValueError("it holds more voxels than its header says")
    return np.reshape(voxels, (*shape, 1))


def write_nifti(volume: Volume, path: Path, description: str = "") -> None:
    """A .nii.gz whose bytes depend on nothing but the arguments."""
    voxels = volume.voxels.view(np.uint8) if isinstance(volume, Mask) else volume.voxels
    image = nifti_image(volume.grid, voxels)
    image.header["descrip"] = description
    save_nifti(image, path)


def save_nifti(image: nib.Nifti1Image, path: Path) -> None:
    """Compressed quickly, and with no date in it."""
    with path.open("wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        image.to_stream(stream)


def nifti_image(grid: Grid, voxels: Array) -> nib.Nifti1Image:
    """With both an sform and a qform, in millimetres. It shares the voxels' memory."""
    affine = _FLIP_RAS_LPS @ grid.affine
    image = nib.Nifti1Image(voxels, affine, dtype=voxels.dtype)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    return image
