"""Where voxels are. The world is LPS: x to the patient's left, y posterior, z superior, in mm."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from atlasseg.imaging.arrays import Bools, Floats, read_only

Window: TypeAlias = tuple[slice, ...]
_SAME_VOXEL = 0.02
_UNIT = np.eye(4)
_CORNERS = np.array(list(product((0, 1), repeat=3)))


def apply_affine(matrix: Floats, points: ArrayLike) -> Floats:
    """Map points of shape (..., 3) through a 4×4 matrix."""
    return np.asarray(np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3])


def translation(shift: ArrayLike) -> Floats:
    """The 4×4 matrix that adds `shift`."""
    matrix = _UNIT.copy()
    matrix[:3, 3] = shift
    return matrix


def bounding_window(voxels: Bools, margin: int = 0) -> Window:
    """The smallest window round the true voxels, plus a margin; one voxel if there are none."""
    window = []
    for axis, size in enumerate(voxels.shape):
        used = np.flatnonzero(voxels.any(axis=tuple(a for a in range(3) if a != axis)))
        first, last = (used[0] - margin, used[-1] + margin) if used.size else (0, 0)
        window.append(slice(max(int(first), 0), min(int(last) + 1, size)))
    return tuple(window)


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape, and the 4×4 matrix from a voxel's index to its centre in the world."""

    shape: tuple[int, ...]
    affine: Floats

    def __post_init__(self) -> None:
        shape = tuple(int(size) for size in self.shape)
        affine = np.array(self.affine, dtype=np.float64)
        if len(shape) != 3 or min(shape) < 1:
            raise ValueError(f"a grid must have three axes with voxels on each, got {shape}")
        if affine.shape != (4, 4) or not math.isfinite(affine.sum()) or any(affine[3, :3]):
            raise ValueError(f"a grid needs a finite 4×4 affine, got {affine.tolist()}")
        if abs(_volume(affine)) < 1e-9:
            raise ValueError(f"a grid's voxels must have a volume, got {affine.tolist()}")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "affine", read_only(affine))

    @classmethod
    def from_spacing(
        cls, shape: Iterable[int], spacing_mm: ArrayLike, origin_mm: ArrayLike = 0.0
    ) -> "Grid":
        """A grid whose axes are the world's."""
        return cls(tuple(shape), translation(origin_mm) @ _scaling(spacing_mm))

    @cached_property
    def inverse(self) -> Floats:
        """The matrix from the world to indices."""
        return read_only(np.linalg.inv(self.affine))

    @cached_property
    def spacing_mm(self) -> Floats:
        """A voxel's side along each axis."""
        return read_only(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def voxel_cc(self) -> float:
        """One voxel's volume."""
        return abs(_volume(self.affine)) / 1000

    @cached_property
    def corners_mm(self) -> Floats:
        """The centres of the eight corner voxels."""
        return read_only(self.to_world(_CORNERS * np.subtract(self.shape, 1)))

    def to_world(self, indices: ArrayLike) -> Floats:
        """The LPS millimetres of indices with shape (..., 3), which need not be whole."""
        return apply_affine(self.affine, indices)

    def to_index(self, points_mm: ArrayLike) -> Floats:
        """The fractional indices of points with shape (..., 3)."""
        return apply_affine(self.inverse, points_mm)

    def matches(self, other: "Grid", tolerance_mm: float = 0.05) -> bool:
        """Whether both have the same voxels in the same order."""
        gap_mm = np.abs(self.corners_mm - other.corners_mm).max()
        return self.shape == other.shape and bool(gap_mm <= tolerance_mm)

    def shares_voxels(self, other: "Grid") -> bool:
        """Whether our voxels are on the other's lattice, in whatever order the axes are stored."""
        steps = (other.inverse @ self.affine)[:3, :3]
        corners = other.to_index(self.corners_mm)
        is_parallel = np.allclose(np.sort(np.abs(steps), axis=0), [[0], [0], [1]], atol=_SAME_VOXEL)
        return bool(is_parallel and np.abs(corners - np.round(corners)).max() <= _SAME_VOXEL)

    def lies_on(self, other: "Grid") -> bool:
        """Whether each of our voxels is one of the other's."""
        corners = np.round(other.to_index(self.corners_mm))
        return self.shares_voxels(other) and bool(((corners >= 0) & (corners < other.shape)).all())

    def is_bare_copy_of(self, other: "Grid") -> bool:
        """Whether this has the other's array but has lost its geometry: 1 mm voxels, no origin."""
        is_bare = (self.spacing_mm == 1).all() and not self.affine[:3, 3].any()
        is_alike = sorted(self.shape) == sorted(other.shape)
        return bool(is_bare and is_alike and not self.shares_voxels(other))

    def cropped(self, window: Window) -> "Grid":
        """The voxels of `window`, which may have a step and may overhang this grid."""
        spans = [range(part.start, part.stop, part.step or 1) for part in window]
        start, step = [span.start for span in spans], [span.step for span in spans]
        return Grid(tuple(map(len, spans)), self.affine @ translation(start) @ _scaling(step))

    def padded(self, rim: int) -> "Grid":
        """With `rim` more voxels on every side."""
        return self.cropped(tuple(slice(-rim, size + rim) for size in self.shape))

    def window_round(self, points_mm: Floats, margin_mm: ArrayLike = 0.0) -> Window:
        """The window that holds the points and a margin, cut to this grid but never empty."""
        indices, margin = self.to_index(points_mm), np.asarray(margin_mm) / self.spacing_mm
        last = np.array(self.shape) - 1
        ends = (
            np.floor(indices.min(axis=0) - margin + 1e-3),
            np.ceil(indices.max(axis=0) + margin - 1e-3),
        )
        lower, upper = np.minimum(np.maximum(ends, 0), last).astype(int).tolist()
        return tuple(slice(a, b + 1) for a, b in zip(lower, upper, strict=True))

    def extended_round(self, points_mm: Floats) -> "Grid":
        """The part of our lattice that holds the points, even where they lie beyond this grid."""
        indices = self.to_index(points_mm)
        lower, upper = np.floor(indices.min(axis=0) + 1e-3), np.ceil(indices.max(axis=0) - 1e-3)
        return self.cropped(tuple(map(slice, lower.astype(int), upper.astype(int) + 1)))

    def coarsened(self, voxel_mm: ArrayLike) -> "Grid":
        """The same extent and axes with voxels of `voxel_mm`; a coarser axis stays as it is."""
        step = np.maximum(np.asarray(voxel_mm) / self.spacing_mm, 1.0)
        shape = np.maximum(np.floor(self.shape / step + 0.499), 1)
        start = (np.array(self.shape) - 1 - (shape - 1) * step) / 2
        return Grid(tuple(shape), self.affine @ translation(start) @ _scaling(step))

    def binned(self, voxel_mm: ArrayLike) -> "Grid":
        """With voxels that are whole numbers of ours, as near to `voxel_mm` as that allows."""
        return self.coarsened(np.round(np.asarray(voxel_mm) / self.spacing_mm) * self.spacing_mm)

    def reoriented(self) -> "Grid":
        """The same voxels, with axes that run left, posterior and superior."""
        order = self.lps_order()
        shape, affine = [self.shape[axis] for axis in order], self.affine[:, [*order, 3]]
        for axis in range(3):
            if affine[axis, axis] < 0:
                affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
                affine[:, axis] *= -1
        return Grid(tuple(shape), affine)

    def mirrored(self) -> "Grid":
        """With left and right exchanged, and the first axis reversed so that it runs as before."""
        reversed_first = translation([self.shape[0] - 1, 0, 0]) @ _scaling([-1, 1, 1])
        return Grid(self.shape, _scaling([-1, 1, 1]) @ self.affine @ reversed_first)

    def is_parallel_to(self, other: "Grid") -> bool:
        """Whether each of our axes runs along the other's axis of that number."""
        return _is_diagonal((self.inverse @ other.affine).tolist())

    def positions_of(self, other: "Grid") -> list[Floats]:
        """For a grid with parallel axes: where its voxels lie along each axis, in our indices."""
        matrix = (self.inverse @ other.affine).tolist()
        if not _is_diagonal(matrix):
            raise ValueError("the two grids' axes must be parallel")
        return [matrix[a][3] + matrix[a][a] * np.arange(other.shape[a]) for a in range(3)]

    def lps_order(self) -> tuple[int, ...]:
        """Our axes that run most nearly to the left, to posterior and to superior."""
        cosines = np.abs(self.affine[:3, :3]) / self.spacing_mm
        return max(permutations(range(3)), key=lambda order: cosines[range(3), order].sum())


def _is_diagonal(matrix: list[list[float]]) -> bool:
    return all(abs(matrix[a][b]) <= 1e-5 for a, b in permutations(range(3), 2))


def _volume(affine: Floats) -> float:
    """The determinant. Grids are made by the thousand, and NumPy takes five times as long."""
    (a, b, c, _), (d, e, f, _), (g, h, i, _), (*_, last) = affine.tolist()
    return float(last * (a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)))


def _scaling(factors: ArrayLike) -> Floats:
    matrix = _UNIT.copy()
    matrix.flat[:15:5] = factors
    return matrix
