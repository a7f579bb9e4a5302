"""Margins against the closed forms of spheres and boxes, and their time on a large scan.

PYTHONPATH=tests python benchmarks/margins.py
"""

import time

import numpy as np
from closed_forms import box, box_of_voxels, error_of_margin, grid_of, sphere

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.margins.growing import with_margin
from atlasseg.imaging.margins.margin import Margin
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.volumes import Mask

GRIDS = {
    "1 × 1 × 1 mm": ((1, 1, 1), (0, 0, 0)),
    "1 × 1 × 3 mm": ((1, 1, 3), (0, 0, 0)),
    "1 × 1 × 3 mm, tilted by 20°": ((1, 1, 3), (20, 0, 0)),
    "0.8 × 1.2 × 2.5 mm, oblique": ((0.8, 1.2, 2.5), (20, -15, 30)),
    "4.7 × 4.7 × 3 mm": ((4.7, 4.7, 3), (0, 0, 0)),
}
MARGINS_MM = (-5, -3, 2, 3, 5, 7, 10)
HALF_MM = np.array([15, 12, 18])


def errors(kind, spacing_mm, degrees):
    random = np.random.default_rng(0)
    for margin_mm in MARGINS_MM * 3:
        shift = np.zeros(3) if kind == "box of whole voxels" else random.random(3)
        grid = grid_of(spacing_mm, degrees, 76, shift)
        shape = {
            "sphere": sphere(random.uniform(12, 22)),
            "box of whole voxels": box_of_voxels(grid, HALF_MM),
            "box anywhere": box(HALF_MM + random.random(3)),
        }[kind]
        yield error_of_margin(shape, grid, margin_mm)


def print_errors():
    for kind in "sphere", "box of whole voxels", "box anywhere":
        for name, (spacing_mm, degrees) in GRIDS.items():
            found = list(errors(kind, spacing_mm, degrees))
            worst_mm, volumes = max(e.worst_mm for e in found), [e.volume for e in found]
            print(
                f"{kind:20} {name:28} worst {worst_mm:.2f} mm, volume {np.mean(volumes):+.1%} "
                f"({min(volumes):+.1%} to {max(volumes):+.1%})"
            )


def print_times():
    grid = Grid.from_spacing((512, 512, 300), (1, 1, 1))
    x, y, z = np.ogrid[-256:256, -256:256, 0:300]
    body = Mask(grid, (x / (220 - z / 3)) ** 2 < 1 - (y / 130) ** 2).trimmed()
    gland = Mask(grid, x**2 + y**2 < 20**2 - (z - 150) ** 2).trimmed()
    for name, mask in ("gland", gland), ("body", body):
        for margin_mm in -3, 5, 30:
            start = time.process_time()
            with_margin(mask, Margin.even(margin_mm), Stack.of_grid(grid))
            print(f"{name} with {margin_mm} mm: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    print_errors()
    print_times()
