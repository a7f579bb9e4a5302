"""A head and neck painted from ellipsoids and tubes, in LPS mm with the eyes near z = 0."""

import numpy as np
from numpy.typing import ArrayLike

from atlasseg.imaging.arrays import Bools, Floats
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import AIR_HU, Image, Mask

_GRID = Grid.from_spacing((200, 190, 256), 1.4, (-139.3, -135.0, -235.0))
_FAT, _MUSCLE, _BRAIN, _FLUID, _GLAND, _BONE, _TEETH = -100, 55, 32, 5, -15, 750, 1800


class _Canvas:
    def __init__(self) -> None:
        self.hu = np.full(_GRID.shape, AIR_HU, np.float32)
        self.organs: dict[str, Bools] = {}

    def ellipsoid(self, centre: ArrayLike, radii: ArrayLike, hu: int, organ: str = "") -> None:
        window = _GRID.window_round(np.array([centre], float), np.max(radii))
        offsets = (np.array(centre) - _GRID.affine[:3, 3]) / _GRID.spacing_mm
        scales = _GRID.spacing_mm / np.asarray(radii)
        i, j, k = ((n - o) * s for n, o, s in zip(np.ogrid[window], offsets, scales, strict=True))
        inside = i**2 + j**2 + k**2 <= 1
        self.hu[window][inside] = hu
        if organ:
            if organ not in self.organs:
                self.organs[organ] = np.zeros(_GRID.shape, bool)
            self.organs[organ][window] |= inside

    def tube(self, path: ArrayLike, radii: ArrayLike, hu: int, organ: str = "") -> None:
        """An ellipsoid swept along a line through the points."""
        points: Floats = np.array(path, float)
        along = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
        for place in np.linspace(0, along[-1], int(2.5 * along[-1] / np.min(radii)) + 2):
            self.ellipsoid([np.interp(place, along, axis) for axis in points.T], radii, hu, organ)


def template(random: np.random.Generator) -> tuple[Image, dict[str, Mask]]:
    """The CT and the organs of one patient, whose glands and eyes have sizes of their own."""
    canvas = _Canvas()
    _paint_body(canvas)
    _paint_spine(canvas)
    _paint_jaws(canvas)
    for side, suffix in (1, "_L"), (-1, "_R"):
        size = random.uniform(0.88, 1.12)
        canvas.ellipsoid(
            (side * 55, 4, -50), size * np.array([11, 16, 23]), _GLAND, f"Parotid{suffix}"
        )
        _paint_orbit(canvas, side, suffix, random.uniform(11.5, 12.5))
    canvas.ellipsoid((0, -18, 8), (13, 9, 7), _FLUID)
    canvas.ellipsoid((0, -18, 8), (9, 5, 3.5), _MUSCLE, "OpticChiasm")
    masks = {name: Mask(_GRID, voxels).trimmed() for name, voxels in canvas.organs.items()}
    return Image(_GRID, canvas.hu), masks


def _paint_body(canvas: _Canvas) -> None:
    for depth, hu in (0, _FAT), (6, _MUSCLE):
        canvas.ellipsoid((0, 5, 22), np.array([78, 98, 76]) - depth / 2, hu)
        canvas.ellipsoid((0, -15, -42), np.array([74, 80, 70]) - depth, hu)
        canvas.tube([(0, 20, -50), (0, 25, -170)], np.array([56, 56, 30]) - depth, hu)
        canvas.ellipsoid((0, 32, -215), np.array([135, 76, 66]) - depth, hu)
    canvas.ellipsoid((0, -94, -22), (11, 16, 20), _MUSCLE)
    canvas.ellipsoid((0, 7, 28), (71, 89, 63), _BONE)
    canvas.ellipsoid((0, 7, 28), (65, 83, 57), _BRAIN)
    canvas.tube([(0, -98, -30), (0, -50, -26), (0, -16, -42), (0, -12, -130)], (9, 7, 7), AIR_HU)
    canvas.tube([(0, -12, -130), (0, 5, -230)], 8, AIR_HU)
    for side in 1, -1:
        canvas.ellipsoid((side * 26, -58, -30), (14, 17, 14), _BONE)
        canvas.ellipsoid((side * 26, -58, -30), (11, 14, 11), AIR_HU)
        canvas.ellipsoid((side * 52, 26, -22), (10, 10, 14), _BONE)
        canvas.tube([(side * 36, 2, -45), (side * 36, 12, -150)], (6, 9, 6), _FAT)
        canvas.tube([(side * 18, -18, -192), (side * 100, 20, -180)], 6, _BONE)
        canvas.ellipsoid((side * 55, 36, -235), (36, 42, 50), -800)


def _paint_spine(canvas: _Canvas) -> None:
    heights = np.arange(-46.0, -240, -17)
    bends = 34 - 6 * np.sin((heights + 46) / -45) - (heights + 46) * 0.1
    for y, z in zip(bends, heights, strict=True):
        canvas.ellipsoid((0, y, z), (19, 15, 7), _BONE)
        canvas.ellipsoid((0, y - 18, z), (13, 10, 7), _BONE)
        canvas.ellipsoid((0, y + 21, z - 3), (4, 11, 4), _BONE)
    path = [(0, 33, -34), *((0, y, z) for y, z in zip(bends, heights, strict=True))]
    canvas.tube([(0, 16, 6), (0, 24, -14), (0, 32, -30)], (17, 15, 10), _FLUID)
    canvas.tube(path, (10, 8, 4), _FLUID, "SpinalCanal")
    canvas.tube(path, (6, 4.5, 4), _BRAIN + 10, "SpinalCord")
    canvas.tube([(0, 16, 6), (0, 22, -10)], (13, 11, 10), _BRAIN + 10, "Brainstem")
    canvas.tube([(0, 22, -10), (0, 32, -26)], (9, 8, 6), _BRAIN + 10, "Brainstem")


def _paint_jaws(canvas: _Canvas) -> None:
    for side in 1, -1:
        arch = [(0, -68, -86), (side * 22, -58, -85), (side * 42, -20, -76)]
        canvas.tube(arch, (5.5, 5.5, 10), _BONE, "Bone_Mandible")
        canvas.tube([arch[-1], (side * 49, -20, -30)], (4.5, 9, 5), _BONE, "Bone_Mandible")
        for x, y in (6, -72), (17, -66), (25, -56), (30, -45):
            canvas.ellipsoid((side * x, y, -61), (4, 4, 9), _TEETH)


def _paint_orbit(canvas: _Canvas, side: int, suffix: str, radius_mm: float) -> None:
    eye, apex = (side * 31, -71, 2), (side * 14, -34, 5)
    for depth, hu in (0, _BONE), (3, _FAT):
        canvas.tube([(side * 25, -54, 3), apex], np.array([13, 13, 12]) - depth, hu)
        canvas.ellipsoid((side * 30, -65 - depth, 2), np.array([21, 19 + depth, 20]) - depth, hu)
    canvas.tube([(side * 28, -58, 2), apex, (side * 8, -24, 8)], 3, _MUSCLE, f"OpticNrv{suffix}")
    canvas.ellipsoid(eye, radius_mm, _FLUID + 10, f"Eye{suffix}")
    canvas.ellipsoid((eye[0], eye[1] - radius_mm + 5, 2), (5, 3, 5), 110, f"Lens{suffix}")
