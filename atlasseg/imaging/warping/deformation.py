"""The result of a registration, as a value to map points and warp images with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from atlasseg.imaging.arrays import Floats
from atlasseg.imaging.grid import Grid, Window, bounding_window
from atlasseg.imaging.resample import resample
from atlasseg.imaging.transforms import IDENTITY, Spline
from atlasseg.imaging.volumes import AIR_HU, Image, Mask
from atlasseg.imaging.warping.displacement import Displacement
from atlasseg.runtime.errors import InputError, check_type

if TYPE_CHECKING:
    import nibabel
    import SimpleITK

_V = TypeVar("_V", Image, Mask)
_SLAB_VOXELS = 1 << 19
_SEARCH_VOXELS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Deformation:
    """Takes each point of a fixed image to the matching point of a moving one, in LPS mm.

    That is ITK's direction, and the one that `warp` needs to bring the moving image onto the fixed.
    """

    stages: tuple[Displacement, ...]
    fixed_grid: Grid
    moving_grid: Grid

    def __repr__(self) -> str:
        return f"Deformation(fixed {self.fixed_grid.shape}, moving {self.moving_grid.shape})"

    @classmethod
    def from_spline(cls, spline: Spline, fixed_grid: Grid, moving_grid: Grid) -> "Deformation":
        """The transform that a registration of images on these two grids found."""
        stage = Displacement(spline.affine, spline.lattice, spline.offsets_mm, is_cubic=True)
        return cls((stage,), fixed_grid, moving_grid)

    @classmethod
    def from_field(
        cls, grid: Grid, field_mm: ArrayLike, moving_grid: Grid | None = None
    ) -> "Deformation":
        """From each voxel's displacement in LPS mm, with shape (*grid.shape, 3).

        It is linear between voxels, and beyond the grid the displacement at the edge holds. A field
        does not say where the moving image lies, so give `moving_grid` if the inverse is to warp
        onto it. Otherwise `grid` stands for both.
        """
        field = np.asarray(field_mm)
        if field.shape != (*grid.shape, 3):
            raise InputError(f"a field must have shape {(*grid.shape, 3)}, got {field.shape}")
        if not np.isfinite(field).all():
            raise InputError("the displacement field holds NaN or infinite values")
        offsets_mm = np.array(np.moveaxis(field, -1, 0), np.float32, order="C")
        return cls(
            (Displacement(IDENTITY, grid, offsets_mm, is_cubic=False),), grid, moving_grid or grid
        )

    @classmethod
    def from_sitk(
        cls,
        transform: "SimpleITK.Transform | SimpleITK.Image",
        grid: Grid | None = None,
        moving_grid: Grid | None = None,
    ) -> "Deformation":
        """From a displacement field, as a vector image or a transform; see `from_field`.

        Any other 3-D transform needs the fixed image's `grid`, on which it is sampled.
        """
        from atlasseg.formats.images import fields

        return cls.from_field(*fields.field_from_sitk(transform, grid), moving_grid)

    @classmethod
    def from_nibabel(
        cls, image: "nibabel.Nifti1Image", moving_grid: Grid | None = None
    ) -> "Deformation":
        """From a displacement field as ITK and ANTs store it; see `to_nibabel` and `from_field`."""
        from atlasseg.formats.images import fields

        return cls.from_field(*fields.field_from_nibabel(image), moving_grid)

    def map(self, points_mm: ArrayLike) -> Floats:
        """Where points of the fixed image, of shape (..., 3), lie in the moving image."""
        points = np.asarray(points_mm, np.float64)
        if points.shape[-1:] != (3,):
            raise InputError(f"points must have shape (..., 3), got {points.shape}")
        if not np.isfinite(points).all():
            raise InputError("points must be finite, got NaN or infinite values")
        moved: Floats = np.ascontiguousarray(points.reshape(-1, 3))
        for stage in self.stages:
            moved = stage.map(moved)
        return moved.reshape(points.shape)

    def warp(self, volume: _V, grid: Grid | None = None, fill: float | None = None) -> _V:
        """An image or mask of the moving patient, brought onto the fixed image's grid or `grid`.

        Interpolation is linear. Where an image does not reach, the result is `fill`. By default
        that is −1000 for a CT (an image with values under −500) and 0 for any other, such as a
        dose. A mask is empty there. Warp a label map as one mask for each label.
        """
        check_type("the volume to warp", volume, Image, Mask)
        grid = self._grid(grid)
        if isinstance(volume, Mask):
            if fill:
                raise InputError(f"a mask is empty beyond its grid, so fill cannot be {fill!r}")
            return self._warp_mask(volume, grid)
        if fill is None:
            fill = AIR_HU if (volume.voxels < AIR_HU / 2).any() else 0.0
        return self._warp_image(volume, grid, fill)

    def inverse(self) -> "Deformation":
        """From the moving image to the fixed one.

        Each point is solved for when it is used, to 0.0001 mm. Where the deformation folds, a point
        may have several sources and gets one of them; if none is found, `RegistrationError` is
        raised.
        """
        stages = tuple(stage.inverse() for stage in reversed(self.stages))
        return Deformation(stages, self.moving_grid, self.fixed_grid)

    def then(self, other: "Deformation") -> "Deformation":
        """Maps points through this and then `other`: `register(a, b).then(register(b, c))`."""
        check_type("the other deformation", other, Deformation)
        return Deformation(self.stages + other.stages, self.fixed_grid, other.moving_grid)

    def jacobian(self, grid: Grid | None = None) -> Image:
        """The Jacobian determinant, on the fixed image's grid or `grid`.

        It is the ratio of moving to fixed volume. At or below 0, space is folded.
        """
        grid = self._grid(grid)
        ratios = np.ones(grid.shape, np.float32)
        for slab in _slabs(grid):
            points_mm = _centres_mm(grid.cropped(slab)).reshape(-1, 3)
            for stage in self.stages:
                points_mm, factors = stage.map_with_jacobian(points_mm)
                ratios[slab] *= factors.reshape(ratios[slab].shape)
        return Image(grid, ratios)

    def field_mm(self, grid: Grid | None = None) -> Floats:
        """Each voxel's displacement, on the fixed image's grid or `grid`; shape (*shape, 3)."""
        grid = self._grid(grid)
        if len(self.stages) == 1 and self.stages[0].is_separable_on(grid):
            return np.moveaxis(self.stages[0].field_mm(grid), 0, -1)
        field = np.empty((*grid.shape, 3), np.float32)
        for slab in _slabs(grid):
            points_mm = _centres_mm(grid.cropped(slab))
            field[slab] = self.map(points_mm) - points_mm
        return field

    def to_sitk(self, grid: Grid | None = None) -> "SimpleITK.DisplacementFieldTransform":
        """A transform for SimpleITK's `Resample`, sampled on the fixed image's grid or `grid`.

        ITK moves no point beyond that grid. The field takes 24 bytes a voxel, so a large CT may
        want `grid=ct.grid.coarsened(2.0)`.
        """
        from atlasseg.formats.images import fields

        return fields.field_to_sitk(self._grid(grid), self.field_mm(grid))

    def to_nibabel(self, grid: Grid | None = None) -> "nibabel.Nifti1Image":
        """A displacement field as ITK and ANTs store it, on the fixed image's grid or `grid`.

        Its shape is (*shape, 1, 3). The vectors are in LPS mm, though the affine is RAS.
        """
        from atlasseg.formats.images import fields

        return fields.field_to_nibabel(self._grid(grid), self.field_mm(grid))

    def indices_on(self, grid: Grid, source: Grid) -> Floats:
        """Where each voxel of `grid` lands in the indices of `source`; shape (3, *grid.shape)."""
        return np.moveaxis(source.to_index(self.map(_centres_mm(grid))), -1, 0)

    def _grid(self, grid: Grid | None) -> Grid:
        if grid is None:
            return self.fixed_grid
        check_type("grid", grid, Grid)
        return grid

    def _warp_image(self, image: Image, grid: Grid, fill: float) -> Image:
        # Converted once here, and not again for each slab.
        image = Image(image.grid, np.ascontiguousarray(image.voxels, np.float32))
        voxels = np.empty(grid.shape, np.float32)
        for slab in _slabs(grid):
            voxels[slab] = resample(image, grid.cropped(slab), self, fill).voxels
        return Image(grid, voxels)

    def _warp_mask(self, mask: Mask, grid: Grid) -> Mask:
        soft, voxels = mask.trimmed().softened(), np.zeros(grid.shape, bool)
        window = self._window_onto(soft.grid, grid)
        voxels[window] = self._warp_image(soft, grid.cropped(window), 0.0).voxels >= 0.5
        return Mask(grid, voxels)

    def _window_onto(self, box: Grid, grid: Grid) -> Window:
        """A window that holds all of `grid` that lands in the box."""
        step = _SEARCH_VOXELS
        coarse = grid.cropped(tuple(slice(0, size + step, step) for size in grid.shape))
        indices = np.moveaxis(self.indices_on(coarse, box), 0, -1)
        # The box is widened by as much as one step can move a point, so no part slips through.
        slack = sum(np.abs(np.diff(indices, axis=axis)).max(axis=(0, 1, 2)) for axis in range(3))
        hit = ((indices >= -slack) & (indices <= np.array(box.shape) + slack)).all(axis=-1)
        return grid.window_round(coarse.cropped(bounding_window(hit, margin=1)).corners_mm)


def _slabs(grid: Grid) -> Iterator[Window]:
    """The grid in parts whose points fit in a little memory."""
    width, depth, height = grid.shape
    step = max(_SLAB_VOXELS // (depth * height), 1)
    for start in range(0, width, step):
        yield slice(start, min(start + step, width)), slice(0, depth), slice(0, height)


def _centres_mm(grid: Grid) -> Floats:
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
