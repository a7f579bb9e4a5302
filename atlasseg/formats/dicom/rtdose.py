"""Reads the grid of an RT Dose, by PS3.3 C.8.8.3."""

from pathlib import Path

import numpy as np
from pydicom import Dataset

from atlasseg.formats.dicom.files import decoded, lenient, read_whole, text
from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.volumes import Image
from atlasseg.metrics.dose.distribution import Dose
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.text import as_text

_SAME_PLACE_MM = 0.01
_MAX_POINTS = 500_000_000
# Radiosurgery reaches about 150 Gy. A source's own voxel in brachytherapy has far more, but is one.
_IMPLAUSIBLE_GY = 500
# The standard has no CGY, but some programs write it.
_GY_PER_UNIT = {"GY": 1.0, "CGY": 0.01}
_PARTS = {
    "FRACTION": "one fraction group",
    "FRACTION_SESSION": "one session",
    "BEAM": "some beams",
    "BEAM_SESSION": "some beams in one session",
    "CONTROL_POINT": "a part of a beam",
    "RECORD": "some delivered sessions",
}


def is_whole_plan(header: Dataset) -> bool:
    """Whether it is the dose of all of a plan, or of several. So is one that does not say."""
    return text(header, "DoseSummationType").upper() in ("PLAN", "MULTI_PLAN", "")


def unusable(header: Dataset) -> str:
    """Why the header alone shows that the file has no dose in Gy to measure; or else empty."""
    if "Rows" not in header:
        return "it has no dose grid, only DVHs or isodoses. Export it with its grid"
    if (units := text(header, "DoseUnits").upper()) not in _GY_PER_UNIT:
        return f"its DoseUnits is {units or 'missing'}, not GY. Export it as absolute dose"
    if text(header, "DoseType").upper() == "ERROR":
        return "its DoseType is ERROR: it is a difference between doses. Give the plan's dose"
    if text(header, "NumberOfFrames").lstrip("0") in ("", "1"):
        return "it is a single plane, which holds no volume. Export the 3-D dose"
    return ""


def read_rtdose(path: Path) -> Dose:
    """Raises `InputError` unless the file has a 3-D dose in Gy, and says plainly where it lies."""
    with reading(path), lenient():
        dataset = read_whole(path)
        if cause := unusable(dataset):
            raise InputError(f"{path}: {cause}")
        shape = int(dataset.Columns), int(dataset.Rows), int(dataset.NumberOfFrames)
        if np.prod(shape, dtype=float) > _MAX_POINTS:
            raise InputError(f"{path}: has over {_MAX_POINTS:,} points. Export a coarser dose")
        grid = _grid(dataset, shape)
        offsets_mm, gy = _offsets_mm(dataset, grid), _gy(dataset)
        if offsets_mm[0] > offsets_mm[-1]:
            offsets_mm, gy = offsets_mm[::-1], gy[::-1]
        notices = _notices(dataset, float(gy.max()))
        planes = Image(grid, gy.T)
        return Dose(planes, offsets_mm, as_text(path.name), is_whole_plan(dataset), notices)


def _numbers(dataset: Dataset, keyword: str, count: int) -> Floats:
    value = dataset.get(keyword)
    numbers = np.array([] if value is None else value, dtype=float).ravel()
    if len(numbers) != count or not np.isfinite(numbers).all():
        wanted = f"{count} finite numbers" if count > 1 else "a finite number"
        raise ValueError(f"its {keyword} must be {wanted}, and has {len(numbers) or 'none'}")
    return numbers


def _grid(dataset: Dataset, shape: tuple[int, int, int]) -> Grid:
    axes = _numbers(dataset, "ImageOrientationPatient", 6).reshape(2, 3)
    if not np.allclose(axes @ axes.T, np.eye(2), atol=1e-2):
        raise ValueError("its ImageOrientationPatient is not two unit vectors at right angles")
    between_rows, between_columns = spacing = _numbers(dataset, "PixelSpacing", 2)
    if spacing.min() <= 0:
        raise ValueError("its PixelSpacing is not positive")
    across, down = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    affine = translation(_numbers(dataset, "ImagePositionPatient", 3))
    steps = across * between_columns, down * between_rows, np.cross(across, down)
    affine[:3, :3] = np.column_stack(steps)
    return Grid(shape, affine)


def _offsets_mm(dataset: Dataset, grid: Grid) -> Floats:
    """From the first plane, along the normal. They are stored so, or else as each plane's z."""
    stored = _numbers(dataset, "GridFrameOffsetVector", grid.shape[2])
    gaps_mm = np.diff(stored)
    if not ((gaps_mm > 0).all() or (gaps_mm < 0).all()):
        raise ValueError("its GridFrameOffsetVector neither rises nor falls throughout")
    normal_z, first_z = grid.affine[2, 2:]
    is_relative = abs(stored[0]) <= _SAME_PLACE_MM
    # Where the normal does not run with z, the two forms would put the planes on opposite sides.
    is_absolute = abs(stored[0] - first_z) <= 10 * _SAME_PLACE_MM and normal_z > 1 - 1e-6
    if not (is_relative or is_absolute):
        raise ValueError(
            f"its GridFrameOffsetVector starts at {stored[0]:g}: neither at 0, nor at the z of "
            "a head-first axial grid, so its planes cannot be placed"
        )
    return np.asarray(stored - stored[0])


def _gy(dataset: Dataset) -> Floats:
    """Indexed (plane, row, column)."""
    (scaling,) = _numbers(dataset, "DoseGridScaling", 1)
    if scaling <= 0:
        raise ValueError(f"its DoseGridScaling is {scaling:g}, and must be positive")
    scaling *= _GY_PER_UNIT[text(dataset, "DoseUnits").upper()]
    stored = decoded(dataset)
    if stored.min() < 0:
        raise ValueError("it has negative doses, which only the DoseType ERROR may have")
    return np.asarray(np.multiply(stored, scaling, out=np.empty(stored.shape, np.float32)))


def _notices(dataset: Dataset, peak_gy: float) -> tuple[str, ...]:
    summation, kind = (text(dataset, key).upper() for key in ("DoseSummationType", "DoseType"))
    part = _PARTS.get(summation, "something")
    notes = {
        f"the dose is that of {part} (DoseSummationType {summation}), and may not be "
        "the whole plan's, so no constraint gets a verdict": not is_whole_plan(dataset),
        "the DoseSummationType is missing, so make sure that this is the whole plan's dose": (
            not summation
        ),
        f"the DoseType is {kind or 'missing'}, so the figures may not be physical dose": kind
        != "PHYSICAL",
        f"the dose reaches {peak_gy:.0f} Gy; check its scaling": peak_gy > _IMPLAUSIBLE_GY,
        "the dose is zero everywhere": peak_gy == 0,
    }
    return tuple(note for note, holds in notes.items() if holds)
