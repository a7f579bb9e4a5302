"""Voxels that know where they are."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from atlasseg.imaging.arrays import Array, Floats, copy_in_rows
from atlasseg.imaging.grid import Grid, Window, bounding_window
from atlasseg.runtime.cache.mapping import let_go

if TYPE_CHECKING:
    import nibabel
    import SimpleITK

AIR_HU = -1000


@dataclass(frozen=True, eq=False)
class Volume:
    """An array whose three axes are its grid's."""

    grid: Grid
    voxels: Array

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise ValueError(f"voxels must have shape {self.grid.shape}, got {self.voxels.shape}")

    def cropped(self, window: Window) -> Self:
        """A copy of the window, so that the whole can be freed. Its slices mean what NumPy's do."""
        parts = zip(window, self.grid.shape, strict=True)
        window = tuple(slice(*part.indices(size)) for part, size in parts)
        voxels = copy_in_rows(self.voxels[window])
        let_go(self.voxels)
        return type(self)(self.grid.cropped(window), voxels)

    def reoriented(self) -> Self:
        """The same voxels, reordered so that the axes run left, posterior and superior."""
        order = self.grid.lps_order()
        flips = tuple(n for n, axis in enumerate(order) if self.grid.affine[n, axis] < 0)
        return type(self)(self.grid.reoriented(), np.flip(self.voxels.transpose(order), flips))

    def mirrored(self) -> Self:
        """A view with the patient's left and right exchanged."""
        return type(self)(self.grid.mirrored(), self.voxels[::-1])

    def to_sitk(self) -> "SimpleITK.Image":
        """A copy with the same voxels at the same places. A mask is 0 and 1, in one byte."""
        from atlasseg.formats.images import objects

        return objects.to_sitk(self)

    def to_nibabel(self) -> "nibabel.Nifti1Image":
        """A copy with the same voxel order and a RAS affine. A mask is 0 and 1, in one byte."""
        from atlasseg.formats.images import objects

        return objects.to_nibabel(self)


@dataclass(frozen=True, eq=False)
class Image(Volume):
    """A quantity that may be interpolated: HU, a dose, a similarity or a probability."""

    @staticmethod
    def from_sitk(image: "SimpleITK.Image") -> "Image":
        """A copy of a 3-D image. Raises `InputError` where its file would be refused."""
        from atlasseg.formats.images import objects

        return objects.image_from_sitk(image)

    @staticmethod
    def from_nibabel(image: "nibabel.Nifti1Image") -> "Image":
        """A copy, scaled and in LPS mm. Raises `InputError` where its file would be refused."""
        from atlasseg.formats.images import objects

        return objects.image_from_nibabel(image)


@dataclass(frozen=True, eq=False)
class Mask(Volume):
    """A region. All beyond the grid is outside it, so a mask can be kept cropped."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.voxels.dtype != np.bool_:
            raise ValueError(f"a mask's voxels must be bool, got {self.voxels.dtype}")

    @staticmethod
    def from_sitk(image: "SimpleITK.Image") -> "Mask":
        """As `Image.from_sitk`, for an image that holds zero and one value above it."""
        from atlasseg.formats.images import objects

        return objects.mask_from_sitk(image)

    @staticmethod
    def from_nibabel(image: "nibabel.Nifti1Image") -> "Mask":
        """As `Image.from_nibabel`, for an image that holds zero and one value above it."""
        from atlasseg.formats.images import objects

        return objects.mask_from_nibabel(image)

    @property
    def is_empty(self) -> bool:
        """Whether no voxel is inside."""
        return not self.voxels.any()

    @property
    def volume_cc(self) -> float:
        """Of the voxels inside."""
        return int(np.count_nonzero(self.voxels)) * self.grid.voxel_cc

    @property
    def length_mm(self) -> float:
        """From the first slice to the last, along the grid's third axis."""
        used = np.flatnonzero(self.voxels.any(axis=(0, 1)))
        return float((np.ptp(used) + 1) * self.grid.spacing_mm[2]) if used.size else 0.0

    def points_mm(self, at_most: int | None = None) -> Floats:
        """The centres of the voxels inside, with shape (n, 3); or `at_most` so many of them."""
        inside = np.flatnonzero(self.voxels)
        if at_most and len(inside) > at_most:
            inside = inside[np.linspace(0, len(inside) - 1, at_most).astype(int)]
        return self.grid.to_world(np.column_stack(np.unravel_index(inside, self.grid.shape)))

    def centre_mm(self) -> Floats:
        """The centroid, in LPS. The mask must not be empty."""
        return np.asarray(self.points_mm().mean(axis=0))

    def trimmed(self) -> "Mask":
        """The same region on the smallest window that holds it."""
        return self.cropped(bounding_window(self.voxels))

    def softened(self, rim: int = 1) -> Image:
        """The region as ones and zeros, with a rim of zeros for interpolation to end in."""
        return Image(self.grid.padded(rim), np.pad(self.voxels, rim).view(np.uint8))
