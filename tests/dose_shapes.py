"""Spheres and cones as contours, with their mean and D2% in a linear dose by closed forms."""

from dataclasses import dataclass

import numpy as np
import shapely
from dicom_making import ct_slice, save, structure_set
from scipy import integrate, optimize

_ROUND = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ROUND), np.sin(_ROUND)])


@dataclass(frozen=True)
class Sphere:
    centre: np.ndarray
    radius: float

    def outline(self, z):
        squared = self.radius**2 - (z - self.centre[2]) ** 2
        return self.centre[:2] + np.sqrt(squared) * _CIRCLE if squared > 1e-6 else None

    def mean_and_d2(self, way):
        """In mm along the unit vector `way`. A cap of height h radii holds h²(3 − h)/4."""
        cap = optimize.brentq(lambda h: h * h * (3 - h) / 4 - 0.02, 0, 1)
        return self.centre @ way, self.centre @ way + self.radius * (1 - cap)


@dataclass(frozen=True)
class Cone:
    """As high as it is wide. `axis` is the unit vector from its base to its apex."""

    centre: np.ndarray
    radius: float
    axis: np.ndarray

    def outline(self, z):
        """Where the plane cuts the lines from the apex to the rim, and the rim itself."""
        first = np.cross(self.axis, [0.6, 0.8, 0])
        sides = np.array([first, np.cross(self.axis, first)]) / np.linalg.norm(first)
        rim = self.centre + self.radius * (_CIRCLE @ sides - self.axis)
        apex = np.broadcast_to(self.centre + self.radius * self.axis, rim.shape)
        starts, ends = np.vstack([rim, rim]), np.vstack([apex, np.roll(rim, 1, axis=0)])
        is_cut = (starts[:, 2] < z) != (ends[:, 2] < z)
        starts, runs = starts[is_cut], (ends - starts)[is_cut]
        points = starts + runs * ((z - starts[:, 2]) / runs[:, 2])[:, None]
        hull = shapely.MultiPoint(points[:, :2]).convex_hull
        return shapely.get_coordinates(hull)[:-1] if hull.area > 1e-4 else None

    def mean_and_d2(self, way):
        """The volume beyond a plane is the integral of the segments that it cuts off the discs."""
        along = self.axis @ way
        across = np.sqrt(max(1 - along**2, 1e-12))

        def segment(r, level):
            c = np.clip((level - (1 - 2 * r) * along) / (r * across), -1, 1)
            return 3 * r * r * (np.arccos(c) - c * np.sqrt(1 - c * c)) / np.pi

        radii = np.linspace(1e-6, 1, 20001)
        d2 = optimize.brentq(lambda d: integrate.trapezoid(segment(radii, d), radii) - 0.02, -2, 2)
        return self.centre @ way + self.radius * np.array([-along / 2, d2])


def write_case(folder, shapes, heights, pixel_mm=1.0, half_mm=40):
    """A blank CT round the z axis with these slices, and each shape's outlines under its name."""
    pixels = np.zeros((round(2 * half_mm / pixel_mm),) * 2, np.int16)
    for n, z in enumerate(heights):
        image = ct_slice(pixels, (-half_mm, -half_mm, z), spacing=(pixel_mm, pixel_mm))
        save(image, folder / f"ct{n}.dcm")
    rois = {
        name: [
            np.column_stack([loop, np.full(len(loop), z)])
            for z in heights
            if (loop := shape.outline(z)) is not None
        ]
        for name, shape in shapes.items()
    }
    save(structure_set(rois), folder / "rs.dcm")
    return folder
